"""The grid on which a clock's timestamps lie: finding it, and rounding to it."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sktpp._utils.arrays import (
    CACHE_BLOCK,
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    StampArray,
    slices,
)

# These thresholds, and those in the functions below, were chosen by hand.
_SLACK = 2e-3
"""How far, in steps, writing a fraction with few digits may have moved a time off its grid."""
_ON_GRID = 0.97
"""The share of times that makes a grid. A log of dates may have a few records with a time."""
_N_STRETCHES, _STRETCH = 32, 16
"""A sample is stretches of neighbouring records, so that it has both short and long gaps."""
_GROUP = 8
"""So many times rarely share a longer step by chance, and rarely include one off the grid."""
_MOST_DIVISIONS = 1000
"""A fractional step is looked for down to this part of the short gaps."""
_GROWTH = 8.0
"""Each round of refining a fractional step takes in lengths so many times as long."""


def whole_steps(lengths: Array, step: Any, slack: float) -> Array:
    """Count the steps in each length. A float that is `slack` steps short still reaches one."""
    if lengths.dtype.kind == "i":
        return lengths // step
    return np.floor(lengths / step + slack)


@dataclass(frozen=True)
class Grid:
    """The times ``offset + k * step``, in a clock's stamps. A step of 0 holds any time."""

    step: Any = 0
    offset: Any = 0

    @classmethod
    def through(cls, times: StampArray, step: Any) -> Self:
        """Return the grid of this step that nearly all `times` lie on, or else the one from 0."""
        if not step or not len(times):
            return cls(step)
        grid = cls(step, _commonest(times % step))
        return grid if grid.holds(times).mean() >= _ON_GRID else cls(step)

    @property
    def _slack(self) -> float:
        is_whole = self.step % 1 == 0 and self.offset % 1 == 0
        return 1e-10 if is_whole else _SLACK  # Whole numbers are written exactly.

    def floor(self, times: StampArray) -> StampArray:
        """Return the start of the step that each time is in."""
        if not self.step:
            return times
        return whole_steps(times - self.offset, self.step, self._slack) * self.step + self.offset

    def ceil(self, times: StampArray) -> StampArray:
        """Return the first time on the grid at or after each."""
        return self.floor(times) + self.step * ~self.holds(times)

    def holds(self, times: StampArray) -> BoolArray:
        """Return which times lie on the grid."""
        if times.dtype.kind == "i" or not self.step:
            return self.floor(times) == times
        return abs(times - self.floor(times)) <= self._slack * self.step

    def holds_all(self, times: StampArray) -> bool:
        """Return whether all of these times, which may be very many, lie on the grid."""
        return all(self.holds(times[block]).all() for block in slices(len(times), 4 * CACHE_BLOCK))


def sample_positions(n_records: int) -> IntArray:
    """Return the positions of enough records to tell their grid from."""
    if n_records <= _N_STRETCHES * _STRETCH:
        return np.arange(n_records)
    starts = np.arange(_N_STRETCHES) * n_records // _N_STRETCHES
    return (starts[:, None] + np.arange(_STRETCH)).ravel()


def find_grid(times: StampArray, day: int | None) -> Grid:
    """Return the coarsest grid that nearly all of a sample of times lie on.

    `day` is the length of a day on a clock of dates or durations, whose step divides a day or is
    a week. A step that is also the only gap is a schedule, as of refills every 28 days, so the
    clock is then taken to count days or whole numbers.
    """
    if times.dtype.kind == "f":
        is_whole = (times == np.rint(times)) & (abs(times) < 2**53)  # Beyond it, all are whole.
        if not len(times) or is_whole.mean() < _ON_GRID:
            return _find_fractional_grid(times)
        grid = find_grid(times[is_whole].astype(np.int64), None)
        return Grid(float(grid.step), float(grid.offset))
    if not len(times):
        return Grid()
    step = _find_whole_step(times)
    if not step:  # One time says no more than how round it is.
        return Grid(math.gcd(day, int(times[0])) if day else 0)
    gaps = np.diff(times)
    # Under a tenth of the sample's differences are between its stretches, and so are not gaps.
    is_regular = gaps.all() and np.count_nonzero(gaps == step) >= 0.9 * np.count_nonzero(gaps > 0)
    if day and (is_regular or step != 7 * day):
        step = math.gcd(step, day)
    elif is_regular:
        step = 1
    return Grid.through(times, step)


def _commonest(values: Array) -> Any:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()].item()


def _find_whole_step(times: IntArray) -> int:
    """Return the longest step that divides nearly all differences; 0 if there are none."""
    distances = times - _commonest(times)
    distances = distances[distances != 0]
    groups = distances[: len(distances) // _GROUP * _GROUP].reshape(_GROUP, -1)
    steps = np.unique(np.gcd.reduce(groups, axis=0))
    shares = (distances % steps[:, None] == 0).mean(axis=1) if len(steps) else steps
    return int(steps[shares >= _ON_GRID].max(initial=np.gcd.reduce(distances, initial=0)))


def _find_fractional_grid(times: FloatArray) -> Grid:
    """Try each whole part of a short gap as the step, and keep the longest that fits."""
    ordered = np.sort(times)
    gaps = np.sort(np.diff(ordered))
    # A gap of a few floats, or a tiny share of the median gap, is one time computed in two ways.
    median = np.sort(abs(np.diff(times)))[len(gaps) // 2] if len(gaps) else 0.0
    gaps = gaps[gaps > max(16 * np.spacing(abs(times).max(initial=0)), 1e-5 * median)]
    if len(gaps) < 2:  # Any one gap is a multiple of itself.
        return Grid()
    # A few gaps fit some short step by chance, so with few the fit must be exact.
    slack = _SLACK if len(gaps) >= 10 else 1e-6
    steps = gaps[0] / np.arange(1, _MOST_DIVISIONS + 1)
    for gap in gaps[1 : 2 * _GROUP : 2]:
        counts = gap / steps
        steps = steps[abs(counts - np.rint(counts)) < slack]
        if not len(steps):
            return Grid()
    middle = ordered[len(ordered) // 2]
    lengths = np.sort(np.append(gaps, abs(ordered - middle)))
    for rough in steps[:_GROUP]:
        step = _refine_step(rough, lengths)
        counts = (times - middle) / step
        if np.mean(abs(counts - np.rint(counts)) < slack) >= _ON_GRID:
            return Grid(float(step), float(middle % step))
    return Grid()


def _refine_step(step: float, lengths: FloatArray) -> float:
    """Fit a step to ever more of the sorted `lengths`, as its error grows with their size."""
    for limit in step * _GROWTH ** np.arange(1, math.log(lengths[-1] / step + 1, _GROWTH) + 2):
        counts = lengths[lengths < limit] / step
        counts = counts[abs(counts - np.rint(counts)) < 0.1]  # The others are off the grid.
        if total := np.rint(counts).sum():
            step *= counts.sum() / total
    return step
