"""Reading times and durations as people keep them, without guessing."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like

from sktpp._utils.arrays import Array, BoolArray
from sktpp._utils.messages import in_rows
from sktpp.history.labels import as_text

NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}

_DATE = r"\d{4}(?:[-/]\d|\.\d\d?\.\d)"
_NUMBER = r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?$"
_DURATION = r"[-+]?[\d.]+ ?[A-Za-z]"
_BEFORE_ZONE = r"^[\d./-]+(?:[T ][\d:.]+)? ?"
_DATE_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DATE_PARTS = ((1, 12), (1, 31), (0, 23), (0, 59), (0, 60))
"""The range of the month, day, hour, minute and second, which have two digits each."""
_FIRST_YEAR, _LAST_YEAR = 1900, 2200
"""Only numbers that begin with a year in this range are taken for dates."""


def read_times(values: Any, name: str) -> pd.Index:
    """Read a column, a list or one time as int64, float64, datetime or timedelta values.

    Missing times stay missing. `name` says in errors where the values came from.
    """
    if isinstance(values, int | float):
        values = np.array([values])
    dtype = object if getattr(values, "dtype", None) == np.object_ else None  # Or pandas 2 warns.
    times = pd.Index(values if is_list_like(values) else [values], dtype, copy=False)
    if times.dtype == np.int64 or (times.dtype == np.float64 and not np.isinf(times.values).any()):
        return times
    if isinstance(times.dtype, pd.CategoricalDtype):
        times = pd.Index(np.asarray(times))
    if isinstance(times.dtype, pd.ArrowDtype) and times.dtype.kind in "mM":
        times = pd.Index(times.array.__arrow_array__().to_pandas(date_as_object=False))
    if isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex):
        return times
    kind = infer_dtype(times, skipna=True)
    if kind == "period":
        return pd.PeriodIndex(times).to_timestamp()
    if kind in ("timedelta", "timedelta64"):
        return pd.TimedeltaIndex(times.to_numpy())
    if kind in ("date", "datetime", "datetime64"):
        zones = [str(getattr(each, "tzinfo", None) or "") for each in times]
        return _read_dates(times, pd.Index(zones), values, name)
    if kind not in NUMBERS:
        return _read_text(as_text(times), values, name)
    if kind == "integer" and not times.hasnans:
        return times.astype(np.int64, copy=False)
    numbers = times.to_numpy(np.float64, na_value=np.nan)
    if np.isinf(numbers).any():
        raise ValueError(
            f"{name} holds the infinite time {numbers[np.isinf(numbers)][0]}"
            f"{in_rows(values, np.isinf(numbers))}. Make it finite, or drop the record."
        )
    return pd.Index(numbers, copy=False)


def _read_text(text: pd.Index, values: Any, name: str) -> pd.Index:
    """Read dates that start with the year, plain numbers, or durations that name their unit."""
    present = np.asarray(text != "", bool)
    first = text[present][:1]
    text = text.where(present)
    forms = (form for form in (_DATE, _NUMBER, _DURATION) if first.str.match(form).all())
    form = next(forms, _DATE)
    _refuse(text, present & ~np.asarray(text.str.match(form, na=False), bool), values, name)
    if form is _NUMBER:
        return read_times(pd.to_numeric(text), name)
    if form is _DURATION:
        durations = pd.to_timedelta(text, errors="coerce")
        _refuse(text, present & durations.isna(), values, name)
        return durations
    zones = text.str.replace(_BEFORE_ZONE, "", regex=True).fillna("")
    return _read_dates(text, zones, values, name)


def _read_dates(times: pd.Index, zones: pd.Index, values: Any, name: str) -> pd.Index:
    """Read date objects or text. Several offsets, as around a change of the clocks, give UTC."""
    present = times.notna()
    is_zoned = np.asarray(zones != "", bool)
    dates = pd.DatetimeIndex(pd.to_datetime(times, errors="coerce", utc=True, format="ISO8601"))
    _refuse(times, present & dates.isna(), values, name)
    if not is_zoned.any():
        return dates.tz_localize(None)
    if (bare := present & ~is_zoned).any():
        raise ValueError(
            f"{name} holds {str(times[bare][0])!r}{in_rows(values, bare)} without a time zone, "
            f"among times with one, such as {str(times[is_zoned][0])!r}. Give them all a zone."
        )
    if zones[present].nunique() > 1:
        return dates
    return dates.tz_convert(pd.Timestamp(times[present][0]).tz)


def _refuse(times: pd.Index, wrong: BoolArray, values: Any, name: str) -> None:
    if wrong.any():
        raise ValueError(
            f"{name} holds {times[wrong][0]!r}{in_rows(values, wrong)}, where a time should be. "
            "Parse dates with pd.to_datetime(..., format=...), which settles day-first or "
            "month-first, and durations with pd.to_timedelta. Numbers with decimal commas need "
            "read_csv's decimal=','."
        )


def are_dates(values: Any) -> bool:
    """Return whether a value, or the first of several, is a date rather than a length of time."""
    if is_list_like(values):
        values = next((each for each in values if is_list_like(each) or pd.notna(each)), None)
    if isinstance(values, str):
        return bool(re.match(_DATE, values.strip()))
    return isinstance(values, datetime.date | np.datetime64)


def find_date_format(numbers: Array) -> str | None:
    """Return the format in which all these numbers spell dates, as 19970101 does, if one exists."""
    first = np.fmax.reduce(numbers) if np.isnan(numbers[0]) else numbers[0]
    digits = f"{first:.0f}"
    if len(digits) not in _DATE_FORMATS or not str(_FIRST_YEAR) <= digits < str(_LAST_YEAR):
        return None
    numbers = numbers[~np.isnan(numbers)]
    n_parts = len(digits[4:]) // 2  # Those after the year.
    for rest in (numbers[:100], numbers):  # The first few rule out most numeric clocks.
        for low, high in reversed(_DATE_PARTS[:n_parts]):
            rest, part = np.divmod(rest, 100)
            if np.any((part < low) | (part > high) | (part % 1 != 0)):
                return None
        if np.any((rest < _FIRST_YEAR) | (rest > _LAST_YEAR)):
            return None
    return _DATE_FORMATS[len(digits)]


def read_duration(value: Any, name: str) -> pd.Timedelta:
    """Read a pandas duration. A bare number is refused, since pandas takes it for nanoseconds."""
    problem = ValueError(
        f"Got {name}={value!r}, which is not a fixed duration. Write it as '1h', '30min' or '7D'."
    )
    if isinstance(value, str) and any(map(str.isalpha, value)):
        value = value if any(map(str.isdigit, value)) else f"1{value}"
        value = re.sub("weeks?", "W", value)
    elif not isinstance(value, datetime.timedelta | np.timedelta64 | pd.DateOffset):
        raise problem
    try:
        return pd.Timedelta(value)
    except ValueError as error:
        raise problem from error
