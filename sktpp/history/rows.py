"""Rows: views into a store, each a history, a moment of prediction and an outcome."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sktpp._utils.arrays import Array, BoolArray, FloatArray, IntArray, StampArray, take_or
from sktpp._utils.ragged import run_offsets, run_ranges, search_runs
from sktpp._utils.storage import Stored
from sktpp.history.clock import Clock
from sktpp.history.grid import Grid
from sktpp.history.store import Store, concat_stores

CENSORED = -1
"""The outcome, and the class, of a row whose wait ended without an event."""
UNKNOWN = -3
"""The outcome of a row made for live prediction. It differs from every code of a class."""

ROW_FIELDS = ("sequence", "stop", "cutoff", "outcome", "until", "knows_tick", "ignored")


@dataclass(frozen=True, eq=False, repr=False)
class Rows(Stored):
    """The rows of a table, as parallel arrays."""

    store: Store
    sequence: IntArray  # int32
    """Position of the row's sequence in the store; -1 marks a missing cell."""
    stop: IntArray  # int32
    """The row knows its sequence's records before this position."""
    cutoff: StampArray
    """Stamp of the moment of prediction."""
    outcome: IntArray  # int32
    """Position of the record to predict, `CENSORED` or `UNKNOWN`. In a count table, the position
    after the period's last record."""
    until: StampArray
    """Stamp of the outcome, of the censoring, or of the period's end."""
    knows_tick: BoolArray
    """Whether the row knows all records at the time of its cutoff. One that is made by a record,
    `start` or `since` does not."""
    ignored: BoolArray
    """Rows to which `fit` gives no weight."""

    @classmethod
    def unanswered(cls, store: Store, sequence: IntArray, stop: IntArray, at: StampArray) -> Self:
        """Make rows with their cutoffs `at` these stamps, and without outcomes."""
        sequence, stop = sequence.astype(np.int32), stop.astype(np.int32)
        outcome = np.full(len(stop), UNKNOWN, np.int32)
        knows_tick, ignored = np.zeros(len(stop), bool), np.zeros(len(stop), bool)
        return cls(store, sequence, stop, at, outcome, at.copy(), knows_tick, ignored)

    @classmethod
    def between_records(cls, store: Store, sequence: IntArray, stop: IntArray) -> Self:
        """Make rows that wait from the record before `stop` for the one at it, given as int32."""
        cutoff, until = take_or(store.times, stop - 1, 0), take_or(store.times, stop, 0)
        knows_tick, ignored = np.zeros(len(stop), bool), np.zeros(len(stop), bool)
        return cls(store, sequence, stop, cutoff, stop.copy(), until, knows_tick, ignored)

    def __len__(self) -> int:
        return len(self.stop)

    def __getitem__(self, which: Any) -> Self:
        return self.map(lambda array: array[which])

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Apply `function` to each of the rows' arrays."""
        return type(self)(self.store, *(function(getattr(self, name)) for name in ROW_FIELDS))

    def on(self, clock: Clock) -> Self:
        """Return the same rows on another clock that holds them."""
        if clock == self.store.clock:
            return self
        cutoff = self.store.clock.convert(self.cutoff, clock)
        until = self.store.clock.convert(self.until, clock)
        return replace(self, store=self.store.on(clock), cutoff=cutoff, until=until)

    def on_grid(self, grid: Grid) -> Self:
        """Return the rows with all times on a grid.

        Times are rounded down. Only a start between two steps moves up, to the first time at which
        it can see a record.
        """
        if not grid.step or (grid.step == 1 and self.cutoff.dtype.kind == "i"):
            return self
        rows = replace(self, store=self.store.on_grid(grid))
        moved = np.arange(len(self))
        if rows.store.times is self.store.times:
            is_exact = grid.holds(self.cutoff) & grid.holds(self.until)
            is_late = self.cutoff < rows.store.starts.take(self.sequence)
            moved = np.flatnonzero(~is_exact | is_late)
            if not len(moved):
                return rows
        given = self[moved]
        origin = rows[moved].origin
        begin = np.where(given.is_start, grid.ceil(given.cutoff), grid.floor(given.cutoff))
        cutoff, until, knows_tick = self.cutoff.copy(), self.until.copy(), self.knows_tick.copy()
        cutoff[moved] = np.maximum(begin, origin)
        until[moved] = grid.floor(given.until)
        knows_tick[moved] &= (given.latest >= 0) | (begin >= origin)
        return replace(rows, cutoff=cutoff, until=until, knows_tick=knows_tick)

    @property
    def first(self) -> IntArray:
        """Position of the first record of each row's sequence."""
        return self.store.offsets.take(self.sequence)

    @property
    def latest(self) -> IntArray:
        """Position of each row's last known record, or -1."""
        latest = self.stop - 1
        latest[latest < self.first] = -1
        return latest

    @property
    def origin(self) -> StampArray:
        """Stamp from which each row's gap is measured: its last record, or else the start."""
        return take_or(self.store.times, self.latest, self.store.starts.take(self.sequence))

    @property
    def elapsed(self) -> FloatArray:
        """The time that each row has already waited: from its origin to its cutoff."""
        return self.store.clock.between(self.origin, self.cutoff)

    @property
    def waits(self) -> FloatArray:
        """The time from each row's cutoff to its outcome or censoring."""
        return self.store.clock.between(self.cutoff, self.until)

    @property
    def gaps(self) -> FloatArray:
        """The time from each row's origin to its outcome or censoring."""
        return self.store.clock.between(self.origin, self.until)

    @property
    def is_start(self) -> BoolArray:
        """Which rows stand just before their cutoff's tick, as `start` and `since` make them."""
        return ~self.knows_tick & ((self.latest < 0) | (self.cutoff > self.origin))

    @property
    def n_tied(self) -> IntArray:
        """How many known records have the time of each row's last."""
        times = self.store.times
        first, latest = self.first, self.latest
        counts = (latest >= 0).astype(np.int32)
        later = np.flatnonzero(latest > first)
        tied = later[times[latest[later]] == times[latest[later] - 1]]
        earliest = search_runs(times, first[tied], latest[tied], times[latest[tied]])
        counts[tied] = self.stop[tied] - earliest
        return counts

    @property
    def finishing(self) -> IntArray:
        """Position of the record that finishes each row's sequence or spell, or -1 if none does."""
        records = np.append(self.store.finishing_records, len(self.store.times))
        found = records[records[:-1].searchsorted(self.stop)]
        return np.where(found < self.store.offsets[self.sequence + 1], found, -1)

    @property
    def ends_in_finish(self) -> BoolArray:
        """Which rows' outcome is a finish."""
        is_finish = np.zeros(len(self.store.times) + 1, bool)  # The last stands for no outcome.
        is_finish[self.store.finishing_records] = True
        return is_finish[np.maximum(self.outcome, -1)]

    @property
    def is_between_spells(self) -> BoolArray:
        """Which rows' last record is a finish."""
        return np.isin(self.latest, self.store.finishing_records)

    def with_outcomes(self) -> Self:
        """Return rows that know their outcomes too."""
        past_outcome = self.outcome if self.store.schema.target == "count" else self.outcome + 1
        return replace(self, stop=np.maximum(self.stop, past_outcome))

    def reach(self) -> tuple[IntArray, IntArray]:
        """Return the sequences that have rows, and how many records of each some row knows."""
        stops = np.full(len(self.store.ids), -1, np.int32)
        np.maximum.at(stops, self.sequence, self.stop)
        sequences = np.flatnonzero(stops >= 0)
        return sequences, stops[sequences] - self.store.offsets[sequences]

    def known_records(self) -> IntArray:
        """Return the positions of the records that some row knows."""
        sequences, lengths = self.reach()
        return run_ranges(self.store.offsets[sequences], lengths)

    def history_codes(self) -> IntArray:
        """Number the rows' histories by sequence, then by length. Equal numbers are one history."""
        # A whole sequence has the same `stop` as the next one's empty history, so `sequence` is
        # added to part them. `MAX_RECORDS` keeps the sum within int32.
        return self.stop + self.sequence

    def order(self) -> IntArray | slice:
        """Return the index that sorts the rows by sequence, then by how much they know."""
        key = self.history_codes()
        return slice(None) if np.all(key[1:] >= key[:-1]) else np.argsort(key, kind="stable")

    def windows(self, length: int) -> IntArray:
        """Return the positions of each row's last `length` records, latest last, -1 before them."""
        latest = self.latest
        ranks = np.searchsorted(self.store.shown, latest)[:, None] + np.arange(1 - length, 0)
        earlier = take_or(self.store.shown, ranks, -1)
        earlier[earlier < self.first[:, None]] = -1
        return np.column_stack([earlier, latest])


def concat_rows(parts: Sequence[Rows]) -> Rows:
    """Join rows, merging their stores if they differ."""
    present = [part for part in parts if np.any(part.sequence >= 0)] or [parts[0]]
    stores = list(dict.fromkeys(part.store for part in present))
    store = concat_stores(stores)
    sequence_shifts = run_offsets(np.array([len(each.ids) for each in stores]))
    first_sequences = dict(zip(stores, sequence_shifts.tolist(), strict=False))

    def moved(part: Rows) -> Rows:
        if part.store not in first_sequences:
            return missing_rows(store, len(part))
        sequences = first_sequences[part.store]
        records = int(store.offsets[sequences])
        return replace(
            part.on(store.clock),
            sequence=np.where(part.sequence < 0, part.sequence, part.sequence + sequences),
            stop=part.stop + records,
            outcome=np.where(part.outcome < 0, part.outcome, part.outcome + records),
        )

    parts = [moved(part) for part in parts]
    return Rows(store, *(np.concatenate([getattr(p, name) for p in parts]) for name in ROW_FIELDS))


def missing_rows(store: Store, n_rows: int) -> Rows:
    """Return rows that stand for missing cells."""
    cutoff = np.zeros(n_rows, store.times.dtype)
    return Rows.unanswered(store, np.full(n_rows, -1), np.zeros(n_rows, np.int32), cutoff)
