"""Maximising the profile likelihood over the decay and the effects of marks and covariates.

The sample sizes, margins and tolerances were chosen by hand. Tolerances are in log-likelihood.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize

from sktpp._utils.arrays import FloatArray
from sktpp.hawkes.exponential import ExponentialKernel
from sktpp.hawkes.fitting import Problem, Shape, Solution
from sktpp.hawkes.sensitivity import Coordinates, profile_gradient
from sktpp.hawkes.solver import TOLERANCE

_GRID_STEP = 0.8
"""Spacing of the trial decays, in natural logarithms."""
_ENOUGH_TO_THIN = 5_000
"""If no decay stands out on so many rows, any peak is low and broad, and half the grid finds it."""
_ENOUGH_FOR_FLAT = 100_000
"""If none does on so many, the best of them serves: excitation adds under 0.0002 an event."""
_IN_NOISE = 1.0
"""A gain that is not worth a climb on such a profile."""
_ROUGH, _NEAR = 0.05, 0.1
"""How well a peak is first found, and the step in the log decay that goes on from there."""
_FINE = 1e-6
"""Points of the profile that differ by less are equally good."""
Effects = tuple[FloatArray, FloatArray]
"""The `marks` and `covariates` of a `Shape`."""


def search_decay(problem: Problem, effects: Effects, low: float, high: float) -> Solution:
    """Find the decay of the highest likelihood, of all whose logarithm is between two limits.

    The profile can have several peaks. A grid is tried on a sample of the rows, and the points
    that are not clearly beaten on ever larger samples. Each remaining peak is then climbed.
    """
    grid = np.linspace(low, high, int((high - low) / _GRID_STEP) + 3)
    n_rows = len(problem.classes)
    n_coefs = problem.n_classes * (1 + problem.sources.n_types)
    # The first sample has a few rows per coefficient, within limits.
    fraction = max(1500, min(8 * n_coefs, 100 * problem.n_classes)) / n_rows
    by_chance = 8 + 2 * n_coefs**0.5
    alive = np.arange(len(grid))
    is_flat = False
    while True:
        sample = problem if fraction > 0.5 else problem.sample(fraction)
        profile = _Profile(sample, effects, low, high)
        may_thin = len(sample.classes) > _ENOUGH_TO_THIN and grid[1] - grid[0] < _GRID_STEP
        if is_flat and may_thin and np.ptp(profile.values(grid[::2])) < by_chance:
            grid = grid[::2]
            alive = np.arange(len(grid))
        values = np.full(len(grid), -np.inf)
        values[alive] = profile.values(grid[alive])
        margin = by_chance + 0.1 * np.ptp(values[alive])  # A peak may lie between two points.
        if len(sample.classes) < min(4 * n_coefs, n_rows):
            # So small a sample overrates a decay by up to 1/2 for each coefficient in use.
            margin += np.count_nonzero(profile.tried[grid[values.argmax()]][1].coefs) / 2
        alive = np.flatnonzero(values > values.max() - margin)
        is_flat = len(alive) == len(grid) and sample is not problem
        if is_flat and len(sample.classes) > _ENOUGH_FOR_FLAT:
            break
        if sample is problem or alive[-1] - alive[0] <= 2:
            break
        fraction *= 5

    padded = np.pad(values, 1, constant_values=-np.inf)
    peaks = alive[(values[alive] > padded[alive] + _FINE) & (values[alive] >= padded[alive + 2])]
    peaks = peaks[np.argsort(-values[peaks])] if len(peaks) else values.argmax(keepdims=True)
    if sample is problem:
        # Between two points of the grid, a peak rises by a small part of its height at most.
        least = values.max() - 0.2 * np.ptp(values[alive]) - 0.5
        peaks = peaks[values[peaks] >= least][:4]
        if len(peaks) == 1:
            profile.climb(grid[peaks[0]], grid[1] - grid[0], _FINE)
            return profile.best()
        for peak in peaks:
            profile.climb(grid[peak], grid[1] - grid[0], _ROUGH)
        profile.climb(profile.best_point(), _NEAR, _FINE)
        return profile.best()
    # One peak is left. Find it roughly on the sample, and go on from there with all the rows.
    profile.climb(grid[peaks[0]], grid[1] - grid[0], _ROUGH)
    rough = profile.best()
    point = profile.best_point()
    profile = _Profile(problem, effects, low, high, rough.coefs)
    profile.climb(point, _NEAR, _IN_NOISE if is_flat else _FINE)
    return profile.best()


@dataclass
class _Profile:
    """The best solution at each log decay from `low` to `high`, kept with its tolerance."""

    problem: Problem
    effects: Effects
    low: float
    high: float
    start: FloatArray | None = None
    tried: dict[float, tuple[float, Solution]] = field(default_factory=dict)

    def solve(self, point: float, tol: float) -> Solution:
        nearest = min(self.tried, key=lambda other: abs(other - point), default=None)
        start = self.start
        if nearest is not None:
            accuracy, solution = self.tried[nearest]
            if abs(nearest - point) < 1e-9 and accuracy <= tol:  # The same point, but for rounding.
                return solution
            is_neighbour = abs(nearest - point) < 1.2 * _GRID_STEP
            start = solution.coefs if is_neighbour else None
        shape = Shape(ExponentialKernel(np.exp(point)), *self.effects)
        self.tried[point] = tol, self.problem.solve(shape, start, tol)
        return self.tried[point][1]

    def values(self, points: FloatArray) -> list[float]:
        """Return the profile at these points, roughly."""
        return [self.solve(point, tol=0.01).value for point in points]

    def climb(self, point: float, step: float, enough: float) -> None:
        """Bracket the peak near `point`, then fit parabolas until one promises too little."""
        low, high = self.low, self.high
        tol = enough / 10
        middle = min(max(point, low + 1e-3), high - 1e-3)  # The three points must differ.
        points = [max(point - step, low), middle, min(point + step, high)]
        values = [self.solve(each, tol).value for each in points]
        for _ in range(60):
            top = int(np.argmax(values))
            if top in (0, len(points) - 1):
                step *= 2
                point = float(np.clip(points[top] + (step if top else -step), low, high))
                if point == points[top] or np.ptp(values) < enough:
                    return
            else:
                left, middle, right = points[top - 1 : top + 2]
                offsets = np.array([left, right]) - middle
                slopes = (np.array(values[top - 1 : top + 2 : 2]) - values[top]) / offsets
                bend = (slopes[1] - slopes[0]) / (right - left)
                if bend * (right - left) ** 2 > -enough:
                    return
                move = (offsets[0] - slopes[0] / bend) / 2
                # A parabola is trusted only where its points are close, and evenly so.
                near, far = sorted(offsets, key=abs)
                if -bend * (move**2 + (near * far / 4) ** 2) < enough:
                    return
                if -bend * move**2 < enough or abs(far) > 30 * abs(near) > 30 * abs(move):
                    move = far / 20  # Replace the far point with a closer one.
                point = middle + move
            position = int(np.searchsorted(points, point))
            points.insert(position, point)
            values.insert(position, self.solve(point, tol).value)

    def best_point(self) -> float:
        return max(self.tried, key=lambda each: self.tried[each][1].value)

    def best(self) -> Solution:
        return self.solve(self.best_point(), TOLERANCE)


def search_effects(problem: Problem, start: Solution, coordinates: Coordinates) -> Solution:
    """Climb from `start` in all of the shape's coordinates at once."""
    best = latest = start
    root = np.sqrt(problem.totals.sum())  # Makes the curvature about 1.

    def loss(point: FloatArray) -> tuple[float, FloatArray]:
        nonlocal best, latest
        latest = problem.solve(coordinates.shape_at(point / root), latest.coefs)
        best = max(best, latest, key=lambda solution: solution.value)
        return start.value - latest.value, -profile_gradient(problem, latest, coordinates) / root

    minimize(
        loss,
        coordinates.of(start.shape) * root,
        jac=True,
        method="L-BFGS-B",
        bounds=coordinates.bounds * root,
        options={"ftol": 1e-9, "gtol": 1e-3, "maxiter": 200},
    )
    return best
