"""Whether a process changes over the span of its log, and where in that span a date lies."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtrc, xlogy

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.storage import Stored
from sktpp.history.rows import Rows

N_PERIODS = 32
"""The span is cut into so many periods, each with as many rows. On validation folds of process
logs, 12 suited the small ones and 64 the large."""
_N_COMPARED = 4
"""The test compares so many runs of those."""
_MOST_LABELS = 12
"""It tells so many of the commonest contexts, and outcomes, from the rest."""
_LEVEL = 1e-6
"""The chance that it finds a change in independent events. Bursts raise that, so it is low."""
_LEAST_GAIN = 0.01
"""A change must also be worth so much log-likelihood an event."""


@dataclass(frozen=True, eq=False)
class Drift(Stored):
    """The periods of the training span."""

    knots: FloatArray
    """Their limits, in whole days on the wall clock."""
    changes_waits: bool
    """Whether the date may act on waits too, and not just on what comes next."""

    @classmethod
    def learn(cls, rows: Rows, last_types: IntArray, classes: IntArray) -> Self | None:
        """Return the drift of rows on a clock of dates, or None if they show none."""
        store = rows.store
        days = store.clock.wall_days(rows.origin)
        knots = np.unique(np.rint(np.quantile(days, np.linspace(0, 1, N_PERIODS + 1))))
        if len(knots) <= _N_COMPARED:
            return None
        periods = (cls(knots, False).places(days) * _N_COMPARED).astype(np.intp)
        periods = periods.clip(max=_N_COMPARED - 1)
        events = np.flatnonzero(classes >= 0)
        outcomes = [classes[events], *store.attributes[rows.outcome[events]].T + 1]
        changes = any(_differs(last_types[events], each, periods[events]) for each in outcomes)
        changes_waits = False
        if _holds_open_cases(rows):
            gaps = rows.gaps
            middle = np.median(gaps[events])
            # Rows that could not have been watched for that long would make late waits look short.
            is_fair = store.clock.between(rows.origin, rows.until.max()) > middle
            known = np.flatnonzero(
                is_fair & (rows.elapsed == 0) & ((classes >= 0) | (gaps > middle))
            )
            is_long = (gaps[known] > middle).astype(np.intp)
            changes_waits = _differs(last_types[known], is_long, periods[known])
        return cls(knots, changes_waits) if changes or changes_waits else None

    def places(self, days: FloatArray) -> FloatArray:
        """Return where dates lie in the span, from 0 to 1. One outside it counts as its end."""
        return np.interp(days, self.knots, np.linspace(0, 1, len(self.knots)))


def _holds_open_cases(rows: Rows) -> bool:
    """Return whether the log has cases that were still waiting when watching stopped.

    In a log of finished cases alone, the late ones are there only because they were quick.
    """
    is_waiting = (rows.outcome < 0) & (rows.until == rows.until.max()) & (rows.until > rows.cutoff)
    return bool(rows.store.schema.terminal) and bool(is_waiting.any())


def _commonest(codes: IntArray) -> IntArray:
    ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return ranks.clip(max=_MOST_LABELS)[codes]


def _differs(contexts: IntArray, outcomes: IntArray, periods: IntArray) -> bool:
    """Test whether the outcomes' shares, in each context, differ between the periods."""
    if not len(periods):
        return False
    shape = _MOST_LABELS + 1, _MOST_LABELS + 1, _N_COMPARED
    cells = np.ravel_multi_index((_commonest(contexts), _commonest(outcomes), periods), shape)
    counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    by_outcome, by_period = counts.sum(axis=2), counts.sum(axis=1)
    totals = counts.sum(axis=(1, 2))
    gain = sum(
        sign * xlogy(each, each).sum()
        for sign, each in ((1, counts), (-1, by_outcome), (-1, by_period), (1, totals))
    )
    n_outcomes, n_periods = (np.count_nonzero(each, axis=1) for each in (by_outcome, by_period))
    freedom = (n_outcomes - 1).clip(0) @ (n_periods - 1).clip(0)
    is_large = gain - freedom / 2 > _LEAST_GAIN * len(periods)
    return bool(freedom and is_large and chdtrc(freedom, 2 * gain) < _LEVEL)
