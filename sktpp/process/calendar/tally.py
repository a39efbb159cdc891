"""Counting the training rows' events, and their time at risk, by slot and by piece."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray, ParallelArrays, plain, sum_by
from sktpp.history.rows import Rows
from sktpp.process.calendar import loops
from sktpp.process.calendar.pieces import Pieces
from sktpp.process.calendar.timeline import Timeline, WorkingClock
from sktpp.process.calendar.week import N_FOLDS
from sktpp.process.ticks import Ticks, centred_in_ticks

_MANY_PIECES = 4
"""Sorting a stretch's two ends takes about as long as crossing so many pieces."""
_N_SAMPLED = 100


@dataclass(frozen=True)
class Stretches(ParallelArrays):
    """Stretches of some sequences' time, as `Clock.moments`. An event has a width of 0."""

    sequences: IntArray
    starts: FloatArray
    widths: FloatArray
    weights: FloatArray
    groups: IntArray

    def clock(self, timeline: Timeline) -> WorkingClock:
        """Return the working clock that counts from the starts."""
        return WorkingClock(timeline, timeline.history_lanes(self.sequences), self.starts)


@dataclass(frozen=True)
class Tally:
    """When rows were at risk and had their events. Each row belongs to one of `n_groups`."""

    at_risk: Stretches
    events: Stretches
    n_groups: int

    @classmethod
    def of(cls, rows: Rows, ticks: Ticks, weights: FloatArray, groups: IntArray | None) -> Self:
        """Take sorted rows, all in one group unless `groups` says."""
        rows = centred_in_ticks(rows, ticks)
        clock = rows.store.clock
        # Rows that go on from each other make one stretch, so a long sequence costs no more.
        goes_on = (rows.cutoff[1:] == rows.until[:-1]) & (rows.sequence[1:] == rows.sequence[:-1])
        goes_on &= weights[1:] == weights[:-1]
        if groups is None:
            groups = np.zeros(len(rows), np.int32)
        else:
            goes_on &= groups[1:] == groups[:-1]
        first = np.flatnonzero(np.append(True, ~goes_on))
        widths = clock.between(rows.cutoff[first], rows.until[np.append(first[1:], len(rows)) - 1])
        starts = ticks.middles(rows.cutoff[first], clock)
        at_risk = Stretches(rows.sequence[first], starts, widths, weights[first], groups[first])
        moments = ticks.middles(rows.until, clock)
        zeros = np.broadcast_to(0.0, len(rows))
        events = Stretches(rows.sequence, moments, zeros, weights * (rows.outcome >= 0), groups)
        return cls(at_risk, events, int(groups.max()) + 1)

    def locate_events(self, timeline: Timeline) -> IntArray:
        """Return the events' shared pieces, own pieces, and slots in `N_FOLDS` weeks."""
        return self.events.clock(timeline).locate(self.events.widths, N_FOLDS * timeline.n_slots)

    def count_by_slot(self, timeline: Timeline, slots: IntArray) -> FloatArray:
        """Return the weight of the events in these slots, as ``(groups, folds, days, slots)``."""
        size = N_FOLDS * timeline.n_slots
        cells = slots if self.n_groups == 1 else self.events.groups * size + slots
        counts = sum_by(cells, self.events.weights, self.n_groups * size)
        return counts.reshape(self.n_groups, N_FOLDS, 7, -1)

    def exposures(self, timeline: Timeline) -> tuple[FloatArray, FloatArray]:
        """Return the working time at risk by piece; and by slot, without the week's own speed."""
        at_risk = self.at_risk
        if self.n_groups == 1:
            at_risk = _pooled(at_risk, timeline.pieces)
        by_slot = np.zeros((self.n_groups, N_FOLDS * timeline.n_slots))
        arrays = (plain(each) for each in (at_risk.starts, at_risk.widths, at_risk.weights))
        lanes, groups = at_risk.clock(timeline).lanes, plain(at_risk.groups, np.int32)
        by_piece = loops.sum_exposures(timeline.tables, lanes, *arrays, groups, by_slot)
        by_slot[by_slot < 1e-9 * by_slot.max()] = 0  # What differences of sums have left over.
        return by_piece, by_slot.reshape(
            self.n_groups, N_FOLDS, -1, max(by_slot.shape[1] // (7 * N_FOLDS), 1)
        )


def _pooled(stretches: Stretches, pieces: Pieces) -> Stretches:
    """Return stretches that do not overlap and sum to the same, if those cross far fewer pieces."""
    ends = stretches.starts + stretches.widths
    some = slice(None, None, len(ends) // _N_SAMPLED + 1)
    first, last = (
        pieces.ends[: pieces.n_shared].searchsorted(t[some]) for t in (stretches.starts, ends)
    )
    if len(pieces.ends) > pieces.n_shared + 1 or np.mean(last - first) < _MANY_PIECES:
        return stretches
    times = np.append(stretches.starts, ends)
    order = np.argsort(times)
    weights = np.append(stretches.weights, -stretches.weights)[order].cumsum()[:-1]
    weights[weights < 1e-9 * weights.max()] = 0  # Left over by the sum, where none is at risk.
    zeros = np.zeros(len(weights), np.int32)
    return Stretches(zeros, times[order][:-1], np.diff(times[order]), weights, zeros)
