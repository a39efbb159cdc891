"""The records that all rows of a table share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np
import pandas as pd

from sktpp._utils.arrays import Array, FloatArray, Selection, take_or
from sktpp._utils.ragged import last_where, run_offsets
from sktpp._utils.storage import Stored
from sktpp.history.clock import Clock
from sktpp.history.grid import Grid, sample_positions
from sktpp.history.labels import take_labels

Target = Literal["event", "gap", "remaining", "count", "values"]


@dataclass(frozen=True)
class Schema(Stored):
    """What the user said of a log: its column names, the target and the terminal types."""

    time: Hashable
    sequence: Hashable | None
    event: Hashable | None
    values: tuple[Hashable, ...]
    target: Target
    terminal: tuple[Hashable, ...] | Literal[True]


@dataclass(frozen=True, eq=False, repr=False)
class Store(Stored):
    """Records ordered by sequence, then time. Never changed once built.

    Attributes
    ----------
    times : ndarray of shape (n_records,)
        Ticks of `clock`.
    types : ndarray of shape (n_records,)
        Positions in `vocabulary`.
    values : ndarray of shape (n_records, n_values)
        Measurements or marks; NaN where missing.
    logged : ndarray of shape (n_records, n_values)
        The values before any transformer, which are what outcomes hold.
    hidden : ndarray of shape (n_records,)
        Records that a history shows only as its latest.
    labels : Index of shape (n_records,)
        The records' labels in the user's log.
    offsets : ndarray of shape (n_sequences + 1,)
        Sequence `s` owns the records from ``offsets[s]`` to ``offsets[s + 1]``.
    ids : Index of shape (n_sequences,)
        The user's sequence ids.
    starts : ndarray of shape (n_sequences,)
        Tick at which watching began, or of the first record if that is earlier.
    ends : ndarray of shape (n_sequences,)
        Tick at which the sequence finished, or else watching stopped.
    watch_ends : ndarray of shape (n_sequences,)
        Tick at which watching stopped, also after a finish; ``clock.never`` if it never did.
    finished : ndarray of shape (n_sequences,)
        Whether the last record finished the sequence.
    vocabulary : Index
        Event types; a CategoricalIndex where the user's column is categorical.
    cutoffs : ndarray
        Ticks at which every open sequence has a row.
    """

    schema: Schema
    clock: Clock
    times: Array
    types: Array
    values: Array
    logged: Array
    hidden: Array
    labels: pd.Index
    offsets: Array
    ids: pd.Index
    starts: Array
    ends: Array
    watch_ends: Array
    finished: Array
    vocabulary: pd.Index
    cutoffs: Array

    @property
    def is_series(self) -> bool:
        """Whether the records are measurements to forecast rather than events."""
        return self.schema.target == "values"

    @property
    def may_tie(self) -> bool:
        """Whether a row made by a record may see further events at that record's time."""
        return not self.is_series and self.clock.step != 0

    @property
    def heads(self) -> Array:
        """For each sequence, the position of its first record, or -1."""
        return np.where(np.diff(self.offsets) > 0, self.offsets[:-1], -1)

    @property
    def sample_times(self) -> Array:
        """The ticks of enough records to tell their grid from."""
        return self.times[sample_positions(len(self.times))]

    @property
    def first_records(self) -> Array:
        """For each record, the position of its sequence's first."""
        return np.repeat(self.offsets[:-1], np.diff(self.offsets))

    @property
    def gaps(self) -> Array:
        """For each record, the wait since the one before in its sequence; 0 for the first."""
        earlier = np.maximum(np.arange(len(self.times)) - 1, self.first_records)
        return self.clock.between(self.times[earlier], self.times)

    def filled_values(self, columns: Selection | list[int]) -> FloatArray:
        """Return some columns of `values`, each missing one replaced by the last shown before."""
        values = self.values[:, columns]
        is_missing = np.isnan(values)
        earlier = last_where(~is_missing & ~self.hidden[:, None], self.first_records)
        return np.where(is_missing & (earlier >= 0), np.take_along_axis(values, earlier, 0), values)

    @cached_property
    def shown(self) -> Array:
        """Positions of the records that are not hidden."""
        return np.flatnonzero(~self.hidden)

    def remember(self, key: Hashable, work: Callable[[], Any]) -> Any:
        """Return the result of `work`, which reads every record and so is done once per `key`."""
        results = vars(self).setdefault("_results", {})
        if key not in results:
            results[key] = work()
        return results[key]

    def on(self, clock: Clock) -> Store:
        """Return the same records on another clock that holds them."""
        if clock == self.clock:
            return self
        return self.remember(clock, lambda: self._convert(clock))

    def _convert(self, clock: Clock) -> Store:
        is_endless = self.watch_ends == self.clock.never
        watch_ends = np.where(is_endless, self.ends, self.watch_ends)
        return replace(
            self,
            clock=clock,
            times=self.clock.convert(self.times, clock),
            starts=self.clock.convert(self.starts, clock),
            ends=self.clock.convert(self.ends, clock),
            watch_ends=np.where(is_endless, clock.never, self.clock.convert(watch_ends, clock)),
            cutoffs=self.clock.convert(self.cutoffs, clock),
        )

    def on_grid(self, grid: Grid) -> Store:
        """Return the records with their times rounded down to a grid."""

        def round_times() -> Store:
            is_exact = grid.holds(self.times).all()
            times = self.times if is_exact else grid.floor(self.times)
            starts = grid.ceil(self.starts)
            starts = np.minimum(starts, take_or(times, self.heads, starts))
            return replace(self, times=times, starts=starts, ends=grid.floor(self.ends))

        return self.remember(grid, round_times)

    def with_values(self, names: tuple[Hashable, ...]) -> Store:
        """Return the same records with their values in the order that a fitted model knows."""
        ours = self.schema.values
        if ours == names:
            return self
        if set(ours) != set(names):
            raise ValueError(
                f"The table has values={list(ours)}, but the estimator was fitted with "
                f"values={list(names)}. Build both tables with the same values."
            )
        order, schema = [ours.index(name) for name in names], replace(self.schema, values=names)
        return replace(
            self, schema=schema, values=self.values[:, order], logged=self.logged[:, order]
        )

    def sequence_of(self, records: Array) -> Array:
        """Return the position of each of these records' sequence."""
        return np.searchsorted(self.offsets, records, side="right") - 1

    def label_of(self, records: Array) -> Any:
        """Return these records' labels in the log; missing for a negative position."""
        return take_labels(self.labels.to_flat_index(), np.maximum(records, -1))

    def to_frame(self, records: Array) -> pd.DataFrame:
        """Return these records under the user's column names and labels."""
        columns = {self.schema.time: self.clock.to_times(self.times[records])}
        if self.schema.event is not None:
            columns[self.schema.event] = self.vocabulary.take(self.types[records])
        columns.update(zip(self.schema.values, self.values[records].T, strict=True))
        return pd.DataFrame(columns, index=self.labels[records])


def concat_stores(stores: Sequence[Store]) -> Store:
    """Put the sequences of several stores, in order, into one."""
    head, *others = stores
    clock = head.clock
    for other in others:
        for what, ours, theirs in (
            ("target", head.schema.target, other.schema.target),
            ("values", head.schema.values, other.schema.values),
            ("terminal", head.schema.terminal, other.schema.terminal),
            ("unit", head.clock.unit, other.clock.unit),
            ("resolution", head.clock.resolution, other.clock.resolution),
        ):
            if ours != theirs:
                raise ValueError(
                    f"Tables with {what}={ours!r} and {what}={theirs!r} cannot be joined. "
                    f"Build both with the same {what}."
                )
        for ticks in (other.times, other.starts, other.ends, other.cutoffs):
            clock = clock.holding(other.clock.to_times(ticks), "A joined table's time")
    if not others:
        return head
    clock = replace(clock, follows_wall=all(store.clock.follows_wall for store in stores))
    clock = clock.spanning(
        *(
            store.clock.to_times(ticks)
            for store in stores
            for ticks in (store.starts, store.times, store.ends)
        )
    )
    stores = [store.on(clock) for store in stores]
    vocabulary = head.vocabulary.append([other.vocabulary for other in others]).unique()

    def joined(field: str) -> Array:
        return np.concatenate([getattr(store, field) for store in stores])

    return Store(
        schema=head.schema,
        clock=clock,
        times=joined("times"),
        types=np.concatenate(
            [vocabulary.get_indexer(store.vocabulary)[store.types] for store in stores],
            dtype=np.int32,
        ),
        values=joined("values"),
        logged=joined("logged"),
        hidden=joined("hidden"),
        labels=head.labels.append([other.labels for other in others]),
        offsets=run_offsets(np.concatenate([np.diff(store.offsets) for store in stores])),
        ids=head.ids.append([other.ids for other in others]),
        starts=joined("starts"),
        ends=joined("ends"),
        watch_ends=joined("watch_ends"),
        finished=joined("finished"),
        vocabulary=vocabulary,
        cutoffs=reduce(np.intersect1d, (store.cutoffs for store in stores)),
    )
