"""What a process has learned of the calendar."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.messages import preview
from sktpp._utils.scaling import capped_exp
from sktpp._utils.storage import Stored
from sktpp.history.covariates import CovariateEncoder
from sktpp.history.store import Store
from sktpp.process.calendar.dates import (
    HALF_MONTHS,
    WEEKDAYS,
    half_months,
    summer_changes,
    years_around,
)


@dataclass(frozen=True, eq=False, repr=False)
class Calendar(Stored):
    """How fast working time passes, by the wall clock and the schedule. None means no effect.

    The week is cut into equal *slots* from Monday on, and into longer *blocks*, mostly hours.
    """

    week: FloatArray | None = None  # (n_tracks, n_slots)
    """Speeds that average 1. Histories run on track 0, and so do waits unless `tracks` says."""
    tracks: IntArray | None = None  # (n_types + 1,)
    """The track of the wait after each type, and after an unknown one."""
    shares: FloatArray | None = None  # (n_blocks, n_classes)
    """Factors on the classes' shares of the rate."""
    year: FloatArray | None = None  # (HALF_MONTHS,)
    """Speeds that average 1."""
    phase: float = 0.0
    """How long after midnight, in days, slots and half-months begin. It follows the ticks."""
    summer: tuple[str, float] | None = None
    """A zone in whose summer time the hours of `week` come so many days earlier on the clock."""
    encoder: CovariateEncoder | None = None
    coefs: FloatArray | None = None
    """What each of the schedule's encoded columns adds to the logarithm of the speed."""

    @property
    def has_cycles(self) -> bool:
        """Whether anything follows the wall clock."""
        return self.week is not None or self.year is not None

    @property
    def cycles(self) -> tuple[str, ...]:
        """Those of "hour", "weekday" and "season" that the rates follow."""
        days = [] if self.week is None else [*self.week]
        days += [] if self.shares is None else [*self.shares.T]
        tables = [each.reshape(7, -1) for each in days]
        found = {
            "hour": any(not np.allclose(each, each[:, :1]) for each in tables),
            "weekday": any(not np.allclose(each, each[:1]) for each in tables),
            "season": self.year is not None,
        }
        return tuple(name for name, is_found in found.items() if is_found)

    @cached_property
    def week_table(self) -> FloatArray:
        """The week in the form that `walking` describes."""
        speeds = np.ones((1, 1)) if self.week is None else self.week
        slots = np.arange(speeds.shape[1])
        table = np.zeros((len(speeds), len(slots) + 1, 4))
        table[:, :-1, 0] = speeds
        table[:, 1:, 1] = speeds.cumsum(axis=1)
        table[:, 1:, 2] = (speeds * (slots + 0.5)).cumsum(axis=1)
        for track in table:  # The slots that reach evenly spaced integrals.
            track[:-1, 3] = track[1:, 1].searchsorted(slots * (track[-1, 1] / len(slots)))
        return table

    def weekly(self) -> pd.DataFrame:
        """Return the rate over its average, by weekday and by the time from which it holds."""
        speeds = np.ones((7, 1)) if self.week is None else self.week[0].reshape(7, -1)
        days = self.phase + np.arange(speeds.shape[1]) / speeds.shape[1]
        times = pd.to_timedelta(days, unit="D").round("s").rename("time")
        return pd.DataFrame(speeds, pd.Index(WEEKDAYS, name="weekday"), times)

    def yearly(self) -> pd.Series:
        """Return the rate over its average, by the month and day from which it holds."""
        dates = pd.to_datetime(half_months(range(1970, 1971))[1], unit="D")
        index = pd.MultiIndex.from_arrays([dates.month, dates.day], names=["month", "day"])
        return pd.Series(np.ones(HALF_MONTHS) if self.year is None else self.year, index)

    def summer_shifts(self, days: FloatArray) -> FloatArray:
        """Return what to add to these days on the wall clock to find their place in `week`."""
        if self.summer is None or not len(days):
            return np.zeros(len(days))
        changes, is_summer = summer_changes(self.summer[0], years_around(days))
        return self.summer[1] * is_summer[changes.searchsorted(days) - 1]

    def schedule_coefs(self) -> pd.Series:
        """Return how much one unit of each scheduled covariate adds to the rate's logarithm."""
        if self.encoder is None or self.coefs is None:
            return pd.Series(dtype=np.float64)
        return pd.Series(self.coefs / self.encoder.scales, self.encoder.names)

    def check_schedule(self, store: Store) -> None:
        """Refuse a table whose schedule has other columns than that of training."""
        expected = [] if self.encoder is None else [each.name for each in self.encoder.codecs]
        found = [] if store.schedule is None else list(store.schedule.values.columns)
        if lacking := [name for name in expected if name not in found]:
            raise ValueError(
                f"The model was fitted with a schedule of {preview(expected, 10)}, but that of X "
                f"lacks {preview(lacking, 10)}. Pass make_x or make_xy a schedule with all of "
                "them, for the time to predict too."
            )
        if unknown := [name for name in found if name not in expected]:
            raise ValueError(
                f"The schedule of X has {preview(unknown, 10)}, whose effect the model has not "
                "learned. Build the training table with the same schedule, or drop those columns."
            )

    def warn_of_new_values(self, store: Store) -> None:
        """Warn of categories and missing values in the schedule that training did not have."""
        if self.encoder is None or store.schedule is None:
            return
        for codec in self.encoder.codecs:
            column = store.schedule.values[codec.name]
            is_new = column.isna() & (not codec.flags_missing)
            if hasattr(codec, "levels"):
                is_new |= column.notna() & ~column.isin(codec.levels)
            if is_new.any():
                warnings.warn(
                    f"Column {codec.name!r} of the schedule holds "
                    f"{preview(column[is_new].unique())}, which training did not have, and which "
                    "therefore counts as average.",
                    stacklevel=2,
                )

    def schedule_speeds(self, store: Store) -> FloatArray:
        """Return the speed under each line of the store's schedule, and lastly before the first."""
        if self.encoder is None or self.coefs is None or store.schedule is None:
            return np.ones(1 if store.schedule is None else len(store.schedule.times) + 1)
        exponents = self.encoder.encode(with_blank_line(store.schedule.values)) @ self.coefs
        return capped_exp(exponents)

    def __repr__(self) -> str:
        return f"Calendar(cycles={self.cycles}, schedule={self.schedule_coefs().index.tolist()})"


def with_blank_line(lines: pd.DataFrame) -> pd.DataFrame:
    """Add a line of missing values to a schedule, which stands for the time before its first."""
    return lines.reindex(range(len(lines) + 1))
