"""The distribution of events' marks, for simulation."""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from sktpp.history.rows import Rows
from sktpp.history.runs import Array, run_offsets

_EDGES = expit(np.linspace(-10, 10, 256))
"""Probabilities that bound the bins, which are narrow in the tails, where marks matter most."""
_LEVELS = (np.append(0, _EDGES) + np.append(_EDGES, 1)) / 2


def learn_marks(rows: Rows, classes: Array, n_classes: int) -> Array:
    """Return quantiles of each mark by class, as ``(n_classes, n_marks, n_levels)``.

    Missing marks sort last, so they are drawn as often as they occurred.
    """
    n_marks = rows.store.values.shape[1]
    quantiles = np.full((n_classes, n_marks, len(_LEVELS)), np.nan)
    for column in range(n_marks):
        own, marks = classes[classes >= 0], rows.store.values[rows.outcome[classes >= 0], column]
        counts = np.bincount(own, minlength=n_classes)
        places = run_offsets(counts)[:-1, None] + (counts[:, None] * _LEVELS).astype(np.int64)
        quantiles[counts > 0, column] = marks[np.lexsort((marks, own))][places[counts > 0]]
    return quantiles


def draw_marks(quantiles: Array, classes: Array, uniforms: Array) -> Array:
    """Draw each mark on its own, given the class and one uniform number per mark."""
    columns = np.arange(quantiles.shape[1])
    return quantiles[classes[:, None], columns, np.searchsorted(_EDGES, uniforms)]
