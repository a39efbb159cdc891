"""How the likelihood moves with the parameters: the profile's gradient, and standard errors."""

from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray, sum_by
from sktpp._utils.threads import run_all
from sktpp.hawkes.exponential import ExponentialKernel
from sktpp.hawkes.fitting import Design, Problem, Shape, Solution
from sktpp.hawkes.kernel import Kernel
from sktpp.hawkes.tiles import TILE, tile_curvature

_STEP = 2e-3
"""The step of central differences, which must be large since the features are float32."""
_MOST_EFFECT = 15.0
"""No training value of a mark or covariate may change a rate's logarithm by more than this."""


class Coordinates:
    """A shape as a vector: the log decay if it is learned, the marks', then the covariates'."""

    def __init__(self, problem: Problem, kernel: Kernel | tuple[float, float]) -> None:
        """Take a fixed kernel, or the limits between which to learn a decay."""
        columns = problem.marks, problem.table.covariates
        extents = [abs(each).max(axis=0, initial=1) for each in columns]
        limits = _MOST_EFFECT / np.concatenate(extents)
        self.bounds = np.column_stack([-limits, limits])  # (n_coordinates, 2)
        self.kernel = kernel if isinstance(kernel, Kernel) else None
        if not isinstance(kernel, Kernel):
            self.bounds = np.vstack([np.log(kernel), self.bounds])
        self.n_marks = problem.marks.shape[1]
        # So many leading coordinates change the kernel sums: the decay's and the marks'.
        self.n_kernel = (self.kernel is None) + self.n_marks

    def of(self, shape: Shape) -> FloatArray:
        """Return a shape's vector."""
        decays = np.zeros(0) if self.kernel else cast(ExponentialKernel, shape.kernel).decays
        return np.concatenate([np.log(decays), shape.marks, shape.covariates])

    def shape_at(self, point: FloatArray) -> Shape:
        """Return a vector's shape."""
        kernel = self.kernel or ExponentialKernel(np.exp(point[0]))
        marks = point[self.n_kernel - self.n_marks : self.n_kernel]
        return Shape(kernel, marks, point[self.n_kernel :])


def _rates(design: Design, coefs: FloatArray) -> FloatArray:
    """Return the rate at each slot of a design; 1 at the spare slots."""
    parts = [coefs[index].astype(np.float32) @ design.of(index)[0] for index in design.classes]
    return np.where(design.weights > 0, np.concatenate(parts), 1).astype(np.float64)


def _scores(
    problem: Problem, solution: Solution, coordinates: Coordinates
) -> Iterator[tuple[Design, FloatArray, FloatArray, FloatArray]]:
    """Yield each design, its rates, and two derivatives by each coordinate.

    They are those of its log rates, and of its share of the integral.
    """
    shape, coefs = solution.shape, solution.coefs
    point = coordinates.of(shape)
    n_kernel = coordinates.n_kernel
    buffer = problem.new_buffer(shape) if n_kernel else np.zeros(0)
    for design in problem.designs(shape):
        rates = _rates(design, coefs) if len(point) else np.zeros(0)  # Only derivatives need them.
        scores = np.zeros((*rates.shape, len(point)))
        integrals = np.zeros(len(point))
        for axis in range(n_kernel):
            # A mark with extreme values has narrow bounds, and gets a shorter step.
            length = _STEP * min(1, 5 * np.ptp(coordinates.bounds[axis]) / _MOST_EFFECT)
            for step in (length, -length):
                moved = coordinates.shape_at(point + step * (np.arange(len(point)) == axis))
                other = problem.build(moved, design.classes, buffer)
                scores[..., axis] += _rates(other, coefs) / rates / (2 * step)
                mass = other.mass[problem.exposure.calendars]
                integrals[axis] += np.vdot(mass[:, 1:], coefs[:, 1:]) / (2 * step)
        if len(shape.covariates):
            covariates = problem.table.covariates
            factors = problem.baseline_factors(shape)
            slots = problem.slots - problem.tiles[design.classes.start] * TILE
            inside = np.flatnonzero((slots >= 0) & (slots < rates.size))
            slots = slots[inside]
            shares = coefs[problem.classes[inside], 0] * factors[inside] / rates.flat[slots]
            scores.reshape(rates.size, -1)[slots, n_kernel:] = shares[:, None] * covariates[inside]
            calendars = problem.exposure.calendars[design.classes]
            baselines = sum_by(calendars, coefs[design.classes, 0], len(design.mass))
            integrals[n_kernel:] = (factors * (problem.exposures @ baselines)) @ covariates
        yield design, rates, scores, integrals


def profile_gradient(problem: Problem, solution: Solution, coordinates: Coordinates) -> FloatArray:
    """Return the profile's gradient, which at the best coefficients is the likelihood's own."""
    parts = [
        np.tensordot(design.weights, scores, 2) - integrals
        for design, _, scores, integrals in _scores(problem, solution, coordinates)
    ]
    return np.sum(parts, axis=0)


def standard_errors(
    problem: Problem, solution: Solution, coordinates: Coordinates
) -> tuple[FloatArray, FloatArray]:
    """Return standard errors from the Fisher information, of all parameters jointly.

    Returns
    -------
    linear : ndarray of shape (n_classes, 1 + n_types)
        Of the baseline and of the adjacency, summed over the kernel's parts. NaN for an
        estimate of 0, which lies on the boundary.
    shape : ndarray of shape (n_coordinates,)
    """
    coefs = solution.coefs
    n_types = problem.sources.n_types
    size = len(coordinates.bounds)
    sum_of = np.append(0, 1 + np.arange(coefs.shape[1] - 1) % n_types)  # For each coefficient.
    variances = np.full((len(coefs), 1 + n_types), np.nan)
    responses = np.zeros((*variances.shape, size))  # How the sums move with the coordinates.
    information = np.zeros((size, size))

    def invert(design: Design, index: int) -> tuple[IntArray, FloatArray]:
        free = np.flatnonzero(coefs[index])
        hessian = tile_curvature(design.of(index), coefs[index], 1, free)
        return free, _invert(hessian + np.diag(problem.l2 * (free > 0)))

    n_threads = problem.threads_for(solution.shape)
    for design, rates, scores, _ in _scores(problem, solution, coordinates):
        inverses = run_all(partial(invert, design), design.classes, n_threads)
        for index, (free, inverse) in zip(design.classes, inverses, strict=True):
            present = np.unique(sum_of[free])
            summing = (present[:, None] == sum_of[free]).astype(np.float64)
            variances[index, present] = (summing @ inverse * summing).sum(axis=1)
            if size:
                features, weights = design.of(index)
                own = design.tiles_of(index)
                weighted = scores[own] * weights[..., None]
                over_rates = (weighted / rates[own, :, None]).astype(np.float32)
                cross = (features @ over_rates).sum(axis=0, dtype=np.float64)[free]
                information += np.tensordot(weighted, scores[own], ((0, 1), (0, 1)))
                information -= cross.T @ inverse @ cross
                responses[index, present] = summing @ inverse @ cross
    covariance = _invert(information)
    variances += (responses @ np.nan_to_num(covariance) * responses).sum(axis=-1)
    return np.sqrt(variances), np.sqrt(np.diag(covariance))


def _invert(information: FloatArray) -> FloatArray:
    """Invert an information matrix; a direction that it knows nothing of gets a huge variance."""
    norms = np.sqrt(np.maximum(np.diag(information), 1e-100))
    values, vectors = np.linalg.eigh(information / norms / norms[:, None])
    # Eigenvalues below float32's precision are rounding.
    return (vectors / np.maximum(values, 1e-7)) @ vectors.T / norms / norms[:, None]
