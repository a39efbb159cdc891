"""The format version that stored models and tables carry."""

from __future__ import annotations

from typing import Any, SupportsIndex

FORMAT = 2
"""Raise it when what is pickled changes, and migrate the older state in `__setstate__`.

Format 0 has no stamp, and the same content as format 1. Format 2 adds what tables and models know
of their clock, and what a model remembers of how its table was built.
"""


def reopen(version: int, cls: type[Any]) -> Any:
    """Return an empty instance for pickle to fill, unless it was stored in a newer format.

    Pickles name this function, so it keeps its place and its arguments. It runs before the state is
    read, which may hold classes that this release lacks.
    """
    if version > FORMAT:
        raise ValueError(
            f"This {cls.__name__} was stored in format {version} by a newer sktpp, but the one "
            f"installed reads formats up to {FORMAT}. Upgrade sktpp to open it."
        )
    return object.__new__(cls)


class Cached:
    """A dataclass that is pickled, and so hashed, without what it has cached."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # type: ignore[attr-defined]


class Versioned:
    """Pickles with its format version."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return reopen, (FORMAT, type(self)), self.__getstate__()
