"""The processes that train one network: this one alone, or all that a launcher started."""

from __future__ import annotations

from typing import Any

import torch
from skorch import NeuralNet
from skorch.hf import AccelerateMixin
from torch import Tensor

from sktpp.training.batches import Batch
from sktpp.training.devices import find_device
from sktpp.training.net import Net


class Team:
    """One process, on one device."""

    rank, size = 0, 1

    def __init__(self, device: str) -> None:
        self.device = find_device(device)

    def gather(self, value: Any) -> list[Any]:
        """Return each process's `value`, by rank."""
        return [value]

    def make_net(self, module: torch.nn.Module, **options: Any) -> Net:
        """Return an initialised net."""
        return Net(module, device=self.device, **options).initialize()


class _Accelerated(AccelerateMixin, NeuralNet):
    """Comes between `Net` and skorch's own net, so that both parts of a step are run."""


class _SharedNet(Net, _Accelerated):
    def get_loss(self, y_pred: Tensor, y_true: None, X: Batch, training: bool = False) -> Tensor:
        # All processes must see one loss, so that they stop at the same epoch.
        loss = super().get_loss(y_pred, y_true, X, training)
        return loss - loss.detach() + self.accelerator.reduce(loss.detach(), "mean")


class AcceleratedTeam(Team):
    """The processes of ``accelerate launch`` or ``torchrun``, which each take part of a batch."""

    def __init__(self) -> None:
        try:
            from accelerate import Accelerator, DistributedDataParallelKwargs
        except ImportError as error:
            raise ImportError(
                "device='accelerate' needs Accelerate. Install sktpp's accelerate extra."
            ) from error
        self.accelerator = Accelerator(
            cpu=not torch.cuda.is_available(),
            mixed_precision="no",  # The estimator's own parameter spares the likelihood.
            gradient_accumulation_steps=1,
            kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
        )
        device = self.accelerator.device  # torch cannot load onto Accelerate's "cpu:0".
        self.device = torch.device("cpu") if device.type == "cpu" else device
        self.rank, self.size = self.accelerator.process_index, self.accelerator.num_processes

    def gather(self, value: Any) -> list[Any]:
        from accelerate.utils import gather_object

        return gather_object([value])

    def make_net(self, module: torch.nn.Module, **options: Any) -> Net:
        options.update(accelerator=self.accelerator, unwrap_after_train=False)
        return _SharedNet(module, **options).initialize()


def make_team(device: str) -> Team:
    """Return the team that an estimator's `device` asks for."""
    return AcceleratedTeam() if device == "accelerate" else Team(device)
