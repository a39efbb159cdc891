"""A network's inputs, and the compact form in which they are kept until a batch needs them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.compilation import compiled
from sktpp.training.batches import to_tensor

TIME_CONSTANTS = np.array([2.0, 12.0, 100.0])
"""How long the decayed counts last, in mean gaps: a short, a middling and a long time."""


class Tokens(NamedTuple):
    """A network's inputs: an opening token per sequence, then one per record.

    `types` are positions in the vocabulary, followed by "unknown" and "opening". `ages` are the
    times since the first record, in mean gaps and float64. The first of `features` is the
    standardised log gap, and `counts` holds decayed counts by class and time constant.
    """

    types: Tensor
    ages: Tensor
    features: Tensor
    counts: Tensor


@compiled
def _count_decayed(
    groups: IntArray, gaps: FloatArray, saved: FloatArray, stride: int, wanted: IntArray
) -> FloatArray:
    """Return the decayed counts after the tokens `wanted`, given those before each `stride`th."""
    out = np.empty((len(wanted), saved.shape[1], saved.shape[2]), np.float32)
    counts = saved[0].copy()
    position = 0
    for place, target in enumerate(wanted):
        if target < position - 1 or target // stride * stride >= position:
            position = target // stride * stride
            for group in range(len(counts)):
                for k in range(len(TIME_CONSTANTS)):
                    counts[group, k] = saved[target // stride, group, k]
        for token in range(position, target + 1):
            for k in range(len(TIME_CONSTANTS)):
                fade = np.exp(-gaps[token] / TIME_CONSTANTS[k])
                for group in range(len(counts)):
                    count = counts[group, k] * fade + (group == groups[token])
                    counts[group, k] = count * (count > 1e-9)  # Subnormal floats are slow.
        position = target + 1
        for group in range(len(counts)):
            for k in range(len(TIME_CONSTANTS)):
                out[place, group, k] = counts[group, k]
    return out


@dataclass(frozen=True)
class TokenBuffer:
    """Consecutive tokens, kept small and on the host until some are wanted on `device`.

    `groups` are their positions among the tracked classes, or -1. An opening's gap is infinite.
    Counts would take most of the memory, so only those before every `stride`th token are `saved`.
    """

    types: IntArray
    groups: IntArray
    gaps: FloatArray
    ages: FloatArray
    features: FloatArray
    saved: FloatArray
    stride: int
    device: torch.device

    def saving_every(self, stride: int) -> Self:
        """Return the buffer with its counts saved at another stride."""
        wanted = np.arange(stride - 1, len(self.types), stride)
        counts = _count_decayed(self.groups, self.gaps, self.saved, self.stride, wanted)
        return replace(self, saved=np.concatenate([self.saved[:1], counts]), stride=stride)

    def at(self, positions: IntArray) -> Tokens:
        """Return the tokens at these positions, in the same shape."""
        counts = _count_decayed(self.groups, self.gaps, self.saved, self.stride, positions.ravel())
        parts = (
            self.types.take(positions).astype(np.int64),
            self.ages.take(positions),
            self.features.take(positions, axis=0),
            counts.reshape(*positions.shape, *self.saved.shape[1:]),
        )
        return Tokens(*(to_tensor(each, self.device) for each in parts))
