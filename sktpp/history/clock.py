"""The user's clock: moving between times, stamps and waits."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like

from sktpp._utils.arrays import FloatArray, StampArray
from sktpp._utils.scaling import ROUNDING
from sktpp._utils.storage import Stored
from sktpp.history.grid import Grid, find_grid, sample_positions
from sktpp.history.reading.times import NUMBERS, read_duration

_FINENESS = ("s", "ms", "us", "ns")
_DAY = pd.Timedelta(days=1)
_LONGEST_CHANGE = pd.Timedelta(hours=2)
"""No change of the clocks is longer, so a longer step never falls twice on one wall time."""
_FEWEST_OFF_MIDNIGHT = 10
"""So many different times are needed to show a grid on the wall clock, unless all are dates."""


@dataclass(frozen=True)
class Clock(Stored):
    """How a table tells time.

    A *stamp* is a time as stored: int64, or float64 on a fractional numeric clock. A *wait* is
    a float64 difference of stamps, in `unit`.
    """

    dtype: Any
    """Type of the user's times."""
    unit: pd.Timedelta | None
    """Unit of waits; None on a numeric clock, which keeps its own."""
    resolution: Any = None
    """The clock's step, if the user gave it."""
    follows_wall: bool = False
    """Whether stamps count the wall clock of the time zone, on which every day is equally long."""

    @classmethod
    def of(cls, times: pd.Index, unit: Any = None) -> Self:
        """Return the clock of `times`, as `read_times` gives them."""
        if times.dtype.kind in "if":
            if unit is not None:
                raise ValueError(
                    f"Got unit={unit!r}, but the times are plain numbers, which keep their own "
                    "unit. Leave unit out, or convert them with pd.to_datetime(..., unit=...)."
                )
            return cls(times.dtype, None)
        length = _DAY if unit is None else read_duration(unit, "unit")
        if not length > pd.Timedelta(0):
            raise ValueError(f"Got unit={unit!r}, but unit must be a positive duration.")
        return cls(times.dtype, length)

    def with_resolution(self, resolution: Any) -> Self:
        """Return this clock with the step that the user gave, made finer if that needs it."""
        if resolution is None:
            return self
        steps = self.to_waits(resolution, "resolution")
        if steps.size != 1 or not np.isfinite(steps[0]):
            raise ValueError(
                f"Got resolution={resolution!r}, but it must be one length of time, or 0 for a "
                "continuous clock."
            )
        step = float(steps[0])
        length = step if self.unit is None else pd.Timedelta(round(step * self.unit.value), "ns")
        return replace(self.holding_waits(step), resolution=length)

    def on_wall_for(self, step: float) -> Self:
        """Return this clock, following the wall clock if steps of this length need that."""
        is_needed = self.zone_may_change and step > _LONGEST_CHANGE / self.unit
        return replace(self, follows_wall=is_needed)

    def on_wall_if_coarse(self, times: pd.Index) -> Self:
        """Return this clock, following the wall clock if `times` lie on a coarse grid of it."""
        if not self.zone_may_change or not len(times):
            return self
        if self.step is not None:
            return self.on_wall_for(self.step)
        sample = replace(self, follows_wall=True).to_stamps(times[sample_positions(len(times))])
        are_dates = Grid(self.day).holds(sample).all()
        if not are_dates and len(np.unique(sample)) < _FEWEST_OFF_MIDNIGHT:
            return self
        return self.on_wall_for(find_grid(sample, self.day).step / self.stamps_per_unit)

    @property
    def zone_may_change(self) -> bool:
        """Whether the time zone is one whose clocks may change."""
        return self.zone is not None and self.zone.utcoffset(None) is None

    @property
    def step(self) -> float | None:
        """The `resolution` as a wait."""
        if self.resolution is None or self.unit is None:
            return self.resolution
        return float(self.resolution / self.unit)

    @property
    def zone(self) -> Any:
        """The time zone, or None."""
        return getattr(self.dtype, "tz", None)

    @property
    def day(self) -> int | None:
        """The length of a day, in stamps; None on a numeric clock."""
        return None if self.unit is None else _DAY // pd.Timedelta(1, self._fineness)

    @property
    def never(self) -> Any:
        """A stamp later than any time."""
        return np.inf if self.dtype.kind == "f" else np.iinfo(np.int64).max

    @property
    def is_dated(self) -> bool:
        """Whether times are dates, and so have a place in the calendar."""
        return self.dtype.kind == "M"

    @cached_property
    def stamps_per_unit(self) -> float:
        """The length of the unit, in stamps."""
        return 1.0 if self.unit is None else float(self.unit / np.timedelta64(1, self._fineness))

    @property
    def unit_in_days(self) -> float:
        """Length of the unit, on a clock of dates."""
        return float(self.unit / _DAY)

    @property
    def _fineness(self) -> Any:
        return np.datetime_data(self.dtype.base)[0]

    def _with_fineness(self, fineness: str) -> Self:
        return replace(self, dtype=pd.Index([], dtype=self.dtype).as_unit(fineness).dtype)

    def holding(self, times: pd.Index, name: str) -> Self:
        """Return this clock, made finer if that is needed to hold `times` exactly."""
        if times.dtype == self.dtype or times.isna().all():
            return self
        if _describe(times.dtype) != _describe(self.dtype):
            raise ValueError(
                f"{name} is {times.dropna()[0]}, {_describe(times.dtype)}, but each record's time "
                f"is {_describe(self.dtype)} ({self.dtype}). Give both in the same form: "
                "pd.to_datetime makes dates (of Unix seconds with unit='s'), and tz_localize adds "
                "or removes a time zone."
            )
        present = times.dropna()
        if self.unit is None:
            whole = self.dtype.kind == "i" and not np.any(present.to_numpy() % 1)
            return self if whole else replace(self, dtype=np.dtype(np.float64))
        is_finer = _FINENESS.index(times.unit) > _FINENESS.index(self._fineness)
        if is_finer and (present.as_unit(self._fineness) != present).any():
            return self._with_fineness(times.unit)
        return self

    def holding_waits(self, *waits: float) -> Self:
        """Return this clock, made finer if that is needed for these waits to be whole stamps."""
        stamps = np.array(waits) * self.stamps_per_unit
        if self.dtype.kind == "f" or np.all(abs(stamps - np.rint(stamps)) <= ROUNDING * stamps):
            return self
        if self.unit is None:
            return replace(self, dtype=np.dtype(np.float64))
        if self._fineness == "ns":
            return self
        finer = _FINENESS[_FINENESS.index(self._fineness) + 1]
        return self._with_fineness(finer).holding_waits(*waits)

    def spanning(self, *parts: pd.Index) -> Self:
        """Return this clock, in microseconds if the times span more nanoseconds than fit int64."""
        if self.unit is None or self._fineness != "ns":
            return self
        present = [part.dropna() for part in parts if part.notna().any()]
        if not present:
            return self
        first, last = min(part.min() for part in present), max(part.max() for part in present)
        if last.value - first.value <= self.never:
            return self
        if any((part.as_unit("us") != part).any() for part in present):
            raise ValueError(
                f"The times run from {first} to {last}, but nanoseconds can span only 292 years. "
                "Round them with .dt.floor('us')."
            )
        return self._with_fineness("us")

    def in_zone(self, zone: Any, follows_wall: bool) -> Self:
        """Return the clock that shows the same instants in another time zone."""
        dtype = pd.DatetimeTZDtype(self._fineness, zone)
        return replace(self, dtype=dtype, follows_wall=follows_wall)

    def grid(self, step: float, offset: float = 0.0) -> Grid:
        """Return a grid in stamps, given waits that this clock holds."""
        if self.dtype.kind == "f":
            return Grid(step, offset)
        return Grid(round(step * self.stamps_per_unit), round(offset * self.stamps_per_unit))

    def to_stamps(self, times: pd.Index) -> StampArray:
        """Convert times that this clock holds, none missing, to stamps. May share their memory."""
        if self.unit is None or not len(times):
            return np.asarray(times, self.dtype if self.unit is None else np.int64)
        if self.follows_wall:
            return times.tz_convert(self.zone).tz_localize(None).as_unit(self._fineness).asi8
        return (times if times.dtype == self.dtype else times.as_unit(self._fineness)).asi8

    def moments(self, times: pd.Index) -> FloatArray:
        """Return times of this clock's kind, however fine, as floats in its unit."""
        clock = self if self.unit is None else self._with_fineness(times.unit)
        stamps = times.to_numpy() if self.unit is None else clock.to_stamps(times)
        return stamps / clock.stamps_per_unit

    def to_times(self, stamps: StampArray) -> pd.Index:
        """Convert stamps to times as the user keeps them. May share their memory."""
        times = pd.Index(stamps.view(self.dtype.base), copy=False)
        if self.follows_wall:
            is_summer = np.ones(len(times), bool)
            return times.tz_localize(self.zone, ambiguous=is_summer, nonexistent="shift_forward")
        return times if self.zone is None else times.tz_localize("UTC").tz_convert(self.zone)

    def convert(self, stamps: StampArray, clock: Self) -> StampArray:
        """Return stamps of this clock as stamps of another that holds them."""
        if self.dtype.base == clock.dtype.base and not (self.follows_wall or clock.follows_wall):
            return stamps
        return clock.to_stamps(self.to_times(stamps))

    def factor_from(self, unit: pd.Timedelta | None) -> float:
        """Return the length, in this clock's unit, of the unit that an estimator was fitted in."""
        if (unit is None) != (self.unit is None):
            raise ValueError(
                f"The estimator was fitted on {'numeric' if unit is None else 'date or duration'} "
                f"times, but X has {self.dtype} times, so their units cannot be matched. "
                "Build both tables from the same kind of time column."
            )
        return 1.0 if unit is None else unit / self.unit

    def between(self, earlier: StampArray, later: StampArray) -> FloatArray:
        """Return the waits between stamps."""
        lengths = later - earlier
        return lengths if self.dtype.kind == "f" else lengths / self.stamps_per_unit

    def after(self, stamps: StampArray, waits: FloatArray, step: float = 0.0) -> pd.Index:
        """Return the times `waits` after `stamps`; a date too far off to write is NaT.

        Waits that are multiples of a `step` stay exactly so.
        """
        if self.unit is None:
            return pd.Index(stamps + waits)
        clock = self if self._fineness == "ns" else self._with_fineness("us")
        start = self.convert(stamps, clock)
        size = clock.grid(step).step or 1
        steps = np.rint(waits * (clock.stamps_per_unit / size))
        fits = np.maximum(start, 0) + steps * size < 9.2e18  # Just below the largest int64.
        later = start + np.where(fits, steps, 0).astype(np.int64) * size
        return clock.to_times(np.where(fits, later, pd.NaT.value))

    def to_waits(self, values: Any, name: str) -> FloatArray:
        """Read numbers in the unit, or pandas durations, as a vector of waits."""
        if np.ndim(values) > 1:
            raise ValueError(f"{name} has shape {np.shape(values)}. Pass one wait or a flat list.")
        items = pd.Index(values if is_list_like(values) else [values])
        if infer_dtype(items) in NUMBERS:
            waits = items.to_numpy(np.float64, na_value=np.nan)
        elif self.unit is None:
            raise ValueError(
                f"Got {name}={items[0]!r}, but the table's times are plain numbers. "
                f"Give {name} as numbers in the same unit."
            )
        else:
            if not isinstance(items, pd.TimedeltaIndex):
                items = pd.TimedeltaIndex([read_duration(item, name) for item in items])
            waits = np.asarray(items / self.unit, np.float64)
        if not np.all(waits >= 0):
            raise ValueError(f"{name} holds {waits[~(waits >= 0)][0]}, but must be at least 0.")
        return waits

    def waits_until(self, stamps: StampArray, times: pd.Index, name: str) -> FloatArray:
        """Return the waits from `stamps` until `times`, which are the argument `name`."""
        if times.hasnans:
            raise ValueError(f"{name} holds a missing date. Fill it in, or leave its row out.")
        clock = self.holding(times, name)
        return clock.between(self.convert(stamps, clock), clock.to_stamps(times))

    def wall_days_after(self, stamps: StampArray, waits: FloatArray) -> FloatArray:
        """Return `wall_days` of the times `waits` after `stamps`."""
        times = self.after(stamps, waits)
        return Clock(times.dtype, self.unit).wall_days(times.asi8)

    def wall_days(self, stamps: StampArray) -> FloatArray:
        """Return dates as days since 1970-01-01, a Thursday, on the local wall clock."""
        wall = stamps if self.follows_wall else self.to_times(stamps).tz_localize(None).asi8
        return wall / self.day


def _describe(dtype: Any) -> str:
    if dtype.kind == "M":
        return "a date with a time zone" if hasattr(dtype, "tz") else "a date without a time zone"
    return "a duration" if dtype.kind == "m" else "a number"
