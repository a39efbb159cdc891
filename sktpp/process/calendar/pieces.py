"""Cutting time where a pause, a line of the schedule, a half-month or a zone's offset begins."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sktpp._utils.arrays import Array, BoolArray, FloatArray, IntArray, take_or
from sktpp._utils.ragged import last_where
from sktpp.history.clock import Clock
from sktpp.history.store import Store
from sktpp.history.timetable import EVERYONE, Timetable
from sktpp.process.calendar.dates import half_months, summer_changes, years_around, zone_offsets
from sktpp.process.calendar.model import Calendar

YEARS_AHEAD = 30
"""Seasons and changes of the clocks are followed for so long after a table's last time."""
NO_HALF_MONTH = np.iinfo(np.int64).min
_OTHERS = np.iinfo(np.int32).max
"""Owns the run of the sequences that have no pauses or schedule of their own."""
_SLACK = 1e-4
"""A time that is this many steps past a tick, as a rounded one may be, is still at it."""
_FEWEST_TICKS = 10
"""A line of the schedule that holds for so many ticks may lose a part of one."""
_FINEST_STEP = 1e-12
"""Floats cannot place a time on a grid whose step is a smaller share of it."""


class _Changes(NamedTuple):
    """For which sequence, when, and to what one thing changes."""

    sequences: IntArray = np.zeros(0, np.int64)
    moments: FloatArray = np.zeros(0)
    values: Array = np.zeros(0, np.int64)


class _Dates(NamedTuple):
    """All that settles when a calendar's half-months and offsets begin."""

    clock: Clock
    years: range
    has_year: bool
    phase: float
    summer: tuple[str, float] | None


@dataclass(frozen=True)
class Pieces:
    """Stretches in which none of those changes, in runs that each cover all time.

    The first run is shared by all sequences. Then each one with pauses or a schedule of its own has
    a run, and all others share the last.
    """

    owners: IntArray
    """Each piece's sequence, in rising order."""
    ends: FloatArray
    """As `Clock.moments`."""
    is_paused: BoolArray
    lines: IntArray
    """The schedule's line, or -1."""
    half_months: IntArray
    """Counted from 1970, or `NO_HALF_MONTH`."""
    offsets: FloatArray
    """How many days the wall clock is ahead of the stamps."""

    @property
    def n_shared(self) -> int:
        """The length of the first run."""
        return int(self.owners.searchsorted(EVERYONE, "right"))

    def own_runs(self, n_sequences: int) -> IntArray:
        """Return each sequence's first and past-the-last piece."""
        runs = np.tile([len(self.owners) - 1, len(self.owners)], (n_sequences, 1))
        owners = self.owners[self.n_shared : -1]
        for column, side in enumerate(("left", "right")):
            runs[owners, column] = self.owners.searchsorted(owners, side)  # type: ignore[call-overload]
        return runs

    def take_schedule(self, store: Store) -> BoolArray:
        """Return which pieces are in the runs on which the store's schedule acts."""
        return (self.owners == EVERYONE) == (store.schedule is None or store.schedule.is_shared)


def cut_time(store: Store, step: float, calendar: Calendar) -> Pieces:
    """Return the pieces of a store's time, on a clock whose timestamps are `step` apart."""
    dates = None
    if calendar.has_cycles:
        span = np.array([store.starts.min(), store.ends.max()]) / store.clock.day
        years = years_around(span, YEARS_AHEAD)
        has_year = calendar.year is not None
        dates = _Dates(store.clock, years, has_year, calendar.phase, calendar.summer)
    if store.pauses is None and store.schedule is None:
        return _cut_by_dates(dates)
    return store.remember(("pieces", step, dates), lambda: _cut_by_all(store, step, dates))


@lru_cache(maxsize=16)
def _cut_by_dates(dates: _Dates | None) -> Pieces:
    return _join(_Changes(), _Changes(), *_date_changes(dates))


def _cut_by_all(store: Store, step: float, dates: _Dates | None) -> Pieces:
    pauses = lines = _Changes()
    if store.pauses is not None:
        changes = store.pauses.values["change"].to_numpy()
        pauses = _Changes(store.pauses.sequences, _pause_ticks(store, store.pauses, step), changes)
    if store.schedule is not None:
        times = _line_ticks(store, store.schedule, step)
        lines = _Changes(store.schedule.sequences, times, np.arange(len(times)))
    return _join(pauses, lines, *_date_changes(dates))


def _on_ticks(store: Store, timetable: Timetable, step: float) -> tuple[FloatArray, BoolArray]:
    """Return the first timestamp at or after each line's time, and whether that is later."""
    moments = store.clock.moments(timetable.times)
    anchor = store.starts[0] / store.clock.stamps_per_unit
    if step <= _FINEST_STEP * abs(anchor):
        return moments, np.zeros(len(moments), bool)
    steps = (moments - anchor) / step
    whole = np.ceil(steps - _SLACK)
    return anchor + whole * step, whole > steps + _SLACK


def _pause_ticks(store: Store, pauses: Timetable, step: float) -> FloatArray:
    """Return when the pauses start and end, so that each takes the timestamps within it.

    Rounding down may have moved a record into a pause's last tick, which then stays open.
    """
    moments, is_moved = _on_ticks(store, pauses, step)
    ends = np.flatnonzero(is_moved & (pauses.values["change"].to_numpy() < 0))
    if len(ends):
        ticks = np.rint((store.times / store.clock.stamps_per_unit - moments[0]) / step)
        last = np.rint((moments[ends] - moments[0]) / step) - 1
        near = np.flatnonzero(np.isin(ticks, last))
        owners = np.append(store.sequence_of(near), np.full(len(near), EVERYONE))
        records = pd.MultiIndex.from_arrays([owners, np.tile(ticks[near], 2)])
        moments[ends] -= step * pd.MultiIndex.from_arrays([pauses.sequences[ends], last]).isin(
            records
        )
    return moments


def _line_ticks(store: Store, schedule: Timetable, step: float) -> FloatArray:
    """Return the timestamp from which each line holds, unless rounding would distort the line."""
    moments, is_moved = _on_ticks(store, schedule, step)
    is_short = (np.diff(schedule.sequences) == 0) & (np.diff(moments) < _FEWEST_TICKS * step)
    is_distorted = is_moved & (np.append(is_short, False) | np.append(False, is_short))
    if is_distorted.any():
        raise ValueError(
            f"The schedule changes at {schedule.times[is_distorted][0]}, inside one of the log's "
            f"ticks, and again within {_FEWEST_TICKS} ticks. So it is not known which line holds "
            "for the records of that tick. Give the schedule the log's own timestamps: round its "
            "times down with .dt.floor, and average the lines that then share one."
        )
    return moments


def _date_changes(dates: _Dates | None) -> tuple[_Changes, _Changes]:
    """Return the changes of the half-month, and of the zone's offset."""
    if dates is None:
        return _Changes(), _Changes()
    changes, offsets = zone_offsets(dates.clock, dates.years)
    if dates.summer is not None:
        changes, is_summer = summer_changes(dates.summer[0], dates.years)
        offsets = offsets[-1] + dates.summer[1] * is_summer
    unit = dates.clock.unit_in_days
    zone = _Changes(np.full(len(changes), EVERYONE), changes / unit, offsets)
    if not dates.has_year:
        return _Changes(), zone
    numbers, days = half_months(dates.years)
    numbers[-1] = NO_HALF_MONTH
    days = days + dates.phase - offsets[changes.searchsorted(days) - 1]
    return _Changes(np.full(len(days), EVERYONE), days / unit, numbers), zone


def _join(pauses: _Changes, lines: _Changes, seasons: _Changes, zone: _Changes) -> Pieces:
    owners = np.unique(np.concatenate([[EVERYONE, _OTHERS], pauses.sequences, lines.sequences]))
    parts = _Changes(owners, np.full(len(owners), -np.inf)), pauses, lines, seasons, zone
    sequences = np.concatenate([each.sequences for each in parts])
    starts = np.concatenate([each.moments for each in parts])
    order = np.lexsort((starts, sequences))
    sequences, starts = sequences[order], starts[order]
    first = sequences.searchsorted(sequences)
    offsets = np.cumsum([0, *(len(each.moments) for each in parts)])

    def positions(part: int) -> IntArray:
        """Return the position in this part of the change that begins each piece, or -1."""
        is_own = (order >= offsets[part]) & (order < offsets[part + 1])
        return np.where(is_own, order - offsets[part], -1)

    def held(part: int, default: Any) -> Array:
        """Return what the part's latest change in each piece's run has set."""
        own = positions(part)
        return take_or(parts[part].values, take_or(own, last_where(own >= 0, first), -1), default)

    return Pieces(
        owners=sequences,
        ends=np.where(np.diff(sequences, append=0) == 0, np.roll(starts, -1), np.inf),
        is_paused=take_or(pauses.values, positions(1), 0).cumsum() > 0,
        lines=held(2, -1),
        half_months=held(3, NO_HALF_MONTH),
        offsets=held(4, 0),
    )
