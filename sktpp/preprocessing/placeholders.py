"""Codes such as -999 that stand in a column for "no value"."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray, take_or
from sktpp._utils.storage import Stored
from sktpp.preprocessing.surprise import Column, coarsen
from sktpp.preprocessing.tails import smallest_step, tail_end

_NINES = [
    sign * float("9" * n_digits + decimals)
    for sign in (-1, 1)
    for n_digits in range(2, 11)
    for decimals in ("", ".9", ".99", ".999")
]
_INTEGER_LIMITS = [-(2.0**15), 2.0**15 - 1, 2.0**16 - 1, -(2.0**31), 2.0**31 - 1, 2.0**32 - 1]
_CUSTOMARY = _NINES + _INTEGER_LIMITS
"""The usual codes: nines from 99 and -99.99 to ten digits, and what fills a 16 or 32-bit field."""
_EVERYDAY = (0, 100)
"""Between these, nines are also common as real ages, percentages and prices."""
_FEWEST_VALUES = 20
"""Fewer values than this do not show where a column lies."""
_FEWEST_SHARING = 5
"""A value is learned as a code only if this many records hold it, so no lone value is stored."""
_TAIL_SHARE = 0.05
"""A code lies in the tail if at most this share of the values is near it."""
_DISTINCT_SHARE = 0.98
"""Where this share of the values is distinct, a real one hits a given code in 1 table of 25."""
_NEAR_ZERO_SHARE = 0.01
"""A column is far from 0 if at most this share is nearer to 0 than to the median: 4.7 sigma."""
_FAR_CHANGES = 10
"""So is a trend that stays this many median changes away from 0: 6.7 sigma of one change."""
_STATE_SHARE = 0.1
"""A column that drops to 0 after this share of its values does so by nature, as on Sundays."""
_IDLE_SHARE = 0.25
_IDLE_RUNS = 10
"""So does one that is 0 for this share of its records in this many runs, as a machine idles."""
_FEWEST_STEPS = 3
"""In a column of whole steps, a value within this many of the rest belongs to them."""


@dataclass(frozen=True)
class Placeholders(Stored):
    """The values that are codes in one column, whether or not training held them."""

    radii: dict[float, float] = field(default_factory=dict)
    """For each code, the distance within which a value is near it."""

    @classmethod
    def learn(cls, values: FloatArray) -> Self:
        """Find the codes: customary ones and 0 where they are out of place, and lone repeats."""
        values = values[~np.isnan(values)]
        distinct, counts = np.unique(values, return_counts=True)
        is_plain = ~np.isin(distinct, _CUSTOMARY)
        if counts[is_plain].sum() < _FEWEST_VALUES:
            return cls()
        radii = {
            code: abs(code) / 2
            for code in _CUSTOMARY
            if _is_out_of_place(code, distinct, counts, is_plain)
        }
        radii |= _lone_repeats(distinct[is_plain], counts[is_plain])
        radii |= _zero_code(values[~np.isin(values, list(radii))])
        return cls(radii)

    def find(self, column: Column) -> BoolArray:
        """Return which values are placeholders.

        A code is a real value if the two values before it were near it: the sequence has moved
        there, as a counter passes 999.
        """
        codes = np.array(sorted(self.radii))
        # Each code costs a pass over the column, and most lie outside its range.
        low = np.fmin.reduce(column.values, initial=np.inf)
        high = np.fmax.reduce(column.values, initial=-np.inf)
        found = np.isin(column.values, codes[(codes >= low) & (codes <= high)])
        records = np.flatnonzero(found)
        if not len(records):
            return found
        values = column.values[records]
        radii = np.array([self.radii[code] for code in codes])[codes.searchsorted(values)]
        firsts = column.offsets[column.offsets.searchsorted(records, side="right") - 1]
        plain = np.flatnonzero(~(found | column.hidden | np.isnan(column.values)))
        has_moved = np.ones(len(records), bool)
        for n_back in (1, 2):
            earlier = take_or(plain, plain.searchsorted(records) - n_back, -1)
            has_moved &= (earlier >= firsts) & (abs(column.values[earlier] - values) < radii)
        found[records[has_moved]] = False
        return found


def _is_out_of_place(
    code: float, distinct: FloatArray, counts: IntArray, is_plain: BoolArray
) -> bool:
    """Return whether a customary code is out of place among the values near it."""
    near = slice(*distinct.searchsorted([code - abs(code) / 2, code + abs(code) / 2]))
    neighbours = counts[near][is_plain[near]]
    if not len(neighbours):
        return True
    if _EVERYDAY[0] < code < _EVERYDAY[1]:
        return False
    stands_out = counts[near][distinct[near] == code].sum() >= _FEWEST_SHARING * neighbours.max()
    is_in_tail = neighbours.sum() <= _TAIL_SHARE * counts.sum()
    is_sparse = len(neighbours) >= _DISTINCT_SHARE * neighbours.sum()
    return bool(stands_out or (is_in_tail and is_sparse))


def _lone_repeats(distinct: FloatArray, counts: IntArray) -> dict[float, float]:
    """Return the repeated values that lie alone beyond the column's tail, with their radii."""
    if len(distinct) < _FEWEST_VALUES:
        return {}
    distances = abs(distinct - np.median(distinct))
    steps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    is_lone = np.minimum(steps[:-1], steps[1:]) > distances / 2
    is_beyond = distances > tail_end(distances, int(_TAIL_SHARE * len(distinct)) + 1)
    is_shared = counts >= _FEWEST_SHARING
    found = np.flatnonzero(is_lone & is_beyond & is_shared & (distinct != 0))
    radii = {float(distinct[index]): coarsen(distances[index] / 2) for index in found}
    # A column's only negative value is a code, unless it is just the next step down.
    if is_shared[0] and distinct[0] < 0 <= distinct[1] and steps[1] > _FEWEST_STEPS * steps[2]:
        radii[float(distinct[0])] = coarsen(-distinct[0] / 2)
    return radii


def _zero_code(values: FloatArray) -> dict[float, float]:
    """Return 0 with its radius, if the column lies far from it and does not rest there."""
    others = values[values != 0]
    if len(others) < _FEWEST_VALUES or _rests_at_zero(values):
        return {}
    median = np.median(others)
    nearest = np.quantile(others * np.sign(median), _NEAR_ZERO_SHARE)
    step = smallest_step(others)
    usual_change = max(np.median(abs(np.diff(others))), step)
    is_far = nearest > min(abs(median) / 2, _FAR_CHANGES * usual_change)
    if is_far and 0 < _FEWEST_STEPS * step < nearest:
        return {0.0: coarsen(min(abs(median) / 2, nearest))}
    return {}


def _rests_at_zero(values: FloatArray) -> bool:
    """Return whether 0 comes back too regularly to be a fault."""
    is_zero = values == 0
    n_drops = np.count_nonzero(is_zero[1:] & ~is_zero[:-1])
    is_frequent = n_drops > _STATE_SHARE * np.count_nonzero(values)
    return bool(is_frequent or (n_drops >= _IDLE_RUNS and is_zero.mean() > _IDLE_SHARE))


def is_restless(values: FloatArray) -> bool:
    """Return whether a column keeps moving, so that a value that stays put is no measurement."""
    changes = np.diff(values)
    return bool(np.count_nonzero(changes) > len(changes) / 2) and not _rests_at_zero(values)
