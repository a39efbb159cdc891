"""Simple models that any other should beat."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.special import exprel

from sktpp.base import BasePointProcess, BaseSeriesRegressor, Hazard
from sktpp.base.estimator import Table
from sktpp.base.gaps import GapProcess
from sktpp.base.simulation import State
from sktpp.base.ticks import Spans, Ticks, event_gaps, poisson_room
from sktpp.history.rows import Rows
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
        states, stay, rows = self._stays(elapsed)
        chances = stay[:, None, :] @ self.table[states, :, :n_classes]
        return stay.sum(axis=1)[rows], chances[rows, 0]

    def mean_in_ticks(self, begin: Array, rest: Array, step: float, scale: float) -> Array:
        # The edges lie between ticks, so within a bin the ticks' survivals are a geometric series.
        states, stay, rows = self._stays(begin + rest)
        whole_steps = (stay / exprel(np.minimum(self.totals[states] * step, 700))).sum(axis=1)
        return np.exp(-self.integral(begin[:, None], rest[:, None])[:, 0]) * (
            step + whole_steps[rows]
        )

    def _stays(self, elapsed: Array) -> tuple[Array, Array, Array]:
        """Return the distinct cases' states and expected times in each bin, and each row's case."""
        # Rows differ only in their state and silence, and mostly share them.
        keys, rows = np.unique(self.states + 1j * elapsed, return_inverse=True)
        states, elapsed = keys.real.astype(np.intp), keys.imag
        totals = self.totals[states]
        spent = totals * _overlaps(self.edges, elapsed, np.full(len(keys), np.inf))
        survival = np.ones_like(spent)
        survival[:, 1:] = np.exp(-spent[:, :-1].cumsum(axis=1))
        return states, survival * -np.expm1(-spent) / totals, rows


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

    _reads_stamps = True  # The room makes that exact.

    def _fit(self, table: Table, classes: Array, weights: Array) -> None:
        counts, rate = self.vocabulary_.counts, 1 / self.mean_gap_
        if table.ticks.is_coarse:
            rate = _rate_in_ticks(table.rows, weights, table.ticks.step, rate)
        self.rates_ = counts / counts.sum() * rate

    def _room(self, hazard: Hazard, n_tied: Array, ticks: Ticks) -> Array:
        counts = np.arange(n_tied.max(initial=0) + 1)
        return poisson_room(self.rates_.sum(), counts, ticks.width)[n_tied]

    def _start(self, table: Table) -> _StepState:
        states = np.zeros(len(table.rows), np.intp)
        return _StepState(self.rates_[None, None], np.array([0, np.inf]), states)

    def _expected_counts(self, table: Table, horizon: Array) -> Array:
        rows, rate, step = table.rows, self.rates_.sum(), table.ticks.step
        if not step:
            return np.outer(horizon, self.rates_)
        # A row made by a record has what its tick's earlier events leave of a whole step.
        rest = step - _place_in_tick(rate, rows.n_tied, step) * ~rows.is_start
        return np.outer(np.maximum(horizon + rest * ~rows.knows_tick, 0), self.rates_)


def _place_in_tick(rate: float, ranks: Array, step: float) -> Array:
    """Return how far into its tick a Poisson process's event of each rank lies on average."""
    counts = np.arange(ranks.max(initial=0) + 1)
    further = -np.expm1(-rate * poisson_room(np.asarray(rate), counts, step))
    return (counts * further / rate)[ranks]


def _rate_in_ticks(rows: Rows, weights: Array, step: float, rate: float) -> float:
    """Maximise a Poisson likelihood over ticks from `rate`, by expectation-maximisation."""
    has_event, n_tied = rows.outcome >= 0, rows.n_tied
    whole = rows.store.clock.between(rows.cutoff, rows.until) + step * ~has_event
    watched = weights @ (whole - step * rows.knows_tick)
    # A row's time is longer by its event's place in the tick, and shorter by its own.
    ranks = np.where(rows.store.clock.between(rows.origin, rows.until) < step / 2, n_tied + 1, 1)
    size, is_at_record = n_tied.max() + 2, ~rows.knows_tick & ~rows.is_start
    balance = np.bincount(ranks, weights * has_event, size)
    balance -= np.bincount(n_tied, weights * is_at_record, size)
    for _ in range(200):
        places = _place_in_tick(rate, np.arange(size), step)
        rate, previous = weights @ has_event / (watched + balance @ places), rate
        if abs(rate - previous) < 1e-12 * rate:
            break
    return float(rate)


class MarkovRenewalEstimator(_StepProcess, GapProcess):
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
    """

    def _fit(self, table: Table, classes: Array, weights: Array) -> None:
        gaps, width = event_gaps(table.rows), table.ticks.width
        spans = Spans.of(table.rows, classes, table.ticks, width / 2)
        n_states, n_classes = len(self.types_) + 1, len(self.classes_)
        n_bins = int(np.clip(len(gaps) ** (1 / 3), 1, np.clip(2e7 // n_states // n_classes, 1, 24)))
        self.edges_ = _find_edges(gaps, n_bins, table.ticks)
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

        # An imagined wait longer than its bin would swamp the real ones in a narrow bin.
        prior = 1 / np.minimum(np.diff(self.edges_), self.mean_gap_)
        pooled = _step_rates(counts.sum((0, 2)), silence.sum(0), ticks.sum(0), prior)
        totals = _step_rates(counts.sum(2), silence, ticks, pooled)
        shares = _shrink(counts.sum((0, 1)), np.full(n_classes, 1 / n_classes))
        shares = _shrink(counts, _shrink(counts.sum(1), shares)[:, None], strength=5)
        self.rates_ = totals[..., None] * shares

    def _start(self, table: Table) -> _StepState:
        return _StepState(self.rates_, self.edges_, self.vocabulary_.last_types(table.rows))


def _find_edges(gaps: Array, n_bins: int, ticks: Ticks) -> Array:
    """Return edges between ticks, at quantiles of the gaps.

    A gap that is so common as to fill half a bin gets one to itself, and so do ties on a coarse
    clock, whose chance may be nothing like that of the next tick.
    """
    steps = np.rint(np.sort(gaps) / ticks.width)
    cuts = steps[(np.arange(1, n_bins + 1) * (len(steps) - 1)) // n_bins]
    counts = np.searchsorted(steps, cuts, side="right") - np.searchsorted(steps, cuts)
    spikes = cuts[(counts >= max(len(steps) / n_bins / 2, 5)) & (cuts > 0)]
    cuts = np.unique(np.concatenate([cuts, spikes - 1, [0] if ticks.is_coarse else []]))
    return np.concatenate([[0], (cuts[cuts < steps[-1]] + 0.5) * ticks.width, [np.inf]])


def _step_rates(counts: Array, silence: Array, ticks: Array, prior: Array) -> Array:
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
