"""Clocks that tick: finding their resolution, and the stretches that a likelihood covers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sktpp.base.classes import NO_EVENT
from sktpp.history.rows import Rows
from sktpp.history.runs import Array

_SLACK = 2e-3
"""How far, in ticks, rounding may have moved a gap."""


def event_gaps(rows: Rows) -> Array:
    """Return the gaps between records that rows end in; from the start if there is no other."""
    events = rows[rows.outcome >= 0]
    follows = events.latest >= 0
    events = events[follows] if follows.any() else events
    return rows.store.clock.between(events.origin, events.until)


def median_gap(gaps: Array) -> float:
    """Return the median of the positive gaps, or 1 if there are none."""
    positive = gaps[gaps > 0]
    return float(np.median(positive)) if len(positive) else 1.0


def find_resolution(gaps: Array, scale: float) -> float:
    """Return the longest step of which nearly all gaps are multiples.

    Without one, the clock is fine. The step is then negligible, unless there are ties: those
    show that the clock cannot tell apart gaps below the shortest one.
    """
    positive = np.sort(gaps[gaps > 1e-12 * scale])
    if not len(positive):
        return scale * 1e-6
    # Rounding errors grow with the number of ticks, so short gaps give the better evidence.
    sample = positive[np.linspace(0, 0.9 * len(positive), 200).astype(np.int64)]
    steps = positive[len(positive) // 50] / np.arange(1, 1001)
    ticks = sample / steps[:, None]
    on_grid = abs(ticks - np.rint(ticks)) < _SLACK
    # A few gaps fit some short step by chance, so with few the fit must be exact.
    exact = abs(ticks - np.rint(ticks)).max(axis=1) < 1e-6
    fits = np.flatnonzero(exact | (on_grid.mean(axis=1) >= 0.97) & (len(positive) >= 10))
    if len(fits):
        kept = on_grid[fits[0]]
        return float(sample[kept].sum() / np.rint(ticks[fits[0], kept]).sum())
    return float(positive[0] if len(positive) < len(gaps) else min(positive[0], scale * 1e-6))


def end_of_tick(times: Array, resolution: float) -> Array:
    """Return how far silence reaches if it is seen up to `times`: to the end of their tick."""
    return np.where(times > 0, (np.floor(times / resolution + _SLACK) + 0.5) * resolution, 0.0)


@dataclass(frozen=True)
class Spans:
    """What each row observed, in time since its last record.

    Nothing happened from `begin` for the length `silence`, which ends at `low`. Then, unless
    `classes` is `NO_EVENT`, an event came within `width`: its tick, centred on the gap and cut
    off at 0. On a continuous clock, `resolution` and `width` are 0.
    """

    begin: Any
    silence: Any
    low: Any
    width: Any
    classes: Any
    resolution: float
    n_pieces: int

    @classmethod
    def of(cls, rows: Rows, classes: Array, resolution: float, scale: float) -> Spans:
        """Measure the rows on a clock of this resolution, whose typical gap is `scale`."""
        origin, clock = rows.origin, rows.store.clock
        begin, low = clock.between(origin, rows.cutoff), clock.between(origin, rows.until)
        if resolution == 0:
            silence = clock.between(rows.cutoff, rows.until)
            return cls(begin, silence, low, np.zeros(len(rows)), classes, 0.0, 1)
        width = np.minimum(low, resolution / 2) + resolution / 2
        low = np.where(
            classes == NO_EVENT, end_of_tick(low, resolution), np.maximum(low - resolution / 2, 0)
        )
        begin = np.minimum(end_of_tick(begin, resolution), low)
        n_pieces = 1 if resolution < 0.02 * scale else 4
        return cls(begin, low - begin, low, width, classes, resolution, n_pieces)

    @property
    def has_event(self) -> Any:
        """Which rows end in an event."""
        return self.classes != NO_EVENT

    def __getitem__(self, rows: Any) -> Spans:
        return self.map(lambda values: values[rows])

    def map(self, function: Any) -> Spans:
        """Apply `function` to each of the arrays."""
        names = ("begin", "silence", "low", "width", "classes")
        return replace(self, **{name: function(getattr(self, name)) for name in names})

    def divided_by(self, scale: float) -> Spans:
        """Return the same spans in a unit `scale` times as long."""
        scaled = self.map(lambda values: values if values is self.classes else values / scale)
        return replace(scaled, resolution=self.resolution / scale)
