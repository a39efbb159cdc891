"""Choosing a torch device, and overriding torch's settings for a while."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

_ALWAYS_FLOAT = {
    torch.empty,
    torch.eye,
    torch.linspace,
    torch.logspace,
    torch.ones,
    torch.rand,
    torch.randn,
    torch.zeros,
}
_TYPED_BY_VALUES = {torch.arange, torch.as_tensor, torch.full, torch.tensor}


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


class Float32ByDefault(TorchFunctionMode):
    """A context in which new tensors that would take the default type are float32.

    `torch.set_default_dtype` would change every thread, whereas a mode holds only in its own.
    Converting the finished network would not do either: torch draws other weights in float64.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if kwargs.get("dtype") is None and _takes_default_type(func, *args, **kwargs):
            kwargs = {**kwargs, "dtype": torch.float32}
        return func(*args, **kwargs)


def _takes_default_type(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    if func not in _TYPED_BY_VALUES:
        return func in _ALWAYS_FLOAT
    is_array = func in (torch.tensor, torch.as_tensor) and args and hasattr(args[0], "dtype")
    return not is_array and func(*args, **kwargs).is_floating_point()
