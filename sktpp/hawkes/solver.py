r"""The concave problem at the heart of every Hawkes fit, solved for one class.

With the kernels fixed, a class's rate at its event :math:`e` is :math:`f_e \cdot \theta`, and
the penalised log-likelihood is

.. math:: \sum_e w_e \log(f_e \cdot \theta) - m \cdot \theta - \tfrac12 r \cdot \theta^2,
          \qquad \theta \ge 0.

`maximise` is written once. It runs compiled on a design of arrays, and as `maximise.py_func` on one
that lives on a GPU. Its thresholds were chosen by hand, and decide how fast it converges.
"""

from typing import Any

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.compilation import compiled
from sktpp.hawkes.quadratic import newton_point
from sktpp.hawkes.tiles import TILE, curvature, slope

MAX_ITER = 500
"""The most Newton steps for one class, after which the fit warns."""
TOLERANCE = 1e-7
"""A solve ends when a step promises less log-likelihood than this."""
_GROWTH = 6
"""Each sample of the tiles is so many times as large as the one before."""
_MOST_NEW = 64
"""How many coefficients may leave 0 at once, which keeps the Hessian small with many types."""


@compiled
def _largest(scores: FloatArray, count: int) -> float:
    """Return about the least of the `count` largest positive scores, or 0 if there are fewer."""
    low, high = 0.0, 0.0
    for score in scores:
        high = max(high, score)
    for _ in range(60):  # Bisection, to float64's precision at most.
        middle = (low + high) / 2
        above_middle, above_low = 0, 0
        for score in scores:
            above_middle += score > middle
            above_low += score > low
        if above_low <= count + count // 4:
            break
        low, high = (middle, high) if above_middle >= count else (low, middle)
    return low


@compiled
def _working_set(coefs: FloatArray, gradient: FloatArray, mass: FloatArray) -> IntArray:
    """Return the positive coefficients and the steepest of those at 0; or all, if they are few."""
    scores = np.zeros(len(coefs))
    for index in range(len(coefs)):
        if coefs[index] == 0 and mass[index] > 0:
            scores[index] = gradient[index] / np.sqrt(mass[index])
    least = _largest(scores, _MOST_NEW)
    free = np.empty(len(coefs), np.int64)
    size = 0
    for index in range(len(coefs)):
        if mass[index] > 0 and (coefs[index] > 0 or scores[index] > least or len(coefs) <= 12):
            free[size] = index
            size += 1
    return free[:size]


@compiled
def _penalise(
    logs: tuple[float, FloatArray, float],
    coefs: FloatArray,
    mass: FloatArray,
    ridge: FloatArray,
    total: float,
) -> tuple[float, FloatArray, float]:
    """Scale a sample's `slope` up to all events; return the objective, its gradient, the scale."""
    value, gradient, weight = logs
    value *= total / weight
    for index in range(len(coefs)):
        value -= coefs[index] * (mass[index] + 0.5 * ridge[index] * coefs[index])
        gradient[index] *= total / weight
        gradient[index] -= mass[index] + ridge[index] * coefs[index]
    return value, gradient, total / weight


@compiled
def maximise(
    design: Any,
    n_tiles: int,
    total: float,
    mass: FloatArray,
    ridge: FloatArray,
    coefs: FloatArray,
    tol: float,
) -> tuple[float, int]:
    """Maximise in place from `coefs`, or from scratch if they are all 0.

    `total` is the events' weight. Takes projected Newton steps, first on samples of the tiles,
    until a step promises less than `tol`. A Hessian is kept while it gives fast progress.
    Returns the maximum and the number of steps.
    """
    size = len(coefs)
    stride = 1
    exposure = 0.0
    is_cold = True
    for index in range(size):
        is_cold &= coefs[index] == 0
        coefs[index] *= mass[index] > 0
        exposure += mass[index] * (index > 0)
    if is_cold:
        while n_tiles * TILE // (_GROWTH * stride) >= 30 * size + 200:  # Events enough for a fit.
            stride *= _GROWTH
        for index in range(size):  # The baseline starts with half the events.
            coefs[index] = total / 2 / (exposure if index else mass[0]) if mass[index] > 0 else 0.0
        caused = np.zeros(size)
        for _ in range(3):  # Expectation-maximisation is safe however bad the start.
            _, gradient, weight = slope(design, coefs, stride)
            for index in range(size):
                caused[index] = coefs[index] * gradient[index] * total / weight
                coefs[index] = caused[index] / mass[index] if mass[index] > 0 else 0.0
        least = _largest(caused, _MOST_NEW)
        for index in range(1, size):
            coefs[index] *= caused[index] > least

    n_steps = 0
    value = 0.0
    while stride > 0:
        coefs[0] = max(coefs[0], 1e-2 * total / mass[0])  # Every event must stay possible.
        value, gradient, scale = _penalise(slope(design, coefs, stride), coefs, mass, ridge, total)
        free: IntArray = np.empty(0, np.int64)
        hessian: FloatArray = np.empty((0, 0))
        is_stale = True
        last_gain = np.inf
        while n_steps < MAX_ITER:
            n_steps += 1
            wanted = _working_set(coefs, gradient, mass)
            is_fresh = is_stale or not _is_subset(wanted, free)
            if is_fresh:
                free, hessian = wanted, curvature(design, coefs, stride, wanted)
                _regularise(hessian, scale, free, mass, ridge, total)
            point, gain = newton_point(hessian, _take(gradient, free), _take(coefs, free))
            if gain < (tol if stride == 1 else scale):
                if stride == 1:  # So short a step needs no check, and lands exactly on zeros.
                    for row in range(len(free)):
                        coefs[free[row]] = point[row]
                    value += gain
                break
            # Far from the maximum, stopping short keeps single events' rates from collapsing.
            length = 0.95 if gain > 50 * scale else 1.0
            trial = coefs.copy()
            improved = False
            while not improved and length > 1e-9:  # Backtrack, by Armijo's rule less rounding.
                for row in range(len(free)):
                    trial[free[row]] = (1 - length) * coefs[free[row]] + length * point[row]
                logs = slope(design, trial, stride)
                reached, new_gradient, _ = _penalise(logs, trial, mass, ridge, total)
                improved = reached >= value + 0.05 * length * gain - 1e-14 * total
                if improved:
                    value, gradient = reached, new_gradient
                    for column in free:
                        coefs[column] = trial[column]
                else:
                    length /= 3
            if not improved and is_fresh:
                break
            # The Hessian is out of date if the step was cut, or gains fall slowly or are large.
            is_stale = length < 0.9 or gain > 0.05 * last_gain or gain > 1e-2 * total
            last_gain = gain
        stride //= _GROWTH
    return value, n_steps


@compiled
def _regularise(
    hessian: FloatArray,
    scale: float,
    free: IntArray,
    mass: FloatArray,
    ridge: FloatArray,
    total: float,
) -> None:
    """Scale a sample's Hessian up, add the penalty, and outweigh float32's rounding."""
    for row in range(len(free)):
        for column in range(len(free)):
            hessian[row, column] *= scale
        hessian[row, row] *= 1 + 3e-7  # A few times float32's precision.
        # The tiny terms keep the diagonal positive for a column that is 0 at every event.
        hessian[row, row] += ridge[free[row]] + 1e-9 * mass[free[row]] ** 2 / total + 1e-200


@compiled
def _take(values: FloatArray, indices: IntArray) -> FloatArray:
    taken = np.empty(len(indices))
    for row in range(len(indices)):
        taken[row] = values[indices[row]]
    return taken


@compiled
def _is_subset(few: IntArray, many: IntArray) -> bool:
    """Return whether one sorted array's items are all in another."""
    found = 0
    for item in many:
        found += found < len(few) and few[found] == item
    return found == len(few)
