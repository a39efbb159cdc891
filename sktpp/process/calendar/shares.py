"""Learning the calendars of single classes, as factors on their shares of the rate."""

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray, sum_by
from sktpp.process.calendar.smoothing import smooth
from sktpp.process.calendar.week import N_FOLDS, STRICT_LEVEL, fit_week

_MOST_TESTED = 64
"""Only the commonest classes are tested."""
_FEWEST_EVENTS = 15
_MOST_CALENDARS = 16
"""Each calendar costs a Hawkes fit a number for each row."""
_N_ROUNDS = 12
"""Each round fits every class's factors given the others'."""


def testable(counts: FloatArray) -> IntArray:
    """Return the classes that have enough events to be tested, the commonest first."""
    order = np.argsort(-counts, kind="stable")[:_MOST_TESTED]
    return order[counts[order] >= _FEWEST_EVENTS]


def fit_shares(
    cells: IntArray, counts: FloatArray, shares: FloatArray, n_blocks: int
) -> FloatArray | None:
    """Return factors by block and class that turn the expected `shares` into those of `counts`.

    Both have a row for each of `cells`, which are blocks in a period of `N_FOLDS` weeks. The last
    column pools the classes that are not to be tested. Returns None if no class needs factors.
    """

    def by_cell(values: FloatArray) -> FloatArray:
        return sum_by(cells, values, N_FOLDS * n_blocks).reshape(N_FOLDS, 7, -1)

    totals = counts.sum(axis=1)
    own = []
    for column in range(counts.shape[1] - 1):
        seen, expected = by_cell(counts[:, column]), by_cell(totals * shares[:, column])
        if fit_week(seen, expected, STRICT_LEVEL, by_weekday=False) is not None:
            own.append(column)
    own = own[:_MOST_CALENDARS]
    if not own:
        return None

    blocks = cells % n_blocks
    hours, days = np.ones((counts.shape[1], n_blocks // 7)), np.ones((counts.shape[1], 7))
    factors = np.ones((n_blocks, counts.shape[1]))
    norms = shares.sum(axis=1)
    seen_by_class = {column: by_cell(counts[:, column]).sum(axis=0) for column in own}
    for column in own * _N_ROUNDS:
        seen = seen_by_class[column]
        expected = by_cell(totals * shares[:, column] / norms).sum(axis=0)
        hours[column] = _smooth_ratio(seen.sum(axis=0), days[column] @ expected)
        days[column] = _smooth_ratio(seen.sum(axis=1), expected @ hours[column])
        new = np.outer(days[column], hours[column]).ravel()
        norms = np.maximum(norms + shares[:, column] * (new - factors[:, column])[blocks], 1e-12)
        factors[:, column] = new
    return factors


def _smooth_ratio(counts: FloatArray, expected: FloatArray) -> FloatArray:
    scale = counts.sum() / expected.sum()
    return scale * smooth(counts, expected * scale, 1.0)
