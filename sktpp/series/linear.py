"""The linear path: a robust ridge regression, whose errors the network learns to correct.

The features share one penalty, so the smaller the factor on one, the more its effect is shrunk.
The factors and the other numbers here were chosen by hand. No ablation of any is on record.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.linear_model import RidgeCV

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.scaling import divide
from sktpp._utils.storage import Stored
from sktpp.series.inputs import Window, WindowReader

FEWEST_IN_PANEL = 10
"""With this many sequences a path gains `_panel_features`, which a few would fit by chance."""
_LAG_DECAY = 0.6
_LAG_FLOOR = 0.3
"""Older values are shrunk more: their factor falls from 1 to the floor, by the decay each step."""
_MEMORIES = np.array([1.0, 3.0, 8.0])
"""Time constants of the weighted means, in median gaps."""
_MOST_CROSSED = 32
"""With more columns than this, a target's path reads only its own."""


def _mean_weights(window: Window, reader: WindowReader) -> FloatArray:
    """Return the records' weights in a mean per memory, a mean per cycle, and the plain mean."""
    ages = window.leads - window.leads[:, -1:]
    fades = np.exp(-np.minimum(ages[:, None] / _MEMORIES[:, None], 50))  # Capped against underflow.
    # A cycle's mean is of records within about 5% of a turn of the target, and fades over 20 gaps.
    recency = np.exp(-np.minimum(ages / 20, 50))
    phases = [2 * np.pi * window.leads * reader.gap_in_days / cycle for cycle in reader.cycles]
    seasons = [recency * np.exp(12 * (np.cos(phase) - 1)) + 1e-3 for phase in phases]
    weights = np.concatenate([fades, *(each[:, None] for each in seasons)], axis=1)
    weights = (weights + 1e-30) * window.real[:, None]  # Every real record has some weight.
    return np.concatenate([weights, window.real[:, None]], axis=1)


def _panel_features(
    window: Window, reader: WindowReader, source: int, lead: FloatArray
) -> list[FloatArray]:
    """Return features by which an unusual sequence can drift back towards the rest."""
    offset = divide(window.level[:, source] - reader.means[source], window.scale[:, source])
    # Skewed values drift differently from above and below, and most when few are known.
    hinges = [2 * (window.context[:, source] - knot).clip(0) for knot in (0, 1)]
    pulls = np.column_stack([5 * np.arcsinh(offset / 5), *hinges, np.ones(len(offset))])
    counts = window.known[:, :, source].sum(axis=1, keepdims=True)
    return [pulls, pulls * lead / 2, pulls / np.maximum(counts, 1), pulls * (counts == 1)]


def _features(
    window: Window, reader: WindowReader, sources: IntArray, is_panel: bool
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield each target's starting guess and its features, in units of the window's scale."""
    weights = _mean_weights(window, reader)
    means = divide(weights @ (window.values * window.known), weights @ window.known)
    # The plain mean of the values is left out, and the last value comes first.
    means = np.concatenate([window.values[:, -1:], means[:, :-1]], axis=1)
    shares = divide(weights, weights.sum(axis=2, keepdims=True))
    past = shares[:, [0, 1, -1]] @ window.calendar[:, :-1]  # Two short memories and the plain mean.
    lead = np.log(np.maximum(window.leads[:, -1:], 0.1))
    shared = [  # Leads and covariates are cut off, so that a wild one cannot swamp a prediction.
        (window.calendar[:, -1:] - past).reshape(len(past), -1),
        lead,
        np.minimum(window.leads[:, -1:], 50) / 10,
        window.covariates.clip(-10, 10),
    ]
    if 1 < means.shape[2] <= _MOST_CROSSED:
        shared += [0.4 * means[:, 0], 0.4 * means[:, 2]]
    lag_factors = _LAG_FLOOR + (1 - _LAG_FLOOR) * _LAG_DECAY ** np.arange(reader.length)[::-1]
    for source in sources:
        if source < 0:
            yield np.zeros(len(lead)), np.concatenate([*shared, window.context], axis=1)
            continue
        own = means[:, :, source]
        parts = [2 * own, own * lead, 0.5 * window.values[:, :, source] * lag_factors]
        if is_panel:
            parts += _panel_features(window, reader, source, lead)
        yield own[:, 0], np.concatenate(parts + shared, axis=1)


def _fit_ridge(
    features: FloatArray, wanted: FloatArray, weights: FloatArray, is_robust: bool
) -> tuple[FloatArray, float, float]:
    """Return one target's coefficients, intercept and optimism."""
    used = weights > 0
    features, wanted, weights = features[used], wanted[used], weights[used]
    if len(wanted) < 8 or not wanted.any():  # Too little to learn from.
        return np.zeros(features.shape[1]), 0.0, 1.0
    ridge = RidgeCV(np.logspace(-3, 5, 17))
    errors = wanted
    for _ in range(3 if is_robust else 1):
        # Rounds of Huber's weights. The floors are for a column in which most errors are 0.
        typical = np.max([np.median(abs(errors)), 0.2 * abs(errors).mean(), 1e-9])
        shares = weights / np.maximum(abs(errors) / typical, 1) if is_robust else weights
        errors = wanted - ridge.fit(features, wanted, shares / shares.mean()).predict(features)
    fitted = np.average(errors**2, weights=shares) + 1e-300
    return ridge.coef_, ridge.intercept_, np.clip(-ridge.best_score_ / fitted, 1, 9) ** 0.5


@dataclass(frozen=True)
class LinearPath(Stored):
    """One regression per target. With all coefficients 0, it repeats the last value.

    `optimism` is how much larger its errors are on rows left out than on those fitted: 1 to 3.
    """

    sources: IntArray
    is_panel: bool
    coefs: list[FloatArray]
    intercepts: FloatArray
    optimism: FloatArray

    @classmethod
    def learn(
        cls,
        window: Window,
        reader: WindowReader,
        sources: IntArray,
        is_panel: bool,
        targets: FloatArray,
        weights: FloatArray,
        is_robust: bool,
    ) -> Self:
        """Fit to scaled targets, whose `weights` are 0 where they are missing."""
        fits = [
            _fit_ridge(features, targets[:, column] - guess, weights[:, column], is_robust)
            for column, (guess, features) in enumerate(_features(window, reader, sources, is_panel))
        ]
        coefs, intercepts, optimism = zip(*fits, strict=True)
        return cls(sources, is_panel, list(coefs), np.array(intercepts), np.array(optimism))

    def predict(self, window: Window, reader: WindowReader) -> FloatArray:
        """Return the scaled predictions, as ``(n_rows, n_targets)``."""
        parts = zip(_features(window, reader, self.sources, self.is_panel), self.coefs, strict=True)
        columns = [guess + features @ coef for (guess, features), coef in parts]
        return np.stack(columns, axis=1) + self.intercepts
