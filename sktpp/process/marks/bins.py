"""A class's distribution of values, as one blurred value for each of some bins of probability."""

import numpy as np
from scipy.special import expit

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.ragged import run_offsets
from sktpp.process.marks.blurring import blurred_quantiles

EDGES = expit(np.linspace(-10, 10, 256))
"""Probabilities that bound the bins, which are narrow in the tails, where amounts matter most."""
_LOWER_EDGES = np.append(0, EDGES)
WEIGHTS = np.diff(_LOWER_EDGES, append=1)
LEVELS = _LOWER_EDGES + WEIGHTS / 2
N_BINS = len(LEVELS)
N_KINDS = 4
_ZERO = 1


def kinds_of(values: FloatArray) -> IntArray:
    """Number values in their order: negative, zero, positive and missing."""
    return np.nan_to_num(np.sign(values), nan=2).astype(np.intp) + 1


def quantiles_by_class(values: FloatArray, classes: IntArray, n_classes: int) -> FloatArray:
    """Return each class's blurred quantiles. Those of each kind of value are taken apart."""
    quantiles = np.full((n_classes, N_BINS), np.nan)
    values = values[np.argsort(classes, kind="stable")]
    offsets = run_offsets(np.bincount(classes, minlength=n_classes))
    kinds = kinds_of(values)
    everyones = [values[kinds == kind] for kind in range(N_KINDS - 1)]
    everyones = [each[:: len(each) // 10_000 + 1] for each in everyones]
    pooled = np.concatenate(everyones)
    for own_class in np.flatnonzero(np.diff(offsets)):
        part = slice(*offsets[own_class : own_class + 2])
        reached = 0.0
        for kind, others in enumerate(everyones):
            own = values[part][kinds[part] == kind]
            share = len(own) / len(kinds[part])
            bins = np.flatnonzero((reached <= LEVELS) & (reached + share > LEVELS))
            levels = (LEVELS[bins] - reached) / (share or 1)
            # One record's value cannot be hidden in its class, so it takes everyone's.
            source = next((each for each in (own, others) if len(each) > 1), pooled)
            if len(bins):
                quantiles[own_class, bins] = (
                    0 if kind == _ZERO else blurred_quantiles(source, levels)
                )
            reached += share
    return np.sort(quantiles, axis=1)
