"""Summaries of a stream of simulated events, with a line per row of the table."""

from typing import Any

import numpy as np

from sktpp._utils.arrays import BoolArray, FloatArray
from sktpp.process.simulation import Stream


def count_events(
    stream: Stream, shape: tuple[int, int, int], n_samples: int, quantiles: Any
) -> FloatArray:
    """Return the mean counts or their quantiles, as ``(rows, levels, types and their total)``."""
    result = np.empty(shape)
    n_columns = shape[2]
    for rows, found in stream:
        cells = found.paths * n_columns + found.events.types
        counts = np.bincount(cells, minlength=len(rows) * n_samples * n_columns)
        counts = counts.reshape(len(rows), n_samples, n_columns)
        counts[..., -1] = counts.sum(axis=-1)
        if quantiles is None:
            result[rows, 0] = counts.mean(axis=1)
        else:
            levels = np.quantile(counts, quantiles, axis=1, method="inverted_cdf")
            result[rows] = levels.swapaxes(0, 1)
    return result


def share_stopped(stream: Stream, n_rows: int, n_samples: int, stop_at: BoolArray) -> FloatArray:
    """Return the share of paths that stopped at one of these types."""
    result = np.empty(n_rows)
    for rows, found in stream:
        hits = np.bincount(found.paths // n_samples, stop_at[found.events.types], len(rows))
        result[rows] = hits / n_samples
    return result


def wait_to_finish(stream: Stream, n_rows: int, n_samples: int, quantile: Any) -> FloatArray:
    """Return the finishing paths' weighted mean wait, or a column for each quantile."""
    result = np.empty((n_rows, np.size(quantile)))
    for rows, found in stream:
        waits, weights = np.zeros((2, len(rows), n_samples))
        finished = found.paths[found.finishes]
        waits.flat[finished] = found.waits[found.finishes]
        weights.flat[finished] = found.weights[found.finishes]
        result[rows] = _summarise(waits, weights, quantile)
    return result


def _summarise(waits: FloatArray, weights: FloatArray, quantile: Any) -> FloatArray:
    """Return each row's weighted mean or quantiles, as columns; infinite if it has no weight."""
    result = np.full((len(waits), np.size(quantile)), np.inf)
    known = weights.any(axis=1)
    if quantile is None:
        result[known, 0] = np.average(waits[known], axis=1, weights=weights[known])
        return result
    order = np.argsort(waits[known], axis=1)
    reached = np.take_along_axis(weights[known], order, axis=1).cumsum(axis=1)
    for column, level in enumerate(np.ravel(quantile)):
        ranks = (reached < level * reached[:, -1:]).sum(axis=1)
        result[known, column] = waits[known, order[np.arange(len(order)), ranks]]
    return result
