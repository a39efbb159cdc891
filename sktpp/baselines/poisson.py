"""The Poisson process."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import exprel

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.parameters import FLAG
from sktpp._utils.scaling import ROUNDING
from sktpp.base import BasePointProcess, Rows, Table, Ticks
from sktpp.baselines.steps import StepHazard
from sktpp.process.calendar.timeline import on_tracks
from sktpp.process.ticks import poisson_room


class _ConstantHazard(StepHazard):
    """One step, which all rows share."""

    def room(self, n_tied: IntArray, ticks: Ticks) -> FloatArray:
        counts = np.arange(n_tied.max(initial=0) + 1)
        return poisson_room(self.totals[0, 0], counts, ticks.width)[n_tied]


@dataclass(kw_only=True, eq=False, repr=False)
class PoissonEstimator(BasePointProcess):
    """Events of each type at a constant rate, whatever came before.

    Parameters
    ----------
    calendar : bool, default=False
        Whether the rates follow the hour, the weekday and the season, as far as the data supports.

    Attributes
    ----------
    rates_ : ndarray of shape (n_classes,)
        Events of each class per unit of time watched; under a calendar, on average.
    """

    _sees_timestamps = True  # The room makes that exact.
    _rules: ClassVar = {"calendar": FLAG}

    calendar: bool = False

    def _fit(self, table: Table, classes: IntArray, weights: FloatArray) -> None:
        counts = self.vocabulary_.counts
        rate = float(counts.sum()) / self._watched_
        if table.ticks.is_coarse:
            rate = _rate_in_ticks(table.real_rows, weights, table.ticks.step, self._watched_)
        self.rates_ = counts / counts.sum() * rate

    def _start(self, table: Table) -> StepHazard:
        states = np.zeros(len(table.rows), np.intp)
        return _ConstantHazard(self.rates_[None, None], np.array([0, np.inf]), states)

    def _expected_counts(self, table: Table, horizon: FloatArray) -> FloatArray:
        rows = table.rows
        step = table.ticks.step
        rate = self.rates_.sum()
        clock = None
        if table.timeline is not None:
            times = table.time_map()
            clock = times.working_from(times.elapsed)  # It counts from the start of the row's tick.
        used = np.zeros(len(rows))
        if step:
            # A row made by a record has what its tick's earlier events leave of a whole step.
            if clock is None:
                place = _place_in_tick(rate, rows.n_tied, step)
            else:
                whole = clock.to_working(0.0, used + step)
                place = clock.to_share(whole, _place_in_tick(rate * whole, rows.n_tied, 1.0), step)
            used = np.where(rows.knows_tick, step, place * ~rows.is_start)
        widths = np.maximum(horizon + step - used, 0)
        if clock is None:
            return np.outer(widths, self.rates_)
        timeline, tracks = clock.timeline.by_class(self.rates_)
        clocks = [
            replace(clock, timeline=timeline, lanes=on_tracks(clock.lanes, track))
            for track in range(tracks.max() + 1)
        ]
        amounts = np.column_stack([each.to_working(used, widths) for each in clocks])
        return amounts[:, tracks] * self.rates_


def _place_in_tick(rates: Any, ranks: IntArray, step: float) -> FloatArray:
    """Return how far into its tick a Poisson process's event of each rank lies on average."""
    if np.ndim(rates) == 0:  # Then the few ranks that occur need working out only once.
        counts = np.arange(ranks.max(initial=0) + 1)
        return _place_in_tick(np.full(len(counts), rates), counts, step)[ranks]
    room = poisson_room(rates, ranks, step)
    return ranks * room * exprel(-rates * room)


def _rate_in_ticks(rows: Rows, weights: FloatArray, step: float, watched: float) -> float:
    """Maximise a Poisson likelihood over ticks, by expectation-maximisation.

    `watched` is the time watched if each event lies in the middle of its tick.
    """
    has_event = rows.outcome >= 0
    n_tied = rows.n_tied
    rate = float(weights @ has_event / watched)
    # A row's time is longer by its event's place in the tick, and shorter by its own.
    ranks = np.where(rows.gaps < step / 2, n_tied + 1, 1)
    size = n_tied.max() + 2
    is_at_record = ~rows.knows_tick & ~rows.is_start
    balance = np.bincount(ranks, weights * has_event, size)
    balance -= np.bincount(n_tied, weights * is_at_record, size)
    for _ in range(200):  # A bound only: the test below ends it.
        places = _place_in_tick(rate, np.arange(size), step)
        previous = rate
        rate = float(weights @ has_event / (watched + balance @ (places - step / 2)))
        if abs(rate - previous) < ROUNDING * rate:
            break
    return rate
