"""The calendar: a table's time zone, and its dates as numbers.

Times are `Clock.wall_days`; cycles are in days.
"""

from collections.abc import Sequence

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp.history.clock import Clock

YEAR = 365.2425
"""The mean length of a Gregorian year, in days."""


def waves(days: FloatArray, cycles: Sequence[float]) -> FloatArray:
    """Return the sine and cosine of each cycle's phase, along a new last axis."""
    turns = days[..., None] / np.asarray(cycles, np.float64)
    angles = (turns - np.floor(turns)).astype(np.float32) * np.float32(2 * np.pi)
    pairs = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    return pairs.reshape(*days.shape, 2 * len(cycles))


def weekdays(days: FloatArray) -> IntArray:
    """Return the day of the week; Monday is 0."""
    return (np.floor(days + 1e-9).astype(np.int64) + 3) % 7  # Day 0 was a Thursday.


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
