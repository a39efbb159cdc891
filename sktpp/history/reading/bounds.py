"""When watching began and stopped: one time for all sequences, or a column with one each."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable, is_list_like

from sktpp._utils.arrays import Array
from sktpp._utils.messages import preview
from sktpp.history.clock import Clock
from sktpp.history.reading.columns import get_column
from sktpp.history.reading.times import read_times
from sktpp.history.store import Schema


def names_column(
    records: pd.DataFrame, value: Any, name: str, schema: Schema, clock: Clock
) -> bool:
    """Return whether the argument `name` is a column's name rather than a time."""
    if isinstance(value, str):
        return value in records.columns or not value.lstrip(" +-")[:1].isdigit()
    if isinstance(value, tuple) and is_hashable(value) and value in records.columns:
        return True
    if is_list_like(value):
        raise TypeError(f"Got a {type(value).__name__} as {name}. Pass a time or a column's name.")
    used = (schema.time, schema.sequence, schema.event, *schema.values)
    if not isinstance(value, Integral) or value not in records.columns or value in used:
        return False
    if clock.unit is None:
        raise ValueError(
            f"Got {name}={value}, which is both a time and a column's name. Pass {name}={value}.0 "
            "for the time, or give the column a name in text."
        )
    return True


def read_moment(value: Any, name: str) -> pd.Index:
    """Read the one time that all sequences share."""
    bound = read_times(value, name)
    if bound.hasnans:
        raise ValueError(f"Got {name}={value!r}. Pass a time or a column's name.")
    return bound


def read_bound_column(
    records: pd.DataFrame, value: Any, name: str, codes: Array, ids: pd.Index
) -> pd.Index:
    """Read a column as one time per sequence."""
    column = read_times(get_column(records, value, name), f"Column {value!r}")
    present = np.flatnonzero(column.notna())
    example = np.full(len(ids), np.argmax(column.isna()))
    example[codes[present]] = present
    varies = column[present] != column[example[codes[present]]]
    if varies.any():
        raise ValueError(
            f"Column {value!r}, given as {name}, varies within sequences "
            f"{preview(ids[np.unique(codes[present[varies]])])}. Give each sequence one {name}."
        )
    return column[example]


def bound_stamps(bound: pd.Index, clock: Clock, n_sequences: int) -> Array:
    """Return one tick per sequence; a missing bound is as late as can be."""
    if len(bound) == 1 and not bound.hasnans:
        return np.repeat(clock.to_stamps(bound), n_sequences)
    ticks = np.full(n_sequences, clock.never)
    ticks[bound.notna()] = clock.to_stamps(bound.dropna())
    return ticks
