"""Exact simulation of many continuations at once, one event a step."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sktpp.base.endings import Endings
from sktpp.base.hazard import Hazard
from sktpp.base.marks import draw_marks
from sktpp.base.ticks import end_of_tick
from sktpp.history.runs import Array

_SCOUTING_STEP, _N_SCOUTS = 300, 16
"""From this step a few paths run ahead alone, so that a run-away process fails quickly."""


class State(ABC):
    """What a model remembers of some histories: enough to go on without reading them again."""

    @abstractmethod
    def hazard(self) -> Hazard:
        """Return the hazard of each history's next event."""

    @abstractmethod
    def after(self, which: Array, gaps: Array, types: Array, marks: Array) -> State:
        """Return the histories `which`, repeats allowed, after one more event each.

        A history that came from `after` is continued once only, so its memory may be reused.
        """


class Events(NamedTuple):
    """Simulated events: path, wait since the cutoff, class, marks, and whether it finishes."""

    paths: Array
    waits: Array
    classes: Array
    marks: Array
    finishes: Array

    @classmethod
    def none(cls, n_marks: int) -> Events:
        """Return no events."""
        codes = np.zeros(0, np.int64)
        return cls(codes, np.zeros(0), codes, np.zeros((0, n_marks)), np.zeros(0, bool))

    @classmethod
    def join(cls, parts: list[Events]) -> Events:
        """Return the events of all the parts."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Paths:
    """Continuations under way.

    Attributes
    ----------
    ids : ndarray
    keys : ndarray of uint64
        Seeds of the paths' own random numbers, so that none depends on which others run.
    histories : ndarray
        Positions in the state.
    last : ndarray
        Time of the last event, from the cutoff; 0 or less at first.
    horizon : ndarray
    previous, places : ndarray
        The last event's type, and the number of records so far.
    """

    ids: Array
    keys: Array
    histories: Array
    last: Array
    horizon: Array
    previous: Array
    places: Array

    def __getitem__(self, which: Any) -> Paths:
        return Paths(*(getattr(self, each.name)[which] for each in fields(self)))

    def uniforms(self, first: int, count: int) -> Array:
        """Return these of each path's random numbers, which lie strictly between 0 and 1."""
        counters = np.arange(first, first + count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        bits = pd.util.hash_array((self.keys[:, None] + counters).ravel())
        return (((bits >> np.uint64(12)) + 0.5) / 2.0**52).reshape(len(self.keys), count)


@dataclass(frozen=True)
class Simulator:
    """Runs paths to their horizon, their finish, or their first event of the classes `stop_at`.

    On a clock that ticks in steps of `resolution`, gaps are whole ticks, as in training.
    `fail` is called with the ids of paths that pass `max_events`, and must raise.
    """

    scale: float
    resolution: float
    endings: Endings | None
    mark_quantiles: Array
    stop_at: Array
    max_events: int
    fail: Callable[[Array], None]

    def run(self, state: State, paths: Paths, strata: tuple[Array, int] | None) -> Events:
        """Simulate. `strata`, each path's rank and their number, spread first draws evenly."""
        found: list[Events] = []
        self._run(state, paths, strata, 0, found)
        return Events.join(found)

    def _run(
        self,
        state: State,
        paths: Paths,
        strata: tuple[Array, int] | None,
        first: int,
        found: list[Events],
    ) -> None:
        n_marks = self.mark_quantiles.shape[1]
        for step in range(first, self.max_events + 1):
            if step == _SCOUTING_STEP and len(paths.ids) > _N_SCOUTS:
                self._run(state, paths[:_N_SCOUTS], None, step, found)
                paths = paths[_N_SCOUTS:]
            counter = step * (3 + n_marks)
            uniforms = paths.uniforms(counter, 1)[:, 0]
            if step == 0 and strata is not None:
                uniforms = (strata[0] + uniforms) / strata[1]
            happens, gaps, rates = self._draw(state.hazard(), paths, uniforms)
            paths = paths[happens]
            if step == self.max_events and len(paths.ids):
                self.fail(paths.ids)

            uniforms, shares = paths.uniforms(counter + 1, 2 + n_marks), rates.cumsum(axis=1)
            classes = (shares < uniforms[:, :1] * shares[:, -1:]).sum(axis=1)
            marks = draw_marks(self.mark_quantiles, classes, uniforms[:, 2:])
            finishes = np.zeros(len(classes), bool)
            if self.endings is not None:
                finishes = uniforms[:, 1] < self.endings.chance(
                    classes, paths.previous, paths.places
                )
            waits = np.clip(paths.last + gaps, 0, paths.horizon)
            found.append(Events(paths.ids, waits, classes, marks, finishes))

            going = np.flatnonzero(~finishes & ~self.stop_at[classes])
            if not len(going):
                return
            state = state.after(paths.histories[going], gaps[going], classes[going], marks[going])
            paths = replace(paths, last=waits, previous=classes, places=paths.places + 1)[going]
            paths = replace(paths, histories=np.arange(len(going)))

    def _draw(self, hazard: Hazard, paths: Paths, uniforms: Array) -> tuple[Array, Array, Array]:
        """Return which paths have another event, its gap, and its classes' relative chances."""
        # Paths that share a history share their window too, so it is worked out once.
        histories, firsts, owners = np.unique(
            paths.histories, return_index=True, return_inverse=True
        )
        low, high = np.maximum(-paths.last[firsts], 0), (paths.horizon - paths.last)[firsts]
        if self.resolution:
            is_open = paths.horizon[firsts] > 0  # Even at the horizon, a tie can follow.
            low = end_of_tick(low, self.resolution)
            high = end_of_tick(high + 1e-300 * is_open, self.resolution)
        happens, gaps, rates = hazard[histories].draw(owners, low, high - low, uniforms, self.scale)
        if self.resolution:
            gaps = np.rint(gaps / self.resolution) * self.resolution
        return happens, gaps, rates
