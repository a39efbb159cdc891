"""Ragged arrays: operations on runs, which are consecutive stretches of one flat array."""

import numpy as np
from numpy.typing import DTypeLike

from sktpp._utils.arrays import Array, BoolArray, IntArray


def run_offsets(lengths: IntArray) -> IntArray:
    """Return where each run starts, followed by the total length."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def run_ranges(starts: IntArray | int, lengths: IntArray, dtype: DTypeLike = np.int64) -> IntArray:
    """Concatenate ``arange(start, start + length)`` over all runs."""
    offsets = run_offsets(lengths)
    ranges = np.arange(offsets[-1], dtype=dtype)
    shifts = (starts - offsets[:-1]).astype(dtype)
    ranges += shifts if len(shifts) == 1 else np.repeat(shifts, lengths)
    return ranges


def search_runs(
    values: Array, low: IntArray, high: IntArray, targets: Array, side: str = "left"
) -> IntArray:
    """Find the first position in each sorted ``values[low:high]`` at or above its target.

    With ``side="right"``, the first above it. Returns `high` where there is none.
    """
    position = low.astype(np.int64)
    precedes = np.less if side == "left" else np.less_equal
    for power in reversed(range(int((high - low).max(initial=0)).bit_length())):
        probe = position + (1 << power)
        below = (probe <= high) & precedes(values.take(probe - 1, mode="clip"), targets)
        position[below] = probe[below]
    return position


def last_where(mask: BoolArray, first: IntArray) -> IntArray:
    """Return each position's latest True position in its run so far, or -1.

    `first` holds the start of each position's run. `mask` may have trailing columns.
    """
    shape = (-1,) + (1,) * (mask.ndim - 1)
    latest = np.maximum.accumulate(np.where(mask, np.arange(len(mask)).reshape(shape), -1))
    return np.where(latest >= first.reshape(shape), latest, -1)
