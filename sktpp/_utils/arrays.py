"""Array types that say their dtype, and looking values up with a fallback."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
StampArray = NDArray[Any]
"""Times as a `Clock` stores them: int64, or float64 on a fractional numeric clock."""
Array = NDArray[Any]
"""For what has the user's own dtype, such as labels, and for functions that take any."""

Selection = IntArray | BoolArray | slice
"""What picks some entries of an array."""

CACHE_BLOCK = 2**14
"""So many entries' temporary arrays stay in the processor's cache."""


def take_or(values: Array, positions: IntArray, fill: Any) -> Array:
    """Return ``values[positions]``, with `fill` where a position is negative."""
    if not len(values):
        return np.full((*positions.shape, *values.shape[1:]), fill, values.dtype)
    values = np.ascontiguousarray(values)  # Or `take` would copy them for each block.
    taken = np.empty((*positions.shape, *values.shape[1:]), values.dtype)
    for block in slices(len(positions), CACHE_BLOCK):  # NumPy widens int32 positions in one piece.
        values.take(positions[block], axis=0, out=taken[block], mode="clip")
    missing = positions < 0
    taken[missing] = fill[missing] if np.ndim(fill) else fill
    return taken


def plain(values: Any, dtype: Any = np.float64) -> Array:
    """Return a contiguous, writable array, so that one compiled version of a loop serves all."""
    return np.require(values, dtype, ["C", "W"])


def sum_by(groups: IntArray, values: Any, n_groups: int = 0) -> FloatArray:
    """Return the sum of the values in each group."""
    return np.asarray(np.bincount(groups, values, n_groups), np.float64)


def pick_columns(reached: FloatArray, uniforms: FloatArray) -> IntArray:
    """Return the column that each uniform number picks, from its row's running sums of chances."""
    targets = (uniforms * reached[:, -1]).astype(reached.dtype)
    return (reached >= targets[:, None]).argmax(axis=1)


def pick(chances: FloatArray, uniforms: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the column that each uniform number picks, and how far into its chance it falls."""
    reached = chances.cumsum(axis=1)
    columns = pick_columns(reached, uniforms)
    cells = np.arange(len(columns)), columns
    targets = (uniforms * reached[:, -1]).astype(reached.dtype)
    return columns, 1 - (reached[cells] - targets) / chances[cells]


def slices(length: int, size: int) -> Iterator[slice]:
    """Cut ``range(length)`` into pieces of this size, or of 1 if that is less."""
    size = max(size, 1)
    return (slice(first, first + size) for first in range(0, length, size))


class ParallelArrays:
    """Base of dataclasses whose arrays share their first axis. Other fields hold for all."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __getitem__(self, which: Any) -> Self:
        parts = [getattr(self, name) for name in self.__dataclass_fields__]
        for place, part in enumerate(parts):
            if hasattr(part, "__len__") or isinstance(part, ParallelArrays):
                parts[place] = part[which]
        return type(self)(*parts)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Return the entries of all the parts, of which there must be one at least."""
        joined: list[Any] = []
        for name in cls.__dataclass_fields__:
            values = [getattr(part, name) for part in parts]
            if any(each is None for each in values):
                joined.append(None)
            elif isinstance(values[0], ParallelArrays):
                joined.append(values[0].join(values))
            else:
                joined.append(np.concatenate(values))
        return cls(*joined)
