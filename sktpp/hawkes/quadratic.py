"""The Newton step: the top of a quadratic, among non-negative points."""

import numpy as np

from sktpp._utils.arrays import Array
from sktpp._utils.compilation import compiled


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
def newton_point(hessian: Array, gradient: Array, start: Array) -> tuple[Array, float]:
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
