"""Putting columns of numbers on one scale."""

from typing import Any

import numpy as np

from sktpp._utils.arrays import FloatArray

ROUNDING = 1e-12
"""Floats that differ by less than this share of their scale differ by rounding alone."""
_MOST_EXPONENT = 30.0
"""Far beyond any effect in training, and small enough that the factor's square fits float32."""


def mean_and_spread(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's mean and standard deviation, without its missing values.

    The spread is 0 if a column is constant but for rounding. An empty column's mean is 0 too.
    """
    known = np.ma.masked_invalid(values)
    means = known.mean(axis=0).filled(0)
    spreads = known.std(axis=0).filled(0)
    return means, np.where(spreads > ROUNDING * abs(means), spreads, 0)


def divide(top: Any, bottom: Any) -> FloatArray:
    """Divide by spreads or counts, taking anything over 0 for 0."""
    return top / np.where(bottom > 0, bottom, np.inf)


def standardise(values: FloatArray, centres: Any, spreads: Any) -> FloatArray:
    """Return how many spreads each value is from its centre: 0 if it is missing or none vary."""
    return np.where(np.isnan(values), 0, divide(values - centres, spreads))


def capped_exp(exponents: FloatArray) -> FloatArray:
    """Return the factors on a rate, kept finite and positive however wild the input."""
    return np.exp(exponents.clip(-_MOST_EXPONENT, _MOST_EXPONENT))


def median_gap(gaps: FloatArray) -> float:
    """Return the median of the positive gaps, or 1 if there are none."""
    positive = gaps[gaps > 0]
    return float(np.median(positive)) if len(positive) else 1.0
