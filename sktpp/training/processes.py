"""The processes that train one network: this one, or all that Accelerate or torchrun started."""

import os
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn

from sktpp.training.devices import find_device


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among all `size` of them, which each take part of every batch.

    The network is not wrapped in `DistributedDataParallel`, so callbacks find its parameters
    under their own names, and may freeze them in mid-fit.
    """

    device: torch.device
    rank: int = 0
    size: int = 1

    def gather(self, value: Any) -> list[Any]:
        """Return each process's `value`, by rank."""
        if self.size == 1:
            return [value]
        values = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def average_loss(self, loss: Tensor) -> Tensor:
        """Return the mean of the processes' losses, with the gradient of this one's."""
        if self.size == 1:
            return loss
        total = loss.detach().clone()
        distributed.all_reduce(total)
        return loss - loss.detach() + total / self.size

    def average_gradients(self, weights: list[nn.Parameter]) -> None:
        """Give every process the mean of their gradients."""
        if self.size == 1:
            return
        # One message holds all gradients, followed by a flag for each weight that has one.
        parts = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights]
        parts.append(weights[0].new_tensor([each.grad is not None for each in weights]))
        message = torch.cat([part.flatten() for part in parts]) / self.size
        distributed.all_reduce(message)
        *gradients, flags = message.split([part.numel() for part in parts])
        for weight, gradient, is_used in zip(weights, gradients, flags.tolist(), strict=True):
            weight.grad = gradient.view_as(weight) if is_used else None

    def copy_first_weights(self, module: nn.Module) -> None:
        """Give every process the weights of the first."""
        if self.size > 1:
            for weight in module.parameters():
                distributed.broadcast(weight.data, src=0)


def join_processes(name: str) -> ProcessGroup:
    """Return the group for an estimator's `device`; for "accelerate", all that were launched.

    Accelerate keeps its settings in objects that the whole program shares. Making an `Accelerator`
    would overwrite them, so only the `PartialState` is used, which holds the device and the ranks.
    """
    if name != "accelerate":
        return ProcessGroup(find_device(name))
    try:
        from accelerate import PartialState
        from accelerate.utils import get_cpu_distributed_information, parse_flag_from_env
    except ImportError as error:
        raise ImportError(
            "device='accelerate' needs Accelerate. Install sktpp's accelerate extra."
        ) from error
    launch = get_cpu_distributed_information()  # It reads the launcher's variables, for GPUs too.
    device = find_device("cpu" if parse_flag_from_env("ACCELERATE_USE_CPU") else "auto")
    if launch.world_size > 1 or PartialState._shared_state:
        chosen = PartialState(cpu=device.type == "cpu").device  # An existing state is kept.
        device = chosen if chosen.type == "cuda" else torch.device("cpu")
    if launch.world_size == 1:
        return ProcessGroup(device)
    if not distributed.is_initialized():
        # The user made the state first, and without cpu=True it does not connect CPU processes.
        if "MASTER_ADDR" not in os.environ:
            raise RuntimeError(
                f"The launcher started {launch.world_size} processes, but Accelerate has not "
                "connected them, and MASTER_ADDR is not set. Pass cpu=True to the first "
                "PartialState or Accelerator that the program makes."
            )
        distributed.init_process_group("gloo", rank=launch.rank, world_size=launch.world_size)
    return ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
