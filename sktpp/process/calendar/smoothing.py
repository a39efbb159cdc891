"""Smoothing counts over their expected values, without blurring an edge."""

import math

import numpy as np

from sktpp._utils.arrays import FloatArray
from sktpp._utils.compilation import compiled

PRIOR_EVENTS = 0.5
"""A stretch without any event is taken to have had so many, as in Jeffreys's prior."""
_CHANGE = 0.07
"""The prior chance that the rate changes between two slots. From 0.03 to 0.15 do about as well."""


@compiled
def smooth(counts: FloatArray, expected: FloatArray, dispersion: float) -> FloatArray:
    """Return each bin's ratio of the two, averaged over all ways to merge neighbouring bins.

    This is the posterior mean of a product partition model, with a gamma prior on each stretch's
    ratio. It keeps a sharp edge sharp, and turns a noisy slope into a smooth one. Counts whose
    variance is `dispersion` times their mean are weaker evidence of an edge.
    """
    size = len(counts)
    prior = PRIOR_EVENTS
    cost = np.log(_CHANGE / (1 - _CHANGE)) + prior * np.log(prior) - math.lgamma(prior)
    evidence, ratios = np.empty((size, size + 1)), np.empty((size, size + 1))
    for first in range(size):
        count = mean = 0.0
        for stop in range(first + 1, size + 1):
            count += counts[stop - 1]
            mean += expected[stop - 1]
            shape, rate = prior + count / dispersion, prior + mean / dispersion
            evidence[first, stop] = cost + math.lgamma(shape) - shape * np.log(rate)
            ratios[first, stop] = (prior + count) / (prior + mean)
    # The log evidence of all that comes before each edge, and of all that follows it.
    before, after = np.zeros(size + 1), np.zeros(size + 1)
    for stop in range(1, size + 1):
        before[stop] = _log_sum(before[:stop], evidence[:stop, stop])
        first = size - stop
        after[first] = _log_sum(after[first + 1 :], evidence[first, first + 1 :])
    result = np.zeros(size)
    for first in range(size):
        reaching = 0.0
        for stop in range(size, first, -1):
            exponent = before[first] + evidence[first, stop] + after[stop] - before[size]
            reaching += np.exp(exponent) * ratios[first, stop] if exponent > -60 else 0.0
            result[stop - 1] += reaching
    return result


@compiled
def _log_sum(one: FloatArray, other: FloatArray) -> float:
    """Return ``log(sum(exp(one + other)))``."""
    top = -np.inf
    for index in range(len(one)):
        top = max(top, one[index] + other[index])
    total = 0.0
    for index in range(len(one)):
        exponent = one[index] + other[index] - top
        total += np.exp(exponent) if exponent > -40 else 0.0
    return top + np.log(total)
