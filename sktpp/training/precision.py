"""Building networks in float32, whatever torch's default type is."""

from collections.abc import Callable
from typing import Any

import torch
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
        if kwargs.get("dtype") is None and _takes_default_type(func, args, kwargs):
            kwargs = {**kwargs, "dtype": torch.float32}
        return func(*args, **kwargs)


def _takes_default_type(
    func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bool:
    if func not in _TYPED_BY_VALUES:
        return func in _ALWAYS_FLOAT
    is_array = func in (torch.tensor, torch.as_tensor) and args and hasattr(args[0], "dtype")
    return not is_array and func(*args, **kwargs).is_floating_point()
