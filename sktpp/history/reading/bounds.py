"""When watching began and stopped: one time for all sequences, or a column with one each."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable, is_list_like

from sktpp._utils.arrays import IntArray, StampArray
from sktpp._utils.messages import preview
from sktpp.history.clock import Clock
from sktpp.history.reading.columns import get_column
from sktpp.history.reading.times import read_times
from sktpp.history.store import Schema


@dataclass(frozen=True)
class Timing:
    """The arguments about time, as the user passed them. Errors call `end` by `end_name`."""

    start: Any
    since: Any
    end: Any
    cutoffs: Any = None
    unit: Any = None
    resolution: Any = None
    end_name: str = "end"

    def read_bounds(
        self, records: pd.DataFrame, schema: Schema, clock: Clock, codes: IntArray, ids: pd.Index
    ) -> dict[str, pd.Index]:
        """Read the start, since and end that were given, by the names of their arguments."""
        bounds = {}
        for name, value in ("start", self.start), ("since", self.since), (self.end_name, self.end):
            if value is None:
                continue
            if _names_column(records, value, name, schema, clock):
                bounds[name] = _read_column(records, value, name, codes, ids)
            else:
                bounds[name] = read_times(value, name)
                if bounds[name].hasnans:
                    raise ValueError(f"Got {name}={value!r}. Pass a time or a column's name.")
        return bounds


def _names_column(
    records: pd.DataFrame, value: Any, name: str, schema: Schema, clock: Clock
) -> bool:
    """Return whether the argument `name` is a column's name rather than a time."""
    if isinstance(value, str):
        return value in records.columns or not value.lstrip(" +-")[:1].isdigit()
    if isinstance(value, tuple) and is_hashable(value) and value in records.columns:
        return True
    if is_list_like(value):
        raise TypeError(f"Got a {type(value).__name__} as {name}. Pass a time or a column's name.")
    if not isinstance(value, Integral) or value not in records.columns or value in schema.columns:
        return False
    if clock.unit is None:
        raise ValueError(
            f"Got {name}={value}, which is both a time and a column's name. Pass {name}={value}.0 "
            "for the time, or give the column a name in text."
        )
    return True


def _read_column(
    records: pd.DataFrame, value: Any, name: str, codes: IntArray, ids: pd.Index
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


def bound_stamps(bound: pd.Index, clock: Clock, n_sequences: int) -> StampArray:
    """Return one stamp per sequence; a missing bound is as late as can be."""
    if len(bound) == 1 and not bound.hasnans:
        return np.repeat(clock.to_stamps(bound), n_sequences)
    stamps = np.full(n_sequences, clock.never)
    stamps[bound.notna()] = clock.to_stamps(bound.dropna())
    return stamps
