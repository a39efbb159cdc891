"""The Markov renewal process."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.parameters import FLAG
from sktpp.base import BasePointProcess, Spans, Table, Ticks
from sktpp.baselines.event_ticks import EventTicks, share_waited
from sktpp.baselines.steps import StepHazard
from sktpp.history.targets import event_gaps
from sktpp.process.histogram import time_below

_MOST_BINS = 24
"""The bins number the cube root of the gaps, as a histogram's do, up to this limit."""
_MOST_RATES = 2e7
"""There are fewer bins if the rates would be more than this, or 160 MB."""
_PRIOR_EVENTS = 5
"""A bin's shares of the classes are shrunk towards those of all bins as if by so many events."""
_N_ROUNDS = 40
"""Rounds of expectation-maximisation, where some events' ticks lie in several bins."""


@dataclass(kw_only=True, eq=False, repr=False)
class MarkovRenewalEstimator(BasePointProcess):
    """The next type and gap depend on the last type alone.

    After each type, each class has a rate that is constant between quantiles of the gaps.
    Estimates are shrunk towards those of all types together, by the weight of one event, so
    rare and unknown types get sensible answers.

    Parameters
    ----------
    calendar : bool, default=False
        Whether the rates follow the hour, the weekday and the season, as far as the data supports.

    Attributes
    ----------
    rates_ : ndarray of shape (n_types + 1, n_bins, n_classes)
        Rates after each of `types_`. The last entry serves empty histories and unknown types.
    edges_ : ndarray of shape (n_bins + 1,)
        The bins' limits, in working time since the last record.
    """

    _learns_gaps = True
    _rules: ClassVar = {"calendar": FLAG}

    calendar: bool = False

    def _fit(self, table: Table, classes: IntArray, weights: FloatArray) -> None:
        gaps = event_gaps(table.rows)
        spans = table.spans(classes)
        n_states = len(self.types_) + 1
        n_classes = len(self.classes_)
        n_bins = min(len(gaps) ** (1 / 3), _MOST_RATES // n_states // n_classes, _MOST_BINS)
        n_bins = max(int(n_bins), 1)
        events = classes >= 0
        seen = spans[events]
        if not self.calendar_.has_cycles and self.calendar_.encoder is None:
            self.edges_ = _find_edges(gaps, n_bins, table.ticks)
        elif table.ticks.is_coarse:
            self.edges_ = _find_uneven_edges(seen, n_bins)
        else:
            self.edges_ = _find_edges(seen.low + seen.width / 2, n_bins, table.ticks)

        states = self.vocabulary_.last_types(table.rows)
        until, before = (
            time_below(self.edges_[:-1], times, weights, states, n_states)
            for times in (spans.low, spans.begin)
        )
        silence = (until - before).clip(0)
        ticks = EventTicks.of(seen, weights[events], states[events], self.edges_)
        # An imagined wait longer than its bin would swamp the real ones in a narrow bin.
        prior = 1 / np.minimum(np.diff(self.edges_), self.mean_gap_)
        totals: FloatArray = np.broadcast_to(prior, silence.shape)
        for _ in range(_N_ROUNDS if len(ticks.across.states) else 1):
            counts, widths, waited = ticks.share_out(totals, n_classes)
            exposures = silence + waited
            pooled = _step_rates(counts.sum((0, 2)), exposures.sum(0), widths.sum(0), prior)
            totals = _step_rates(counts.sum(2), exposures, widths, pooled)
        shares = _shrink(counts.sum((0, 1)), np.full(n_classes, 1 / n_classes))
        shares = _shrink(counts, _shrink(counts.sum(1), shares)[:, None], _PRIOR_EVENTS)
        self.rates_ = totals[..., None] * shares

    def _start(self, table: Table) -> StepHazard:
        return StepHazard(self.rates_, self.edges_, self.vocabulary_.last_types(table.rows))


def _find_edges(gaps: FloatArray, n_bins: int, ticks: Ticks) -> FloatArray:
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


def _find_uneven_edges(events: Spans, n_bins: int) -> FloatArray:
    """Return edges at quantiles of the ends of the events' ticks, which a calendar stretches."""
    ends = np.sort(np.append(events.low[events.low > 0], events.low + events.width))
    cuts = np.unique(ends[np.arange(1, n_bins) * len(ends) // n_bins])
    cuts = cuts[np.diff(cuts, prepend=0) > 1e-6 * cuts]  # Some differ by rounding alone.
    return np.concatenate([[0], cuts, [np.inf]])


def _step_rates(
    counts: FloatArray, silence: FloatArray, ticks: FloatArray, prior: FloatArray
) -> FloatArray:
    """Estimate constant rates, with one imagined event at the rate `prior`.

    An event is only known to lie in its tick, so the share of the tick that was waited through
    is estimated along with the rate, by expectation-maximisation.
    """
    waited = np.full(counts.shape, 0.5)
    for _ in range(30):
        rates = (counts + 1) / (silence + waited * ticks + 1 / prior)
        waited = share_waited(rates * ticks / np.maximum(counts, 1e-300))
    return rates


def _shrink(counts: FloatArray, prior: FloatArray, strength: float = 1) -> FloatArray:
    return (counts + strength * prior) / (counts.sum(axis=-1, keepdims=True) + strength)
