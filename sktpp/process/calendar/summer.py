"""Finding summer time in a log whose clock has none, as one that is kept in UTC.

The office then seems to open an hour earlier for half of the year.
"""

import numpy as np
from scipy.special import xlogy

from sktpp._utils.arrays import FloatArray, IntArray, sum_by
from sktpp.process.calendar.dates import summer_changes, years_around

_ZONES = ("Europe/Berlin", "America/New_York", "Australia/Sydney")
"""Between them, these change their clocks on the dates of nearly all who do."""
_HOURS = (1, -1, 2, -2)
"""Times that were converted in the wrong direction, or twice, are off by the others."""
_LEAST_GAIN = 25.0
"""The log-likelihood that a shift must gain, which chance does not give."""
_LEAST_EXPLAINED = 0.5
"""It must also explain this share of all the difference in hours between summer and winter."""


def find_summer(
    days: FloatArray, slots: IntArray, weights: FloatArray, n_slots: int
) -> tuple[str, float] | None:
    """Return a zone in whose summers the events' hours are shifted, and by how many days.

    Each event has its time in days and its slot, of `n_slots` a day.
    """
    per_hour = n_slots // 24
    best, found = _LEAST_GAIN, None
    for zone in _ZONES:
        changes, is_summer = summer_changes(zone, years_around(days))
        cells = is_summer[changes.searchsorted(days) - 1] * n_slots + slots
        winter, summer = sum_by(cells, weights, 2 * n_slots).reshape(2, -1)
        shifts = per_hour * np.array([0, *_HOURS])
        shifted = summer.take(np.arange(n_slots) - shifts[:, None], mode="wrap")
        scores = _log_likelihood(np.vstack([winter + shifted, winter, summer]))
        gains, apart = scores[1:-2] - scores[0], scores[-2:].sum() - scores[0]
        if gains.max() > max(best, _LEAST_EXPLAINED * apart):
            best, found = gains.max(), (zone, _HOURS[gains.argmax()] / 24)
    return found


def _log_likelihood(counts: FloatArray) -> FloatArray:
    """Return that of each row of counts, under its own shares."""
    totals = counts.sum(axis=1)
    return xlogy(counts, counts).sum(axis=1) - xlogy(totals, totals)
