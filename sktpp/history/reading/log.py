"""From the user's frame to a store: sorting the records and settling when each was watched."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sktpp._utils.arrays import BoolArray, IntArray, StampArray, take_or
from sktpp._utils.limits import MAX_RECORDS
from sktpp._utils.messages import preview
from sktpp._utils.ragged import last_where
from sktpp.history.clock import Clock
from sktpp.history.grid import Grid, sample_positions
from sktpp.history.labels import is_missing, spelling
from sktpp.history.reading.bounds import Timing, bound_stamps, check_existence
from sktpp.history.reading.codes import check_continuations, read_categories, read_ids
from sktpp.history.reading.columns import get_column, read_time_column, read_values, to_pandas
from sktpp.history.reading.times import read_times
from sktpp.history.reading.timetables import check_outside_pauses, read_pauses, read_schedule
from sktpp.history.rows import Rows
from sktpp.history.store import Schema, Store, empty_store

_ODD_SPELLINGS = 0.005
"""Among thousands of owners a few look alike. In this share of the records, that does no harm."""


@dataclass(frozen=True)
class Log:
    """A store, with what is needed to cut it into rows."""

    store: Store
    static: dict[Hashable, pd.Series]
    """The static columns, in the store's order."""
    # Stamps between which each sequence was watched.
    start: StampArray | None  # (n_sequences,)
    end: StampArray | None  # (n_sequences,)
    since: StampArray | None  # (n_sequences,)
    """Stamp from which rows are wanted."""
    placeholders: pd.Index | None
    """Labels of the records without a time, which stand for empty sequences."""

    def check_placeholders(self) -> None:
        """Refuse empty sequences unless it is known when they were watched."""
        if self.placeholders is not None and (self.start is None or self.end is None):
            raise _missing_time(self.store.schema, self.placeholders)

    def static_at(self, rows: Rows) -> Iterator[tuple[Hashable, Any]]:
        """Yield each static column's name, and its cells as last known to these rows."""
        if not self.static:
            return
        latest = rows.latest
        first = self.store.first_records
        for name, column in self.static.items():
            filled = take_or(last_where(~is_missing(column), first), latest, -1)
            array = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
            yield name, pd.api.extensions.take(array, filled, allow_fill=True)


@dataclass(frozen=True)
class _Records:
    """Some of the frame's records: their positions in it, their sequences' codes and stamps."""

    positions: IntArray | slice  # A slice while all are kept in order, which saves copies.
    codes: IntArray
    stamps: StampArray

    def __getitem__(self, chosen: IntArray) -> Self:
        positions = chosen if isinstance(self.positions, slice) else self.positions[chosen]
        return type(self)(positions, self.codes[chosen], self.stamps[chosen])

    def sorted(self) -> Self:
        """Return the records by sequence, then time. Equal times keep their order."""
        continues = (self.codes[1:] == self.codes[:-1]) & (self.stamps[1:] >= self.stamps[:-1])
        if np.all(continues | (self.codes[1:] > self.codes[:-1])):
            return self
        by_time = np.argsort(self.stamps, kind="stable")
        # The position in the low bits makes the keys distinct, so the fast unstable sort serves.
        keys = self.codes[by_time].astype(np.int64) << 32
        keys |= np.arange(len(keys))
        keys.sort()
        keys &= 2**32 - 1
        return self[by_time[keys]]


def read_log(
    frame: pd.DataFrame, schema: Schema, static: tuple[Hashable, ...], timing: Timing
) -> Log:
    """Check and sort the records, leaving out those after the end."""
    frame, times = _read_frame(frame, schema)
    codes, ids = _read_sequences(frame, schema)
    check_continuations(frame, (*schema.columns, *static), codes, ids)
    clock = Clock.of(times, timing.unit)
    bounds = timing.read_bounds(frame, schema, clock, codes, ids)
    clock, cutoffs = _refine_clock(clock, times, bounds, timing)
    timed, placeholders = _find_placeholders(frame, schema, times, codes)
    times = times[timed]
    clock = clock.on_wall_if_coarse(times)

    limits = {name: bound_stamps(bound, clock, len(ids)) for name, bound in bounds.items()}
    records = _Records(timed, codes[timed], clock.to_stamps(times))
    schedule = read_schedule(timing.schedule, schema, clock, ids)
    pauses = read_pauses(timing.pauses, schema, clock, ids)
    if pauses is not None:  # Before any rounding, which may move a record into one.
        seen, _ = _cut_at(limits.get(timing.end_name), records, len(ids))
        check_outside_pauses(pauses, clock, seen.codes, seen.stamps, frame.index[seen.positions])
    records, limits = _round_to_resolution(records, limits, clock)
    start, end = limits.get("start"), limits.get(timing.end_name)
    seen, goes_on = _cut_at(end, records, len(ids))
    if goes_on.any() and start is not None and len(bounds["start"]) == 1 and placeholders is None:
        future = ids[np.bincount(seen.codes, minlength=len(ids)) == 0]
        if len(future):
            types, _ = _read_events(frame, schema, records.positions)
            waits = clock.between(start[records.codes], records.stamps)
            check_existence(records.codes, waits, types, future, timing)

    records = seen.sorted()
    del codes, seen  # Or the unsorted arrays would add to the peak of memory.
    if schema.after_terminal == "drop":
        records = _until_first_finish(frame, schema, records)
    store = _with_watch(_make_store(frame, schema, clock, records, ids), start, end, goes_on)
    store = replace(
        store, cutoffs=np.unique(clock.to_stamps(cutoffs)), pauses=pauses, schedule=schedule
    )
    _check_bounds(store, bounds, timing.end_name)
    columns = {name: get_column(frame, name, "static").iloc[records.positions] for name in static}
    return Log(store, columns, start, end, limits.get("since"), placeholders)


def as_frame(records: Any) -> pd.DataFrame:
    """Return a pandas, Polars or Arrow table as a DataFrame."""
    records = to_pandas(records)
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


def _read_frame(frame: pd.DataFrame, schema: Schema) -> tuple[pd.DataFrame, pd.Index]:
    """Return the frame without its wholly empty rows, and their times."""
    if not len(frame):
        raise ValueError("The table of records is empty. Pass at least one record.")
    times = read_time_column(frame, schema.time)
    if times.hasnans:
        empty = np.array(times.isna())
        empty[empty] = np.all([is_missing(each) for _, each in frame[empty].items()], axis=0)
        if empty.any():
            return _read_frame(frame[~empty], schema)
    return frame, times


def _read_sequences(frame: pd.DataFrame, schema: Schema) -> tuple[IntArray, pd.Index]:
    if schema.sequence is None:
        return np.zeros(len(frame), np.int32), pd.RangeIndex(1)
    return read_ids(get_column(frame, schema.sequence, "sequence"))


def _refine_clock(
    clock: Clock, times: pd.Index, bounds: dict[str, pd.Index], timing: Timing
) -> tuple[Clock, pd.Index]:
    """Return a clock that holds the bounds, the cutoffs and the resolution; and the cutoffs."""
    cutoffs = times[:0] if timing.cutoffs is None else read_times(timing.cutoffs, "cutoffs")
    if cutoffs.hasnans:
        raise ValueError("cutoffs holds a missing time. Leave it out.")
    for name, moments in (*bounds.items(), ("cutoffs", cutoffs)):
        clock = clock.holding(moments, name)
    clock = clock.with_resolution(timing.resolution)
    return clock.spanning(times, *bounds.values(), cutoffs), cutoffs


def _find_placeholders(
    frame: pd.DataFrame, schema: Schema, times: pd.Index, codes: IntArray
) -> tuple[IntArray | slice, pd.Index | None]:
    """Return the positions of the records with a time, and the labels of any others.

    Each of those must stand for an empty sequence, by being its only record and holding nothing.
    """
    if not times.hasnans:
        return slice(None), None
    timeless = frame[times.isna()]
    is_empty = np.bincount(codes)[codes[times.isna()]] == 1
    if schema.event is not None:
        is_empty &= is_missing(get_column(timeless, schema.event, "event"))
    for role, names in ("values", schema.values), ("attributes", schema.attributes):
        for name in names:
            is_empty &= is_missing(get_column(timeless, name, role))
    if not is_empty.all():
        raise _missing_time(schema, timeless.index[~is_empty])
    return np.flatnonzero(times.notna()), timeless.index


def _missing_time(schema: Schema, labels: pd.Index) -> ValueError:
    return ValueError(
        f"Column {schema.time!r} has a missing time in rows {preview(labels)}. "
        "Fill it in or drop those rows. For a sequence in which nothing happened, keep one "
        "record with no time, type or values, and pass both start and end (or as_of)."
    )


def _round_to_resolution(
    records: _Records, limits: dict[str, StampArray], clock: Clock
) -> tuple[_Records, dict[str, StampArray]]:
    """Round times that are finer than the user's `resolution` down to it, keeping their order."""
    if not clock.step:
        return records, limits
    sample = records.stamps[sample_positions(len(records.stamps))]
    grid = Grid.through(sample, clock.grid(clock.step).step)
    if grid.holds_all(records.stamps):
        return records, limits
    records = records.sorted()
    starts = {name: grid.floor(limits[name]) for name in ("start", "since") if name in limits}
    return replace(records, stamps=grid.floor(records.stamps)), limits | starts


def _cut_at(end: StampArray | None, records: _Records, n_ids: int) -> tuple[_Records, BoolArray]:
    """Return the records up to their sequences' `end`, and which sequences go on after it."""
    goes_on = np.zeros(n_ids, bool)
    if end is None or not len(records.stamps) or records.stamps.max() <= end.min():
        return records, goes_on
    is_late = records.stamps > end[records.codes]
    goes_on[records.codes[is_late]] = True
    return records[np.flatnonzero(~is_late)], goes_on


def _read_events(
    frame: pd.DataFrame, schema: Schema, positions: IntArray | slice
) -> tuple[IntArray, pd.Index]:
    if schema.event is None:
        return np.zeros(len(frame), np.int32)[positions], pd.Index([0])
    types, vocabulary = read_categories(get_column(frame, schema.event, "event"), "types")
    types = types[positions]
    if types.min(initial=0) < 0:
        raise ValueError(
            f"Column {schema.event!r} has no event type in rows "
            f"{preview(frame.index[positions][types < 0])}. Give them a type, such as 'other', "
            "or drop them."
        )
    return types, vocabulary


def _until_first_finish(frame: pd.DataFrame, schema: Schema, records: _Records) -> _Records:
    """Return the sorted records without those that follow a terminal one in their sequence."""
    types, vocabulary = _read_events(frame, schema, records.positions)
    is_terminal = vocabulary.isin(schema.terminal)[types]
    n_before = np.cumsum(is_terminal) - is_terminal
    firsts = np.searchsorted(records.codes, records.codes)
    return records[np.flatnonzero(n_before == n_before[firsts])]


def _read_attributes(
    frame: pd.DataFrame, schema: Schema, positions: IntArray | slice, n_records: int
) -> tuple[IntArray, tuple[pd.Index, ...]]:
    codes = np.empty((n_records, len(schema.attributes)), np.int32)
    all_labels = []
    for target, name in zip(codes.T, schema.attributes, strict=True):
        own, labels = read_categories(
            get_column(frame, name, "attributes"), "values", _ODD_SPELLINGS
        )
        target[:] = own[positions]
        all_labels.append(labels)
    return codes, tuple(all_labels)


def _make_store(
    frame: pd.DataFrame, schema: Schema, clock: Clock, records: _Records, ids: pd.Index
) -> Store:
    """Read the sorted records' fields. When each sequence was watched is left to `_with_watch`."""
    types, vocabulary = _read_events(frame, schema, records.positions)
    values = read_values(frame, schema.values)[records.positions]
    attributes, attribute_labels = _read_attributes(frame, schema, records.positions, len(types))
    is_shared = isinstance(records.positions, slice)  # The stamps may be the frame's own memory.
    return replace(
        empty_store(),
        schema=schema,
        clock=clock,
        times=records.stamps.copy() if is_shared else records.stamps,
        types=types,
        values=values,
        logged=values,
        attributes=attributes,
        attribute_labels=attribute_labels,
        hidden=np.zeros(len(types), bool),
        labels=frame.index[records.positions],
        offsets=np.searchsorted(records.codes, np.arange(len(ids) + 1, dtype=np.int32)),
        ids=ids,
        vocabulary=vocabulary,
    )


def _with_watch(
    store: Store, start: StampArray | None, end: StampArray | None, goes_on: BoolArray
) -> Store:
    """Settle when each sequence was watched, and whether it finished."""
    firsts = take_or(store.times, store.heads, 0 if start is None else start)
    starts = firsts if start is None else np.minimum(firsts, start)
    ends = take_or(store.times, store.tails, firsts)
    finished = _find_finished(store, goes_on)
    if end is None:
        watch_ends = np.where(finished, store.clock.never, ends)
    else:
        ends = np.where(finished, ends, end)
        has_end = end != store.clock.never  # A finished sequence without one takes the latest.
        latest = np.maximum(ends, end[has_end].max()) if has_end.any() else end
        watch_ends = np.where(has_end, end, latest)
    return replace(store, starts=starts, ends=ends, watch_ends=watch_ends, finished=finished)


def _check_bounds(store: Store, bounds: dict[str, pd.Index], end_name: str) -> None:
    for name, bound in bounds.items():
        if bound.hasnans and (unset := bound.isna() & (~store.finished | (name != end_name))).any():
            raise ValueError(
                f"{name} is missing for sequences {preview(store.ids[unset])}. Fill it in: "
                "only a finished sequence can do without its end."
            )


def _find_finished(store: Store, goes_on: BoolArray) -> BoolArray:
    """Return which sequences end in a terminal record, and refuse any unexplained later one."""
    terminal = store.schema.terminal
    if terminal is True:
        return (store.heads >= 0) & ~goes_on
    finished = np.zeros(len(store.ids), bool)
    if not terminal:
        return finished
    absent = [label for label in terminal if label not in store.vocabulary]
    if absent and (misspelt := spelling(store.vocabulary).isin(spelling(absent))).any():
        raise ValueError(
            f"Got terminal={list(terminal)}, but column {store.schema.event!r} writes it as "
            f"{preview(store.vocabulary[misspelt])}. Use that form."
        )
    positions = np.flatnonzero(store.vocabulary.isin(terminal)[store.types])
    owners = store.sequence_of(positions)
    early = positions + 1 < store.offsets[owners + 1]
    if early.any() and store.schema.after_terminal != "reopen":
        position = positions[early][:1]
        raise ValueError(
            f"Sequences {preview(store.ids[np.unique(owners[early])])} have a record after the "
            f"terminal type {preview(store.vocabulary[store.types[position]])} in column "
            f"{store.schema.event!r}, first in row {preview(store.labels[position + 1])}. Pass "
            "after_terminal='reopen' if they begin a new spell or 'drop' to leave them out, or "
            "take the type out of terminal."
        )
    finished[owners[~early]] = True
    return finished
