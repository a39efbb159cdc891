"""When watching began and stopped: one time for all sequences, or a column with one each."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable, is_list_like

from sktpp._utils.arrays import FloatArray, IntArray, StampArray
from sktpp._utils.messages import preview
from sktpp.history.clock import Clock
from sktpp.history.reading.columns import get_column
from sktpp.history.reading.times import read_times
from sktpp.history.store import Schema

_FEWEST_SEQUENCES = 4
"""Fewer than this show no pattern in when they appear."""


@dataclass(frozen=True)
class Timing:
    """The arguments about time, as the user passed them. Errors call `end` by `end_name`."""

    start: Any
    since: Any
    end: Any
    cutoffs: Any = None
    unit: Any = None
    resolution: Any = None
    pauses: Any = None
    schedule: Any = None
    end_name: str = "end"

    def read_bounds(
        self, records: pd.DataFrame, schema: Schema, clock: Clock, codes: IntArray, ids: pd.Index
    ) -> dict[str, pd.Index]:
        """Read the start, since and end that were given, by the names of their arguments."""
        bounds = {}
        for name, value in ("start", self.start), ("since", self.since), (self.end_name, self.end):
            if value is None:
                continue
            if _names_column(records.columns, value, name, schema, clock):
                bounds[name] = _read_column(records, value, name, codes, ids)
            else:
                bounds[name] = read_times(value, name)
                if bounds[name].hasnans:
                    raise ValueError(f"Got {name}={value!r}. Pass a time or a column's name.")
        return bounds


def _names_column(columns: pd.Index, value: Any, name: str, schema: Schema, clock: Clock) -> bool:
    """Return whether the argument `name` is a column's name rather than a time."""
    if isinstance(value, str):
        return value in columns or not value.lstrip(" +-")[:1].isdigit()
    if isinstance(value, tuple) and is_hashable(value) and value in columns:
        return True
    if is_list_like(value):
        raise TypeError(f"Got a {type(value).__name__} as {name}. Pass a time or a column's name.")
    if not isinstance(value, Integral) or value not in columns or value in schema.columns:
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


def check_existence(
    codes: IntArray, waits: FloatArray, types: IntArray, future: pd.Index, timing: Timing
) -> None:
    """Refuse to count the `future` sequences as silent if they plainly did not exist yet.

    Each record has its sequence's code, its wait since `start`, and its type's code.
    """
    records = pd.DataFrame({"code": codes, "wait": waits, "type": types})
    records = records.sort_values("wait", kind="stable")
    is_later = records["code"].duplicated()
    first, later = records[~is_later], records[is_later]
    if len(first) < _FEWEST_SEQUENCES:
        return
    # Among sequences that all exist, first events thin out, and the waits for them spread at least
    # as an exponential's do: by their mean, give or take 1 / sqrt(n). Steady arrivals give 0.58.
    silences = first["wait"][first["wait"] > 0]
    least_spread = min(1 - 2 / np.sqrt(max(len(silences), 1)), 0.7)  # By hand, between the two.
    if len(later) and not first["type"].isin(later["type"]).any():
        sign = "each opens with a type that never occurs later"
    elif silences.std() < least_spread * silences.mean():
        sign = "new ones keep appearing throughout the log"
    else:
        return
    raise ValueError(
        f"Got start={timing.start!r}, which says that every sequence existed by then. But {sign}, "
        f"and the sequences {preview(future)} have records only after {timing.end_name}. Pass "
        "since instead, so that each begins at its first record; or, if all did exist, give start "
        "as a column."
    )
