"""A histogram of the rate by the time since the last record: the simplest model of the gaps."""

from typing import Any

import numpy as np

from sktpp._utils.arrays import FloatArray, sum_by
from sktpp.process.time_map import Spans


def fit_histogram(
    spans: Spans, weights: FloatArray, most_bins: int
) -> tuple[FloatArray, FloatArray]:
    """Return the bins' lower edges, at quantiles of the events' ticks, and a rate for each."""
    has_event = spans.has_event
    starts = np.sort(spans.low[has_event])
    n_bins = int(np.clip(2 * len(starts) ** (1 / 3), 1, most_bins))
    edges = np.unique(np.append(0.0, starts[np.arange(n_bins) * len(starts) // n_bins]))
    ends = spans.low + spans.width * has_event / 2
    counts = sum_by(edges.searchsorted(ends, "right") - 1, weights * has_event, len(edges))
    exposures = (time_below(edges, ends, weights) - time_below(edges, spans.begin, weights))[0]
    widths = np.diff(edges, append=ends.max())
    prior = weights.min() / 2
    return edges, (counts + prior) / (exposures.clip(0) + prior * widths)


def time_below(
    edges: FloatArray, times: FloatArray, weights: FloatArray, groups: Any = 0, n_groups: int = 1
) -> FloatArray:
    """Return the weighted time of the stretches from 0 to `times`, by group and bin.

    `edges` are the bins' lower ones, and the last bin has no end.
    """
    bins = edges.searchsorted(times, "right") - 1
    cells, shape = groups * len(edges) + bins, (n_groups, len(edges))
    ending = sum_by(cells, weights, n_groups * len(edges)).reshape(shape)
    found = sum_by(cells, weights * (times - edges[bins]), ending.size).reshape(shape)
    passing = ending[:, :0:-1].cumsum(axis=1)[:, ::-1]
    found[:, :-1] += passing * np.diff(edges)
    return found


def histogram_log_likelihood(spans: Spans, weights: FloatArray, most_bins: int) -> float:
    """Return the weighted log chance of the events' ticks, under the histogram fitted to them."""
    edges, rates = fit_histogram(spans, weights, most_bins)
    reached = np.append(0, np.cumsum(rates[:-1] * np.diff(edges)))

    def integral(start: FloatArray, width: FloatArray) -> FloatArray:
        first, last = (edges.searchsorted(each, "right") - 1 for each in (start, start + width))
        across = reached[last] - reached[first] - rates[first] * (start - edges[first])
        across += rates[last] * (start + width - edges[last])
        return np.where(first == last, rates[first] * width, across)

    events = spans[spans.has_event]
    chances = -np.expm1(-integral(events.low, events.width))
    in_ticks = weights[spans.has_event] @ np.log(chances.clip(1e-300))
    return float(in_ticks - weights @ integral(spans.begin, spans.silence))
