"""The one rule for a clock that ticks, which likelihoods, predictions and simulations follow.

A timestamp means its tick, from that time up to the next step. A hazard counts time from its
row's last record, which lies somewhere in its tick. The part of that tick after the record is the
row's *room*. A gap of 0 is an event within the room, and each later gap takes one more step.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammainc, gammaln, hyp1f1

from sktpp._utils.arrays import Array
from sktpp.history.rows import CENSORED, Rows

_COARSE = 2e-3
"""A step of fewer mean gaps than this moves a mean wait by under a part in a thousand."""
_SLACK = 1e-4
"""A horizon that is this many steps short of a tick, as a rounded one may be, still reaches it."""


def event_gaps(rows: Rows) -> Array:
    """Return the gaps between records that rows end in; from the start if there is no other."""
    events = rows[rows.outcome >= 0]
    follows = events.latest >= 0
    events = events[follows] if follows.any() else events
    return events.gaps


def poisson_room(rates: Array, n_tied: Array, step: float) -> Array:
    r"""Return the room that gives a Poisson process its true chance of a further event in the tick.

    With :math:`N` the tick's count and :math:`k` of them known, that is the :math:`\rho` for which
    :math:`e^{-\lambda \rho} = P(N = k) / P(N \ge k)`.
    """
    means, counts = np.broadcast_arrays(rates * step, n_tied.astype(np.float64))
    shares = 1 / (counts + 1)  # The limit for rare events.
    few = (means > 1e-5) & (means <= counts + 1)
    shares[few] = np.log(hyp1f1(1, counts[few] + 1, means[few])) / means[few]
    many = means > counts + 1  # Here the series would overflow.
    mean, count = means[many], counts[many]
    log_equal = count * np.log(mean) - mean - gammaln(count + 1)
    shares[many] = (np.log(gammainc(count, mean)) - log_equal) / mean
    return step * np.minimum(shares, 1)


@dataclass(frozen=True)
class Ticks:
    """How a process reads a table's times.

    Attributes
    ----------
    step : float
        The clock's resolution; 0 on a continuous clock.
    width : float
        The length of the stretch that a timestamp stands for. That is the step, but a model of
        the gaps has a tiny one on a continuous clock too, so that it can give ties a chance.
    scale : float
        The mean gap.
    """

    step: float = 0.0
    width: float = 0.0
    scale: float = 1.0

    @property
    def is_coarse(self) -> bool:
        """Whether the step is long enough, beside the gaps, to matter to a mean."""
        return self.step >= _COARSE * self.scale

    def floor(self, waits: Array) -> Array:
        """Return the wait until the last timestamp within `waits`."""
        if not self.step:
            return waits
        return np.floor(waits / self.step * (1 + 1e-14) + _SLACK) * self.step

    def ceil(self, waits: Array) -> Array:
        """Return `waits` rounded up to whole steps."""
        return np.ceil(waits / self.step) * self.step if self.step else waits


@dataclass(frozen=True)
class Positions:
    """Where some rows stand on their hazards' axis, which is the time since the last record.

    Attributes
    ----------
    elapsed : ndarray of shape (n_rows,)
        From the last record's timestamp to the cutoff's.
    knows_tick : ndarray of shape (n_rows,)
        Whether the row stands at the end of its cutoff's tick.
    room : ndarray of shape (n_rows,)
    """

    ticks: Ticks
    elapsed: Array
    knows_tick: Array
    room: Array

    @classmethod
    def of(cls, rows: Rows, ticks: Ticks, room: float) -> Positions:
        """Return the positions of rows that all have this room."""
        elapsed = rows.elapsed
        return cls(ticks, elapsed, rows.knows_tick, np.broadcast_to(room, len(rows)))

    def __getitem__(self, rows: Any) -> Positions:
        return Positions(self.ticks, self.elapsed[rows], self.knows_tick[rows], self.room[rows])

    @cached_property
    def begin(self) -> Array:
        """The moment from which the next event can come."""
        if not self.ticks.width:
            return self.elapsed
        return np.where(self.knows_tick, self.elapsed + self.room, self._tick_start(self.elapsed))

    @cached_property
    def rest(self) -> Array:
        """How much of the cutoff's tick is still to come."""
        return np.where(self.knows_tick, 0.0, self._tick_width(self.elapsed))

    def _tick_start(self, gaps: Array) -> Array:
        return np.maximum(gaps + (self.room - self.ticks.width), 0)

    def _tick_width(self, gaps: Array) -> Array:
        return np.minimum(gaps + self.room, self.ticks.width)

    def through(self, waits: Array) -> Array:
        """Return the time from `begin` through the ticks at `waits`, which has a row per row."""
        return np.maximum((self.rest + waits.T).T, 0)

    def stamp(self, times: Array) -> Array:
        """Return the waits that the clock shows for events that come `times` after `begin`."""
        return np.maximum(self.ticks.ceil(times - self.rest), self.ticks.step * self.knows_tick)

    def spans(self, waits: Array, classes: Array) -> Spans:
        """Return what the rows observed, which is an event or else silence until `waits`."""
        gaps, resolution = self.elapsed + waits, self.ticks.width
        if not resolution:
            return Spans(self.begin, waits, gaps, np.zeros(len(gaps)), classes, 0.0, 1)
        silent_until = np.maximum(gaps + self.room, self.begin)
        low = np.where(classes == CENSORED, silent_until, self._tick_start(gaps))
        # A stray record, finer than the clock, can fall in a tick that its row takes for known.
        begin = np.minimum(self.begin, low)
        n_pieces = 1 if resolution < 0.02 * self.ticks.scale else 4
        return Spans(begin, low - begin, low, self._tick_width(gaps), classes, resolution, n_pieces)


@dataclass(frozen=True)
class Spans:
    """What each row observed, in time since its last record.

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

    @classmethod
    def of(cls, rows: Rows, classes: Array, ticks: Ticks, room: float) -> Spans:
        """Measure rows that all have this room."""
        waits = rows.waits
        return Positions.of(rows, ticks, room).spans(waits, classes)

    @property
    def has_event(self) -> Any:
        """Which rows end in an event."""
        return self.classes != CENSORED

    def __getitem__(self, rows: Any) -> Spans:
        return self.map(lambda values: values[rows])

    def map(self, function: Any) -> Spans:
        """Apply `function` to each of the arrays."""
        names = ("begin", "silence", "low", "width", "classes")
        return replace(self, **{name: function(getattr(self, name)) for name in names})

    def integrals(self, hazard: Any) -> Array:
        """Return a NumPy hazard's integrals over the silences, and over the ticks."""
        starts = np.column_stack([self.begin, self.low])
        return hazard.integral(starts, np.column_stack([self.silence, self.width])).T

    def divided_by(self, scale: float) -> Spans:
        """Return the same spans in a unit `scale` times as long."""
        scaled = self.map(lambda values: values if values is self.classes else values / scale)
        return replace(scaled, resolution=self.resolution / scale)


def watched_stretches(rows: Rows, ticks: Ticks) -> Rows:
    """Return rows that run for as long as they were watched, with each event mid-tick.

    This is for fits that take times as exact. Events keep their timestamps, so a tick runs from
    half a step before its timestamp to half a step after.
    """
    if not ticks.is_coarse:
        return rows
    rows = rows.on(rows.store.clock.holding_waits(ticks.step / 2))
    half = rows.store.clock.grid(ticks.step / 2).step
    until = rows.until + half * (rows.outcome < 0)
    cutoff = rows.cutoff + half * rows.knows_tick - half * rows.is_start
    return replace(rows, cutoff=np.minimum(cutoff, until), until=until)
