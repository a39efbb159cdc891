"""Quantiles from which no single record's value can be read."""

import numpy as np

from sktpp._utils.arrays import FloatArray

GROUP = 5
"""How many records a stored number stands for, as is usual in published statistics."""


def blurred_quantiles(values: FloatArray, levels: FloatArray | float) -> FloatArray:
    """Return quantiles of the values, each the mean of a group of neighbours in their order.

    The groups do not overlap, so the mean is kept. A value comes back as it is only if a whole
    group shares it. A lone value gives NaN.
    """
    if len(values) < 2:
        return np.full(np.shape(levels), np.nan)
    ordered = np.sort(values)
    last = max(len(values) // GROUP, 1) - 1
    ranks = np.minimum(np.multiply(levels, len(values)).astype(np.int64), len(values) - 1)
    groups = np.minimum(ranks // GROUP, last)
    low = groups * GROUP
    high = np.where(groups == last, len(values), low + GROUP)
    members = low[..., None] + np.arange(2 * GROUP)
    means = np.mean(ordered.take(members, mode="clip"), axis=-1, where=members < high[..., None])
    return means.clip(ordered[low], ordered[high - 1])
