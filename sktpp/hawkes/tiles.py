"""The solver's heavy steps: sums over one class's events.

A *design* holds the events' features and weights in tiles of `TILE`. In compiled code it is a pair
of arrays, of shapes ``(n_tiles, n_columns, TILE)`` and ``(n_tiles, TILE)``. In Python it is any
object with `slope` and `curvature` methods, such as one on a GPU.
"""

from typing import Any

import numpy as np
from numba.extending import overload

from sktpp._utils.arrays import Array
from sktpp._utils.compilation import compiled

TILE = 64


def slope(design: Any, coefs: Array, stride: int) -> tuple[float, Array, float]:
    """Return the weighted log rates' sum, its gradient and the weight, on each `stride`th tile."""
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
