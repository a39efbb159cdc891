"""A calendar laid over one table's time, which turns time into working time and back.

`loops` is imported where it is needed, so that a model without a calendar never loads numba.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from sktpp._utils.arrays import (
    FloatArray,
    IntArray,
    ParallelArrays,
    StampArray,
    plain,
    sum_by,
    take_or,
)
from sktpp._utils.messages import preview
from sktpp.history.clock import Clock
from sktpp.history.rows import Rows
from sktpp.history.store import Store
from sktpp.process.calendar.dates import FIRST_MONDAY, HALF_MONTHS
from sktpp.process.calendar.model import Calendar
from sktpp.process.calendar.pieces import NO_HALF_MONTH, Pieces, cut_time
from sktpp.process.quadrature import FOREVER
from sktpp.process.ticks import Ticks
from sktpp.process.vocabulary import Vocabulary

_SLOW = 0.2
"""Below this level, a piece stretches a wait much as a pause does."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """How fast working time passes for each sequence of `store`, at any time."""

    calendar: Calendar
    store: Store
    ticks: Ticks
    vocabulary: Vocabulary

    @classmethod
    def of(cls, calendar: Calendar, store: Store, ticks: Ticks, types: Vocabulary) -> Self | None:
        """Return the timeline, or None if working time is just time."""
        is_plain = not calendar.has_cycles and calendar.encoder is None and store.pauses is None
        return None if is_plain or not len(store.ids) else cls(calendar, store, ticks, types)

    @property
    def n_slots(self) -> int:
        """How many slots the week has; 1 if the speed does not follow it."""
        return 1 if self.calendar.week is None else self.calendar.week.shape[1]

    @cached_property
    def pieces(self) -> Pieces:
        """The stretches with one level."""
        return cut_time(self.store, self.ticks.step, self.calendar)

    @cached_property
    def tables(self) -> tuple[FloatArray, int, FloatArray, float]:
        """All that the compiled loops need, as `walking` describes."""
        calendar, pieces = self.calendar, self.pieces
        scheduled = calendar.schedule_speeds(self.store)[pieces.lines]
        levels = np.where(pieces.take_schedule(self.store), scheduled, 1.0) * ~pieces.is_paused
        if calendar.year is not None:
            seasons = calendar.year[pieces.half_months % HALF_MONTHS]
            levels *= np.where(pieces.half_months == NO_HALF_MONTH, 1.0, seasons)
        week, n_slots = calendar.week_table, self.n_slots
        shifts = (pieces.offsets - FIRST_MONDAY - calendar.phase) * (n_slots / 7)
        per_unit = 1.0 if n_slots == 1 else self.store.clock.unit_in_days * n_slots / 7
        return np.column_stack([pieces.ends, levels, shifts]), pieces.n_shared, week, per_unit

    @cached_property
    def longest_stop(self) -> float:
        """The longest time for which working time may stand nearly still: a week, and a pause."""
        pieces, _, _, per_unit = self.tables
        is_slow = pieces[1:, 1] < _SLOW
        is_bounded = np.isfinite(pieces[1:, 0]) & np.isfinite(pieces[:-1, 0])
        slow = np.flatnonzero(is_slow & is_bounded)
        lengths = pieces[slow + 1, 0] - pieces[slow, 0]
        stops = sum_by(np.cumsum(np.diff(slow, prepend=-2) > 1), lengths)
        return float(stops.max(initial=0)) + (self.n_slots / per_unit if self.n_slots > 1 else 0)

    @cached_property
    def _sequence_lanes(self) -> IntArray:
        runs = self.pieces.own_runs(len(self.store.ids))
        return np.column_stack([np.zeros(len(runs)), runs]).astype(np.int32)

    def history_lanes(self, sequences: IntArray) -> IntArray:
        """Return the lanes on which these sequences' histories run."""
        return self._sequence_lanes.take(sequences, axis=0)

    def lanes(self, rows: Rows) -> IntArray:
        """Return the lanes of these rows' waits."""
        lanes = self.history_lanes(rows.sequence)
        if self.calendar.tracks is None:
            return lanes
        return self.lanes_after(lanes, self.vocabulary.last_types(rows))

    def lanes_after(self, lanes: IntArray, types: IntArray) -> IntArray:
        """Return the lanes of the waits after events of these types."""
        if self.calendar.tracks is None:
            return lanes
        return on_tracks(lanes, self.calendar.tracks[types])

    def check_scheduled(self, rows: Rows, labels: pd.Index) -> None:
        """Refuse rows that begin before their schedule does, unless some did in training."""
        encoder, schedule = self.calendar.encoder, self.store.schedule
        if (
            encoder is None
            or schedule is None
            or all(each.flags_missing for each in encoder.codecs)
        ):
            return
        moments = rows.cutoff / rows.store.clock.stamps_per_unit
        clock = WorkingClock(self, self.history_lanes(rows.sequence), moments)
        pieces = clock.locate(self.ticks.step * (rows.knows_tick + 0.5), 1)
        is_early = self.pieces.lines[pieces[0 if schedule.is_shared else 1]] < 0
        if is_early.any():
            cutoff = rows.store.clock.to_times(rows.cutoff[is_early])[0]
            raise ValueError(
                f"The schedule has no line at or before {cutoff} for the rows "
                f"{preview(labels[is_early])} of X, so it does not say what holds then. "
                "Add an earlier line, for each sequence if it has a sequence column."
            )

    def by_class(self, rates: FloatArray) -> tuple[Self, IntArray]:
        """Return a timeline with a track for each calendar of a class, and each class's track.

        On those, classes that have these constant `rates` in working time keep them.
        """
        week, shares = self.calendar.week, self.calendar.shares
        if week is None or shares is None:
            return self, np.zeros(len(rates), np.intp)
        factors, tracks = np.unique(shares.T, axis=0, return_inverse=True)
        factors = factors * rates.sum() / (shares @ rates)
        speeds = week[0] * factors.repeat(week.shape[1] // len(shares), axis=1)
        return replace(self, calendar=replace(self.calendar, week=speeds, tracks=None)), tracks

    def warp(self, rows: Rows) -> Rows:
        """Return rows of this store in working time, each timestamp at the middle of its tick."""
        store, working = rows.store, self._working_store(rows.sequence)
        latest = rows.latest
        origin = take_or(store.times, latest, store.starts.take(rows.sequence))
        cutoff = take_or(working.times, latest, 0.0)
        later = np.flatnonzero(rows.cutoff != origin)
        cutoff[later] += self._between(store.clock, rows[later], origin[later], rows.cutoff[later])
        # Most rows end at the next record, whose working time is known.
        until = take_or(working.times, rows.stop, 0.0)
        is_at_next = take_or(store.times, rows.stop, 0) == rows.until
        other = np.flatnonzero(~is_at_next | (rows.stop == store.offsets.take(rows.sequence + 1)))
        part = rows[other]
        until[other] = cutoff[other] + self._between(store.clock, part, part.cutoff, part.until)
        return replace(rows, store=working, cutoff=cutoff, until=until)

    def _between(self, clock: Clock, rows: Rows, first: StampArray, last: StampArray) -> FloatArray:
        """Return the working time between two stamps of each row, negative if `last` is earlier."""
        if np.array_equal(first, last):
            return np.zeros(len(rows))
        starts = self.ticks.middles(np.minimum(first, last), clock)
        waits = clock.between(first, last)
        working = WorkingClock(self, self.history_lanes(rows.sequence), starts)
        return np.sign(waits) * working.to_working(0.0, abs(waits))

    def _working_store(self, sequences: IntArray) -> Store:
        """Return the store on a clock of working time since each sequence's start.

        Only the records of these sequences have their times. No model reads when watching stopped.
        """
        from sktpp.process.calendar import loops

        store = self.store
        # Only the last is kept, or a search would leave one behind for each of its fits.
        kept = store.remember("working time", dict)
        key = self.calendar, self.ticks.step
        if (found := kept.get(key)) is None:
            zeros = np.zeros(len(store.ids))
            bounds: Any = dict.fromkeys(("starts", "ends", "watch_ends"), zeros)
            bounds.update(cutoffs=zeros[:0], pauses=None, schedule=None)
            times = np.zeros(len(store.times))
            working = replace(store, clock=Clock(times.dtype, None), times=times, **bounds)
            found = working, np.zeros(len(store.ids), bool)
            kept.clear()
            kept[key] = found
        working, is_done = found
        is_wanted = np.zeros(len(is_done), bool)
        is_wanted[sequences] = True
        missing = np.flatnonzero(is_wanted & ~is_done)
        if len(missing):
            stamps = plain(store.starts, store.times.dtype), plain(store.times, None)
            arrays = self._sequence_lanes, plain(store.offsets, np.int64), *stamps
            scales = store.clock.stamps_per_unit, self.ticks.step / 2
            loops.working_times(self.tables, *arrays, *scales, missing, working.times)
            is_done[missing] = True
        return working


def on_tracks(lanes: IntArray, tracks: IntArray | int) -> IntArray:
    """Return the same lanes on other tracks."""
    lanes = lanes.copy()
    lanes[:, 0] = tracks
    return lanes


@dataclass(frozen=True)
class WorkingClock(ParallelArrays):
    """Working time for some rows, whose times count from their `origins`.

    Times have one entry, or a row of them, for each row. A start may be one number for all.
    """

    timeline: Timeline
    lanes: IntArray  # (n_rows, 3), int32
    origins: FloatArray
    """As `Clock.moments`."""

    def to_working(self, start: Any, width: FloatArray) -> FloatArray:
        """Return the working time in the stretches from `start` to ``start + width``."""
        return self._convert(start, width, to_working=True)

    def stretches(self, start: FloatArray, width: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return where such stretches start in working time, and how long they are."""
        return self.to_working(0.0, start), self.to_working(start, width)

    def to_time(self, start: Any, amount: FloatArray) -> FloatArray:
        """Return how long after `start` this much working time has passed, and more begins."""
        return self._convert(start, amount, to_working=False)

    def to_share(self, whole: FloatArray, shares: FloatArray, width: float) -> FloatArray:
        """Return when these shares of the `whole` working time in the first `width` have passed."""
        return np.where(whole * shares > 0, self.to_time(0.0, whole * shares), width * shares)

    def speeds(self, times: FloatArray) -> FloatArray:
        """Return how fast working time passes at these times."""
        pieces, _, week, _ = self.timeline.tables
        shared, own, slots = self.locate(times, self.timeline.n_slots)
        return pieces[shared, 1] * pieces[own, 1] * week[self.lanes[:, 0], slots.T, 0].T

    def locate(self, times: FloatArray, n_slots: int) -> IntArray:
        """Return the times' shared pieces, own pieces, and slots in a period of whole weeks."""
        from sktpp.process.calendar import loops

        lanes = plain(self.lanes, np.int32)
        found = loops.locate(self.timeline.tables, lanes, self._moments(times, times), n_slots)
        return found.reshape(3, *times.shape)

    def _convert(self, start: Any, sizes: FloatArray, to_working: bool) -> FloatArray:
        from sktpp.process.calendar import loops

        starts = self._moments(start, sizes)
        arrays = plain(self.lanes, np.int32), starts, plain(sizes).reshape(starts.shape)
        endless = FOREVER / 10 * self.timeline.ticks.mean_gap
        found = loops.convert(self.timeline.tables, *arrays, to_working, endless)
        return found.reshape(sizes.shape)

    def _moments(self, times: Any, like: FloatArray) -> FloatArray:
        """Return times as moments, in a row for each row and as many columns as `like` has."""
        moments = np.empty(like.shape)
        np.add(self.origins if like.ndim == 1 else self.origins[:, None], times, out=moments)
        return moments[:, None] if like.ndim == 1 else moments
