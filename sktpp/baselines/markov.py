"""The Markov renewal process."""

from itertools import pairwise

import numpy as np
from scipy.special import exprel

from sktpp._utils.arrays import Array
from sktpp.base import Table, Ticks
from sktpp.baselines.steps import StepHazard, StepProcess, overlaps
from sktpp.history.targets import event_gaps


class MarkovRenewalEstimator(StepProcess):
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

    _learns_gaps = True

    def _fit(self, table: Table, classes: Array, weights: Array) -> None:
        gaps = event_gaps(table.rows)
        spans = table.spans(classes)
        n_states, n_classes = len(self.types_) + 1, len(self.classes_)
        n_bins = int(np.clip(len(gaps) ** (1 / 3), 1, np.clip(2e7 // n_states // n_classes, 1, 24)))
        self.edges_ = _find_edges(gaps, n_bins, table.ticks)
        n_bins = len(self.edges_) - 1

        states, events = self.vocabulary_.last_types(table.rows), classes >= 0
        silence = np.empty((n_states, n_bins))
        for bin, edges in enumerate(pairwise(self.edges_)):
            inside = overlaps(np.array(edges), spans.begin, spans.silence)[:, 0]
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

    def _start(self, table: Table) -> StepHazard:
        return StepHazard(self.rates_, self.edges_, self.vocabulary_.last_types(table.rows))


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
