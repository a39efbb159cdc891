"""Finding cycles in counts of events: each is tested on its repeats, and then smoothed.

Counts are in units of one typical event's weight. Each test measures the noise between repeats of
the cycle, and so is not misled by events that come in bursts. Its limits were chosen by hand.
"""

import math

import numpy as np
from scipy.special import fdtrc

from sktpp._utils.arrays import FloatArray
from sktpp._utils.compilation import compiled
from sktpp.process.calendar.dates import HALF_MONTHS

N_FOLDS = 10
"""The weeks are dealt in turn into so many groups, which serve as the repeats."""
LEVEL = 2e-4
"""The chance that a test finds a weekly cycle in noise. Large bursts raise it several times."""
STRICT_LEVEL = 2e-5
"""The same, for a test that is one of many."""
_SEASON_LEVEL = 1e-3
"""The same for a season, which has few repeats."""
FEWEST_MONTHS = 22
"""A season can be told from a trend only when it has been seen about twice."""
_PRIOR_EVENTS = 0.5
"""A stretch without any event is taken to have had so many, as in Jeffreys's prior."""
_CHANGE = 0.07
"""The prior chance that the rate changes between two slots. From 0.03 to 0.15 do about as well."""
_COARSE_BINS = (6, 24)
"""The day is tested in so many parts: few for a smooth cycle, and more for a sharp one."""
_MOST_OVER_TYPICAL = 2.0
"""A repeat with more than this many times the typical rate counts as if it had no more."""
_EARLY_KNOTS = np.array([0, 1 / 6, 1 / 2])
"""The trend may bend after so many years, as a cohort settles, and then once a year."""
_MOST_KNOTS = 30
_LEAST_VARIANCE = 0.01
"""However many events a month has, the logarithm of its rate is taken to vary by this much."""


def fit_week(
    counts: FloatArray, exposures: FloatArray, level: float, by_weekday: bool = True
) -> FloatArray | None:
    """Return factors on the rate by weekday and slot, or None if the counts need none.

    Both arrays have the shape ``(N_FOLDS, 7, slots a day)``. If `by_weekday`, a day may have hours
    of its own.
    """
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
    is_found = days is not None or hours is not None
    for day in range(7 * by_weekday):
        own = _fit_cycle(counts[:, day], exposures[:, day] * factors[day], STRICT_LEVEL)
        if own is not None:
            factors[day] *= own
            is_found = True
    return factors if is_found else None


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
    return smooth(counts.sum(axis=0) / dispersion, expected.sum(axis=0) / dispersion)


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
            null_noise += (seen[row, run] - fitted) ** 2 / (means[row, run] + _PRIOR_EVENTS)
            null_cells += means[row, run] / (means[row, run] + _PRIOR_EVENTS)
            noise += (seen[row, run] - fitted) ** 2 / (fitted + _PRIOR_EVENTS)
            cells += fitted / (fitted + _PRIOR_EVENTS)
    if n_runs < 2 or n_rows < 2:
        return 1.0, 1.0, 0.0, 1.0
    free = (1 - 1 / n_runs) * (1 - 1 / n_rows)
    statistic = deviance / (n_runs - 1) / max(null_noise / (null_cells * free), 1.0)
    return n_runs - 1.0, (n_runs - 1.0) * (n_rows - 1), statistic, max(noise / (cells * free), 1.0)


@compiled
def smooth(counts: FloatArray, expected: FloatArray) -> FloatArray:
    """Return each bin's ratio of the two, averaged over all ways to merge neighbouring bins.

    This is the posterior mean of a product partition model, with a gamma prior on each stretch's
    ratio. It keeps a sharp edge sharp, and turns a noisy slope into a smooth one.
    """
    size = len(counts)
    prior = _PRIOR_EVENTS
    cost = np.log(_CHANGE / (1 - _CHANGE)) + prior * np.log(prior) - math.lgamma(prior)
    evidence, ratios = np.empty((size, size + 1)), np.empty((size, size + 1))
    for first in range(size):
        shape = rate = prior
        for stop in range(first + 1, size + 1):
            shape += counts[stop - 1]
            rate += expected[stop - 1]
            evidence[first, stop] = cost + math.lgamma(shape) - shape * np.log(rate)
            ratios[first, stop] = shape / rate
    # The log evidence of all that comes before each edge, and of all that follows it.
    before, after = np.zeros(size + 1), np.zeros(size + 1)
    for stop in range(1, size + 1):
        before[stop] = _log_sum(before[:stop], evidence[:stop, stop])
        first = size - stop
        after[first] = _log_sum(after[first + 1 :], evidence[first, first + 1 :])
    result = np.zeros(size)
    for first in range(size):
        reaching = 0.0
        for stop in range(size, first, -1):
            exponent = before[first] + evidence[first, stop] + after[stop] - before[size]
            reaching += np.exp(exponent) * ratios[first, stop] if exponent > -60 else 0.0
            result[stop - 1] += reaching
    return result


@compiled
def _log_sum(one: FloatArray, other: FloatArray) -> float:
    """Return ``log(sum(exp(one + other)))``."""
    top = -np.inf
    for index in range(len(one)):
        top = max(top, one[index] + other[index])
    total = 0.0
    for index in range(len(one)):
        exponent = one[index] + other[index] - top
        total += np.exp(exponent) if exponent > -40 else 0.0
    return top + np.log(total)


def fit_year(counts: FloatArray, exposures: FloatArray) -> FloatArray | None:
    """Return factors on the rate by half-month, or None if a trend explains the counts as well.

    The arrays run over consecutive half-months, from the start of a year.
    """
    expected: FloatArray = exposures * (counts.sum() / exposures.sum())
    seen, means = (each.reshape(-1, 2).sum(axis=1) for each in (counts, expected))
    # A month that was hardly watched, as at the ends of the log, says nothing.
    months = np.flatnonzero(means > 0.05 * np.median(means[means > 0]))
    if len(months) < FEWEST_MONTHS:
        return None
    # Least squares on the logarithms lets no single burst pass for a season.
    logs = np.log((seen[months] + _PRIOR_EVENTS) / (means[months] + _PRIOR_EVENTS))
    roots = (1 / means[months] + _LEAST_VARIANCE) ** -0.5
    years = (np.arange(len(counts)) / 2 - 0.25 - months[0]) / 12
    trend = _trend_basis(years, (months[-1] - months[0]) / 12)
    plain = (trend[0::2] + trend[1::2])[months] / 2
    seasonal = np.column_stack([plain, np.eye(12)[months % 12, 1:]])
    squares, ranks = [], []
    for design in (plain, seasonal):
        coefs, _, rank, _ = np.linalg.lstsq(design * roots[:, None], logs * roots)
        squares.append(np.sum(((logs - design @ coefs) * roots) ** 2))
        ranks.append(rank)
    n_gained, n_left = ranks[1] - ranks[0], len(months) - ranks[1]
    if min(n_gained, n_left) < 1:
        return None
    # Months vary by chance at least as Poisson counts do, however well the season fits.
    least_noise = np.mean(roots**2 / means[months])
    statistic = (squares[0] - squares[1]) / n_gained / max(squares[1] / n_left, least_noise)
    if not fdtrc(n_gained, n_left, statistic) < _SEASON_LEVEL:
        return None

    expected *= np.exp(trend @ coefs[: trend.shape[1]])
    counts = counts.reshape(-1, HALF_MONTHS)
    expected = expected.reshape(-1, HALF_MONTHS)
    expected = expected * (counts.sum() / expected.sum())
    fitted = expected * counts.sum(axis=0) / (expected.sum(axis=0) + 1e-300)
    noise = np.sum((counts - fitted) ** 2 / (fitted + _PRIOR_EVENTS))
    cells = np.sum(fitted / (fitted + _PRIOR_EVENTS)) * (1 - 12 / len(months))
    dispersion = max(noise / cells, 1)
    return smooth(counts.sum(axis=0) / dispersion, expected.sum(axis=0) / dispersion)


def _trend_basis(years: FloatArray, span: float) -> FloatArray:
    """Return the columns of a trend that is straight between its knots."""
    later = np.linspace(1, span, min(max(round(span), 2), _MOST_KNOTS))
    knots = np.append(_EARLY_KNOTS, later)
    return np.column_stack([np.interp(years, knots, column) for column in np.eye(len(knots))])
