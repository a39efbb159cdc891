"""Cutting time where a pause, a line of the schedule, a half-month or a zone's offset begins."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray, take_or
from sktpp._utils.ragged import last_where
from sktpp.history.store import Store
from sktpp.history.timetable import EVERYONE, Timetable
from sktpp.process.calendar.dates import YEAR, half_months, summer_changes, zone_offsets
from sktpp.process.calendar.model import Calendar

YEARS_AHEAD = 30
"""Seasons and changes of the clocks are followed for so long after a table's last time."""
NO_HALF_MONTH = np.iinfo(np.int64).min
_SLACK = 1e-4
"""A time that is this many steps past a tick, as a rounded one may be, is still at it."""
_FINEST_STEP = 1e-12
"""Floats cannot place a time on a grid whose step is a smaller share of it."""

type _Changes = tuple[IntArray, FloatArray, FloatArray | IntArray]
"""The sequences, moments and new values of one thing that changes."""


@dataclass(frozen=True)
class Pieces:
    """Stretches in which none of those changes. First come the `n_shared` of all sequences.

    Then each sequence with pauses or a schedule of its own has a run of pieces, and all others
    share the last. Each run covers all time.
    """

    ends: FloatArray
    """As `Clock.moments`."""
    is_paused: BoolArray
    lines: IntArray
    """The schedule's line, or -1."""
    is_scheduled: BoolArray
    """Whether the piece is in a run that takes the schedule's effect."""
    half_months: IntArray
    """Counted from 1970, or `NO_HALF_MONTH`."""
    offsets: FloatArray
    """How many days the wall clock is ahead of the stamps."""
    n_shared: int
    runs: IntArray  # (n_sequences, 2)
    """Each sequence's first and past-the-last piece."""

    @classmethod
    def of(cls, store: Store, step: float, calendar: Calendar) -> Self:
        """Cut up a store's time. Pauses and lines begin at timestamps, which are `step` apart."""
        nothing: _Changes = np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64)
        pauses = lines = seasons = zone = nothing
        if store.pauses is not None:
            # Rounding down may have moved a record into a pause, whose ticks must then stay open.
            records = store.sequence_of(np.arange(len(store.times)))
            moments = store.times / store.clock.stamps_per_unit
            is_exact = step and store.pauses.has_pause_at(store.clock, records, moments).any()
            times = _on_ticks(store, store.pauses, 0.0 if is_exact else step)
            pauses = store.pauses.sequences, times, store.pauses.values["change"].to_numpy()
        if store.schedule is not None:
            times = _on_ticks(store, store.schedule, step)
            lines = store.schedule.sequences, times, np.arange(len(times))
        if calendar.has_cycles:
            zone, seasons = _calendar_changes(store, calendar)
        return cls._join(store, pauses, lines, nothing if calendar.year is None else seasons, zone)

    @classmethod
    def _join(cls, store: Store, *changes: _Changes) -> Self:
        rest = len(store.ids)  # Stands for the sequences that have no lines of their own.
        owners = np.unique(np.concatenate([[EVERYONE, rest], changes[0][0], changes[1][0]]))
        openings = owners, np.full(len(owners), -np.inf), owners
        sequences, starts, _ = (
            np.concatenate(each) for each in zip(openings, *changes, strict=True)
        )
        kinds = np.repeat(range(-1, len(changes)), [len(each[0]) for each in (openings, *changes)])
        order = np.lexsort((starts, sequences))
        sequences, starts = sequences[order], starts[order]
        first = sequences.searchsorted(sequences)

        def held(kind: int, values: FloatArray | IntArray, default: float) -> FloatArray | IntArray:
            """Return what the latest change of this kind in each piece's run has set."""
            latest = take_or(order, last_where(kinds[order] == kind, first), -1)
            return take_or(values, latest - np.count_nonzero(kinds < kind), default)

        depths = np.zeros(len(order), np.int64)
        depths[kinds == 0] = changes[0][2]
        has_shared_schedule = store.schedule is None or store.schedule.is_shared
        known = np.arange(rest)
        known[~np.isin(known, owners)] = rest
        return cls(
            ends=np.where(np.diff(sequences, append=-2) == 0, np.roll(starts, -1), np.inf),
            is_paused=depths[order].cumsum() > 0,
            lines=held(1, changes[1][2], -1).astype(np.int64),
            is_scheduled=(sequences == EVERYONE) == has_shared_schedule,
            half_months=held(2, changes[2][2], NO_HALF_MONTH).astype(np.int64),
            offsets=held(3, changes[3][2], 0.0).astype(np.float64),
            n_shared=int(sequences.searchsorted(EVERYONE, "right")),
            runs=np.column_stack(
                [sequences.searchsorted(known, side) for side in ("left", "right")]
            ),
        )


def _on_ticks(store: Store, timetable: Timetable, step: float) -> FloatArray:
    """Return the first timestamp at or after each line's time, as a moment."""
    moments = store.clock.moments(timetable.times)
    anchor = store.starts[0] / store.clock.stamps_per_unit
    if step <= _FINEST_STEP * abs(anchor):
        return moments
    return anchor + np.ceil((moments - anchor) / step - _SLACK) * step


def _calendar_changes(store: Store, calendar: Calendar) -> tuple[_Changes, _Changes]:
    """Return the changes of the zone's offset, and of the half-month."""
    clock = store.clock
    span = np.array([store.starts.min(), store.ends.max()]) / clock.day
    first, last = (1970 + span // YEAR).astype(int).tolist()
    years = range(first - 1, last + YEARS_AHEAD + 2)
    changes, offsets = zone_offsets(clock, years)
    if calendar.summer is not None:
        changes, is_summer = summer_changes(calendar.summer[0], years)
        offsets = offsets[-1] + calendar.summer[1] * is_summer
    numbers, days = half_months(years)
    numbers[-1] = NO_HALF_MONTH
    days = days + calendar.phase - offsets[changes.searchsorted(days) - 1]
    zone = np.full(len(changes), EVERYONE), changes / clock.unit_in_days, offsets
    return zone, (np.full(len(days), EVERYONE), days / clock.unit_in_days, numbers)
