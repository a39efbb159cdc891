"""From the user's frame to a store: sorting the records and settling when each was watched."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sktpp._utils.arrays import Array, take_or
from sktpp._utils.limits import MAX_RECORDS
from sktpp._utils.messages import preview
from sktpp._utils.ragged import last_where
from sktpp.history.clock import Clock
from sktpp.history.grid import Grid, sample_positions
from sktpp.history.labels import is_missing, spelling
from sktpp.history.reading.arrivals import check_existence
from sktpp.history.reading.bounds import bound_stamps, names_column, read_bound_column, read_moment
from sktpp.history.reading.codes import read_ids, read_types
from sktpp.history.reading.columns import get_column, read_time_column, read_values
from sktpp.history.reading.continuations import check_continuations
from sktpp.history.reading.times import read_times
from sktpp.history.rows import Rows
from sktpp.history.store import Schema, Store


@dataclass(frozen=True)
class Log:
    """A store, with what is needed to cut it into rows.

    Attributes
    ----------
    static : dict of Series
        The static columns, in the store's order.
    start, end : ndarray of shape (n_sequences,), or None
        Ticks between which each sequence was watched.
    since : ndarray of shape (n_sequences,), or None
        Tick from which rows are wanted.
    placeholders : Index or None
        Labels of the records without a time, which stand for empty sequences.
    """

    store: Store
    static: dict[Hashable, pd.Series]
    start: Array | None
    end: Array | None
    since: Array | None
    placeholders: pd.Index | None

    def check_placeholders(self) -> None:
        """Refuse empty sequences unless it is known when they were watched."""
        if self.placeholders is not None and (self.start is None or self.end is None):
            raise _missing_time(self.store.schema, self.placeholders)

    def static_at(self, rows: Rows) -> dict[Hashable, Any]:
        """Return each static column as last known to these rows."""
        if not self.static:
            return {}
        known, latest, first = {}, rows.latest, self.store.first_records
        for name, column in self.static.items():
            filled = last_where(~is_missing(column), first)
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
    since: Any,
    end: Any,
    end_name: str,
    cutoffs: Any,
    unit: Any,
    resolution: Any,
) -> Log:
    """Check and sort the records, leaving out those after `end`, which errors call `end_name`."""
    records, times = _read_frame(records, schema)
    timeless = times.isna() if times.hasnans else None
    if schema.sequence is None:
        codes, ids = np.zeros(len(records), np.int32), pd.RangeIndex(1)
    else:
        codes, ids = read_ids(get_column(records, schema.sequence, "sequence"))
    check_continuations(records, schema, static, codes, ids)

    clock = Clock.of(times, unit)
    bounds = {
        name: read_bound_column(records, value, name, codes, ids)
        if names_column(records, value, name, schema, clock)
        else read_moment(value, name)
        for name, value in (("start", start), ("since", since), (end_name, end))
        if value is not None
    }
    grid = None if cutoffs is None else read_times(cutoffs, "cutoffs")
    if grid is not None and grid.hasnans:
        raise ValueError("cutoffs holds a missing time. Leave it out.")
    for name, bound in (*bounds.items(), ("cutoffs", grid)):
        clock = clock if bound is None else clock.holding(bound, name)
    clock = clock.with_resolution(resolution)
    clock = clock.spanning(times, *bounds.values(), *([] if grid is None else [grid]))

    order: Array | slice = slice(None)
    placeholders = None
    if timeless is not None:
        _check_timeless(records, schema, timeless, codes)
        placeholders, order = records.index[timeless], np.flatnonzero(~timeless)
        times, codes = times[order], codes[order]
    clock = clock.on_wall_if_coarse(times)
    limits = {name: bound_stamps(bound, clock, len(ids)) for name, bound in bounds.items()}
    ticks, limits, order, codes = _round_to_resolution(clock, times, limits, order, codes)
    first, last = limits.get("start"), limits.get(end_name)
    goes_on = np.zeros(len(ids), bool)
    if last is not None and len(ticks) and ticks.max() > last.min():
        goes_on[codes[ticks > last[codes]]] = True
        seen = np.flatnonzero(ticks <= last[codes])
        if first is not None and len(bounds["start"]) == 1 and placeholders is None:
            future = ids[np.bincount(codes[seen], minlength=len(ids)) == 0]
            if len(future):
                waits, types = (
                    clock.between(first[codes], ticks),
                    _read_events(records, schema, order)[0],
                )
                check_existence(codes, waits, types, future, start, end_name)
        order, codes, ticks = _pick(seen, order, codes, ticks)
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
        watch_ends=starts,
        finished=(heads >= 0) & ~goes_on,
        vocabulary=vocabulary,
        cutoffs=ticks[:0].copy() if grid is None else np.unique(clock.to_stamps(grid)),
    )
    finished = store.finished if schema.terminal is True else _find_finished(store, schema.terminal)
    ends = store.ends if last is None else np.where(finished, store.ends, last)
    watch_ends = _find_watch_ends(ends, finished, last, clock.never)
    store = replace(store, ends=ends, watch_ends=watch_ends, finished=finished)
    for name, bound in bounds.items():
        if bound.hasnans and (unset := bound.isna() & (~finished | (name != end_name))).any():
            raise ValueError(
                f"{name} is missing for sequences {preview(ids[unset])}. Fill it in: "
                "only a finished sequence can do without its end."
            )
    columns = {name: get_column(records, name, "static").iloc[order] for name in static}
    return Log(store, columns, first, last, limits.get("since"), placeholders)


def as_frame(records: Any) -> pd.DataFrame:
    """Return a pandas, Polars or Arrow table as a DataFrame."""
    records = records.to_pandas() if hasattr(records, "to_pandas") else records
    if not isinstance(records, pd.DataFrame):
        raise TypeError(
            "The records must be a pandas or Polars DataFrame or an Arrow table, one record a row, "
            f"not a {type(records).__name__}. Read a file with pd.read_csv; collect a lazy frame."
        )
    if len(records) > MAX_RECORDS:
        raise ValueError(
            f"Got {len(records):,} records, but the limit is {MAX_RECORDS:,}. Pass fewer sequences."
        )
    return records


def _read_frame(records: pd.DataFrame, schema: Schema) -> tuple[pd.DataFrame, pd.Index]:
    """Return the records without their wholly empty rows, and their times."""
    if not len(records):
        raise ValueError("The table of records is empty. Pass at least one record.")
    times = read_time_column(records, schema.time)
    if times.hasnans:
        empty = np.array(times.isna())
        empty[empty] = np.all([is_missing(each) for _, each in records[empty].items()], axis=0)
        if empty.any():
            return _read_frame(records[~empty], schema)
    return records, times


def _round_to_resolution(
    clock: Clock, times: pd.Index, limits: dict[str, Array], order: Array | slice, codes: Array
) -> tuple[Array, dict[str, Array], Array | slice, Array]:
    """Round times that are finer than the user's `resolution` down to it, keeping their order."""
    ticks = clock.to_stamps(times)
    if not clock.step:
        return ticks, limits, order, codes
    grid = Grid.through(ticks[sample_positions(len(ticks))], clock.grid(clock.step).step)
    if grid.holds(ticks).all():
        return ticks, limits, order, codes
    order, codes, ticks = _pick(_sort(codes, ticks), order, codes, ticks)
    starts = {name: grid.floor(limits[name]) for name in ("start", "since") if name in limits}
    return grid.floor(ticks), limits | starts, order, codes


def _find_watch_ends(ends: Array, finished: Array, given: Array | None, never: Any) -> Array:
    """Return when watching stopped. A finished sequence without an end takes the latest."""
    if given is None:
        return np.where(finished, never, ends)
    has_end = given != never
    longest = np.maximum(ends, given[has_end].max()) if has_end.any() else given
    return np.where(has_end, given, longest)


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


def _check_timeless(records: pd.DataFrame, schema: Schema, timeless: Array, codes: Array) -> None:
    """Accept a record without a time only as the placeholder of an empty sequence."""
    contents = [(schema.event, "event")] if schema.event is not None else []
    contents += [(name, "values") for name in schema.values]
    empty, records = np.bincount(codes)[codes[timeless]] == 1, records[timeless]
    for name, role in contents:
        empty &= is_missing(get_column(records, name, role))
    if not empty.all():
        raise _missing_time(schema, records.index[~empty])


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
    absent = [kind for kind in terminal if kind not in store.vocabulary]
    misspelt = spelling(store.vocabulary).isin(spelling(absent)) if absent else is_terminal[:0]
    if misspelt.any():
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
