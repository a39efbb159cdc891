"""Maximising the profile likelihood over the decay and the effects of marks and covariates."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from sktpp._utils.arrays import Array
from sktpp.hawkes.exponential import ExponentialKernel
from sktpp.hawkes.fitting import Problem, Shape, Solution
from sktpp.hawkes.sensitivity import Coordinates, profile_gradient

_GRID_STEP = 0.8
"""Spacing of the trial decays, in natural logarithms."""


def search_decay(problem: Problem, shape: Shape, slowest: float, fastest: float) -> Solution:
    """Find the decay of the highest likelihood, of all between two rates.

    The profile can have several peaks. A grid is tried on a sample of the rows, and the points
    that are not clearly beaten on ever larger samples. Each remaining peak is then climbed.
    """
    low, high = np.log(slowest), np.log(fastest)
    grid = np.linspace(low, high, int((high - low) / _GRID_STEP) + 3)
    n_coefs, n_rows = problem.n_classes * problem.n_columns(shape), len(problem.classes)
    fraction = max(1500, min(8 * n_coefs, 100 * problem.n_classes)) / n_rows
    alive = np.arange(len(grid))
    while True:
        profile = _Profile(problem if fraction > 0.5 else problem.sample(fraction), shape)
        values = np.full(len(grid), -np.inf)
        values[alive] = [profile(point, 0.01) for point in grid[alive]]
        # Allow for chance, and for a peak that lies between two points.
        margin = 8 + 2 * n_coefs**0.5 + 0.1 * np.ptp(values[alive])
        if len(profile.problem.classes) < min(4 * n_coefs, n_rows):
            # So small a sample flatters a decay by up to 1/2 for each coefficient in use.
            margin += np.count_nonzero(profile.tried[grid[values.argmax()]][1].coefs) / 2
        alive = np.flatnonzero(values > values.max() - margin)
        if profile.problem is problem or alive[-1] - alive[0] <= 2:
            break
        fraction *= 5

    padded = np.pad(values, 1, constant_values=-np.inf)
    peaks = alive[(values[alive] > padded[alive] + 1e-6) & (values[alive] >= padded[alive + 2])]
    peaks = peaks[np.argsort(-values[peaks])][:4] if len(peaks) else [np.argmax(values)]
    if profile.problem is problem:
        for peak in peaks:
            profile.climb(grid[peak], grid[1] - grid[0], low, high, 1e-6)
        return profile.best()
    profile.climb(grid[peaks[0]], grid[1] - grid[0], low, high, 0.05)
    rough = profile.best()
    profile = _Profile(problem, shape, rough.coefs)
    profile.climb(np.log(rough.shape.kernel.decays[0]), 0.1, low, high, 1e-6)
    return profile.best()


class _Profile:
    """The maximised log-likelihood as a function of the log decay, remembered where tried."""

    def __init__(self, problem: Problem, shape: Shape, start: Array | None = None) -> None:
        self.problem, self.shape, self.start = problem, shape, start
        self.tried: dict[float, tuple[float, Solution]] = {}

    def __call__(self, point: float, tol: float = 1e-7) -> float:
        nearest = min(self.tried, key=lambda other: abs(other - point), default=None)
        start = self.start
        if nearest is not None:
            accuracy, solution = self.tried[nearest]
            if abs(nearest - point) < 1e-9 and accuracy <= tol:
                return solution.value
            start = solution.coefs if abs(nearest - point) < 1.2 * _GRID_STEP else None
        shape = replace(self.shape, kernel=ExponentialKernel(np.exp(point)))
        self.tried[point] = tol, self.problem.solve(shape, start, tol)
        return self.tried[point][1].value

    def climb(self, point: float, step: float, low: float, high: float, enough: float) -> None:
        """Bracket the peak near `point`, then fit parabolas until one promises too little."""
        tol = enough / 10
        points = [max(point - step, low), min(max(point, low + 1e-3), high - 1e-3)]
        points.append(min(point + step, high))
        values = [self(each, tol) for each in points]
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
                    move = far / 20
                point = middle + move
            place = int(np.searchsorted(points, point))
            points.insert(place, point)
            values.insert(place, self(point, tol))

    def best(self) -> Solution:
        point = max(self.tried, key=lambda each: self.tried[each][1].value)
        self(point)
        return self.tried[point][1]


def search_effects(problem: Problem, start: Solution, coordinates: Coordinates) -> Solution:
    """Climb from `start` in all of the shape's coordinates at once."""
    best = latest = start
    root = np.sqrt(problem.totals.sum())  # Makes the curvature about 1.

    def loss(point: Array) -> tuple[float, Array]:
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
