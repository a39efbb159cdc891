"""Rates that are constant between edges, and depend on the last type at most."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import exprel

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp.base import Hazard, State


@dataclass
class StepHazard(Hazard, State):
    """Rates ``levels[state, bin, class]``, constant between `edges`, which run from 0 to inf."""

    per_row = ("states",)
    is_closed_form = True

    levels: FloatArray
    edges: FloatArray
    states: IntArray

    def __post_init__(self) -> None:
        self.totals = self.levels.sum(axis=-1)

    def hazard(self) -> Hazard:
        return self

    def after(self, which: IntArray, gaps: FloatArray, types: IntArray, marks: FloatArray) -> Self:
        state = self[which]
        state.states = np.minimum(types, len(self.levels) - 1)
        return state

    def rates(self, times: FloatArray) -> FloatArray:
        bins = np.searchsorted(self.edges[1:-1], times, side="right")
        return self.levels[self.states[:, None], bins]

    def integrals(self, start: FloatArray, width: FloatArray) -> FloatArray:
        return overlaps(self.edges, start, width) @ self.levels[self.states]

    def integral(self, start: FloatArray, width: FloatArray) -> FloatArray:
        return (overlaps(self.edges, start, width) @ self.totals[self.states, :, None])[..., 0]

    def moments(self, elapsed: FloatArray, mean_gap: float, n_classes: int) -> tuple[Any, Any]:
        states, stays, cases = self._stays(elapsed)
        chances = stays[:, None, :] @ self.levels[states, :, :n_classes]
        return stays.sum(axis=1)[cases], chances[cases, 0]

    def mean_in_ticks(
        self, begin: FloatArray, rest: FloatArray, step: float, mean_gap: float
    ) -> FloatArray:
        # The edges lie between ticks, so within a bin the ticks' survivals are a geometric series.
        states, stays, cases = self._stays(begin + rest)
        per_tick = np.minimum(self.totals[states] * step, 700)  # Or its exponential overflows.
        later_steps = (stays / exprel(per_tick)).sum(axis=1)
        outlasts_tick = np.exp(-self.integral(begin[:, None], rest[:, None])[:, 0])
        return outlasts_tick * (step + later_steps[cases])

    def _stays(self, elapsed: FloatArray) -> tuple[IntArray, FloatArray, IntArray]:
        """Return the distinct cases' states and expected times in each bin, and each row's case."""
        # Rows mostly share their state and elapsed time. As complex numbers, the pairs sort fast.
        pairs, cases = np.unique(self.states + 1j * elapsed, return_inverse=True)
        states = pairs.real.astype(np.intp)
        totals = self.totals[states]
        integrals = totals * overlaps(self.edges, pairs.imag, np.full(len(pairs), np.inf))
        survival = np.ones_like(integrals)
        survival[:, 1:] = np.exp(-integrals[:, :-1].cumsum(axis=1))
        return states, survival * -np.expm1(-integrals) / totals, cases


def overlaps(edges: FloatArray, start: FloatArray, width: FloatArray) -> FloatArray:
    """Return how much of each stretch lies in each bin, along a new last axis."""
    return np.diff(np.clip(edges - start[..., None], 0, width[..., None]))
