"""From the user's frame to a store: sorting the records and settling when each was watched."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from sktpp.history.clock import Clock, read_times
from sktpp.history.columns import (
    get_column,
    preview,
    read_codes,
    read_time_column,
    read_types,
    read_values,
    spelling,
)
from sktpp.history.runs import Array, last_where, take_or
from sktpp.history.store import Schema, Store

MAX_RECORDS = 10**9


@dataclass(frozen=True)
class Log:
    """A store, with what is needed to cut it into rows.

    Attributes
    ----------
    static : dict of Series
        The static columns, in the store's order.
    start, end : ndarray of shape (n_sequences,), or None
        Ticks between which each sequence was watched.
    placeholders : Index or None
        Labels of the records without a time, which stand for empty sequences.
    """

    store: Store
    static: dict[Hashable, pd.Series]
    start: Array | None
    end: Array | None
    placeholders: pd.Index | None

    def check_placeholders(self) -> None:
        """Refuse empty sequences unless it is known when they were watched."""
        if self.placeholders is not None and (self.start is None or self.end is None):
            raise _missing_time(self.store.schema, self.placeholders)

    def static_at(self, latest: Array) -> dict[Hashable, Any]:
        """Return each static column as last known at these records; -1 knows nothing."""
        known = {}
        for name, column in self.static.items():
            filled = last_where(column.notna().to_numpy(), self.store.first_records)
            array = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
            known[name] = pd.api.extensions.take(
                array, take_or(filled, latest, -1), allow_fill=True
            )
        return known


def read_log(
    records: pd.DataFrame,
    schema: Schema,
    *,
    static: tuple[Hashable, ...],
    start: Any,
    end: Any,
    end_name: str,
    cutoffs: Any,
    unit: Any,
) -> Log:
    """Check and sort the records, leaving out those after `end`, which errors call `end_name`."""
    _check_frame(records)
    times = read_time_column(records, schema.time)
    timeless = times.isna() if times.hasnans else None
    if timeless is not None:
        filled = records.notna().any(axis=1).to_numpy()
        records, times, timeless = records[filled], times[filled], timeless[filled]
        _check_frame(records)
    codes, ids = _read_sequences(records, schema.sequence)

    bounds = {
        name: _read_bound(records, value, name, codes, ids)
        for name, value in (("start", start), (end_name, end))
        if value is not None
    }
    grid = None if cutoffs is None else read_times(cutoffs, "cutoffs")
    if grid is not None and grid.hasnans:
        raise ValueError("cutoffs holds a missing time. Leave it out.")
    clock = Clock.of(times, unit)
    for name, bound in (*bounds.items(), ("cutoffs", grid)):
        clock = clock if bound is None else clock.holding(bound, name)

    order: Array | slice = slice(None)
    placeholders = None
    if timeless is not None and timeless.any():
        _check_timeless(records, schema, timeless, codes)
        placeholders, order = records.index[timeless], np.flatnonzero(~timeless)
        times, codes = times[order], codes[order]
    ticks = clock.to_ticks(times)
    limits = {name: _bound_ticks(bound, clock, len(ids)) for name, bound in bounds.items()}
    first, last = limits.get("start"), limits.get(end_name)
    goes_on = np.zeros(len(ids), bool)
    if last is not None and len(ticks) and ticks.max() > last.min():
        goes_on[codes[ticks > last[codes]]] = True
        order, codes, ticks = _pick(np.flatnonzero(ticks <= last[codes]), order, codes, ticks)
    if not _is_sorted(codes, ticks):
        order, codes, ticks = _pick(_sort(codes, ticks), order, codes, ticks)

    offsets = np.searchsorted(codes, np.arange(len(ids) + 1, dtype=np.int32))
    heads = np.where(np.diff(offsets) > 0, offsets[:-1], -1)
    starts = take_or(ticks, heads, 0 if first is None else first)
    types, vocabulary = _read_events(records, schema, order)
    values = read_values(records, schema.values)[order]
    store = Store(
        schema=schema,
        clock=clock,
        times=ticks.copy() if isinstance(order, slice) else ticks,
        types=types,
        values=values,
        logged=values,
        hidden=np.zeros(len(ticks), bool),
        labels=records.index[order],
        offsets=offsets,
        ids=ids,
        starts=starts if first is None else np.minimum(starts, first),
        ends=take_or(ticks, np.where(heads < 0, -1, offsets[1:] - 1), starts),
        finished=(heads >= 0) & ~goes_on,
        vocabulary=vocabulary,
        cutoffs=ticks[:0].copy() if grid is None else np.unique(clock.to_ticks(grid)),
    )
    finished = store.finished if schema.terminal is True else _find_finished(store, schema.terminal)
    ends = store.ends if last is None else np.where(finished, store.ends, last)
    store = replace(store, ends=ends, finished=finished)
    for name, bound in bounds.items():
        if bound.hasnans and (unset := bound.isna() & (~finished | (name == "start"))).any():
            raise ValueError(
                f"{name} is missing for sequences {preview(ids[unset])}. Fill it in: "
                "only a finished sequence can do without its end."
            )
    columns = {name: get_column(records, name, "static").iloc[order] for name in static}
    return Log(store, columns, first, last, placeholders)


def _check_frame(records: Any) -> None:
    if not isinstance(records, pd.DataFrame):
        raise TypeError(
            f"The records must be a pandas DataFrame, one record a row, not a "
            f"{type(records).__name__}. Convert them with pd.DataFrame(...) or .to_pandas()."
        )
    if not len(records):
        raise ValueError("The table of records is empty. Pass at least one record.")
    if len(records) > MAX_RECORDS:
        raise ValueError(
            f"Got {len(records):,} records, but the limit is {MAX_RECORDS:,}. Pass fewer sequences."
        )


def _read_sequences(records: pd.DataFrame, name: Hashable | None) -> tuple[Array, pd.Index]:
    if name is None:
        return np.zeros(len(records), np.int32), pd.RangeIndex(1)
    codes, ids = read_codes(get_column(records, name, "sequence"))
    if codes.min() < 0:
        raise ValueError(
            f"Column {name!r} has no sequence id in rows {preview(records.index[codes < 0])}. "
            "Fill it in or drop those rows. If an id is the text 'NA', read the file with "
            "keep_default_na=False."
        )
    return codes, ids


def _read_events(
    records: pd.DataFrame, schema: Schema, order: Array | slice
) -> tuple[Array, pd.Index]:
    if schema.event is None:
        return np.zeros(len(records), np.int32)[order], pd.Index([0])
    types, vocabulary = read_types(get_column(records, schema.event, "event"))
    types = types[order]
    if types.min(initial=0) < 0:
        raise ValueError(
            f"Column {schema.event!r} has no event type in rows "
            f"{preview(records.index[order][types < 0])}. Give them a type, such as 'other', "
            "or drop them."
        )
    return types, vocabulary


def _read_bound(
    records: pd.DataFrame, value: Any, name: str, codes: Array, ids: pd.Index
) -> pd.Index:
    """Read a time as one value, or a column as one value per sequence."""
    if is_list_like(value):
        raise TypeError(f"Got a {type(value).__name__} as {name}. Pass a time or a column's name.")
    if not (isinstance(value, str) and (value in records.columns or not value[:1].isdigit())):
        bound = read_times(value, name)
        if bound.hasnans:
            raise ValueError(f"Got {name}={value!r}. Pass a time or a column's name.")
        return bound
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


def _bound_ticks(bound: pd.Index, clock: Clock, n_sequences: int) -> Array:
    """Return one tick per sequence; a missing bound is as late as can be."""
    never = np.inf if clock.dtype.kind == "f" else np.iinfo(np.int64).max
    if len(bound) == 1 and not bound.hasnans:
        return np.repeat(clock.to_ticks(bound), n_sequences)
    ticks = np.full(n_sequences, never)
    ticks[bound.notna()] = clock.to_ticks(bound.dropna())
    return ticks


def _check_timeless(records: pd.DataFrame, schema: Schema, timeless: Array, codes: Array) -> None:
    """Accept a record without a time only as the placeholder of an empty sequence."""
    contents = [(schema.event, "event")] if schema.event is not None else []
    contents += [(name, "values") for name in schema.values]
    empty = np.bincount(codes)[codes] == 1
    for name, role in contents:
        empty &= get_column(records, name, role).isna().to_numpy()
    if np.any(timeless & ~empty):
        raise _missing_time(schema, records.index[timeless & ~empty])


def _missing_time(schema: Schema, labels: pd.Index) -> ValueError:
    return ValueError(
        f"Column {schema.time!r} has a missing time in rows {preview(labels)}. "
        "Fill it in or drop those rows. For a sequence in which nothing happened, keep one "
        "record with no time, type or values, and pass both start and end (or as_of)."
    )


def _pick(
    chosen: Array, order: Array | slice, codes: Array, ticks: Array
) -> tuple[Array, Array, Array]:
    return chosen if isinstance(order, slice) else order[chosen], codes[chosen], ticks[chosen]


def _is_sorted(codes: Array, ticks: Array) -> bool:
    continues = (codes[1:] == codes[:-1]) & (ticks[1:] >= ticks[:-1])
    return bool(np.all(continues | (codes[1:] > codes[:-1])))


def _sort(codes: Array, ticks: Array) -> Array:
    """Return the stable order by sequence, then time."""
    by_time = np.argsort(ticks, kind="stable")
    # The position in the low bits makes the keys distinct, so the fast unstable sort serves.
    keys = codes[by_time].astype(np.int64) << 32
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= 2**32 - 1
    return by_time[keys]


def _find_finished(store: Store, terminal: tuple[Hashable, ...]) -> Array:
    """Return which sequences end in a terminal record, and refuse records that follow one."""
    ends = store.offsets[1:]
    finished = np.zeros(len(store.ids), bool)
    if not terminal:
        return finished
    is_terminal = store.vocabulary.isin(terminal)
    misspelt = spelling(store.vocabulary).isin(spelling(terminal)) & ~is_terminal
    if misspelt.any() and not is_terminal.any():
        raise ValueError(
            f"Got terminal={list(terminal)}, but column {store.schema.event!r} writes it as "
            f"{preview(store.vocabulary[misspelt])}. Use that form."
        )
    positions = np.flatnonzero(is_terminal[store.types])
    owners = np.searchsorted(ends, positions, side="right")
    early = positions + 1 < ends[owners]
    if early.any():
        position = positions[early][:1]
        raise ValueError(
            f"Sequences {preview(store.ids[np.unique(owners[early])])} have a record after the "
            f"terminal type {preview(store.vocabulary[store.types[position]])} in column "
            f"{store.schema.event!r}, first in row {preview(store.labels[position + 1])}. Drop "
            "the later records, give them a new sequence id, or take the type out of terminal."
        )
    finished[owners] = True
    return finished
