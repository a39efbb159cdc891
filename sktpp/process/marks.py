"""The distribution of events' marks, kept so that no single record's can be read from it."""

import numpy as np
from scipy.special import expit

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.ragged import run_offsets
from sktpp.history.rows import Rows

_EDGES = expit(np.linspace(-10, 10, 256))
"""Probabilities that bound the bins, which are narrow in the tails, where marks matter most."""
_LEVELS = (np.append(0, _EDGES) + np.append(_EDGES, 1)) / 2
_GROUP = 5
"""How many records a stored number stands for, as is usual in published statistics."""


def blurred_quantiles(values: FloatArray, levels: FloatArray | float) -> FloatArray:
    """Return quantiles of the values, each the mean of a group of neighbours in their order.

    The groups do not overlap, so the mean is kept. A value comes back as it is only if a whole
    group shares it. A lone value gives NaN.
    """
    if len(values) < 2:
        return np.full(np.shape(levels), np.nan)
    ordered = np.sort(values)
    last = max(len(values) // _GROUP, 1) - 1
    ranks = np.minimum(np.multiply(levels, len(values)).astype(np.int64), len(values) - 1)
    groups = np.minimum(ranks // _GROUP, last)
    low = groups * _GROUP
    high = np.where(groups == last, len(values), low + _GROUP)
    members = low[..., None] + np.arange(2 * _GROUP)
    means = np.mean(ordered.take(members, mode="clip"), axis=-1, where=members < high[..., None])
    return means.clip(ordered[low], ordered[high - 1])


def learn_marks(rows: Rows, classes: IntArray, n_classes: int) -> FloatArray:
    """Return quantiles of each mark by class, as ``(n_classes, n_marks, n_levels)``.

    Missing marks come last, so they are drawn as often as they occurred. Whole numbers stay whole.
    """
    n_marks = rows.store.values.shape[1]
    quantiles = np.full((n_classes, n_marks, len(_LEVELS)), np.nan)
    if not n_marks:
        return quantiles
    events = np.flatnonzero(classes >= 0)
    records = rows.outcome[events[np.argsort(classes[events], kind="stable")]]
    offsets = run_offsets(np.bincount(classes[events], minlength=n_classes))
    for column in range(n_marks):
        marks = rows.store.values[records, column]
        everyones = marks[~np.isnan(marks)]
        for own_class in np.flatnonzero(np.diff(offsets)):
            own = marks[offsets[own_class] : offsets[own_class + 1]]
            known = own[~np.isnan(own)]
            share = len(known) / len(own)
            levels = _LEVELS[share > _LEVELS] / max(share, 1e-300)
            # One record's value cannot be hidden in its class, so it takes a sample of everyone's.
            source = everyones[:: len(everyones) // 10_000 + 1] if len(known) == 1 else known
            quantiles[own_class, column, : len(levels)] = blurred_quantiles(source, levels)
        if not np.any(everyones % 1):
            quantiles[:, column] = np.rint(quantiles[:, column])
    return quantiles


def draw_marks(quantiles: FloatArray, classes: IntArray, uniforms: FloatArray) -> FloatArray:
    """Draw each mark on its own, given the class and one uniform number per mark."""
    if not quantiles.size:
        return uniforms
    columns = np.arange(quantiles.shape[1])
    return quantiles[classes[:, None], columns, np.searchsorted(_EDGES, uniforms)]
