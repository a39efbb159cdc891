"""Telling a season from a trend, and from bursts. The limits were chosen by hand."""

import numpy as np
from scipy.special import fdtrc

from sktpp._utils.arrays import FloatArray
from sktpp.process.calendar.dates import HALF_MONTHS
from sktpp.process.calendar.smoothing import PRIOR_EVENTS, smooth

FEWEST_MONTHS = 24
"""A season can be told from a trend only when it has been seen twice."""
_LEVEL = 1e-3
"""The chance that the test finds a season in noise."""
_EARLY_KNOTS = np.array([0, 1 / 6, 1 / 2])
"""The trend may bend after so many years, as a cohort settles, and then once a year."""
_MOST_KNOTS = 30
_LEAST_VARIANCE = 0.01
"""However many events a month has, the logarithm of its rate is taken to vary by this much."""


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
    logs = np.log((seen[months] + PRIOR_EVENTS) / (means[months] + PRIOR_EVENTS))
    roots = (1 / means[months] + _LEAST_VARIANCE) ** -0.5
    years = (np.arange(len(counts)) / 2 - 0.25 - months[0]) / 12
    trend = _trend_basis(years, (months[-1] - months[0]) / 12)
    plain = (trend[0::2] + trend[1::2])[months] / 2
    seasonal = np.column_stack([plain, np.eye(12)[months % 12, 1:]])
    squares, ranks = [], []
    for design in (plain, seasonal):
        coefs, _, rank, _ = np.linalg.lstsq(design * roots[:, None], logs * roots)
        errors = (logs - design @ coefs) * roots
        squares.append(errors @ errors)
        ranks.append(rank)
    n_gained, n_left = ranks[1] - ranks[0], len(months) - ranks[1]
    if min(n_gained, n_left) < 1:
        return None
    # Months vary by chance at least as Poisson counts do, however well the season fits.
    by_chance = float(np.mean(roots**2 / means[months]))
    noise = max(float(squares[1] / n_left), by_chance)
    statistic = (squares[0] - squares[1]) / n_gained / noise
    # If the rate wanders by more than it cycles, a model's memory follows both, and does it better.
    is_outweighed = (statistic - 1) * noise * 12 / len(months) < noise - by_chance
    if is_outweighed or not fdtrc(n_gained, n_left, statistic) < _LEVEL:
        return None

    expected *= np.exp(trend @ coefs[: trend.shape[1]])
    counts = counts.reshape(-1, HALF_MONTHS)
    expected = expected.reshape(-1, HALF_MONTHS)
    expected = expected * (counts.sum() / expected.sum())
    fitted = expected * counts.sum(axis=0) / (expected.sum(axis=0) + 1e-300)
    spread = np.sum((counts - fitted) ** 2 / (fitted + PRIOR_EVENTS))
    cells = np.sum(fitted / (fitted + PRIOR_EVENTS)) * (1 - 12 / len(months))
    dispersion = max(spread / cells, 1)
    return smooth(counts.sum(axis=0), expected.sum(axis=0), float(dispersion))


def _trend_basis(years: FloatArray, span: float) -> FloatArray:
    """Return the columns of a trend that is straight between its knots."""
    later = np.linspace(1, span, min(max(round(span), 2), _MOST_KNOTS))
    knots = np.append(_EARLY_KNOTS, later)
    return np.column_stack([np.interp(years, knots, column) for column in np.eye(len(knots))])
