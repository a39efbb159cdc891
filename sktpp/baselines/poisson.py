"""The Poisson process."""

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.scaling import ROUNDING
from sktpp.base import BasePointProcess, Rows, Table, Ticks
from sktpp.baselines.steps import StepHazard
from sktpp.process.ticks import poisson_room


class _ConstantHazard(StepHazard):
    """One step, which all rows share."""

    def room(self, n_tied: IntArray, ticks: Ticks) -> FloatArray:
        counts = np.arange(n_tied.max(initial=0) + 1)
        return poisson_room(self.totals[0, 0], counts, ticks.width)[n_tied]


class PoissonEstimator(BasePointProcess):
    """Events of each type at a constant rate, whatever came before.

    Attributes
    ----------
    rates_ : ndarray of shape (n_classes,)
        Events of each class per unit of time watched.
    """

    _sees_timestamps = True  # The room makes that exact.

    def _fit(self, table: Table, classes: IntArray, weights: FloatArray) -> None:
        counts = self.vocabulary_.counts
        rate = 1 / self.mean_gap_
        if table.ticks.is_coarse:
            rate = _rate_in_ticks(table.rows, weights, table.ticks.step, rate)
        self.rates_ = counts / counts.sum() * rate

    def _start(self, table: Table) -> StepHazard:
        states = np.zeros(len(table.rows), np.intp)
        return _ConstantHazard(self.rates_[None, None], np.array([0, np.inf]), states)

    def _expected_counts(self, table: Table, horizon: FloatArray) -> FloatArray:
        rows = table.rows
        step = table.ticks.step
        if not step:
            return np.outer(horizon, self.rates_)
        # A row made by a record has what its tick's earlier events leave of a whole step.
        rest = step - _place_in_tick(self.rates_.sum(), rows.n_tied, step) * ~rows.is_start
        return np.outer(np.maximum(horizon + rest * ~rows.knows_tick, 0), self.rates_)


def _place_in_tick(rate: float, ranks: IntArray, step: float) -> FloatArray:
    """Return how far into its tick a Poisson process's event of each rank lies on average."""
    counts = np.arange(ranks.max(initial=0) + 1)
    further = -np.expm1(-rate * poisson_room(np.asarray(rate), counts, step))
    return (counts * further / rate)[ranks]


def _rate_in_ticks(rows: Rows, weights: FloatArray, step: float, rate: float) -> float:
    """Maximise a Poisson likelihood over ticks from `rate`, by expectation-maximisation."""
    has_event = rows.outcome >= 0
    n_tied = rows.n_tied
    whole = rows.waits + step * ~has_event
    watched = weights @ (whole - step * rows.knows_tick)
    # A row's time is longer by its event's place in the tick, and shorter by its own.
    ranks = np.where(rows.gaps < step / 2, n_tied + 1, 1)
    size = n_tied.max() + 2
    is_at_record = ~rows.knows_tick & ~rows.is_start
    balance = np.bincount(ranks, weights * has_event, size)
    balance -= np.bincount(n_tied, weights * is_at_record, size)
    for _ in range(200):  # A bound only: the test below ends it.
        places = _place_in_tick(rate, np.arange(size), step)
        previous = rate
        rate = float(weights @ has_event / (watched + balance @ places))
        if abs(rate - previous) < ROUNDING * rate:
            break
    return rate
