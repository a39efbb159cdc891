"""Choosing a torch device."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


def find_device(name: str, *, strict: bool = True) -> torch.device:
    """Return the device; "auto" is a GPU if there is one. One that is absent raises if `strict`."""
    device = torch.device("cuda" if name == "auto" else name)
    if device.type != "cuda":
        return device
    # torch also counts cards that it cannot start, as when their driver is too old.
    n_gpus = torch.cuda.device_count()
    n_usable = n_gpus if n_gpus and torch.cuda.is_available() else 0
    if (device.index or 0) < n_usable:
        return device
    if strict and name != "auto":
        raise ValueError(
            f"Got device={name!r}, but torch can use {n_usable} CUDA devices. Use "
            "device='auto' or 'cpu', or install a CUDA build of torch that suits the driver."
        )
    return torch.device("cpu")


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """On a GPU, use only kernels that sum in a fixed order. The setting is put back after."""
    if device.type == "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    # Older cuBLAS builds would raise without `warn_only`, which leaves fused attention as it is.
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.use_deterministic_algorithms(False)
