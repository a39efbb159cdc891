"""How far a column's real extremes lie from what a tracker expects."""

import numpy as np
from scipy.ndimage import maximum_filter1d

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp.preprocessing.surprise import THRESHOLD, Column, Tracker, robust_size
from sktpp.preprocessing.tails import FEWEST, is_skewed, smallest_step, tail_end

_SHOULDER = (3.0, 5.0)
_SHOULDER_SHARE = 0.015
"""Errors of 3 to 5 deviations are 0.3% of normal ones, spiked or not. Five times that is heavy."""
_PEAK_WIDTH = 7
"""Errors count only if they are the largest of this many, since one extreme causes several."""
_MOST_SPIKES = 0.05
"""In a long-tailed column, a larger share of far values is a part of the data."""
_FADING = (0.25, 0.9)
"""The share of a burst's peak that is left in the record beside it. A spike has 0, a step 1."""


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
    if len(peaks) < FEWEST:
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
    return bool(shoulder > _SHOULDER_SHARE) or is_skewed(errors)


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
    return bool(is_burst.sum() >= FEWEST and is_burst.mean() > 0.5)
