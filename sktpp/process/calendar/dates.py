"""A table's time zone, and its dates as numbers.

Times are `Clock.wall_days`; cycles are in days.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray
from sktpp.history.clock import Clock

YEAR = 365.2425
"""The mean length of a Gregorian year, in days."""
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
FIRST_MONDAY = 4
"""Day 0 was a Thursday."""
HALF_MONTHS = 24
"""The parts of a year. They begin on the 1st and the 16th of each month."""
_ZONE_YEARS = range(1900, 2200)
"""Outside these years, a zone's clocks are taken not to change."""


def waves(days: FloatArray, cycles: Sequence[float]) -> FloatArray:
    """Return the sine and cosine of each cycle's phase, along a new last axis."""
    turns = days[..., None] / np.asarray(cycles, np.float64)
    angles = (turns - np.floor(turns)).astype(np.float32) * np.float32(2 * np.pi)
    pairs = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    return pairs.reshape(*days.shape, 2 * len(cycles))


def weekdays(days: FloatArray) -> IntArray:
    """Return the day of the week; Monday is 0."""
    return (np.floor(days + 1e-9).astype(np.int64) - FIRST_MONDAY) % 7


def years_around(days: FloatArray, n_ahead: int = 0) -> range:
    """Return years that surely hold these days, and so many more after them."""
    first, last = (1970 + int(each // YEAR) for each in (days.min(), days.max()))
    return range(first - 1, last + n_ahead + 2)


def half_months(years: range) -> tuple[IntArray, FloatArray]:
    """Return these years' half-months, counted from 1970, and the day on which each begins."""
    numbers = np.arange((years.start - 1970) * HALF_MONTHS, (years.stop - 1970) * HALF_MONTHS)
    months, halves = np.divmod(numbers, 2)
    return numbers, months.astype("M8[M]").astype("M8[D]").astype(np.int64) + 15.0 * halves


def zone_offsets(clock: Clock, years: range) -> tuple[FloatArray, FloatArray]:
    """Return the stamps, in days, from which the wall clock is ahead of them by so many days.

    The first is minus infinity.
    """
    if clock.zone is None or clock.follows_wall:
        return np.array([-np.inf]), np.zeros(1)
    return _offsets(pd.DatetimeTZDtype("s", clock.zone), years)


@lru_cache(maxsize=256)
def summer_changes(zone: str, years: range) -> tuple[FloatArray, BoolArray]:
    """Return the days in UTC on which a zone's offset changes, and if summer time then begins."""
    starts, offsets = _offsets(pd.DatetimeTZDtype("s", zone), years)
    return starts, offsets > offsets.min()


def _offsets(dtype: pd.DatetimeTZDtype, years: range) -> tuple[FloatArray, FloatArray]:
    first, last = np.clip([years.start, years.stop], _ZONE_YEARS.start, _ZONE_YEARS.stop - 1)
    decades = [_decade_offsets(dtype, each) for each in range(first // 10 * 10, last + 1, 10)]
    starts, offsets = np.concatenate(decades, axis=1)
    starts[0] = -np.inf
    is_new = np.diff(offsets, prepend=np.nan) != 0
    return starts[is_new], offsets[is_new]


@lru_cache(maxsize=256)
def _decade_offsets(dtype: pd.DatetimeTZDtype, year: int) -> FloatArray:
    """Return some times and the offsets at them, in days. All changes of the clocks are there.

    The zone comes in a dtype because that, unlike some zones, can be hashed.
    """

    def offsets_at(seconds: IntArray) -> IntArray:
        return Clock(dtype, None).to_times(seconds).tz_localize(None).asi8 - seconds

    day = 86_400
    first, last = np.array([str(year), str(year + 10)], "M8[s]").astype(np.int64)
    days = np.arange(first, last + 1, day)
    changing = days[:-1][np.diff(offsets_at(days)) != 0]
    seconds = np.append(first, changing[:, None] + np.arange(0, day + 1, 900))
    return np.stack([seconds, offsets_at(seconds)]) / day


def in_training_zone(clock: Clock, trained: Clock | None, reads_calendar: bool) -> Clock:
    """Return a table's clock in the time zone of the one that a model was trained on, if any."""
    if reads_calendar and clock.dtype.kind == "m":
        raise ValueError(
            f"The estimator reads the calendar, but X has {clock.dtype} times. "
            "Pass dates, or refit with calendar=False."
        )
    if trained is None or not clock.is_dated:
        return clock
    if trained.zone is not None and clock.zone is not None:
        has_wall_step = clock.follows_wall and bool(clock.step)
        return clock.in_zone(trained.zone, trained.follows_wall or has_wall_step)
    if (trained.zone is None) != (clock.zone is None) and reads_calendar:
        fix = "tz_localize(<their zone>)"
        if trained.zone is None:
            fix = "tz_convert(<the zone of training>).dt.tz_localize(None)"
        raise ValueError(
            f"The model reads the hour and the day, and was fitted on times with the zone "
            f"{trained.zone}, but those in X have the zone {clock.zone}. Convert them with "
            f".dt.{fix}."
        )
    return clock
