"""Reading and checking single columns of the user's log."""

from __future__ import annotations

import difflib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_hashable, is_list_like

from sktpp.history.clock import read_times
from sktpp.history.runs import Array

NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


def as_tuple(names: Any) -> tuple[Hashable, ...]:
    """Return None, one name or a list of names as a tuple."""
    if names is None:
        return ()
    return tuple(names) if is_list_like(names) else (names,)


def preview(items: Any, most: int = 5) -> str:
    """Write the first few items for an error message."""
    shown = ", ".join(map(repr, pd.Index(items)[:most].tolist()))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def get_column(records: pd.DataFrame, name: Any, role: str) -> pd.Series:
    """Return the column that the argument `role` names."""
    if not is_hashable(name):
        raise TypeError(f"Got a {type(name).__name__} as {role}. Pass the name of one column.")
    if name not in records.columns:
        close = difflib.get_close_matches(str(name), list(map(str, records.columns)), n=1)
        hint = f"Did you mean {close[0]!r}? " if close else ""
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
    if times.dtype.kind in "if" and _spell_dates(times.to_numpy()):
        raise ValueError(
            f"Column {name!r} holds numbers such as {times.dropna()[0]:.0f}, which look like "
            "dates. Parse it with pd.to_datetime(column.astype(str), format='%Y%m%d'), or "
            "subtract its minimum if it is a numeric clock."
        )
    return times


def _spell_dates(numbers: Array) -> bool:
    if numbers[0] < 1900_01_01 or numbers[0] > 2199_12_31:
        return False
    numbers = numbers[~np.isnan(numbers)]
    year, month, day = numbers // 10_000, numbers // 100 % 100, numbers % 100
    valid = (abs(year - 2050) <= 150) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    return len(numbers) > 0 and bool(np.all(valid & (numbers % 1 == 0)))


def read_codes(column: pd.Series) -> tuple[Array, pd.Index]:
    """Return int32 codes, -1 where missing, and the sorted distinct values."""
    if column.dtype.kind == "i" and len(column):
        missing = None if isinstance(column.dtype, np.dtype) else column.array.isna()
        numbers = (
            column.to_numpy() if missing is None else column.array.to_numpy(np.int64, na_value=-1)
        )
        low, high = int(numbers.min()), int(numbers.max())
        if high - low < len(numbers):  # Dense integers need no hash table.
            low = (
                max(low, 0) if missing is not None and np.array_equal(missing, numbers < 0) else low
            )
            places = np.subtract(numbers, low, dtype=np.intp) if low else numbers
            present = np.full(high - low + 2, low == high and missing is None)
            if missing is not None and low:
                places[missing] = -1
            if not present[0]:
                present[places] = True
            distinct = np.flatnonzero(present[:-1])
            if len(distinct) == high - low + 1:
                codes = places.astype(np.int32)
            else:
                codes = np.append(present[:-1].cumsum() - 1, -1).astype(np.int32)[places]
            return codes, pd.Index(distinct + low, dtype=column.dtype, copy=False)
    codes, distinct = pd.factorize(column, sort=True)
    return codes.astype(np.int32), distinct


def read_types(column: pd.Series) -> tuple[Array, pd.Index]:
    """Return the codes and the vocabulary of an event column."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = pd.CategoricalIndex(column.cat.categories, dtype=column.dtype)
        return column.cat.codes.to_numpy(np.int32, copy=True), categories
    codes, vocabulary = read_codes(column)
    if vocabulary.dtype.kind not in "iufb":
        alike = spelling(vocabulary).duplicated(keep=False)
        if alike.any():
            raise ValueError(
                f"Column {column.name!r} has types that differ only by case, spaces or dtype: "
                f"{preview(vocabulary[alike])}. Unify them, for example with "
                ".str.strip().str.lower(), or keep them apart with .astype('category')."
            )
    return codes, vocabulary


def spelling(labels: Any) -> pd.Index:
    """Return labels as text without case or spacing, to spot two spellings of one type."""
    return pd.Index([" ".join(str(label).split()).casefold() for label in labels], dtype=object)


def read_values(records: pd.DataFrame, names: Sequence[Hashable]) -> Array:
    """Read numeric columns as one float64 matrix, with NaN where a cell is missing."""
    values = np.empty((len(records), len(names)))
    for position, name in enumerate(names):
        column = get_column(records, name, "values")
        if infer_dtype(column, skipna=True) not in NUMERIC:
            text = column.dropna().astype(str)
            odd = text[pd.to_numeric(text, errors="coerce").isna()]
            example = preview(odd if len(odd) else text, 1)
            raise ValueError(
                f"Column {name!r} should be numeric, but holds {example}, "
                "which is not stored as a number. Convert it with pd.to_numeric (decimal commas "
                "need read_csv's decimal=','), or pass it as static."
            )
        values[:, position] = column.to_numpy(np.float64, na_value=np.nan)
        infinite = np.isinf(values[:, position])
        if infinite.any():
            raise ValueError(
                f"Column {name!r} is infinite in rows {preview(records.index[infinite])}. "
                "Replace those values, with NaN if they are unknown."
            )
    return values


def take_labels(labels: pd.Index, codes: Array) -> Any:
    """Look codes up in their own dtype. With -1 for missing, integers turn nullable."""
    has_missing = codes.min(initial=0) < 0
    if not isinstance(labels.dtype, np.dtype):
        return labels.array.take(codes, allow_fill=has_missing)
    if has_missing and labels.dtype.kind in "iub":
        nullable = pd.arrays.BooleanArray if labels.dtype.kind == "b" else pd.arrays.IntegerArray
        return nullable(np.append(labels.to_numpy(), labels.dtype.type(0))[codes], codes < 0)
    return pd.api.extensions.take(labels.to_numpy(), codes, allow_fill=has_missing)
