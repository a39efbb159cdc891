"""Finding hours and weekdays in counts of events: each is tested on its repeats, and smoothed.

Counts are in units of one typical event's weight. Each test measures the noise between repeats of
the cycle, and so is not misled by events that come in bursts. Its limits were chosen by hand.
"""

import numpy as np
from scipy.special import fdtrc

from sktpp._utils.arrays import FloatArray
from sktpp._utils.compilation import compiled
from sktpp.process.calendar.smoothing import PRIOR_EVENTS, smooth

N_FOLDS = 10
"""The weeks are dealt in turn into so many groups, which serve as the repeats."""
LEVEL = 2e-4
"""The chance that a test finds a weekly cycle in noise. Large bursts raise it several times."""
STRICT_LEVEL = 2e-5
"""The same, for a test that is one of many."""
_COARSE_BINS = (6, 24)
"""The day is tested in so many parts: few for a smooth cycle, and more for a sharp one."""
_MOST_OVER_TYPICAL = 2.0
"""A repeat with more than this many times the typical rate counts as if it had no more."""


def fit_week(
    counts: FloatArray, exposures: FloatArray, level: float, by_weekday: bool = True
) -> FloatArray | None:
    """Return factors on the rate by weekday and slot, or None if the counts need none.

    Both arrays have the shape ``(N_FOLDS, 7, slots a day)``. If `by_weekday`, a day may have hours
    of its own.
    """
    factors, is_found = _fit_days_and_hours(counts, exposures, level)
    is_own = np.zeros(7, bool)
    for day in range(7 * by_weekday):
        own = _fit_cycle(counts[:, day], exposures[:, day] * factors[day], STRICT_LEVEL)
        if own is not None:
            factors[day] *= own
            is_own[day] = True
    if is_own.any() and not is_own.all():  # The common hours are those of the other days alone.
        others = ~is_own[:, None]
        common = _fit_days_and_hours(counts * others, exposures * others, level)[0]
        # They keep the level that they had beside the days with hours of their own.
        scale = np.sum(exposures * others * factors) / (np.sum(exposures * others * common) or 1)
        factors[~is_own] = common[~is_own] * (scale or 1)
    return factors if is_found or is_own.any() else None


def _fit_days_and_hours(
    counts: FloatArray, exposures: FloatArray, level: float
) -> tuple[FloatArray, bool]:
    """Return the product of a factor by weekday and one by slot, and whether either was needed."""
    n_slots = counts.shape[2]
    daily = counts.sum(axis=2)
    days = _fit_cycle(daily, exposures.sum(axis=2), level)
    by_day = exposures if days is None else exposures * days[:, None]
    hours = _fit_cycle(counts.reshape(-1, n_slots), by_day.reshape(-1, n_slots), level)
    if hours is not None:  # The first and the last day may lack their busy hours.
        days = _fit_cycle(daily, exposures @ hours, level)
    factors = np.outer(
        np.ones(7) if days is None else days, np.ones(n_slots) if hours is None else hours
    )
    return factors, days is not None or hours is not None


def follow_growth(counts: FloatArray, exposures: FloatArray) -> FloatArray:
    """Return the exposures of a log of fewer than `N_FOLDS` weeks, times its rate's steady growth.

    Quick growth would otherwise pass for a rate that rises from Monday to Sunday. It is measured
    between slots that are a week apart, so no cycle affects it.
    """
    n_slots = counts[0].size
    watched = np.flatnonzero(exposures)
    # The folds form a ring, in which the log begins after the longest unwatched stretch.
    gaps = np.diff(watched, prepend=watched[-1] - counts.size)
    first = watched[gaps.argmax()]
    seen, means = (np.roll(each.ravel(), -first) for each in (counts, exposures))
    pairs = np.flatnonzero((means[:-n_slots] > 0) & (means[n_slots:] > 0))
    if not len(pairs):
        return exposures
    before, after = ((seen[at].sum() + 1) / means[at].sum() for at in (pairs, pairs + n_slots))
    weeks = np.minimum(np.arange(len(means)), counts.size - gaps.max()) / n_slots
    return exposures * np.roll((after / before) ** weeks, first).reshape(counts.shape)


def _fit_cycle(counts: FloatArray, exposures: FloatArray, level: float) -> FloatArray | None:
    """Return a factor for each column, given a row for each repeat; None if they do not differ."""
    n_bins = counts.shape[1]
    if n_bins < 2:
        return None
    counts, expected = _balance(np.ascontiguousarray(counts), np.ascontiguousarray(exposures))
    sizes = [n_bins] if n_bins <= 7 else {min(n_bins, each) for each in _COARSE_BINS}
    tests = [_compare_columns(counts, expected, size) for size in sizes]
    if not any(fdtrc(*test[:3]) < level for test in tests):
        return None
    dispersion = min(test[3] for test in tests)
    return smooth(counts.sum(axis=0), expected.sum(axis=0), dispersion)


@compiled
def _balance(counts: FloatArray, exposures: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the counts, and those expected of each repeat's own rate. Bursts are scaled down."""
    rates = np.zeros(len(counts))
    for row in range(len(counts)):
        exposure = exposures[row].sum()
        rates[row] = counts[row].sum() / exposure if exposure > 0 else 0.0
    active = np.sort(rates[rates > 0])
    most = _MOST_OVER_TYPICAL * active[len(active) // 2] if len(active) else 0.0
    scaled, expected = np.zeros(counts.shape), np.zeros(counts.shape)
    for row in range(len(counts)):
        if rates[row] > 0:
            rate = min(rates[row], most)
            for column in range(counts.shape[1]):
                scaled[row, column] = counts[row, column] * (rate / rates[row])
                expected[row, column] = exposures[row, column] * rate
    return scaled, expected


@compiled
def _compare_columns(
    counts: FloatArray, expected: FloatArray, size: int
) -> tuple[float, float, float, float]:
    """Test whether `size` runs of columns differ in rate, by more than the rows disagree.

    Returns the two degrees of freedom, the F statistic, and the variance of a count over its mean.
    """
    seen, means = np.zeros((len(counts), size)), np.zeros((len(counts), size))
    for column in range(counts.shape[1]):
        run = column * size // counts.shape[1]
        for row in range(len(counts)):
            seen[row, run] += counts[row, column]
            means[row, run] += expected[row, column]
    deviance = null_noise = null_cells = noise = cells = 0.0
    n_runs = n_rows = 0
    for row in range(len(counts)):
        n_rows += means[row].sum() > 0
    for run in range(size):
        total, mean = seen[:, run].sum(), means[:, run].sum()
        if mean <= 1e-9:
            continue
        n_runs += 1
        deviance += 2 * (total * np.log(max(total, 1e-300) / mean) - total + mean)
        for row in range(len(counts)):
            # A cell in which next to nothing is expected counts for a fraction of one.
            fitted = means[row, run] * total / mean
            null_noise += (seen[row, run] - fitted) ** 2 / (means[row, run] + PRIOR_EVENTS)
            null_cells += means[row, run] / (means[row, run] + PRIOR_EVENTS)
            noise += (seen[row, run] - fitted) ** 2 / (fitted + PRIOR_EVENTS)
            cells += fitted / (fitted + PRIOR_EVENTS)
    if n_runs < 2 or n_rows < 2:
        return 1.0, 1.0, 0.0, 1.0
    free = (1 - 1 / n_runs) * (1 - 1 / n_rows)
    statistic = deviance / (n_runs - 1) / max(null_noise / (null_cells * free), 1.0)
    return n_runs - 1.0, (n_runs - 1.0) * (n_rows - 1), statistic, max(noise / (cells * free), 1.0)
