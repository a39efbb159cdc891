"""Choosing how closely the wait after each type follows the calendar, for a model of the gaps.

Events may gather in office hours only because cases begin there, and a timer runs through the
night. So each choice is tried on a histogram of the gaps, which stands in for the model.
"""

from dataclasses import replace

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp.process.calendar.model import Calendar
from sktpp.process.calendar.tally import Tally
from sktpp.process.calendar.timeline import Timeline
from sktpp.process.calendar.week import STRICT_LEVEL, fit_week
from sktpp.process.histogram import histogram_log_likelihood
from sktpp.process.table import Table

_MOST_TRACKS = 12
"""Only the types that so many of the commonest waits follow may have tracks of their own."""
_FEWEST_EVENTS = 50
_MOST_ROWS = 30_000
"""The choices are tried on a sample of so many rows."""
_MOST_BINS = 32
_MARGIN = 8.0
"""By how much log-likelihood a choice must beat the usual one. Less is the bins' noise."""
_POWERS = (1.0, 0.5, 0.0)
"""The speeds are tried to these powers: as they were counted, softened, and even."""


def choose_tracks(
    calendar: Calendar,
    timeline: Timeline,
    slots: IntArray,
    table: Table,
    classes: IntArray,
    weights: FloatArray,
) -> Calendar:
    """Return the calendar with the tracks that suit the rows, and its season only if that does.

    `timeline` has the same speeds, with even ones in place of a cycle that was not found. `slots`
    are the rows' events' on it.
    """
    last_types = timeline.vocabulary.last_types(table.rows)
    counts = np.bincount(last_types, weights * (classes >= 0), len(timeline.vocabulary.types) + 1)
    common = np.argsort(-counts, kind="stable")[:_MOST_TRACKS]
    common = common[counts[common] >= _FEWEST_EVENTS]
    group_of_type = np.zeros(len(counts), np.int32)  # Group 0 has all the other types.
    group_of_type[common] = 1 + np.arange(len(common))
    groups = group_of_type[last_types]
    sample = slice(None, None, len(groups) // _MOST_ROWS + 1)
    part = table[sample]
    members = [np.flatnonzero(groups[sample] == group) for group in range(len(common) + 1)]

    def scores(**changes: FloatArray | None) -> FloatArray:
        """Return each group's log-likelihood, if it has its own track of a changed calendar."""
        tried = replace(timeline.calendar, tracks=group_of_type, **changes)  # type: ignore[arg-type]
        if tried.week is None or len(tried.week) == 1:
            tried = replace(tried, tracks=None)
        spans = replace(part, timeline=replace(timeline, calendar=tried)).spans(classes[sample])
        parts = [(spans[rows], weights[sample][rows]) for rows in members]
        return np.array(
            [
                histogram_log_likelihood(*each, _MOST_BINS) if each[0].has_event.any() else 0
                for each in parts
            ]
        )

    if calendar.year is not None and scores(year=None).sum() > scores().sum() + _MARGIN:
        calendar = replace(calendar, year=None)
    if timeline.calendar.week is None:
        return calendar
    pooled = timeline.calendar.week[0]
    own = _own_weeks(timeline, Tally.of(table.rows, table.ticks, weights, groups), slots)
    if calendar.week is None and np.all(own == pooled):
        return calendar

    options = [np.tile(pooled**power, (len(own), 1)) for power in _POWERS]
    options += [own**power for power in _POWERS if power and np.any(own != pooled)]
    options = [each / each.mean(axis=1, keepdims=True) for each in options]
    found = np.array([scores(week=each, year=calendar.year) for each in options])
    usual = _best(found[: len(_POWERS)].sum(axis=1), 0)
    chosen = [usual, *(_best(column, usual) for column in found.T[1:])]
    weeks = np.array([options[choice][group] for group, choice in enumerate(chosen)])
    if np.all(weeks == weeks[0]):
        return replace(calendar, week=weeks[:1] if np.ptp(weeks) else None)
    return replace(calendar, week=weeks, tracks=group_of_type)


def _own_weeks(timeline: Timeline, tally: Tally, slots: IntArray) -> FloatArray:
    """Return the speeds that each group's own counts show; where they are alike, everyone's."""
    pooled = timeline.tables[2][0, :-1, 0]
    counts, exposures = tally.count_by_slot(timeline, slots), tally.exposures(timeline)[1]
    weeks = np.tile(pooled, (tally.n_groups, 1))
    for group in range(1, tally.n_groups):
        factors = fit_week(counts[group], exposures[group] * pooled.reshape(7, -1), STRICT_LEVEL)
        if factors is not None:
            weeks[group] *= factors.ravel()
    return weeks


def _best(scores: FloatArray, usual: int) -> int:
    return int(scores.argmax()) if scores.max() > scores[usual] + _MARGIN else usual
