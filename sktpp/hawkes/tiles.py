"""The solver's heavy steps: sums over one class's events.

A *design* holds the events' features and weights in tiles of `TILE`. In compiled code it is
`Tiles`. In Python it is any object with `slope` and `curvature` methods, such as one on a GPU.
"""

from typing import Any

import numpy as np
from numba.extending import overload

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.compilation import compiled

TILE = 64
"""So many events' values of a feature lie together, so that loops over them can be vectorised."""
Tiles = tuple[FloatArray, FloatArray]
"""Features and weights, of the shapes ``(n_tiles, n_columns, TILE)`` and ``(n_tiles, TILE)``."""
_BLOCK = 4
"""The Hessian's products are summed in float32 over so many tiles, and then in float64."""


def slope(design: Any, coefs: FloatArray, stride: int) -> tuple[float, FloatArray, float]:
    """Return the weighted log rates' sum, its gradient and the weight, on each `stride`th tile."""
    return design.slope(coefs, stride)


def curvature(design: Any, coefs: FloatArray, stride: int, free: IntArray) -> FloatArray:
    """Return minus the Hessian of that sum, among the coefficients `free`."""
    return design.curvature(coefs, stride, free)


@overload(slope)
def _slope_of_tiles(design, coefs, stride):  # type: ignore[no-untyped-def]
    return lambda design, coefs, stride: _tile_slope(design, coefs, stride)


@overload(curvature)
def _curvature_of_tiles(design, coefs, stride, free):  # type: ignore[no-untyped-def]
    return lambda design, coefs, stride, free: tile_curvature(design, coefs, stride, free)


@compiled
def _tile_rates(tile: FloatArray, coefs: FloatArray, rates: FloatArray) -> None:
    for event in range(TILE):
        rates[event] = 0.0
    for column in range(len(coefs)):
        coef = coefs[column]
        if coef != 0:
            for event in range(len(rates)):
                rates[event] += coef * tile[column, event]


@compiled
def _tile_slope(design: Tiles, coefs: FloatArray, stride: int) -> tuple[float, FloatArray, float]:
    features, weights = design
    value = 0.0
    total = 0.0
    gradient = np.zeros(len(coefs))
    rates, ratios = np.empty(TILE), np.empty(TILE)
    for index in range(0, len(features), stride):
        tile, weight = features[index], weights[index]
        _tile_rates(tile, coefs, rates)
        n_unusual = 0
        for event in range(len(rates)):
            ratios[event] = weight[event] / (rates[event] + 1e-300)
            total += weight[event]
            n_unusual += (weight[event] != 1) | (rates[event] < 1e-18) | (rates[event] > 1e18)
        if n_unusual:
            for event in range(TILE):
                if weight[event] > 0:
                    value += weight[event] * np.log(rates[event])
        else:  # A product of 16 such rates stays in range, so one logarithm serves them all.
            for lane in range(TILE // 16):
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
def tile_curvature(design: Tiles, coefs: FloatArray, stride: int, free: IntArray) -> FloatArray:
    """Compute `curvature` in compiled code."""
    features, weights = design
    hessian = np.zeros((len(free), len(free)))
    rates = np.empty(TILE)
    scales = np.empty(TILE, np.float32)
    block = np.empty((len(free), _BLOCK * TILE), np.float32)
    for first in range(0, len(features), _BLOCK * stride):
        used = 0
        for index in range(first, min(first + _BLOCK * stride, len(features)), stride):
            tile = features[index]
            _tile_rates(tile, coefs, rates)
            for event in range(len(rates)):  # The guard keeps the quotient within float32.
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
