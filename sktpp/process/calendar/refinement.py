"""Refitting the classes' calendars to what a fitted model leaves unexplained."""

from dataclasses import replace
from typing import cast

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp.process.calendar.hazard import CalendarHazard
from sktpp.process.calendar.learning import in_events
from sktpp.process.calendar.model import Calendar
from sktpp.process.calendar.shares import fit_shares
from sktpp.process.calendar.week import N_FOLDS
from sktpp.process.fitted import FittedProcess
from sktpp.process.table import Table

_MOST_ROWS = 30_000
"""The factors are fitted on a sample of so many events."""


def refine_shares(
    process: FittedProcess, table: Table, classes: IntArray, weights: FloatArray
) -> Calendar:
    """Return the process's calendar with the factors that its own shares need, if any.

    A type may come at night only because the one before it does, which the model knows already.
    """
    calendar = process.calendar
    if calendar.week is None or calendar.shares is None:
        return calendar
    events = np.flatnonzero(classes >= 0)
    events = events[:: len(events) // _MOST_ROWS + 1]
    classes, weights = classes[events], in_events(weights[events])
    own = np.flatnonzero(np.any(calendar.shares != 1, axis=0))
    columns = np.full(calendar.shares.shape[1], len(own))
    columns[own] = np.arange(len(own))
    pooling = np.eye(len(own) + 1)[columns]

    n_slots, n_blocks = calendar.week.shape[1], len(calendar.shares)
    shares = np.empty((len(events), len(own) + 1))
    slots = np.empty(len(events), np.int64)
    for rows, hazard, waits, seen in process.observe(table[events], classes):
        real = cast(CalendarHazard, hazard.in_real_time)
        amounts, times = real.amounts_in_tick(hazard.times.spans(waits, seen))
        shares[rows] = amounts.sum(axis=1) @ pooling
        slots[rows] = real.clock.locate(times[:, 0], N_FOLDS * n_slots)[2]
    shares /= shares.sum(axis=1, keepdims=True)
    counts = pooling[classes] * weights[:, None]
    factors = fit_shares(slots // (n_slots // n_blocks), counts, shares, n_blocks)
    if factors is not None:
        return replace(calendar, shares=factors[:, columns])
    return replace(calendar, shares=None, week=calendar.week if np.ptp(calendar.week) else None)
