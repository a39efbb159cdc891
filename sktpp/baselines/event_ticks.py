"""Placing events in the bins of a rate, when all that is known of each is its tick."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray, IntArray, ParallelArrays, sum_by
from sktpp.base import Spans
from sktpp.baselines.steps import overlaps
from sktpp.process.ticks import chances_by_piece, integral_until_event

_SLACK = 1e-3
"""A tick that reaches into another bin by less than this share of itself lies in one."""
_DIGITS = 4
"""Ticks whose ends have the same logarithms to so many decimals are pooled."""


@dataclass(frozen=True)
class _Events(ParallelArrays):
    states: IntArray
    classes: IntArray
    weights: FloatArray
    low: FloatArray
    width: FloatArray


@dataclass(frozen=True)
class EventTicks:
    """Events whose ticks lie `within` one bin, and those that a calendar has put `across` edges."""

    edges: FloatArray
    within: _Events
    across: _Events

    @classmethod
    def of(cls, spans: Spans, weights: FloatArray, states: IntArray, edges: FloatArray) -> Self:
        """Take rows that all end in an event."""
        events = _Events(states, spans.classes, weights, spans.low, spans.width)
        first, last = (
            edges.searchsorted(spans.low + at * spans.width) for at in (_SLACK, 1 - _SLACK)
        )
        if np.array_equal(first, last):
            return cls(edges, events, events[:0])
        across = pd.DataFrame(vars(events[first != last]))
        sizes = np.log(across[["low", "width"]] + 1e-300).round(_DIGITS)
        groups = across.groupby(["states", "classes", sizes["low"], sizes["width"]], sort=False)
        pooled = groups.agg({name: "sum" if name == "weights" else "first" for name in across})
        return cls(
            edges, events[first == last], _Events(*(pooled[name].to_numpy() for name in across))
        )

    @cached_property
    def _cells(self) -> IntArray:
        within = self.within
        bins = self.edges.searchsorted(within.low + within.width / 2).clip(1) - 1
        return within.states * (len(self.edges) - 1) + bins

    def share_out(
        self, totals: FloatArray, n_classes: int
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return three sums by state and bin, given the total rates in those.

        They are the events by class, the ticks' length for events within the bin, and the time that
        the others are expected to have waited in it.
        """
        within, across = self.within, self.across
        counts = sum_by(
            self._cells * n_classes + within.classes, within.weights, totals.size * n_classes
        )
        widths = sum_by(self._cells, within.weights * within.width, totals.size)

        lengths = overlaps(self.edges, across.low, across.width)
        integrals = lengths * totals[across.states]
        chances = chances_by_piece(integrals)
        chances *= (across.weights / chances.sum(axis=1))[:, None]
        later = across.weights[:, None] - chances.cumsum(axis=1)
        waited = lengths * (later.clip(0) + chances * share_waited(integrals))
        cells = across.states[:, None] * totals.shape[1] + np.arange(totals.shape[1])
        by_class = cells * n_classes + across.classes[:, None]
        counts += sum_by(by_class.ravel(), chances.ravel(), len(counts))
        waited = sum_by(cells.ravel(), waited.ravel(), totals.size)
        return (
            counts.reshape(*totals.shape, -1),
            widths.reshape(totals.shape),
            waited.reshape(totals.shape),
        )


def share_waited(integrals: FloatArray) -> FloatArray:
    """Return how far into a stretch its event comes on average, given the rate's integral."""
    integrals = integrals.clip(1e-6, 500)  # Beyond these the formula cancels, or overflows.
    return integral_until_event(integrals) / integrals
