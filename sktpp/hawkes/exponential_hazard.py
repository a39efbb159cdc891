"""The rates of a Hawkes process with exponential kernels, between two events."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.polynomial import chebyshev
from scipy.linalg import expm

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.scaling import ROUNDING
from sktpp.base import Hazard
from sktpp.hawkes.kernel import HawkesHazard
from sktpp.process import quadrature

_TOLERANCE = 1e-9
"""About the relative error of interpolated counts."""


def _fade(decays: FloatArray, times: FloatArray) -> FloatArray:
    return np.exp(np.maximum(-decays * times[..., None], -600))  # Never a subnormal number.


def _fade_integral(decays: FloatArray, start: FloatArray, width: FloatArray) -> FloatArray:
    return _fade(decays, start) * -np.expm1(-decays * width[..., None]) / decays


@dataclass(eq=False)
class _ByCause(Hazard):
    """The same total rate, split into the baseline's and each decay's instead of by class."""

    per_row = ("baseline", "excitation")

    decays: FloatArray
    baseline: FloatArray
    excitation: FloatArray

    def rates(self, times: FloatArray) -> FloatArray:
        steady = np.broadcast_to(self.baseline[:, None, None], (*times.shape, 1))
        return np.concatenate([steady, _fade(self.decays, times) * self.excitation[:, None]], -1)

    def _sum(self, level: FloatArray | float, fades: FloatArray) -> FloatArray:
        return self.baseline[:, None] * level + np.einsum("rnd,rd->rn", fades, self.excitation)

    def total(self, times: FloatArray) -> FloatArray:
        return self._sum(1.0, _fade(self.decays, times))

    def integral(self, start: FloatArray, width: FloatArray) -> FloatArray:
        return self._sum(width, _fade_integral(self.decays, start, width))

    def panel(self, times: FloatArray) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
        fades = _fade(self.decays, times)

        def mix(weights: FloatArray) -> FloatArray:
            excited = np.einsum("rn,rnd->rd", weights, fades) * self.excitation
            return np.column_stack([np.einsum("rn->r", weights) * self.baseline, excited])

        return self._sum(1.0, fades), mix

    def smooth_for(self, times: FloatArray) -> FloatArray:
        # Steps of five time constants, which grow with time. After 40, a part is lost in rounding.
        lengths = np.where(self.decays * times[:, None] < 40, 5 / self.decays, np.inf)
        return lengths.min(axis=1) + 2 * times


@dataclass(eq=False)
class ExponentialHazard(HawkesHazard):
    """Rates ``baseline + sum(excitation * exp(-decays * t))``.

    `excitation` has the shape ``(n_rows, n_decays, n_classes)``. At time 0 the rates are
    `at_zero`, since simultaneous events do not excite each other.
    """

    per_row = ("baseline", "excitation", "at_zero")

    decays: FloatArray
    components: FloatArray
    baseline: FloatArray
    excitation: FloatArray
    at_zero: FloatArray

    def rates(self, times: FloatArray) -> FloatArray:
        rates = self.baseline[:, None] + _fade(self.decays, times) @ self.excitation
        return np.where(times[..., None] == 0, self.at_zero[:, None], rates)

    def integrals(self, start: FloatArray, width: FloatArray) -> FloatArray:
        excited = _fade_integral(self.decays, start, width) @ self.excitation
        return self.baseline[:, None] * width[..., None] + excited

    def integral(self, start: FloatArray, width: FloatArray) -> FloatArray:
        return self.pooled().integral(start, width)

    def pooled(self) -> _ByCause:
        totals = np.einsum("rk->r", self.baseline), np.einsum("rdk->rd", self.excitation)
        return _ByCause(self.decays, *totals)

    def moments(
        self, elapsed: FloatArray, scale: float, n_classes: int
    ) -> tuple[FloatArray, FloatArray]:
        pooled = self.pooled()
        if not n_classes:
            return quadrature.moments(pooled, elapsed, scale, 0)
        # A cause shares its events among the classes in the same way at all times.
        mean, chances = quadrature.moments(pooled, elapsed, scale, 1 + len(self.decays))
        shares = chances / np.maximum(np.column_stack([pooled.baseline, pooled.excitation]), 1e-300)
        chances = np.einsum("rd,rdk->rk", shares[:, 1:], self.excitation)
        chances += shares[:, :1] * self.baseline
        return mean, chances

    def excited(self, gaps: FloatArray, types: IntArray, strengths: FloatArray) -> Self:
        faded = self.excitation * _fade(self.decays, gaps)[..., None]
        heights = strengths[:, None] * self.decays
        jumps = self.components.transpose(2, 0, 1)[types] * heights[..., None]
        return replace(self, excitation=faded + jumps, at_zero=self.baseline + faded.sum(axis=1))

    def expected_counts(self, start: FloatArray, widths: FloatArray) -> FloatArray:
        """Return each class's expected number of events within `widths`, offspring included."""
        initial = self.excitation * _fade(self.decays, start)[..., None]
        initial = np.hstack([initial.reshape(len(start), -1), self.baseline]) * widths[:, None]
        counts = np.zeros(self.baseline.shape)
        octaves = np.frexp(widths)[1]
        with np.errstate(all="ignore"):
            for octave in np.unique(octaves[widths > 0]):
                rows = np.flatnonzero((octaves == octave) & (widths > 0))
                counts[rows] = self._mean_rates(initial[rows], widths[rows])
        return counts

    def _mean_rates(self, initial: FloatArray, widths: FloatArray) -> FloatArray:
        """Apply `_to_mean_rates` of each row's width. The widths lie within a factor of two."""
        low, high = float(widths.min()), float(widths.max())
        if high - low <= ROUNDING * high:
            return initial @ self._to_mean_rates(high)
        # Each width would cost a matrix exponential, but that is smooth enough to interpolate.
        n_nodes = int(np.log(_TOLERANCE) / np.log((high - low) / (high + low) / 2)) + 2
        nodes = chebyshev.chebpts2(n_nodes)
        values = np.array([self._to_mean_rates(low + (high - low) * (1 + x) / 2) for x in nodes])
        coefs = np.tensordot(np.linalg.inv(chebyshev.chebvander(nodes, n_nodes - 1)), values, 1)
        terms = chebyshev.chebvander(2 * (widths - low) / (high - low) - 1, n_nodes - 1)
        return np.einsum("rn,nrk->rk", terms, initial @ coefs).clip(0)

    def _to_mean_rates(self, width: float) -> FloatArray:
        """Return the matrix from the excitations and the baseline to the mean rates over `width`.

        The mean excitations, the baseline and the counts follow one linear differential equation.
        """
        n_decays, n_classes = self.components.shape[:2]
        size = n_decays * n_classes
        eye = np.eye(n_classes)
        to_rates = np.hstack([*[eye] * (n_decays + 1), 0 * eye])
        jumps = (self.components[..., :n_classes] * self.decays[:, None, None]).reshape(size, -1)
        system = np.vstack([jumps, 0 * eye, eye]) @ to_rates
        system[np.diag_indices(size)] -= np.repeat(self.decays, n_classes)
        # Rates are measured per `width`, so that the matrix does not depend on the unit.
        system[:-n_classes] *= width
        return expm(system)[-n_classes:, :-n_classes].T
