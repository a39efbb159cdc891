"""The solver's heavy steps in torch, for a GPU."""

import torch

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp.training.devices import find_device


class TorchDesign:
    """One class's design on a torch device, with the methods that `maximise` calls."""

    def __init__(self, features: FloatArray, weights: FloatArray, device: str) -> None:
        self.device = find_device(device)
        tiles = torch.from_numpy(features).to(self.device)
        self.features = tiles.transpose(1, 2).double().contiguous()  # (tiles, events, columns)
        self.weights = torch.from_numpy(weights).to(self.device).double()

    def _sample(self, coefs: FloatArray, stride: int) -> tuple[torch.Tensor, ...]:
        features = self.features[::stride].flatten(0, 1)
        weights = self.weights[::stride].flatten()
        rates = features @ torch.from_numpy(coefs).to(self.device)
        return features, weights, torch.where(weights > 0, rates, 1.0)

    def slope(self, coefs: FloatArray, stride: int) -> tuple[float, FloatArray, float]:
        """As `tiles.slope`."""
        features, weights, rates = self._sample(coefs, stride)
        sums = torch.stack([weights @ rates.log(), weights.sum()])
        result = torch.cat([sums, (weights / rates) @ features]).cpu().numpy()
        return float(result[0]), result[2:].copy(), float(result[1])

    def curvature(self, coefs: FloatArray, stride: int, free: IntArray) -> FloatArray:
        """As `tiles.curvature`."""
        features, weights, rates = self._sample(coefs, stride)
        scaled = features[:, torch.from_numpy(free)] * (weights.sqrt() / rates)[:, None]
        return (scaled.T @ scaled).cpu().numpy()
