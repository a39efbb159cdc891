"""Two numbers that are fitted apart from a network's weights: the pace and the room."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp.base import FittedProcess, Rows, Table
from sktpp.history.rows import CENSORED
from sktpp.neural.numpy_hazard import NumpyHazard
from sktpp.process.row_hazard import RowHazard
from sktpp.process.ticks import integral_until_event

MOST_PACED = 50_000
"""With more rows than this, enough are held out to pin the overall rate to about 1%."""
_TRIAL = 0.06
"""The change in the pace's logarithm that is tried, which is about its usual error."""
_LEAST_RESPONSE = 0.7
"""How far the expected count must follow the pace; for a steady rate it does so in full. Where it
hardly does, as with customers who leave, a change of pace would inflate long forecasts."""


def fit_pace(process: FittedProcess, table: Table, classes: IntArray, weights: FloatArray) -> float:
    """Return the factor by which to speed the hazards up, so that they expect the events seen.

    A few held-out rows choose the epoch, so on a small log the overall rate can be a tenth off.
    This one number is set on all the rows, and kept only if it makes them likelier.
    """

    def totals(measure: Callable[..., FloatArray], pace: float) -> FloatArray:
        """Return the measure's weighted sums as trained, and at this pace."""
        sums = np.zeros(2)
        for rows, own, *seen in process.observe(table, classes):
            hazard = cast(NumpyHazard, own.hazard)
            faster = replace(own, hazard=replace(hazard, scale=hazard.scale / pace))
            sums += [weights[rows] @ measure(each, *seen) for each in (own, faster)]
        return sums

    same, faster = np.log(totals(_expected_events, np.exp(_TRIAL)))
    if not faster - same > _LEAST_RESPONSE * _TRIAL:
        return 1.0
    change = _TRIAL * (np.log(weights @ (classes != CENSORED)) - same) / (faster - same)
    pace = float(np.exp(np.clip(change, -4 * _TRIAL, 4 * _TRIAL)))  # Do not extrapolate far.
    before, after = totals(RowHazard.log_likelihood, pace)
    return pace if after > before else 1.0


def _expected_events(hazard: RowHazard, waits: FloatArray, classes: IntArray) -> FloatArray:
    """Return the mean integral of the rate, up to an event that lies somewhere in its tick."""
    silence, tick = hazard.exposures(waits, classes).T
    return silence + integral_until_event(tick) * (classes != CENSORED)


def fit_room(rows: Rows, step: float) -> float:
    """Return the share of a step in which the rate of the next tick gives ties their chance.

    A smooth rate could not otherwise tell that a clock of days has no ties, or a great many.
    """
    has_event = rows.outcome >= 0
    first = np.rint(rows.elapsed / step) + rows.knows_tick
    last = np.rint(rows.gaps / step)
    integrals = []
    for tick, imagined in ((0, 0.5), (1, 1.0)):  # Without evidence, the share is about a half.
        n_at_risk = np.count_nonzero((first <= tick) & (last >= tick))
        n_events = np.count_nonzero(has_event & (first <= tick) & (last == tick))
        integrals.append(-np.log1p(-(n_events + imagined) / (n_at_risk + 2)))
    return float(min(integrals[0] / integrals[1], 1))
