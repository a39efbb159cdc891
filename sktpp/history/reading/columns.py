"""Reading and checking single columns of the user's log."""

import difflib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_hashable

from sktpp._utils.arrays import FloatArray
from sktpp._utils.messages import in_rows, preview
from sktpp.history.labels import as_text
from sktpp.history.reading.times import NUMBERS, find_date_format, read_times

NUMERIC = {*NUMBERS, "boolean"}


def to_pandas(frame: Any) -> Any:
    """Return a Polars or Arrow table as a DataFrame, and anything else as it is."""
    return frame.to_pandas() if hasattr(frame, "to_pandas") else frame


def get_column(records: pd.DataFrame, name: Any, role: str) -> pd.Series:
    """Return the column that the argument `role` names."""
    if not is_hashable(name):
        raise TypeError(f"Got a {type(name).__name__} as {role}. Pass the name of one column.")
    if name not in records.columns:
        names = {str(each).casefold(): each for each in records.columns}
        close = difflib.get_close_matches(str(name).casefold(), names, n=1)
        hint = f"Did you mean {names[close[0]]!r}? " if close else ""
        raise ValueError(
            f"Got {role}={name!r}, but the records have no such column. {hint}"
            f"Pass one of {preview(records.columns, 20)}; reset_index() turns an index into one."
        )
    column = records[name]
    if isinstance(column, pd.DataFrame):
        raise ValueError(f"The records have several columns named {name!r}. Keep one of them.")
    return column


def read_time_column(records: pd.DataFrame, name: Hashable) -> pd.Index:
    """Read the records' times, refusing numbers that spell dates."""
    times = read_times(get_column(records, name, "time"), f"Column {name!r}")
    if times.dtype.kind in "if" and (form := find_date_format(times.to_numpy())):
        raise ValueError(
            f"Column {name!r} holds numbers such as {times.dropna()[0]:.0f}, which in all its rows "
            f"look like dates. Parse it with pd.to_datetime(column, format={form!r}), or subtract "
            "its minimum if it is a numeric clock."
        )
    return times


def read_values(records: pd.DataFrame, names: Sequence[Hashable]) -> FloatArray:
    """Read numeric columns as one float64 matrix, with NaN where a cell is missing."""
    values = np.empty((len(names), len(records)))
    for target, name in zip(values, names, strict=True):
        column = get_column(records, name, "values")
        if infer_dtype(column, skipna=True) not in NUMERIC:
            column = _parse_numbers(column)
        target[:] = column.to_numpy(np.float64, na_value=np.nan)
        if (infinite := np.isinf(target)).any():
            raise ValueError(
                f"Column {name!r} is infinite{in_rows(column, infinite)}. Replace those values, "
                "with NaN if they are unknown."
            )
    return np.ascontiguousarray(values.T)


def _parse_numbers(column: pd.Series) -> pd.Series:
    text = pd.Series(as_text(column), column.index, dtype=object)
    numbers = pd.to_numeric(text, errors="coerce")
    odd = numbers.isna() & (text != "")
    if odd.any():
        raise ValueError(
            f"Column {column.name!r} should be numeric, but holds {text[odd].iloc[0]!r}"
            f"{in_rows(column, odd)}. Convert it with pd.to_numeric (decimal commas need "
            "read_csv's decimal=','), or pass it as static."
        )
    return numbers
