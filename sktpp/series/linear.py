"""The linear path: a robust ridge regression, whose errors the network learns to correct."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import RidgeCV

from sktpp._utils.arrays import Array
from sktpp._utils.storage import Stored
from sktpp.series.inputs import Window, WindowReader

_MEMORIES = np.array([1.0, 3.0, 8.0])
"""Time constants of the weighted means, in typical gaps."""
_MOST_CROSSED = 32
"""With more columns than this, a target's path reads only its own."""


def _features(
    window: Window, reader: WindowReader, sources: Array, is_panel: bool
) -> Iterator[tuple[Array, Array]]:
    """Yield each target's starting guess and its features, in units of the window's scale."""
    ages = window.leads - window.leads[:, -1:]
    fades = np.exp(-np.minimum(ages[:, None] / _MEMORIES[:, None], 50))
    recency = np.exp(-np.minimum(ages / 20, 50))
    phases = [2 * np.pi * window.leads * reader.gap_in_days / cycle for cycle in reader.cycles]
    # Besides recent records, those at the target's place in each cycle get a mean of their own.
    seasons = [recency * np.exp(12 * (np.cos(phase) - 1)) + 1e-3 for phase in phases]
    weights = np.concatenate([fades, *(each[:, None] for each in seasons)], axis=1)
    weights = (weights + 1e-30) * window.real[:, None]
    weights = np.concatenate([weights, window.real[:, None]], axis=1)
    totals = weights @ window.known
    means = (weights @ (window.values * window.known)) / np.where(totals > 0, totals, 1)
    means = np.concatenate([window.values[:, -1:], means[:, :-1]], axis=1)

    shares = weights / np.maximum(weights.sum(axis=2, keepdims=True), 1e-300)
    past = shares[:, [0, 1, -1]] @ window.calendar[:, :-1]
    target = window.calendar[:, -1:]
    lead = np.log(np.maximum(window.leads[:, -1:], 0.1))
    shared = [
        (target - past).reshape(len(past), -1),
        lead,
        np.minimum(window.leads[:, -1:], 50) / 10,
        window.covariates.clip(-10, 10),
    ]
    if 1 < means.shape[2] <= _MOST_CROSSED:
        shared += [0.4 * means[:, 0], 0.4 * means[:, 2]]
    lag_priors = 0.3 + 0.7 * 0.6 ** np.arange(reader.length)[::-1]
    for source in sources:
        if source < 0:
            yield np.zeros(len(lead)), np.concatenate([*shared, window.context], axis=1)
            continue
        own = means[:, :, source]
        parts = [2 * own, own * lead, 0.5 * window.values[:, :, source] * lag_priors]
        if is_panel:  # Among many sequences, an unusual one drifts back towards the rest.
            scale, counts = window.scale[:, source, None], window.known[:, :, source].sum(axis=1)
            pull = (window.level[:, source, None] - reader.means[source]) / np.where(
                scale > 0, scale, np.inf
            )
            # Skewed values drift differently from above and below, and most when few are known.
            size = window.context[:, source, None]
            pulls = np.hstack(
                [
                    np.arcsinh(pull / 5) * 5,
                    2 * size.clip(0),
                    2 * (size - 1).clip(0),
                    np.ones_like(size),
                ]
            )
            parts += [
                pulls,
                pulls * lead / 2,
                pulls / np.maximum(counts, 1)[:, None],
                pulls * (counts == 1)[:, None],
            ]
        yield own[:, 0], np.concatenate(parts + shared, axis=1)


@dataclass(frozen=True)
class LinearPath(Stored):
    """One regression per target. With all coefficients 0, it repeats the last value.

    `optimism` is how much larger its errors are on rows left out than on those fitted.
    """

    sources: Array
    is_panel: bool
    coefs: list[Array]
    intercepts: Array
    optimism: Array

    @classmethod
    def learn(
        cls,
        window: Window,
        reader: WindowReader,
        sources: Array,
        is_panel: bool,
        targets: Array,
        weights: Array,
        is_robust: bool,
    ) -> LinearPath:
        """Fit to scaled targets, whose `weights` are 0 where they are missing."""
        coefs, intercepts, optimism = [], np.zeros(len(sources)), np.ones(len(sources))
        for column, (guess, features) in enumerate(_features(window, reader, sources, is_panel)):
            used = weights[:, column] > 0
            features, given = features[used], weights[used, column]
            wanted = errors = (targets[:, column] - guess)[used]
            if used.sum() < 8 or not wanted.any():
                coefs.append(np.zeros(features.shape[1]))
                continue
            for _ in range(3 if is_robust else 1):
                # Huber's weights, so that a few wild values cannot bend the fit.
                typical = max(np.median(abs(errors)), 0.2 * abs(errors).mean(), 1e-9)
                shares = given / np.maximum(abs(errors) / typical, 1) if is_robust else given
                ridge = RidgeCV(np.logspace(-3, 5, 17)).fit(
                    features, wanted, shares / shares.mean()
                )
                errors = wanted - ridge.predict(features)
            coefs.append(ridge.coef_)
            intercepts[column] = ridge.intercept_
            fitted = np.average(errors**2, weights=shares) + 1e-300
            optimism[column] = np.clip(-ridge.best_score_ / fitted, 1, 9) ** 0.5
        return cls(sources, is_panel, coefs, intercepts, optimism)

    def predict(self, window: Window, reader: WindowReader) -> Array:
        """Return the scaled predictions, as ``(n_rows, n_targets)``."""
        parts = zip(_features(window, reader, self.sources, self.is_panel), self.coefs, strict=True)
        columns = [guess + features @ coef for (guess, features), coef in parts]
        return np.stack(columns, axis=1) + self.intercepts
