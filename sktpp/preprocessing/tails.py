"""Telling the far end of a long tail from errors that lie beyond it."""

from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.special import bdtrc

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp.preprocessing.surprise import THRESHOLD, Column, Tracker, robust_size

_FALSE_ALARM = 1e-3
"""About the chance that a clean Pareto sample is cut. Lighter tails are cut more rarely still."""
_N_NEIGHBOURS = 30
"""Sizes from which a tail's slope is estimated: enough for an error of a fifth, yet local."""
_N_FOR_SHAPE = 100
"""Sizes from which its shape is judged: enough to tell a log-normal tail from an exponential."""
_LEAST_JUMP = 1.5
"""Errors lie at least this many times as far out as the tail. A mere bend in it is no jump."""
_CLUSTER_RATIO = 2
"""A cluster is over this many times as dense as what lies around it. A gauge's ceiling is not."""
_FEWEST = 5
"""With fewer sizes than this there is no tail to speak of."""
_LEAST_SKEW = 1.3
"""The ratio of the two sides at which a gamma law passes five deviations once in 10,000 draws."""
_SKEW_NOISE = 5.0
"""Three standard errors of that ratio's logarithm in a normal sample of n, times sqrt(n)."""
_SHOULDER = (3.0, 5.0)
_SHOULDER_SHARE = 0.015
"""Errors of 3 to 5 deviations are 0.3% of normal ones, spiked or not. Five times that is heavy."""
_PEAK_WIDTH = 7
"""Errors count only if they are the largest of this many, since one extreme causes several."""
_MOST_SPIKES = 0.05
"""In a long-tailed column, a larger share of far values is a part of the data."""
_FADING = (0.25, 0.9)
"""The share of a burst's peak that is left in the record beside it. A spike has 0, a step 1."""


def tail_end(sizes: FloatArray, most_beyond: int, is_strict: bool = False) -> float:
    r"""Return the largest size that the tail of `sizes` accounts for, or 0 if they are too few.

    Number the sizes from the largest down. In a Pareto tail the scaled spacings
    :math:`k \log(x_k / x_{k+1})` are independent and exponential (Rényi's representation), and
    their mean is Hill's estimate of the slope. Sizes above a spacing that is too wide for the
    slope below it are no part of the tail. It ends where one more spacing would be too wide.

    Parameters
    ----------
    sizes : ndarray of shape (n_sizes,)
        Distances from a centre. Zeros are left out.
    most_beyond : int
        More sizes than this are part of the data, however far off they lie.
    is_strict : bool, default=False
        Whether to end the tail below a cluster of sizes too, and to extend it as an exponential
        one if it looks no heavier.
    """
    sizes = np.sort(sizes[sizes > 0])[::-1]
    if len(sizes) < _FEWEST:
        return 0.0
    most_beyond = min(most_beyond, len(sizes) // 2)
    n_beyond = _count_past_jump(np.log(sizes), most_beyond)
    if is_strict:
        n_beyond = max(n_beyond, _count_in_cluster(sizes, most_beyond))
    tail = sizes[n_beyond:]
    end = np.exp(_extend(np.log(tail)))
    if is_strict and _is_light(tail):
        end = _extend(tail)
    if n_beyond:
        end = min(end, np.sqrt(tail[0]) * np.sqrt(sizes[n_beyond - 1]))
    return float(end)


def _count_past_jump(logs: FloatArray, most: int) -> int:
    """Return how many of these descending logarithms lie above a spacing that is too wide."""
    ranks = np.arange(1, len(logs))
    spacings = ranks * -np.diff(logs)
    sums = np.cumsum(spacings)
    ranks = ranks[:most]
    # A cluster of errors inflates the ranks just below it, so its slope is taken further down.
    n_below = np.minimum(np.maximum(_N_NEIGHBOURS, 2 * ranks), (len(logs) - ranks) // 2)
    slopes = (sums[ranks + n_below - 1] - sums[ranks - 1]) / n_below
    # The chances fall with the square of the rank, so that their sum stays small.
    widest = slopes * _widest_ratio(_FALSE_ALARM / ranks**2, n_below)
    is_jump = spacings[ranks - 1] > np.maximum(widest, ranks * np.log(_LEAST_JUMP))
    return int(ranks[is_jump].max(initial=0))


def _count_in_cluster(sizes: FloatArray, most: int) -> int:
    """Return how many of these descending sizes lie in or above a cluster.

    A tail thins out, so the band above any size holds fewer than the band below it. Spikes of
    about one height reverse that, even where real extremes fill the space beneath them.
    """
    edges = sizes[:most]
    bands = np.outer([1 / _LEAST_JUMP, 1, _LEAST_JUMP, np.inf], edges)
    below, above, beyond = np.diff(sizes[::-1].searchsorted(bands), axis=0)
    is_cluster = above > _CLUSTER_RATIO * np.maximum(below, beyond)
    is_cluster &= bands[0] > np.median(sizes)  # Around the median the density peaks by nature.
    # The share of both bands that the upper holds in a Pareto tail of index 1, which has no mean.
    share = 1 / (1 + _LEAST_JUMP)
    chances = np.where(is_cluster, bdtrc(above - 1, above + below, share), 1)
    return int(chances.argmin()) + 1 if chances.min(initial=1) < _FALSE_ALARM else 0


def _extend(points: FloatArray) -> float:
    """Return how far the next of these descending points may lie, if their tail is exponential."""
    excesses = _excesses(points, _N_NEIGHBOURS)
    return float(points[0] + excesses.mean() * _widest_ratio(_FALSE_ALARM, len(excesses)))


def _is_light(sizes: FloatArray) -> bool:
    """Return whether the largest sizes vary less than an exponential tail's would."""
    excesses = _excesses(sizes, _N_FOR_SHAPE)
    return len(excesses) >= _N_NEIGHBOURS and bool(excesses.std() < excesses.mean())


def _excesses(points: FloatArray, most: int) -> FloatArray:
    """Return how far the first of these descending points, half at most, lie above the next."""
    count = min(most, len(points) // 2)
    return points[:count] - points[count]


def _widest_ratio(chance: FloatArray | float, count: IntArray | int) -> Any:
    """Return the ratio of an exponential to the mean of `count` others that has this chance."""
    return count * (chance ** (-1 / count) - 1)


def smallest_step(values: FloatArray) -> float:
    """Return the least distance between two different values, or 0 if all are the same."""
    steps = np.diff(np.unique(values))
    return float(steps.min()) if len(steps) else 0.0


def largest_real_error(tracker: Tracker, column: Column, is_series: bool) -> float:
    """Return the largest error that the column's long tail accounts for, or 0 if it has none.

    Marks of events are always taken to have one. A series must show that it rests, is skewed,
    has heavy-tailed errors or has bursts, or else its spikes would pass for a tail.
    """
    is_known = ~np.isnan(column.values) & ~column.is_code
    values = column.values[is_known]
    errors = tracker.errors(column)[is_known]
    sizes = abs(np.nan_to_num(errors))
    if not sizes.any():
        return 0.0
    peaks = np.flatnonzero((sizes == maximum_filter1d(sizes, _PEAK_WIDTH)) & (sizes > 0))
    far_peaks = peaks[sizes[peaks] > THRESHOLD * tracker.usual]
    if _are_bursts(errors, far_peaks, tracker.is_restless):
        peaks = far_peaks  # They have a law of their own, apart from the noise between them.
    elif is_series and tracker.is_restless and not _has_long_tail(errors[~np.isnan(errors)]):
        return 0.0
    if len(peaks) < _FEWEST:
        peaks = np.flatnonzero(sizes)
    # Spread evenly over one step, the errors of whole numbers have no ties and no false jumps.
    heights = sizes[peaks] + np.linspace(0, smallest_step(values), len(peaks))
    end = tail_end(heights, int(np.ceil(_MOST_SPIKES * len(values))), is_strict=is_series)
    if not is_series:
        return end
    # No real error is longer than the way from one end of the values to the other.
    half_range = tail_end(abs(values - np.median(values)), 0, is_strict=True)
    return min(end, 2 * half_range)


def _has_long_tail(errors: FloatArray) -> bool:
    """Return whether errors are skewed or heavy-tailed, by measures that spikes leave alone."""
    low, high = np.multiply(_SHOULDER, robust_size(errors))
    shoulder = np.mean((abs(errors) > low) & (abs(errors) < high))
    # The sides reach to the outer deciles, which a few percent of spikes hardly move.
    shorter, longer = sorted(np.diff(np.quantile(errors, [0.1, 0.5, 0.9])))
    least_skew = max(_LEAST_SKEW, np.exp(_SKEW_NOISE / np.sqrt(len(errors))))
    return bool(shoulder > _SHOULDER_SHARE or longer > shorter * least_skew)


def _are_bursts(errors: FloatArray, peaks: IntArray, is_restless: bool) -> bool:
    """Return whether most of these peaks fade slowly or, in a column that rests, last."""
    peaks = peaks[peaks < len(errors) - 1]
    # A repeat has no error. After a peak it means that all of the peak is left.
    after = np.nan_to_num(errors[peaks + 1] / errors[peaks], nan=1)
    before = np.nan_to_num(errors[peaks - 1] / errors[peaks])
    shares = np.maximum(before, after)
    is_burst = shares > _FADING[0]
    if is_restless:
        is_burst &= shares < _FADING[1]
    return bool(is_burst.sum() >= _FEWEST and is_burst.mean() > 0.5)
