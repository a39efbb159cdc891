"""Simple models that any other should beat."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.special import exprel

from sktpp.base import BasePointProcess, BaseSeriesRegressor, Hazard
from sktpp.base.estimator import Table
from sktpp.base.simulation import State
from sktpp.base.ticks import Spans, event_gaps, find_resolution
from sktpp.history.runs import Array, last_where, take_or


class _StepState(Hazard, State):
    """Rates ``table[state, bin, class]``, constant between `edges`, which run from 0 to inf."""

    per_row = ("states",)

    def __init__(self, table: Array, edges: Array, states: Array) -> None:
        self.table, self.edges, self.states = table, edges, states
        self.totals = table.sum(axis=-1)

    def hazard(self) -> Hazard:
        return self

    def after(self, which: Array, gaps: Array, types: Array, marks: Array) -> _StepState:
        state = self[which]
        state.states = np.minimum(types, len(self.table) - 1)
        return state

    def rates(self, times: Array) -> Array:
        bins = np.searchsorted(self.edges[1:-1], times, side="right")
        return self.table[self.states[:, None], bins]

    def integrals(self, start: Array, width: Array) -> Array:
        return _overlaps(self.edges, start, width) @ self.table[self.states]

    def integral(self, start: Array, width: Array) -> Array:
        return (_overlaps(self.edges, start, width) @ self.totals[self.states, :, None])[..., 0]

    def moments(self, elapsed: Array, scale: float, n_classes: int) -> tuple[Array, Array]:
        # Rows differ only in their state and silence, and mostly share them.
        keys, rows = np.unique(self.states + 1j * elapsed, return_inverse=True)
        states, elapsed = keys.real.astype(np.intp), keys.imag
        totals = self.totals[states]
        spent = totals * _overlaps(self.edges, elapsed, np.full(len(keys), np.inf))
        survival = np.ones_like(spent)
        survival[:, 1:] = np.exp(-spent[:, :-1].cumsum(axis=1))
        stay = survival * -np.expm1(-spent) / totals  # Expected time spent in each bin.
        chances = stay[:, None, :] @ self.table[states, :, :n_classes]
        return stay.sum(axis=1)[rows], chances[rows, 0]


def _overlaps(edges: Array, start: Array, width: Array) -> Array:
    """Return how much of each stretch lies in each bin, along a new last axis."""
    return np.diff(np.clip(edges - start[..., None], 0, width[..., None]))


class _StepProcess(BasePointProcess):
    """A process whose state is no more than its hazard."""

    def _hazards(self, table: Table) -> Iterator[tuple[Array, Hazard]]:
        yield np.arange(len(table.rows)), self._start(table).hazard()


class PoissonEstimator(_StepProcess):
    """Events of each type at a constant rate, whatever came before.

    Attributes
    ----------
    rates_ : ndarray of shape (n_classes,)
        Events of each class per unit of time watched.
    """

    def _fit(self, table: Table, classes: Array, weights: Array) -> None:
        counts = self.vocabulary_.counts
        self.rates_ = counts / counts.sum() / self.mean_gap_

    def _start(self, table: Table) -> _StepState:
        states = np.zeros(len(table.rows), np.intp)
        return _StepState(self.rates_[None, None], np.array([0, np.inf]), states)

    def _expected_counts(self, table: Table, horizon: Array) -> Array:
        return np.outer(horizon, self.rates_)


class MarkovRenewalEstimator(_StepProcess):
    """The next type and gap depend on the last type alone.

    After each type, each class has a rate that is constant between quantiles of the gaps.
    Estimates are shrunk towards those of all types together, by the weight of one event, so
    rare and unknown types get sensible answers.

    Attributes
    ----------
    rates_ : ndarray of shape (n_types + 1, n_bins, n_classes)
        Rates after each of `types_`. The last entry serves empty histories and unknown types.
    edges_ : ndarray of shape (n_bins + 1,)
        The bins' limits, in time since the last record.
    resolution_ : float
        The step in which the training clock ticks.
    """

    def _fit(self, table: Table, classes: Array, weights: Array) -> None:
        gaps = event_gaps(table.rows)
        self.resolution_ = find_resolution(gaps, self.mean_gap_)
        spans = Spans.of(table.rows, classes, self.resolution_, self.mean_gap_)
        n_states, n_classes = len(self.types_) + 1, len(self.classes_)
        n_bins = int(np.clip(len(gaps) ** (1 / 3), 1, np.clip(2e7 // n_states // n_classes, 1, 24)))
        cuts = np.quantile(gaps, np.arange(1, n_bins) / n_bins, method="lower")
        cuts = np.unique(np.rint(cuts / self.resolution_) + 0.5) * self.resolution_
        self.edges_ = np.concatenate([[0], cuts[cuts < gaps.max()], [np.inf]])
        n_bins = len(self.edges_) - 1

        states, events = self.vocabulary_.last_types(table.rows), classes >= 0
        silence = np.empty((n_states, n_bins))
        for bin, edges in enumerate(pairwise(self.edges_)):
            inside = _overlaps(np.array(edges), spans.begin, spans.silence)[:, 0]
            silence[:, bin] = np.bincount(states, weights * inside, n_states)
        spans, weights = spans[events], weights[events]
        cells = states[events] * n_bins + np.searchsorted(self.edges_, spans.low + spans.width / 2)
        cells -= 1
        ticks = np.bincount(cells, weights * spans.width, silence.size).reshape(silence.shape)
        counts = np.bincount(cells * n_classes + spans.classes, weights, silence.size * n_classes)
        counts = counts.reshape(n_states, n_bins, n_classes)

        pooled = _step_rates(counts.sum((0, 2)), silence.sum(0), ticks.sum(0), 1 / self.mean_gap_)
        totals = _step_rates(counts.sum(2), silence, ticks, pooled)
        shares = _shrink(counts.sum((0, 1)), np.full(n_classes, 1 / n_classes))
        shares = _shrink(counts, _shrink(counts.sum(1), shares)[:, None], strength=5)
        self.rates_ = totals[..., None] * shares

    def _start(self, table: Table) -> _StepState:
        return _StepState(self.rates_, self.edges_, self.vocabulary_.last_types(table.rows))


def _step_rates(counts: Array, silence: Array, ticks: Array, prior: Array | float) -> Array:
    """Estimate constant rates, with one imagined event at the rate `prior`.

    An event is only known to lie in its tick, so the share of the tick that was waited through
    is estimated along with the rate, by expectation-maximisation.
    """
    waited = np.full(counts.shape, 0.5)
    for _ in range(30):
        rates = (counts + 1) / (silence + waited * ticks + 1 / prior)
        per_tick = np.clip(rates * ticks / np.maximum(counts, 1e-300), 1e-6, 500)
        waited = (1 - 1 / exprel(per_tick)) / per_tick
    return rates


def _shrink(counts: Array, prior: Array, strength: float = 1) -> Array:
    return (counts + strength * prior) / (counts.sum(axis=-1, keepdims=True) + strength)


class LastValueRegressor(BaseSeriesRegressor):
    """Predicts that each column keeps its last known value.

    Attributes
    ----------
    means_ : ndarray of shape (n_targets,)
        Training means, which stand in where a history has no value.
    """

    def _fit(self, table: Table, horizon: Array, targets: Array, weights: Array) -> None:
        if np.any(self.sources_ < 0):
            raise ValueError(
                f"Column {np.argmin(self.sources_)} of y matches none of the table's values "
                f"{list(self.value_names_)}, so it has no last value. Pass y as make_xy returns "
                "it, and transform values in the log."
            )
        known = ~np.isnan(targets)
        self.means_ = weights @ np.nan_to_num(targets) / (weights @ known)

    def _predict(self, table: Table, horizon: Array) -> Array:
        store, latest = table.rows.store, table.rows.latest
        values = store.values[:, self.sources_]
        shown = ~np.isnan(values) & ~store.hidden[:, None]
        earlier = take_or(last_where(shown, store.first_records), latest, -1)
        last = take_or(values, latest, np.nan)
        for column, mean in enumerate(self.means_):
            gaps = np.isnan(last[:, column])
            last[gaps, column] = take_or(values[:, column], earlier[gaps, column], mean)
        return last
