"""Pickling as a stable name, the format's version and plain state, so that classes can move."""

import sys
from types import SimpleNamespace
from typing import Any, SupportsIndex

from sktpp._utils.migration import prepare, upgrade
from sktpp._utils.stored_names import CLASSES, find_class

FORMAT = 2
"""Raise it once a release if a stored name or state changes, and add the step to `migration`."""


def reopen(version: int, kind: Any) -> Any:
    """Return an empty instance for pickle to fill, unless it was stored in a newer format.

    This runs before the state is read, which may hold classes that this release lacks. `kind` has
    the `__name__` of one of our classes, or is a class of the user's.
    """
    if version > FORMAT:
        raise ValueError(
            f"This {kind.__name__} was stored in format {version} by a newer sktpp, but the one "
            f"installed reads formats up to {FORMAT}. Upgrade sktpp to open it."
        )
    instance: Any = object.__new__(kind if isinstance(kind, type) else find_class(kind.__name__))
    prepare(version, instance)
    return instance


# Files name this function and nothing else of ours. Every release must find it at the same path,
# with the same arguments, or an older one could not ask to be upgraded.
reopen.__module__ = "sktpp.storage"
sys.modules["sktpp.storage"] = sys.modules[__name__]


class Stored:
    """Base of every class whose instances users may pickle, alone or as part of another."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("sktpp."):
            CLASSES[cls.__name__] = cls

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        cls = type(self)
        is_ours = CLASSES.get(cls.__name__) is cls
        kind = SimpleNamespace(__name__=cls.__name__) if is_ours else cls
        return reopen, (FORMAT, kind), {**self.__getstate__(), "_format": FORMAT}

    def __getstate__(self) -> Any:
        options = getattr(self, "__dataclass_params__", None)
        if options and options.frozen:  # All else that it holds is a cache.
            return {name: getattr(self, name) for name in self.__dataclass_fields__}  # type: ignore[attr-defined]
        return super().__getstate__() or {}

    def __setstate__(self, state: Any) -> None:
        if "_format" not in state:
            state = upgrade(type(self), state)
        restore = getattr(super(), "__setstate__", vars(self).update)
        restore({name: value for name, value in state.items() if name != "_format"})
