"""The records that all rows of a table share."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Annotated, Any, Literal, Self, get_origin

import numpy as np
import pandas as pd

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray, StampArray, take_or
from sktpp._utils.ragged import run_offsets
from sktpp._utils.storage import Stored
from sktpp.history.clock import Clock
from sktpp.history.grid import Grid, sample_positions
from sktpp.history.labels import take_labels
from sktpp.history.timetable import Timetable, join_timetables

Target = Literal["event", "gap", "remaining", "count", "values"]
AfterTerminal = Literal["raise", "drop", "reopen"]


@dataclass(frozen=True)
class Schema(Stored):
    """What the user said of a log: its column names, the target and the terminal types."""

    time: Hashable
    sequence: Hashable | None
    event: Hashable | None
    values: tuple[Hashable, ...]
    target: Target
    terminal: tuple[Hashable, ...] | Literal[True]
    attributes: tuple[Hashable, ...] = ()
    after_terminal: AfterTerminal = "raise"

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The names of the columns that these take up."""
        return self.time, self.sequence, self.event, *self.values, *self.attributes


@dataclass(frozen=True)
class Field:
    """Describes an array of `Store` to the code that joins, converts, regrids or hashes all."""

    per: Literal["record", "sequence"]
    empty: Any  # The array of a store without sequences.
    blank: Any = 0  # Its entry for a made-up record, such as a grid's bin.
    is_stamp: bool = False
    is_input: bool = True  # Whether a network may read it, so that it tells two fits apart.


@dataclass(frozen=True, eq=False, repr=False)
class Store(Stored):
    """Records ordered by sequence, then time. Never changed once built."""

    schema: Schema
    clock: Clock
    times: Annotated[StampArray, Field("record", np.zeros(0), is_stamp=True)]
    """Stamps of `clock`."""
    types: Annotated[IntArray, Field("record", np.zeros(0, np.int32))]
    """Positions in `vocabulary`."""
    values: Annotated[FloatArray, Field("record", np.zeros((0, 0)), blank=np.nan)]
    """Measurements or marks; NaN where missing. Of shape (n_records, n_values)."""
    logged: Annotated[FloatArray, Field("record", np.zeros((0, 0)), blank=np.nan, is_input=False)]
    """The values before any transformer, which are what outcomes hold."""
    attributes: Annotated[IntArray, Field("record", np.zeros((0, 0), np.int32), blank=-1)]
    """Positions in `attribute_labels`; -1 where missing. Of shape (n_records, n_attributes)."""
    hidden: Annotated[BoolArray, Field("record", np.zeros(0, bool))]
    """Records that a history shows only as its latest."""
    labels: Annotated[pd.Index, Field("record", pd.RangeIndex(0), is_input=False)]
    """The records' labels in the user's log."""
    offsets: IntArray  # (n_sequences + 1,)
    """Sequence `s` owns the records from ``offsets[s]`` to ``offsets[s + 1]``."""
    ids: Annotated[pd.Index, Field("sequence", pd.RangeIndex(0), is_input=False)]
    """The user's sequence ids."""
    starts: Annotated[StampArray, Field("sequence", np.zeros(0), is_stamp=True)]
    """Stamp at which watching began, or of the first record if that is earlier."""
    ends: Annotated[StampArray, Field("sequence", np.zeros(0), is_stamp=True, is_input=False)]
    """Stamp at which the sequence finished, or else watching stopped."""
    # `watch_ends` may hold `never`, which is no time, so it is not converted as other stamps are.
    watch_ends: Annotated[StampArray, Field("sequence", np.zeros(0), is_input=False)]
    """Stamp at which watching stopped, also after a finish; ``clock.never`` if it never did."""
    finished: Annotated[BoolArray, Field("sequence", np.zeros(0, bool), is_input=False)]
    """Whether the last record finished the sequence."""
    vocabulary: pd.Index
    """Event types; a CategoricalIndex where the user's column is categorical."""
    cutoffs: StampArray
    """Stamps at which every open sequence has a row."""
    pauses: Timetable | None = None
    schedule: Timetable | None = None
    attribute_labels: tuple[pd.Index, ...] = ()
    """Each attribute's values."""

    @property
    def is_series(self) -> bool:
        """Whether the records are measurements to forecast rather than events."""
        return self.schema.target == "values"

    @property
    def may_tie(self) -> bool:
        """Whether a row made by a record may see further events at that record's time."""
        return not self.is_series and self.clock.step != 0

    @property
    def schedule_columns(self) -> set[Hashable] | None:
        """The names of the schedule's covariates, if there is one."""
        return None if self.schedule is None else set(self.schedule.values.columns)

    @property
    def heads(self) -> IntArray:
        """For each sequence, the position of its first record, or -1."""
        return np.where(np.diff(self.offsets) > 0, self.offsets[:-1], -1)

    @property
    def tails(self) -> IntArray:
        """For each sequence, the position of its last record, or -1."""
        return np.where(np.diff(self.offsets) > 0, self.offsets[1:] - 1, -1)

    @cached_property
    def finishing_records(self) -> IntArray:
        """Positions of the records that finish a sequence, or a spell of one that reopens."""
        if self.schema.after_terminal == "reopen":
            return np.flatnonzero(self.vocabulary.isin(self.schema.terminal)[self.types])
        return self.tails[self.finished]

    @property
    def sample_times(self) -> StampArray:
        """The stamps of enough records to tell their grid from."""
        return self.times[sample_positions(len(self.times))]

    @property
    def first_records(self) -> IntArray:
        """For each record, the position of its sequence's first."""
        return np.repeat(self.offsets[:-1], np.diff(self.offsets))

    @property
    def gaps(self) -> FloatArray:
        """For each record, the time since the one before in its sequence; 0 for the first."""
        earlier = np.maximum(np.arange(len(self.times)) - 1, self.first_records)
        return self.clock.between(self.times[earlier], self.times)

    def last_values(self, records: IntArray, column: int) -> FloatArray:
        """Return these records' values, a missing one replaced by the last shown before it."""
        values = self.values[:, column]
        found = take_or(values, records, np.nan)
        missing = np.flatnonzero(np.isnan(found))
        if len(missing):
            later = records[missing]
            shown = np.flatnonzero(~(np.isnan(values) | self.hidden))
            earlier = take_or(shown, shown.searchsorted(later) - 1, -1)
            is_own = earlier >= self.offsets[self.sequence_of(later.clip(0))]
            found[missing[is_own]] = values[earlier[is_own]]
        return found

    @cached_property
    def shown(self) -> IntArray:
        """Positions of the records that are not hidden."""
        return np.flatnonzero(~self.hidden)

    def remember(self, key: Hashable, work: Callable[[], Any]) -> Any:
        """Return the result of `work`, which reads every record and so is done once per `key`."""
        results = vars(self).setdefault("_results", {})
        if key not in results:
            results[key] = work()
        return results[key]

    def on(self, clock: Clock) -> Self:
        """Return the same records on another clock that holds them."""
        if clock == self.clock:
            return self
        return self.remember(clock, lambda: self._convert(clock))

    @property
    def finite_watch_ends(self) -> StampArray:
        """`watch_ends`, with `ends` in place of those that never come."""
        return np.where(self.watch_ends == self.clock.never, self.ends, self.watch_ends)

    def _convert(self, clock: Clock) -> Self:
        names = (*_STAMP_FIELDS, "cutoffs")
        stamps: Any = {name: self.clock.convert(getattr(self, name), clock) for name in names}
        finite = self.clock.convert(self.finite_watch_ends, clock)
        stamps["watch_ends"] = np.where(self.watch_ends == self.clock.never, clock.never, finite)
        return replace(self, clock=clock, **stamps)

    def on_grid(self, grid: Grid) -> Self:
        """Return the records with their times rounded down to a grid."""

        def round_times() -> Store:
            times = self.times if grid.holds_all(self.times) else grid.floor(self.times)
            starts = grid.ceil(self.starts)
            starts = np.minimum(starts, take_or(times, self.heads, starts))
            return replace(self, times=times, starts=starts, ends=grid.floor(self.ends))

        return self.remember(grid, round_times)

    def with_values(self, names: tuple[Hashable, ...]) -> Self:
        """Return the same records with their values in the order that a fitted model knows."""
        ours = self.schema.values
        if ours == names:
            return self
        if set(ours) != set(names):
            raise ValueError(
                f"The table has values={list(ours)}, but the estimator was fitted with "
                f"values={list(names)}. Build both tables with the same values."
            )
        order = [ours.index(name) for name in names]
        schema = replace(self.schema, values=names)
        return replace(
            self, schema=schema, values=self.values[:, order], logged=self.logged[:, order]
        )

    def check_attributes(self, names: tuple[Hashable, ...]) -> None:
        """Refuse records whose attributes are not those that a fitted model reads."""
        if set(self.schema.attributes) != set(names):
            raise ValueError(
                f"The table has attributes={list(self.schema.attributes)}, but the estimator was "
                f"fitted with attributes={list(names)}. Build both tables with the same attributes."
            )

    def attribute(self, name: Hashable) -> tuple[IntArray, pd.Index]:
        """Return an attribute's codes and labels."""
        column = self.schema.attributes.index(name)
        return self.attributes[:, column], self.attribute_labels[column]

    def sequence_of(self, records: IntArray) -> IntArray:
        """Return the position of each of these records' sequence."""
        return np.searchsorted(self.offsets, records, side="right") - 1

    def label_of(self, records: IntArray) -> Any:
        """Return these records' labels in the log; missing for a negative position."""
        return take_labels(self.labels.to_flat_index(), np.maximum(records, -1))

    def to_frame(self, records: IntArray) -> pd.DataFrame:
        """Return these records under the user's column names and labels."""
        columns = {self.schema.time: self.clock.to_times(self.times[records])}
        if self.schema.event is not None:
            columns[self.schema.event] = self.vocabulary.take(self.types[records])
        columns.update(zip(self.schema.values, self.values[records].T, strict=True))
        for name in self.schema.attributes:
            codes, labels = self.attribute(name)
            columns[name] = take_labels(labels, codes[records])
        return pd.DataFrame(columns, index=self.labels[records])


STORE_FIELDS: dict[str, Field] = {
    name: hint.__metadata__[0]
    for name, hint in Store.__annotations__.items()
    if get_origin(hint) is Annotated
}
_STAMP_FIELDS = [name for name, field in STORE_FIELDS.items() if field.is_stamp]


def empty_store() -> Store:
    """Return a store without sequences, on a numeric clock."""
    fields: Any = {name: field.empty for name, field in STORE_FIELDS.items()}
    fields.update(offsets=np.zeros(1, np.int64), vocabulary=pd.RangeIndex(0), cutoffs=np.zeros(0))
    schema = Schema("time", None, None, (), "event", ())
    return Store(schema, Clock(np.dtype(np.float64), None), **fields)


def concat_stores(stores: Sequence[Store]) -> Store:
    """Put the sequences of several stores, in order, into one."""
    if len(stores) == 1:
        return stores[0]
    clock = _common_clock(stores)
    stores = [store.on(clock) for store in stores]
    parts = {name: [getattr(store, name) for store in stores] for name in STORE_FIELDS}
    parts["types"], vocabulary = _recode([(store.types, store.vocabulary) for store in stores])
    parts["attributes"] = [np.empty_like(store.attributes) for store in stores]
    attribute_labels = []
    for column, name in enumerate(stores[0].schema.attributes):
        recoded, labels = _recode([store.attribute(name) for store in stores])
        attribute_labels.append(labels)
        for whole, codes in zip(parts["attributes"], recoded, strict=True):
            whole[:, column] = codes
    sizes = np.array([len(store.ids) for store in stores])
    return replace(
        stores[0],
        pauses=join_timetables([store.pauses for store in stores], sizes),
        schedule=join_timetables([store.schedule for store in stores], sizes),
        offsets=run_offsets(_join([np.diff(store.offsets) for store in stores])),
        vocabulary=vocabulary,
        attribute_labels=tuple(attribute_labels),
        cutoffs=reduce(np.intersect1d, (store.cutoffs for store in stores)),
        **{name: _join(arrays) for name, arrays in parts.items()},
    )


def _recode(parts: list[tuple[IntArray, pd.Index]]) -> tuple[list[IntArray], pd.Index]:
    """Return each part's codes as positions in the labels of all, and those labels."""
    joined = _join([labels for _, labels in parts]).unique()
    lookups = [joined.get_indexer(labels).astype(np.int32) for _, labels in parts]
    return [take_or(each, own[0], -1) for each, own in zip(lookups, parts, strict=True)], joined


def _join(parts: list[Any]) -> Any:
    return parts[0].append(parts[1:]) if isinstance(parts[0], pd.Index) else np.concatenate(parts)


def _common_clock(stores: Sequence[Store]) -> Clock:
    """Return a clock that holds the times of all the stores, which must have been built alike."""
    head, *others = stores
    clock = head.clock
    for other in others:
        for what, ours, theirs in (
            ("target", head.schema.target, other.schema.target),
            ("values", head.schema.values, other.schema.values),
            ("attributes", head.schema.attributes, other.schema.attributes),
            ("after_terminal", head.schema.after_terminal, other.schema.after_terminal),
            ("terminal", head.schema.terminal, other.schema.terminal),
            ("unit", head.clock.unit, other.clock.unit),
            ("resolution", head.clock.resolution, other.clock.resolution),
            ("schedule columns", head.schedule_columns, other.schedule_columns),
        ):
            if ours != theirs:
                raise ValueError(
                    f"Tables with {what}={ours!r} and {what}={theirs!r} cannot be joined. "
                    f"Build both with the same {what}."
                )
        for name in (*_STAMP_FIELDS, "cutoffs", "finite_watch_ends"):
            times = other.clock.to_times(getattr(other, name))
            clock = clock.holding(times, "A joined table's time")
    clock = replace(clock, follows_wall=all(store.clock.follows_wall for store in stores))
    parts = [each.clock.to_times(getattr(each, name)) for each in stores for name in _STAMP_FIELDS]
    return clock.spanning(*parts)
