"""The user's clock: moving between times, ticks and waits."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like

from sktpp.history.runs import Array
from sktpp.history.times import NUMBERS, read_duration

_FINENESS = ("s", "ms", "us", "ns")
_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True)
class Clock:
    """How a table tells time.

    A *tick* is a time as stored: int64, or float64 on a fractional numeric clock. A *wait* is
    a float64 difference of ticks, in `unit`.

    Attributes
    ----------
    dtype : dtype
        Type of the user's times.
    unit : Timedelta or None
        Unit of waits; None on a numeric clock, which keeps its own.
    """

    dtype: Any
    unit: pd.Timedelta | None

    @classmethod
    def of(cls, times: pd.Index, unit: Any = None) -> Clock:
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

    @property
    def is_dated(self) -> bool:
        """Whether times are dates, and so have a place in the calendar."""
        return self.dtype.kind == "M"

    @cached_property
    def ticks_per_unit(self) -> float:
        """Number of ticks in one unit."""
        if self.unit is None:
            return 1.0
        return float(self.unit / np.timedelta64(1, self._fineness))

    @property
    def unit_in_days(self) -> float:
        """Length of the unit, on a clock of dates."""
        return float(self.unit / _DAY)

    @property
    def _fineness(self) -> Any:
        return np.datetime_data(self.dtype.base)[0]

    def _with_fineness(self, fineness: str) -> Clock:
        return replace(self, dtype=pd.Index([], dtype=self.dtype).as_unit(fineness).dtype)

    def holding(self, times: pd.Index, name: str) -> Clock:
        """Return this clock, made finer if that is needed to hold `times` exactly."""
        is_exact = self.dtype.kind == "f" and times.dtype.kind == "i"
        if times.dtype == self.dtype or is_exact or times.isna().all():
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
            return self if whole else Clock(np.dtype(np.float64), None)
        is_finer = _FINENESS.index(times.unit) > _FINENESS.index(self._fineness)
        if is_finer and (present.as_unit(self._fineness) != present).any():
            return self._with_fineness(times.unit)
        return self

    def to_ticks(self, times: pd.Index) -> Array:
        """Convert times that this clock holds, none missing, to ticks. May share their memory."""
        if self.unit is None or not len(times):
            return np.asarray(times, self.dtype if self.unit is None else np.int64)
        return (times if times.dtype == self.dtype else times.as_unit(self._fineness)).asi8

    def to_times(self, ticks: Array) -> pd.Index:
        """Convert ticks to times as the user keeps them. May share their memory."""
        times = pd.Index(ticks.view(self.dtype.base), copy=False)
        zone = getattr(self.dtype, "tz", None)
        return times if zone is None else times.tz_localize("UTC").tz_convert(zone)

    def factor_from(self, unit: pd.Timedelta | None) -> float:
        """Return the length, in this clock's unit, of the unit that an estimator was fitted in."""
        if (unit is None) != (self.unit is None):
            raise ValueError(
                f"The estimator was fitted on {'numeric' if unit is None else 'date or duration'} "
                f"times, but X has {self.dtype} times, so their units cannot be matched. "
                "Build both tables from the same kind of time column."
            )
        return 1.0 if unit is None else unit / self.unit

    def between(self, earlier: Array, later: Array) -> Array:
        """Return the waits between ticks."""
        ticks = later - earlier
        return ticks if self.dtype.kind == "f" else ticks / self.ticks_per_unit

    def after(self, ticks: Array, waits: Array) -> pd.Index:
        """Return the times `waits` after `ticks`; a date too far off to write is NaT."""
        if self.unit is None:
            return pd.Index(ticks + waits)
        clock = self if self._fineness == "ns" else self._with_fineness("us")
        start = clock.to_ticks(self.to_times(ticks))
        steps = np.rint(waits * clock.ticks_per_unit)
        fits = np.maximum(start, 0) + steps < 9.2e18
        later = start + np.where(fits, steps, 0).astype(np.int64)
        return clock.to_times(np.where(fits, later, pd.NaT.value))

    def to_waits(self, values: Any, name: str) -> Array:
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

    def wall_days_after(self, ticks: Array, waits: Array) -> Array:
        """Return `wall_days` of the times `waits` after `ticks`."""
        times = self.after(ticks, waits)
        return Clock(times.dtype, self.unit).wall_days(times.asi8)

    def wall_days(self, ticks: Array) -> Array:
        """Return dates as days since 1970-01-01, a Thursday, on the local wall clock."""
        wall = self.to_times(ticks).tz_localize(None).asi8
        return wall / (_DAY / np.timedelta64(1, self._fineness))


def _describe(dtype: Any) -> str:
    if dtype.kind == "M":
        return "a date with a time zone" if hasattr(dtype, "tz") else "a date without a time zone"
    return "a duration" if dtype.kind == "m" else "a number"
