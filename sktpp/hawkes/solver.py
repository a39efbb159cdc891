r"""The concave problem at the heart of every Hawkes fit, solved for one class.

With the kernels fixed, a class's rate at its event :math:`e` is :math:`f_e \cdot \theta`, and
the penalised log-likelihood is

.. math:: \sum_e w_e \log(f_e \cdot \theta) - m \cdot \theta - \tfrac12 r \cdot \theta^2,
          \qquad \theta \ge 0.

A *design* holds the :math:`f_e` and :math:`w_e` in tiles of `TILE` events. `maximise` is written
once: compiled, it takes a design of two arrays, and as `maximise.py_func` any object with
`slope` and `curvature` methods, such as one on a GPU.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import overload

from sktpp.base.compiled import compiled
from sktpp.history.runs import Array

TILE = 64
MAX_ITER = 500
_MOST_NEW = 64
"""How many coefficients may leave 0 at once, which keeps the Hessian small with many types."""


def slope(design: Any, coefs: Array, stride: int) -> tuple[float, Array, float]:
    """Return the sum of weighted log rates, its gradient and the weight, on each `stride`th tile."""
    return design.slope(coefs, stride)


def curvature(design: Any, coefs: Array, stride: int, free: Array) -> Array:
    """Return minus the Hessian of that sum, among the coefficients `free`."""
    return design.curvature(coefs, stride, free)


@overload(slope)
def _slope_of_arrays(design, coefs, stride):  # type: ignore[no-untyped-def]
    return lambda design, coefs, stride: _tile_slope(design[0], design[1], coefs, stride)


@overload(curvature)
def _curvature_of_arrays(design, coefs, stride, free):  # type: ignore[no-untyped-def]
    return lambda design, coefs, stride, free: tile_curvature(
        design[0], design[1], coefs, stride, free
    )


@compiled
def _tile_rates(tile: Array, coefs: Array, rates: Array) -> None:
    for event in range(TILE):
        rates[event] = 0.0
    for column in range(len(coefs)):
        coef = coefs[column]
        if coef != 0:
            for event in range(len(rates)):
                rates[event] += coef * tile[column, event]


@compiled
def _tile_slope(
    features: Array, weights: Array, coefs: Array, stride: int
) -> tuple[float, Array, float]:
    value, total, gradient = 0.0, 0.0, np.zeros(len(coefs))
    rates, ratios = np.empty(TILE), np.empty(TILE)
    for index in range(0, len(features), stride):
        tile, weight = features[index], weights[index]
        _tile_rates(tile, coefs, rates)
        n_odd = 0
        for event in range(len(rates)):
            ratios[event] = weight[event] / (rates[event] + 1e-300)
            total += weight[event]
            n_odd += (weight[event] != 1) | (rates[event] < 1e-18) | (rates[event] > 1e18)
        if n_odd:
            for event in range(TILE):
                if weight[event] > 0:
                    value += weight[event] * np.log(rates[event])
        else:  # One logarithm serves sixteen events.
            for lane in range(4):
                product = 1.0
                for event in range(16):
                    product *= rates[16 * lane + event]
                value += np.log(product)
        for column in range(len(coefs)):
            part = 0.0
            for event in range(len(ratios)):
                part += tile[column, event] * ratios[event]
            gradient[column] += part
    return value, gradient, total


@compiled
def tile_curvature(
    features: Array, weights: Array, coefs: Array, stride: int, free: Array
) -> Array:
    """Compute `curvature` for a design of two arrays, with products in float32."""
    hessian, rates = np.zeros((len(free), len(free))), np.empty(TILE)
    scales = np.empty(TILE, np.float32)
    block = np.empty((len(free), 4 * TILE), np.float32)
    for first in range(0, len(features), 4 * stride):
        used = 0
        for index in range(first, min(first + 4 * stride, len(features)), stride):
            tile = features[index]
            _tile_rates(tile, coefs, rates)
            for event in range(len(rates)):
                scales[event] = np.sqrt(weights[index, event]) / (rates[event] + 1e-30)
            for row in range(len(free)):
                source, target = tile[free[row]], block[row, used : used + TILE]
                for event in range(len(scales)):
                    target[event] = source[event] * scales[event]
            used += TILE
        for row in range(len(free)):
            for column in range(row + 1):
                part = np.float32(0)
                for event in range(used):
                    part += block[row, event] * block[column, event]
                hessian[row, column] += part
    for row in range(len(free)):
        for column in range(row):
            hessian[column, row] = hessian[row, column]
    return hessian


@compiled
def _solve_positive(matrix: Array, inside: Array, target: Array) -> Array:
    """Solve ``matrix[inside, inside] @ x = target[inside]`` by Cholesky's method."""
    size = len(inside)
    lower, x = np.empty((size, size)), np.empty(size)
    for row in range(size):
        for column in range(row + 1):
            rest = matrix[inside[row], inside[column]]
            for inner in range(column):
                rest -= lower[row, inner] * lower[column, inner]
            if column < row:
                lower[row, column] = rest / lower[column, column]
            else:
                lower[row, row] = np.sqrt(max(rest, 1e-7 * matrix[inside[row], inside[row]]))
        rest = target[inside[row]]
        for inner in range(row):
            rest -= lower[row, inner] * x[inner]
        x[row] = rest / lower[row, row]
    for row in range(size - 1, -1, -1):
        x[row] /= lower[row, row]
        for inner in range(row):
            x[inner] -= lower[row, inner] * x[row]
    return x


@compiled
def _move(hessian: Array, pull: Array, point: Array, index: int, value: float) -> float:
    """Set one coordinate, update the quadratic model's gradient `pull`, and return its gain."""
    change = value - point[index]
    if change == 0:
        return 0.0
    gain = change * (pull[index] - 0.5 * hessian[index, index] * change)
    for other in range(len(pull)):
        pull[other] -= hessian[index, other] * change
    point[index] = value
    return gain


@compiled
def _newton_point(hessian: Array, gradient: Array, start: Array) -> tuple[Array, float]:
    """Maximise the quadratic model over non-negative points; return the best, and its gain.

    Sweeps of coordinate ascent find which coordinates are 0. Exact steps among the others,
    cut back along their projection, cope with nearly equal columns.
    """
    point, pull, gain = start.copy(), gradient.copy(), 0.0
    inside = np.empty(len(point), np.int64)
    for _ in range(50):
        before, size = gain, 0
        for index in range(len(point)):
            best = max(point[index] + pull[index] / hessian[index, index], 0.0)
            gain += _move(hessian, pull, point, index, best)
            if best > 0:
                inside[size] = index
                size += 1
        step, nearest = _solve_positive(hessian, inside[:size], pull), 1.0
        for row in range(size):
            if step[row] < 0:
                nearest = min(nearest, -point[inside[row]] / step[row])
        length = 1.0
        while True:
            trial, trial_pull, won = point.copy(), pull.copy(), 0.0
            for row in range(size):
                value = point[inside[row]] + length * step[row]
                value = value if value > 1e-12 * point[inside[row]] else 0.0
                won += _move(hessian, trial_pull, trial, inside[row], value)
            if won > 0:
                point, pull, gain = trial, trial_pull, gain + won
            if won > 0 or length <= nearest:
                break
            length = max(length / 4, nearest) if length > 1e-3 else nearest
        if nearest == 1 and gain - before <= 1e-3 * gain:
            break
    return point, gain


@compiled
def _largest(scores: Array, count: int) -> float:
    """Return about the least of the `count` largest positive scores, or 0 if there are fewer."""
    low, high = 0.0, 0.0
    for score in scores:
        high = max(high, score)
    for _ in range(60):
        middle, above, positive = (low + high) / 2, 0, 0
        for score in scores:
            above += score > middle
            positive += score > low
        if positive <= count + count // 4:
            break
        low, high = (middle, high) if above >= count else (low, middle)
    return low


@compiled
def _working_set(coefs: Array, gradient: Array, mass: Array) -> Array:
    """Return the coefficients that are positive, or most want to be."""
    urges, free, size = np.zeros(len(coefs)), np.empty(len(coefs), np.int64), 0
    for index in range(len(coefs)):
        if coefs[index] == 0 and mass[index] > 0:
            urges[index] = gradient[index] / np.sqrt(mass[index])
    least = _largest(urges, _MOST_NEW)
    for index in range(len(coefs)):
        if mass[index] > 0 and (coefs[index] > 0 or urges[index] > least or len(coefs) <= 12):
            free[size] = index
            size += 1
    return free[:size]


@compiled
def _penalise(
    logs: tuple[float, Array, float], coefs: Array, mass: Array, ridge: Array, total: float
) -> tuple[float, Array, float]:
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
    design: Any, n_tiles: int, total: float, mass: Array, ridge: Array, coefs: Array, tol: float
) -> tuple[float, int]:
    """Maximise in place from `coefs`, or from scratch if they are all 0.

    `total` is the events' weight. Takes projected Newton steps, first on samples of the tiles,
    until a step promises less than `tol`. A Hessian is kept while it gives fast progress.
    Returns the maximum and the number of steps.
    """
    size, stride, exposure, is_cold = len(coefs), 1, 0.0, True
    for index in range(size):
        is_cold &= coefs[index] == 0
        coefs[index] *= mass[index] > 0
        exposure += mass[index] * (index > 0)
    if is_cold:
        while n_tiles * TILE // (6 * stride) >= 30 * size + 200:
            stride *= 6
        for index in range(size):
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

    n_steps, value = 0, 0.0
    while stride > 0:
        coefs[0] = max(coefs[0], 1e-2 * total / mass[0])  # Every event must stay possible.
        value, gradient, scale = _penalise(slope(design, coefs, stride), coefs, mass, ridge, total)
        free, hessian = np.empty(0, np.int64), np.empty((0, 0))
        is_stale, last_gain = True, np.inf
        while n_steps < MAX_ITER:
            n_steps += 1
            wanted = _working_set(coefs, gradient, mass)
            is_fresh = is_stale or not _is_subset(wanted, free)
            if is_fresh:
                free, hessian = wanted, curvature(design, coefs, stride, wanted)
                _regularise(hessian, scale, free, mass, ridge, total)
            point, gain = _newton_point(hessian, _take(gradient, free), _take(coefs, free))
            if gain < (tol if stride == 1 else scale):
                if stride == 1:  # So short a step needs no check, and lands exactly on zeros.
                    for row in range(len(free)):
                        coefs[free[row]] = point[row]
                    value += gain
                break
            # Far from the top, stopping short keeps single events' rates from collapsing.
            length, trial, improved = 0.95 if gain > 50 * scale else 1.0, coefs.copy(), False
            while not improved and length > 1e-9:
                for row in range(len(free)):
                    trial[free[row]] = (1 - length) * coefs[free[row]] + length * point[row]
                logs = slope(design, trial, stride)
                reached, pull, _ = _penalise(logs, trial, mass, ridge, total)
                improved = reached >= value + 0.05 * length * gain - 1e-14 * total
                if improved:
                    value, gradient = reached, pull
                    for index in free:
                        coefs[index] = trial[index]
                else:
                    length /= 3
            if not improved and is_fresh:
                break
            is_stale = length < 0.9 or gain > 0.05 * last_gain or gain > 1e-2 * total
            last_gain = gain
        stride //= 6
    return value, n_steps


@compiled
def _regularise(
    hessian: Array, scale: float, free: Array, mass: Array, ridge: Array, total: float
) -> None:
    """Scale a sample's Hessian up, add the penalty, and outweigh float32's rounding."""
    for row in range(len(free)):
        for column in range(len(free)):
            hessian[row, column] *= scale
        hessian[row, row] *= 1 + 3e-7
        hessian[row, row] += ridge[free[row]] + 1e-9 * mass[free[row]] ** 2 / total + 1e-200


@compiled
def _take(values: Array, indices: Array) -> Array:
    taken = np.empty(len(indices))
    for row in range(len(indices)):
        taken[row] = values[indices[row]]
    return taken


@compiled
def _is_subset(few: Array, many: Array) -> bool:
    """Return whether one sorted array's items are all in another."""
    found = 0
    for item in many:
        found += found < len(few) and few[found] == item
    return found == len(few)
