"""Rates that are constant between edges."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import exprel

from sktpp._utils.arrays import Array
from sktpp.base import BasePointProcess, Hazard, State, Table


class StepHazard(Hazard, State):
    """Rates ``table[state, bin, class]``, constant between `edges`, which run from 0 to inf."""

    per_row = ("states",)

    def __init__(self, table: Array, edges: Array, states: Array) -> None:
        self.table, self.edges, self.states = table, edges, states
        self.totals = table.sum(axis=-1)

    def hazard(self) -> Hazard:
        return self

    def after(self, which: Array, gaps: Array, types: Array, marks: Array) -> StepHazard:
        state = self[which]
        state.states = np.minimum(types, len(self.table) - 1)
        return state

    def rates(self, times: Array) -> Array:
        bins = np.searchsorted(self.edges[1:-1], times, side="right")
        return self.table[self.states[:, None], bins]

    def integrals(self, start: Array, width: Array) -> Array:
        return overlaps(self.edges, start, width) @ self.table[self.states]

    def integral(self, start: Array, width: Array) -> Array:
        return (overlaps(self.edges, start, width) @ self.totals[self.states, :, None])[..., 0]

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
        spent = totals * overlaps(self.edges, elapsed, np.full(len(keys), np.inf))
        survival = np.ones_like(spent)
        survival[:, 1:] = np.exp(-spent[:, :-1].cumsum(axis=1))
        return states, survival * -np.expm1(-spent) / totals, rows


def overlaps(edges: Array, start: Array, width: Array) -> Array:
    """Return how much of each stretch lies in each bin, along a new last axis."""
    return np.diff(np.clip(edges - start[..., None], 0, width[..., None]))


class StepProcess(BasePointProcess):
    """A process whose state is no more than its hazard."""

    def _hazards(self, table: Table) -> Iterator[tuple[Array, Hazard]]:
        yield np.arange(len(table.rows)), self._start(table).hazard()
