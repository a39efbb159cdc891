"""The one map from rows' times to their hazards' axis, for fitting, scoring and simulation.

Users count waits from a row's cutoff, in whole ticks. A hazard counts continuous time from the
row's last record. Under a calendar, the model's own hazard counts working time from there.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray, ParallelArrays, StampArray
from sktpp.history.clock import Clock
from sktpp.history.rows import CENSORED, Rows
from sktpp.process.calendar.timeline import Timeline, WorkingClock, on_tracks
from sktpp.process.ticks import Ticks

_LONG_TICK = 0.02
"""Within a tick of more mean gaps than this, the classes' shares of the rate may change."""
_N_PIECES = 4
"""The likelihood follows them through so many pieces of such a tick."""


@dataclass(frozen=True)
class Spans(ParallelArrays):
    """What each row observed, on its hazard's axis. The arrays may be torch's.

    Nothing happened from `begin` for the length `silence`, which ends at `low`. Then, unless
    `classes` is `CENSORED`, an event came within `width`: its tick, or for a tie the room. On a
    continuous clock, `resolution` and `width` are 0.
    """

    begin: Any
    silence: Any
    low: Any
    width: Any
    classes: Any
    resolution: float
    n_pieces: int

    @property
    def has_event(self) -> Any:
        """Which rows end in an event."""
        return self.classes != CENSORED

    def map(self, function: Callable[[Any], Any]) -> Self:
        """Apply `function` to each of the arrays."""
        names = ("begin", "silence", "low", "width", "classes")
        return replace(self, **{name: function(getattr(self, name)) for name in names})

    def divided_by(self, scale: float) -> Self:
        """Return the same spans in a unit `scale` times as long."""
        scaled = self.map(lambda values: values if values is self.classes else values / scale)
        return replace(scaled, resolution=self.resolution / scale)

    def in_working_time(self, clock: WorkingClock | None) -> Self:
        """Return the spans as a model sees them. Chances are still taken over `resolution`."""
        if clock is None:
            return self
        begin = clock.to_working(0.0, self.begin)
        silence = clock.to_working(self.begin, self.silence)
        width = clock.to_working(self.low, self.width)
        return replace(self, begin=begin, silence=silence, low=begin + silence, width=width)


@dataclass(frozen=True)
class TimeMap(ParallelArrays):
    """Where some rows stand, on the clock and on their hazards' axis."""

    clock: Clock
    """In the model's unit and time zone."""
    ticks: Ticks
    cutoffs: StampArray
    """Stamps of that clock."""
    now: FloatArray
    """How far a simulation has moved each row past its cutoff. Waits count from there."""
    elapsed: FloatArray
    """The time already waited, since the last record's timestamp."""
    knows_tick: BoolArray
    """Whether the row stands at the end of its tick."""
    room: FloatArray
    """The part of the last record's tick that follows that record."""
    timeline: Timeline | None
    lanes: IntArray | None
    """Which of the timeline's speeds each row's wait runs at."""

    @classmethod
    def of(cls, rows: Rows, ticks: Ticks, timeline: Timeline | None) -> Self:
        """Return the map of rows at their cutoffs. A room that varies is left at 0."""
        now = np.broadcast_to(0.0, len(rows))
        room = np.broadcast_to((ticks.room_share or 0.0) * ticks.width, len(rows))
        place = rows.cutoff, now, rows.elapsed, rows.knows_tick, room
        lanes = None if timeline is None else timeline.lanes(rows)
        return cls(rows.store.clock, ticks, *place, timeline, lanes)

    @property
    def origins(self) -> pd.Index:
        """The times from which the hazards count."""
        return self.clock.after(self.cutoffs, self.now - self.elapsed)

    @property
    def wall_days(self) -> FloatArray:
        """Where the rows stand, as `Clock.wall_days`."""
        return self.clock.wall_days_after(self.cutoffs, self.now)

    @cached_property
    def working(self) -> WorkingClock | None:
        """The working clock that counts from each last record's place in its tick, if needed."""
        return self.working_from(self.ticks.width - self.room)

    def working_from(self, offset: Any) -> WorkingClock | None:
        """Return the working clock that counts from `offset` after each last record's timestamp."""
        if self.timeline is None or self.lanes is None:
            return None
        origins = self.cutoffs / self.clock.stamps_per_unit + (self.now - self.elapsed + offset)
        return WorkingClock(self.timeline, self.lanes, origins)

    def to_working(self, start: FloatArray, width: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return where stretches of the axis start in working time, and how long they are."""
        return (start, width) if self.working is None else self.working.stretches(start, width)

    def history_gaps(self, gaps: FloatArray, are_exact: bool) -> FloatArray:
        """Return gaps after the last records as histories count them, which is in working time."""
        clock = self.working if are_exact else self.working_from(self.ticks.step / 2)
        if clock is None:
            return gaps
        return replace(clock, lanes=on_tracks(clock.lanes, 0)).to_working(0.0, gaps)

    @cached_property
    def begin(self) -> FloatArray:
        """The moment from which the next event can come."""
        if not self.ticks.width:
            return self.elapsed
        return np.where(self.knows_tick, self.elapsed + self.room, self._tick_start(self.elapsed))

    @cached_property
    def rest(self) -> FloatArray:
        """How much of the row's own tick is still to come."""
        return np.where(self.knows_tick, 0.0, self._tick_width(self.elapsed))

    def _tick_start(self, gaps: FloatArray) -> FloatArray:
        return np.maximum(gaps + (self.room - self.ticks.width), 0)

    def _tick_width(self, gaps: FloatArray) -> FloatArray:
        return np.minimum(gaps + self.room, self.ticks.width)

    def through(self, waits: FloatArray) -> FloatArray:
        """Return the time from `begin` through the ticks at `waits`, which has a row per row."""
        return np.maximum((self.rest + waits.T).T, 0)

    def shown(self, lengths: FloatArray) -> FloatArray:
        """Return the waits that the clock shows for events that come `lengths` after `begin`."""
        return np.maximum(self.ticks.ceil(lengths - self.rest), self.ticks.step * self.knows_tick)

    def spans(self, waits: FloatArray, classes: IntArray) -> Spans:
        """Return what the rows observed, which is an event or else silence until `waits`."""
        gaps = self.elapsed + waits
        resolution = self.ticks.width
        if not resolution:
            return Spans(self.begin, waits, gaps, np.zeros(len(gaps)), classes, 0.0, 1)
        silent_until = np.maximum(gaps + self.room, self.begin)
        low = np.where(classes == CENSORED, silent_until, self._tick_start(gaps))
        # A stray record, finer than the clock, can fall in a tick that its row takes for known.
        begin = np.minimum(self.begin, low)
        n_pieces = 1 if resolution < _LONG_TICK * self.ticks.mean_gap else _N_PIECES
        return Spans(begin, low - begin, low, self._tick_width(gaps), classes, resolution, n_pieces)

    def after_events(
        self, moments: FloatArray, types: IntArray, horizon: FloatArray
    ) -> tuple[Self, FloatArray]:
        """Move to events at these moments of the axis. Return the gaps that the clock shows too."""
        lengths = moments - self.begin
        waits = np.minimum(self.shown(lengths), np.maximum(horizon - self.now, 0))
        room = self.room
        if self.ticks.room_varies:
            room = np.clip(self.rest + waits - lengths, 0, self.ticks.width)
        lanes = self.lanes
        if self.timeline is not None and lanes is not None:
            lanes = self.timeline.lanes_after(lanes, types)
        moved = replace(
            self,
            now=self.ticks.floor(self.now + waits),
            elapsed=np.zeros(len(waits)),
            knows_tick=np.zeros(len(waits), bool),
            room=room,
            lanes=lanes,
        )
        return moved, self.elapsed + waits
