"""The rates of a Hawkes process with exponential kernels, between two events."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import expm

from sktpp._utils.arrays import Array
from sktpp.base import Hazard
from sktpp.hawkes.kernel import HawkesHazard
from sktpp.process import quadrature


def _fade(decays: Array, times: Array) -> Array:
    return np.exp(np.maximum(-decays * times[..., None], -600))


def _fade_integral(decays: Array, start: Array, width: Array) -> Array:
    return _fade(decays, start) * -np.expm1(-decays * width[..., None]) / decays


class _ByCause(Hazard):
    """The same total rate, split into the baseline's and each decay's instead of by class."""

    per_row = ("baseline", "excitation")

    def __init__(self, decays: Array, baseline: Array, excitation: Array) -> None:
        self.decays, self.baseline, self.excitation = decays, baseline, excitation

    def rates(self, times: Array) -> Array:
        steady = np.broadcast_to(self.baseline[:, None, None], (*times.shape, 1))
        return np.concatenate([steady, _fade(self.decays, times) * self.excitation[:, None]], -1)

    def _sum(self, level: Array | float, fades: Array) -> Array:
        return self.baseline[:, None] * level + np.einsum("rnd,rd->rn", fades, self.excitation)

    def total(self, times: Array) -> Array:
        return self._sum(1.0, _fade(self.decays, times))

    def integral(self, start: Array, width: Array) -> Array:
        return self._sum(width, _fade_integral(self.decays, start, width))

    def panel(self, times: Array) -> tuple[Array, Callable[[Array], Array]]:
        fades = _fade(self.decays, times)

        def mix(weights: Array) -> Array:
            excited = np.einsum("rn,rnd->rd", weights, fades) * self.excitation
            return np.column_stack([np.einsum("rn->r", weights) * self.baseline, excited])

        return self._sum(1.0, fades), mix

    def smooth_for(self, times: Array) -> Array:
        lengths = np.where(self.decays * times[:, None] < 40, 5 / self.decays, np.inf)
        return lengths.min(axis=1) + 2 * times


class ExponentialHazard(HawkesHazard):
    """Rates ``baseline + sum(excitation * exp(-decays * t))``.

    `excitation` has the shape ``(n_rows, n_decays, n_classes)``. At time 0 the rates are
    `at_zero`, since simultaneous events do not excite each other.
    """

    per_row = ("baseline", "excitation", "at_zero")

    def __init__(
        self, decays: Array, components: Array, baseline: Array, excitation: Array, at_zero: Array
    ) -> None:
        self.decays, self.components, self.baseline = decays, components, baseline
        self.excitation, self.at_zero = excitation, at_zero

    def rates(self, times: Array) -> Array:
        rates = self.baseline[:, None] + _fade(self.decays, times) @ self.excitation
        return np.where(times[..., None] == 0, self.at_zero[:, None], rates)

    def integrals(self, start: Array, width: Array) -> Array:
        excited = _fade_integral(self.decays, start, width) @ self.excitation
        return self.baseline[:, None] * width[..., None] + excited

    def integral(self, start: Array, width: Array) -> Array:
        return self.pooled().integral(start, width)

    def pooled(self) -> _ByCause:
        totals = np.einsum("rk->r", self.baseline), np.einsum("rdk->rd", self.excitation)
        return _ByCause(self.decays, *totals)

    def moments(self, elapsed: Array, scale: float, n_classes: int) -> tuple[Array, Array]:
        # A cause shares its events among the classes in the same way at all times.
        pooled, n_causes = self.pooled(), (1 + len(self.decays)) * bool(n_classes)
        mean, chances = quadrature.moments(pooled, elapsed, scale, n_causes)
        if not n_classes:
            return mean, chances
        shares = chances / np.maximum(np.column_stack([pooled.baseline, pooled.excitation]), 1e-300)
        chances = np.einsum("rd,rdk->rk", shares[:, 1:], self.excitation)
        return mean, np.add(chances, shares[:, :1] * self.baseline, out=chances)

    def excited(self, gaps: Array, types: Array, strengths: Array) -> ExponentialHazard:
        faded = self.excitation * _fade(self.decays, gaps)[..., None]
        jumps = (
            self.components.transpose(2, 0, 1)[types]
            * (strengths[:, None] * self.decays)[..., None]
        )
        at_zero = self.baseline + faded.sum(axis=1)
        return ExponentialHazard(
            self.decays, self.components, self.baseline, faded + jumps, at_zero
        )

    def expected_counts(self, start: Array, width: float) -> Array:
        """Return each class's expected number of events in a window, offspring included.

        The mean excitations, the baseline and the counts follow one linear differential equation.
        """
        n_decays, n_classes = self.components.shape[:2]
        size, eye = n_decays * n_classes, np.eye(n_classes)
        to_rates = np.hstack([*[eye] * (n_decays + 1), 0 * eye])
        jumps = (self.components[..., :n_classes] * self.decays[:, None, None]).reshape(size, -1)
        system = np.vstack([jumps, 0 * eye, eye]) @ to_rates
        system[np.diag_indices(size)] -= np.repeat(self.decays, n_classes)
        initial = (self.excitation * _fade(self.decays, start)[..., None]).reshape(len(start), size)
        # Rates are measured per window, so that the matrix does not depend on the unit.
        system[:-n_classes] *= width
        with np.errstate(all="ignore"):
            return (
                np.hstack([initial, self.baseline])
                * width
                @ expm(system)[-n_classes:, :-n_classes].T
            )
