"""How the likelihood moves with the parameters: the profile's gradient, and standard errors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sktpp._utils.arrays import Array
from sktpp._utils.threads import run_all
from sktpp.hawkes.exponential import ExponentialKernel
from sktpp.hawkes.fitting import Design, Problem, Shape, Solution
from sktpp.hawkes.kernel import Kernel
from sktpp.hawkes.tiles import TILE, tile_curvature

_NUDGE = 2e-3
_MOST_EFFECT = 15.0


@dataclass(frozen=True)
class Coordinates:
    """A shape as a vector: the log decay if it is learned, the marks', then the covariates'.

    Attributes
    ----------
    kernel : Kernel or None
        The fixed kernel; None if the decay is learned.
    bounds : ndarray of shape (n_coordinates, 2)
    """

    kernel: Kernel | None
    n_marks: int
    bounds: Array

    @classmethod
    def for_problem(
        cls, problem: Problem, kernel: Kernel | None, decays: tuple[float, ...] = ()
    ) -> Coordinates:
        """Bound each effect, so that no training value scales a rate beyond reason."""
        extents = [
            abs(each).max(axis=0, initial=1) for each in (problem.marks, problem.table.covariates)
        ]
        limits = _MOST_EFFECT / np.concatenate(extents)
        bounds = np.column_stack([-limits, limits])
        if kernel is None:
            bounds = np.vstack([np.log(decays), bounds])
        return cls(kernel, problem.marks.shape[1], bounds)

    @property
    def n_kernel(self) -> int:
        """How many leading coordinates change the kernel sums: the decay's and the marks'."""
        return (self.kernel is None) + self.n_marks

    def of(self, shape: Shape) -> Array:
        """Return a shape's vector."""
        decay = np.log(shape.kernel.decays) if self.kernel is None else []
        return np.concatenate([decay, shape.marks, shape.covariates])

    def shape_at(self, point: Array) -> Shape:
        """Return a vector's shape."""
        kernel = self.kernel or ExponentialKernel(np.exp(point[0]))
        marks = point[self.n_kernel - self.n_marks : self.n_kernel]
        return Shape(kernel, marks, point[self.n_kernel :])


def _rates(design: Design, coefs: Array) -> Array:
    """Return the rate at each place of a design; 1 at the spare places."""
    parts = [coefs[index].astype(np.float32) @ design.of(index)[0] for index in design.classes]
    return np.where(design.weights > 0, np.concatenate(parts), 1).astype(np.float64)


def _scores(
    problem: Problem, solution: Solution, coordinates: Coordinates
) -> Iterator[tuple[Design, Array, Array, Array]]:
    """Yield each design, its rates, and by each coordinate the derivatives of its log rates
    and its share of those of the integral."""
    shape, coefs = solution.shape, solution.coefs
    point, n_kernel = coordinates.of(shape), coordinates.n_kernel
    room = problem.make_room(shape) if n_kernel else np.zeros(0)
    for design in problem.designs(shape):
        rates = _rates(design, coefs)
        scores, integrals = np.zeros((*rates.shape, len(point))), np.zeros(len(point))
        for axis in range(n_kernel):
            nudge = _NUDGE * min(1, 5 * np.ptp(coordinates.bounds[axis]) / _MOST_EFFECT)
            for step in (nudge, -nudge):
                moved = coordinates.shape_at(point + step * (np.arange(len(point)) == axis))
                other = problem.build(moved, design.classes, room)
                scores[..., axis] += _rates(other, coefs) / rates / (2 * step)
                integrals[axis] += other.mass[1:] @ coefs[:, 1:].sum(axis=0) / (2 * step)
        if len(shape.covariates):
            covariates, factors = problem.table.covariates, problem.baseline_factors(shape)
            slots = problem.slots - problem.tiles[design.classes.start] * TILE
            inside = np.flatnonzero((slots >= 0) & (slots < rates.size))
            shares = coefs[problem.classes[inside], 0] * factors[inside] / rates.flat[slots[inside]]
            scores.reshape(rates.size, -1)[slots[inside], n_kernel:] = (
                shares[:, None] * covariates[inside]
            )
            baseline = coefs[design.classes, 0].sum()
            integrals[n_kernel:] = baseline * (factors * problem.exposures) @ covariates
        yield design, rates, scores, integrals


def profile_gradient(problem: Problem, solution: Solution, coordinates: Coordinates) -> Array:
    """Return the profile's gradient, which at the best coefficients is the likelihood's own."""
    parts = [
        np.tensordot(design.weights, scores, 2) - integrals
        for design, _, scores, integrals in _scores(problem, solution, coordinates)
    ]
    return np.sum(parts, axis=0)


def standard_errors(
    problem: Problem, solution: Solution, coordinates: Coordinates
) -> tuple[Array, Array]:
    """Return standard errors from the Fisher information, of all parameters jointly.

    Returns
    -------
    linear : ndarray of shape (n_classes, 1 + n_types)
        Of the baseline and of the adjacency, summed over the kernel's parts. NaN for an
        estimate of 0, which lies on the boundary.
    shape : ndarray of shape (n_coordinates,)
    """
    coefs, n_types, size = solution.coefs, problem.sources.n_types, len(coordinates.bounds)
    totals = np.append(0, 1 + np.arange(coefs.shape[1] - 1) % n_types)
    variances = np.full((len(coefs), 1 + n_types), np.nan)
    responses, information = np.zeros((*variances.shape, size)), np.zeros((size, size))
    designs = (
        _scores(problem, solution, coordinates)
        if size
        else ((design, None, None, None) for design in problem.designs(solution.shape))
    )
    for design, rates, scores, _ in designs:

        def invert(index: int, design: Design = design) -> tuple[Array, Array]:
            free = np.flatnonzero(coefs[index])
            hessian = tile_curvature(*design.of(index), coefs[index], 1, free)
            return free, _invert(hessian + np.diag(problem.l2 * (free > 0)))

        inverses = run_all(invert, design.classes, problem.threads_for(solution.shape))
        for index, (free, inverse) in zip(design.classes, inverses, strict=True):
            present = np.unique(totals[free])
            summing = (present[:, None] == totals[free]).astype(np.float64)
            variances[index, present] = (summing @ inverse * summing).sum(axis=1)
            if rates is not None and scores is not None:
                features, weights = design.of(index)
                own = slice(*(design.tiles[index : index + 2] - design.tiles[design.classes.start]))
                weighted = scores[own] * weights[..., None]
                over_rates = (weighted / rates[own, :, None]).astype(np.float32)
                cross = (features @ over_rates).sum(axis=0, dtype=np.float64)[free]
                information += np.tensordot(weighted, scores[own], ((0, 1), (0, 1)))
                information -= cross.T @ inverse @ cross
                responses[index, present] = summing @ inverse @ cross
    covariance = _invert(information)
    variances += (responses @ np.nan_to_num(covariance) * responses).sum(axis=-1)
    return np.sqrt(variances), np.sqrt(np.diag(covariance))


def _invert(information: Array) -> Array:
    """Invert an information matrix; a direction that it knows nothing of gets a huge variance."""
    if not information.size:
        return information
    norms = np.sqrt(np.maximum(np.diag(information), 1e-100))
    values, vectors = np.linalg.eigh(information / norms / norms[:, None])
    return (vectors / np.maximum(values, 1e-7)) @ vectors.T / norms / norms[:, None]
