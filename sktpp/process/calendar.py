"""Places in the calendar as numbers. Times are `Clock.wall_days`; periods are in days."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sktpp._utils.arrays import Array
from sktpp.history.clock import Clock

YEAR = 365.2425


def waves(days: Array, periods: Sequence[float]) -> Array:
    """Return the sine and cosine of each period's phase, along a new last axis."""
    turns = days[..., None] / np.asarray(periods, np.float64)
    angles = (turns - np.floor(turns)).astype(np.float32) * np.float32(2 * np.pi)
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(
        *days.shape, 2 * len(periods)
    )


def weekdays(days: Array) -> Array:
    """Return the day of the week; Monday is 0."""
    return (np.floor(days + 1e-9).astype(np.int64) + 3) % 7


def require_dates(clock: Clock) -> None:
    """Refuse a table without dates, for an estimator that was fitted on the calendar."""
    if not clock.is_dated:
        raise ValueError(
            f"The estimator reads the calendar, but X has {clock.dtype} times. "
            "Pass dates, or refit with calendar=False."
        )
