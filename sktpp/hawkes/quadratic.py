"""The Newton step: the maximum of a quadratic, among non-negative points."""

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.compilation import compiled
from sktpp._utils.scaling import ROUNDING


@compiled
def _solve_positive(matrix: FloatArray, inside: IntArray, target: FloatArray) -> FloatArray:
    """Solve ``matrix[inside, inside] @ x = target[inside]`` by Cholesky's method."""
    size = len(inside)
    lower = np.empty((size, size))
    x = np.empty(size)
    for row in range(size):
        for column in range(row + 1):
            rest = matrix[inside[row], inside[column]]
            for inner in range(column):
                rest -= lower[row, inner] * lower[column, inner]
            if column < row:
                lower[row, column] = rest / lower[column, column]
            else:  # A pivot below float32's precision is rounding, and may even be negative.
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
def _move(
    hessian: FloatArray, slope: FloatArray, point: FloatArray, index: int, to: float
) -> float:
    """Set one coordinate, update the quadratic's gradient `slope`, and return the gain."""
    change = to - point[index]
    if change == 0:
        return 0.0
    gain = change * (slope[index] - 0.5 * hessian[index, index] * change)
    for other in range(len(slope)):
        slope[other] -= hessian[index, other] * change
    point[index] = to
    return gain


@compiled
def newton_point(
    hessian: FloatArray, gradient: FloatArray, start: FloatArray
) -> tuple[FloatArray, float]:
    """Maximise the quadratic model over non-negative points; return the best, and its gain.

    Sweeps of coordinate ascent find which coordinates are 0. Exact steps among the others,
    cut back along their projection, cope with nearly equal columns. The limits on rounds and on
    step lengths were chosen by hand; `maximise` checks the result against the likelihood.
    """
    point, slope = start.copy(), gradient.copy()
    gain = 0.0
    inside = np.empty(len(point), np.int64)
    for _ in range(50):
        before = gain
        size = 0
        for index in range(len(point)):
            best = max(point[index] + slope[index] / hessian[index, index], 0.0)
            gain += _move(hessian, slope, point, index, best)
            if best > 0:
                inside[size] = index
                size += 1
        step = _solve_positive(hessian, inside[:size], slope)
        nearest = 1.0  # The share of the step at which the first coordinate reaches 0.
        for row in range(size):
            if step[row] < 0:
                nearest = min(nearest, -point[inside[row]] / step[row])
        length = 1.0
        while True:
            trial, trial_slope = point.copy(), slope.copy()
            won = 0.0
            for row in range(size):
                value = point[inside[row]] + length * step[row]
                value = value if value > ROUNDING * point[inside[row]] else 0.0
                won += _move(hessian, trial_slope, trial, inside[row], value)
            if won > 0:
                point, slope = trial, trial_slope
                gain += won
            if won > 0 or length <= nearest:
                break
            length = max(length / 4, nearest) if length > 1e-3 else nearest
        if nearest == 1 and gain - before <= 1e-3 * gain:  # The round added next to nothing.
            break
    return point, gain
