"""A model's hazard, which runs in working time, as it appears in real time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray, plain
from sktpp.process.calendar.timeline import WorkingClock
from sktpp.process.hazard import Hazard, share_out
from sktpp.process.quadrature import NOTHING
from sktpp.process.ticks import Ticks, chances_by_piece, poisson_room
from sktpp.process.time_map import Spans

_TOLERANCE = 0.008
"""The limit on the estimated error of a mean wait, as a share. The true error is a part of it."""
_LOOSE_TOLERANCE = 0.03
"""The same, where the exact mean in working time corrects the result."""
_KNOTS = np.array([0.02, 0.2, 0.8, 2.2, 7, 40])
"""Where a survival is first taken, in units of a guess at the mean."""
_SHORT = 0.5
"""A mean is short if it is less than this share of the timeline's longest stop."""
_STOP_KNOTS = 2.0 ** np.arange(-7, 0)
"""Real waits, in the same unit. One falls in any stop that is longer than the wait until it."""
_N_PIECES = 24
"""A tick that is longer than a slot is followed through so many pieces, for the classes' shares."""


@dataclass(eq=False)
class CalendarHazard(Hazard):
    r"""The total rate :math:`s(t) \lambda(\int s)`, with :math:`s` the speed of working time.

    Classes with calendars of their own change how that is shared out, and not the total.
    """

    per_row = ("inner", "clock")

    inner: Hazard
    clock: WorkingClock

    @property
    def _factors(self) -> FloatArray | None:
        return self.clock.timeline.calendar.shares

    def _reshared(self, amounts: FloatArray, times: FloatArray) -> FloatArray:
        """Share out the classes' amounts at these times anew, by the classes' calendars."""
        if self._factors is None:
            return amounts
        n_slots = self.clock.timeline.n_slots
        blocks = self.clock.locate(times, n_slots)[2] // (n_slots // len(self._factors))
        return share_out(amounts, self._factors[blocks], NOTHING)

    def rates(self, times: FloatArray) -> FloatArray:
        rates = self.inner.rates(self.clock.to_working(0.0, times))
        return self._reshared(rates, times) * self.clock.speeds(times)[..., None]

    def integral(self, start: FloatArray, width: FloatArray) -> FloatArray:
        return self.inner.integral(*self.clock.stretches(start, width))

    def still_to_come(self, begin: FloatArray, waits: FloatArray, mean_gap: float) -> FloatArray:
        amounts = self.clock.to_working(begin[:, None], waits)
        return self.inner.still_to_come(self.clock.to_working(0.0, begin), amounts, mean_gap)

    def quantiles(self, elapsed: FloatArray, mean_gap: float, level: float) -> FloatArray:
        amounts = self.inner.quantiles(self.clock.to_working(0.0, elapsed), mean_gap, level)
        return self.clock.to_time(elapsed, amounts)

    def room(self, n_tied: IntArray, ticks: Ticks) -> FloatArray:
        if not ticks.is_coarse:
            return super().room(n_tied, ticks)
        whole = self.clock.to_working(0.0, np.full(len(n_tied), ticks.width))
        means = self.inner.integral(np.zeros((len(whole), 1)), whole[:, None])[:, 0]
        return ticks.width - self.clock.to_share(
            whole, 1 - poisson_room(means, n_tied, 1.0), ticks.width
        )

    def chances(self, elapsed: FloatArray, mean_gap: float, n_classes: int) -> FloatArray:
        begin = self.clock.to_working(0.0, elapsed)
        chances = self.inner.chances(begin, mean_gap, n_classes)
        if self._factors is None:
            return chances
        # Only the change is taken from the knots, so that most of their error cancels.
        _, before, after = self._average(elapsed, mean_gap, None, n_classes)
        chances = chances * (after + NOTHING) / (before + NOTHING)
        return chances / (chances.sum(axis=1, keepdims=True) + NOTHING)

    def moments(self, elapsed: FloatArray, mean_gap: float, n_classes: int) -> tuple[Any, Any]:
        exact = None
        if self.inner.is_closed_form or not self.clock.timeline.calendar.has_cycles:
            exact, _ = self.inner.moments(self.clock.to_working(0.0, elapsed), mean_gap, 0)
        (waits, working_waits), _, _ = self._average(elapsed, mean_gap, exact)
        is_possible = working_waits > 0
        if exact is not None:  # It removes most of the knots' error, and all if nothing is paused.
            waits[is_possible] *= exact[is_possible] / working_waits[is_possible]
        waits[~is_possible] = np.inf
        return waits, self.chances(elapsed, mean_gap, n_classes) if n_classes else None

    def _average(
        self, elapsed: FloatArray, mean_gap: float, exact: FloatArray | None, n_classes: int = 0
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the mean waits in time and working time; the chances before and after factors."""
        from sktpp.process.calendar.averages import average_waits

        timeline = self.clock.timeline
        begin = self.clock.to_working(0.0, elapsed)
        means = np.empty((2, len(begin)))
        before, after = np.zeros((2, len(begin), n_classes))
        factors = plain(self._factors) if n_classes else np.zeros((0, 0))
        for rows, knots, survivals in self._survivals(elapsed, begin, mean_gap, exact):
            shares = np.zeros((len(rows), 0, 0))
            if n_classes:
                cells = begin[rows, None] + knots[:, :-1], np.diff(knots)
                shares = plain(_as_shares(self.inner[rows].amounts(*cells)))
                before[rows] = np.einsum("rn,rnk->rk", -np.diff(survivals), shares)
            clock = self.clock[rows]
            curves = clock.lanes, clock.origins + elapsed[rows], knots, survivals
            means[:, rows], after[rows] = average_waits(timeline, curves, factors, shares)
        return means, before, after

    def _survivals(
        self, elapsed: FloatArray, begin: FloatArray, mean_gap: float, exact: FloatArray | None
    ) -> Iterator[tuple[IntArray, FloatArray, FloatArray]]:
        """Yield some rows' positions, their knots in working time, and the survivals at those."""
        from sktpp.process.calendar.survival import trace_survival

        hazard, stop = self.inner.pooled(), self.clock.timeline.longest_stop
        scales = np.full(len(begin), mean_gap)
        if exact is not None:
            scales = np.where((exact > 0) & (exact < np.inf), exact, scales)
        for is_short in (False, True):
            rows = np.flatnonzero((scales < _SHORT * stop) == is_short)
            if not len(rows):
                continue
            knots = np.outer(scales[rows], _KNOTS)
            if is_short:  # The chance of lasting until a night or a pause then decides the mean.
                waits = np.tile(stop * _STOP_KNOTS, (len(rows), 1))
                at_stops = self.clock[rows].to_working(elapsed[rows, None], waits)
                knots = np.sort(np.hstack([knots, np.maximum(at_stops, knots[:, :1] / 10)]))
            tolerance = _TOLERANCE if exact is None or is_short else _LOOSE_TOLERANCE
            part = hazard if len(rows) == len(begin) else hazard[rows]
            for some, *curves in trace_survival(part, begin[rows], knots, mean_gap, tolerance):
                yield rows[some], curves[0], curves[1]

    def draw(
        self,
        owners: IntArray,
        start: FloatArray,
        width: FloatArray,
        uniforms: FloatArray,
        mean_gap: float,
    ) -> tuple[BoolArray, FloatArray, FloatArray]:
        begin, amount = self.clock.stretches(start, width)
        happens, moments, chances = self.inner.draw(owners, begin, amount, uniforms, mean_gap)
        rows = owners[happens]
        waits = self.clock[rows].to_time(start[rows], np.maximum(moments - begin[rows], 0))
        times = start[rows] + np.minimum(waits, width[rows])
        if self._factors is not None and len(rows):
            part = self[rows]
            chances = part._reshared(part.inner.rates(moments[:, None]), times[:, None])[:, 0]
        return happens, times, chances

    def log_likelihood(self, spans: Spans) -> FloatArray:
        scores = self.inner.log_likelihood(spans.in_working_time(self.clock))
        if not spans.resolution:
            speeds = np.where(spans.has_event, self.clock.speeds(spans.low), 1)
            scores = scores + np.log(speeds + NOTHING)
        if self._factors is None:
            return scores
        amounts, times = self.amounts_in_tick(spans)
        cells = np.arange(len(amounts)), slice(None), spans.classes.clip(0)
        change = self._reshared(amounts, times)[cells].sum(axis=1) / amounts[cells].sum(axis=1)
        return scores + np.where(spans.classes >= 0, np.log(change), 0)

    def amounts_in_tick(self, spans: Spans) -> tuple[FloatArray, FloatArray]:
        """Return the classes' relative chances in pieces of each event's tick, and those times."""
        n_slots = spans.resolution * self.clock.timeline.tables[3]
        n_pieces = _N_PIECES if n_slots > 1.001 else spans.n_pieces
        low, width = self.clock.stretches(spans.low, spans.width)
        if not spans.resolution:
            return _as_shares(self.inner.rates(low[:, None])), spans.low[:, None]
        steps = np.repeat(width[:, None] / n_pieces, n_pieces, axis=1)
        starts = steps * np.arange(n_pieces)
        amounts = _as_shares(self.inner.amounts(low[:, None] + starts, steps))
        if n_pieces > 1:
            integrals = self.inner.integral(low[:, None] + starts, steps)
            amounts = amounts * _as_shares(chances_by_piece(integrals))[..., None]
        times = spans.low[:, None] + self.clock.to_time(spans.low[:, None], starts + steps / 2)
        return amounts, times


def _as_shares(amounts: FloatArray) -> FloatArray:
    """Return the classes' shares, none of them quite 0."""
    return (amounts + NOTHING) / (amounts + NOTHING).sum(axis=-1, keepdims=True) + NOTHING**0.5


def in_real_time(hazard: Hazard, clock: WorkingClock | None) -> Hazard:
    """Return the hazard as it appears on a clock that may have a calendar."""
    return hazard if clock is None else CalendarHazard(hazard, clock)
