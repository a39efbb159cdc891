"""Learning a calendar from the training rows, before the model that then runs on it."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray, sum_by
from sktpp._utils.messages import preview
from sktpp.history.covariates import CovariateEncoder
from sktpp.process.calendar.dates import HALF_MONTHS, YEAR
from sktpp.process.calendar.model import Calendar, with_blank_line
from sktpp.process.calendar.pieces import NO_HALF_MONTH
from sktpp.process.calendar.schedule import fit_effects
from sktpp.process.calendar.season import FEWEST_MONTHS, fit_year
from sktpp.process.calendar.shares import fit_shares, testable
from sktpp.process.calendar.summer import find_summer
from sktpp.process.calendar.tally import Tally
from sktpp.process.calendar.timeline import Timeline
from sktpp.process.calendar.tracks import choose_tracks
from sktpp.process.calendar.week import LEVEL, N_FOLDS, fit_week, follow_growth
from sktpp.process.table import Table
from sktpp.process.vocabulary import Vocabulary

_MOST_SLOTS = 96
"""A day has no finer slots than quarters of an hour."""
_HOURS = 24
_MOST_SAMPLED = 20_000
"""So many events are enough to show summer time."""
_N_ROUNDS = 4
"""The schedule and the cycles are fitted in turn so many times, each given the other."""


@dataclass(frozen=True)
class CalendarLearner:
    """Sorted training rows, their classes and weights."""

    table: Table
    classes: IntArray
    weights: FloatArray
    vocabulary: Vocabulary

    def learn(self, wants_cycles: bool, learns_gaps: bool) -> Calendar:
        """Learn the schedule's effect and, if wanted, the cycles that the rows support."""
        blank = self._blank_calendar() if wants_cycles else Calendar()
        timeline = self._timeline(blank)
        has_schedule = timeline.store.schedule is not None
        if not (blank.has_cycles or has_schedule):
            return blank
        places = self._tally.locate_events(timeline)
        summer = self._find_summer(timeline, places[2])
        if summer is not None:
            timeline = _changed(timeline, summer=summer)
            places = self._tally.locate_events(timeline)
        week = year = None
        # The schedule goes first, so it gets the credit for what either could explain.
        for _ in range(_N_ROUNDS if has_schedule and blank.has_cycles else 1):
            if has_schedule:
                timeline = self._with_schedule(timeline, places)
            if blank.week is not None:
                week = self._fit_week(timeline, places[2])
                timeline = _changed(timeline, week=blank.week if week is None else week)
            if blank.year is not None:
                year = self._fit_year(_changed(timeline, year=blank.year), places[0])
                timeline = _changed(timeline, year=blank.year if year is None else year)

        calendar = replace(timeline.calendar, week=week, year=year)
        if learns_gaps and blank.has_cycles:
            rows = self.table, self.classes, self._weights
            calendar = choose_tracks(calendar, timeline, places[2], *rows)
        shares = None if blank.week is None else self._fit_shares(places[2], blank.week.shape[1])
        if shares is not None and calendar.week is None:
            calendar = replace(calendar, week=blank.week)
        return replace(calendar, shares=shares)

    @cached_property
    def _weights(self) -> FloatArray:
        return in_events(self.weights)

    @cached_property
    def _tally(self) -> Tally:
        return Tally.of(self.table.rows, self.table.ticks, self._weights, None)

    @cached_property
    def _n_days(self) -> float:
        rows = self.table.rows
        clock = rows.store.clock
        return float(clock.between(rows.cutoff.min(), rows.until.max())) * clock.unit_in_days

    def _timeline(self, calendar: Calendar) -> Timeline:
        return Timeline(calendar, self.table.rows.store, self.table.ticks, self.vocabulary)

    def _blank_calendar(self) -> Calendar:
        """Return a calendar with even speeds for each cycle that the rows could show."""
        rows = self.table.rows
        clock = rows.store.clock
        step = self.table.ticks.step * clock.unit_in_days
        ticks_a_day = 1 / step if step else np.inf
        n_slots, phase = _MOST_SLOTS, 0.0
        if ticks_a_day < _MOST_SLOTS + 0.5:
            is_whole = abs(ticks_a_day - round(ticks_a_day)) < 1e-6
            n_slots = round(ticks_a_day) if is_whole else int(ticks_a_day > 1)
            if is_whole:
                second = round(clock.wall_days(rows.until[:1]).item() % 1 * 86_400)
                phase = second % (86_400 / n_slots) / 86_400
        has_years = self._n_days >= (FEWEST_MONTHS - 0.5) / 12 * YEAR
        week = np.ones((1, 7 * n_slots)) if n_slots else None
        return Calendar(week, year=np.ones(HALF_MONTHS) if has_years else None, phase=phase)

    def _find_summer(self, timeline: Timeline, slots: IntArray) -> tuple[str, float] | None:
        week, clock, events = timeline.calendar.week, timeline.store.clock, self._tally.events
        has_hours = week is not None and week.shape[1] % (7 * _HOURS) == 0
        if week is None or not has_hours or clock.zone_may_change:
            return None
        n_slots = week.shape[1] // 7
        some = slice(None, None, len(slots) // _MOST_SAMPLED + 1)
        days = events.starts[some] * clock.unit_in_days
        return find_summer(days, slots[some] % n_slots, events.weights[some], n_slots)

    def _fit_week(self, timeline: Timeline, slots: IntArray) -> FloatArray | None:
        counts = self._tally.count_by_slot(timeline, slots)
        exposures = self._tally.exposures(timeline)[1][0]
        if self._n_days < 7 * (N_FOLDS - 1) and exposures.any():
            exposures = follow_growth(counts[0], exposures)
        factors = fit_week(counts[0], exposures, LEVEL)
        return None if factors is None else factors.reshape(1, -1) / factors.mean()

    def _fit_year(self, timeline: Timeline, pieces: IntArray) -> FloatArray | None:
        numbers = timeline.pieces.half_months
        counts = sum_by(pieces, self._tally.events.weights, len(numbers))
        exposures, _ = self._tally.exposures(timeline)
        used = np.flatnonzero((numbers != NO_HALF_MONTH) & (exposures > 0))
        if not len(used):
            return None
        cells = numbers[used] - numbers[used[0]] // HALF_MONTHS * HALF_MONTHS
        size = (cells[-1] // HALF_MONTHS + 1) * HALF_MONTHS
        factors = fit_year(*(sum_by(cells, each[used], size) for each in (counts, exposures)))
        return None if factors is None else factors / factors.mean()

    def _with_schedule(self, timeline: Timeline, places: IntArray) -> Timeline:
        """Fit the schedule's effect, given the timeline's cycles."""
        schedule, pieces = timeline.store.schedule, timeline.pieces
        assert schedule is not None
        is_first_round = timeline.calendar.encoder is None
        exposures, _ = self._tally.exposures(_changed(timeline, encoder=None))
        weights = self._tally.events.weights
        counts = sum_by(places[0 if schedule.is_shared else 1], weights, len(exposures))
        used = np.flatnonzero(pieces.take_schedule(timeline.store) & (exposures + counts > 0))
        lines = with_blank_line(schedule.values).iloc[pieces.lines[used]]
        encoder = timeline.calendar.encoder or CovariateEncoder(dict(lines.items()))
        if is_first_round and (unchanging := lines.columns[lines.nunique(dropna=False) < 2]).size:
            warnings.warn(
                f"The schedule's {preview(unchanging)} took fewer than two values while the "
                "training rows were watched, so a change in it will have no effect.",
                stacklevel=2,
            )
        runs = np.unique(pieces.owners[used], return_inverse=True)[1]
        coefs = fit_effects(encoder.encode(lines), counts[used], exposures[used], runs)
        return _changed(timeline, encoder=encoder, coefs=coefs)

    def _fit_shares(self, slots: IntArray, n_slots: int) -> FloatArray | None:
        """Return factors for the classes whose events come at other times than the rest's."""
        totals = self.vocabulary.counts
        if np.count_nonzero(totals) < 2:
            return None
        tested = testable(totals * (self._weights[0] / self.weights[0]))
        columns = np.full(len(totals) + 2, len(tested))  # The codes below 0 take the last places.
        columns[tested] = np.arange(len(tested))
        n_blocks = 7 * _HOURS if n_slots % (7 * _HOURS) == 0 else n_slots
        shape = N_FOLDS * n_blocks, len(tested) + 1
        cells = slots // (n_slots // n_blocks) * shape[1] + columns[self.classes]
        counts = sum_by(cells, self._tally.events.weights, shape[0] * shape[1]).reshape(shape)
        shares = np.broadcast_to(counts.sum(axis=0) / counts.sum(), shape)
        factors = fit_shares(np.arange(shape[0]), counts, shares, n_blocks)
        return None if factors is None else factors[:, columns[:-2]]


def in_events(weights: FloatArray) -> FloatArray:
    """Return weights in units of a typical one, in which their sums vary as counts do."""
    return weights * (weights.sum() / (weights @ weights))


def _changed(timeline: Timeline, **changes: object) -> Timeline:
    return replace(timeline, calendar=replace(timeline.calendar, **changes))  # type: ignore[arg-type]
