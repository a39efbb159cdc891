"""Exact simulation of many continuations at once, one event a step."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sktpp._utils.arrays import Array
from sktpp.process.endings import Endings
from sktpp.process.hazard import Hazard
from sktpp.process.marks import draw_marks
from sktpp.process.ticks import Positions, Ticks

_SCOUTING_STEP, _N_SCOUTS = 300, 16
"""From this step a few paths run ahead alone, so that a run-away process fails quickly."""
_LEAST_WEIGHT = 1e-3
"""A path that is made to go on may stop again once it counts for less, so that it cannot loop."""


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
    """Simulated events: path, wait since the cutoff, class, marks, and whether it finishes.

    `weights` are their paths' so far.
    """

    paths: Array
    waits: Array
    classes: Array
    marks: Array
    finishes: Array
    weights: Array

    @classmethod
    def none(cls, n_marks: int) -> Events:
        """Return no events."""
        codes, numbers = np.zeros(0, np.int64), np.zeros(0)
        return cls(codes, numbers, codes, np.zeros((0, n_marks)), np.zeros(0, bool), numbers)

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
    now, horizon : ndarray
        The timestamps that the path has reached and may reach, as waits from the cutoff.
    at : Positions
        Where the path stands on its hazard's axis.
    n_tied : ndarray
        The number of records that share the last one's timestamp.
    previous, places : ndarray
        The last event's type, and the number of records so far.
    weights : ndarray
        The chance of the events that the path was made to have.
    """

    ids: Array
    keys: Array
    histories: Array
    now: Array
    horizon: Array
    at: Positions
    n_tied: Array
    previous: Array
    places: Array
    weights: Array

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

    Attributes
    ----------
    room : callable
        The model's `_room`.
    reads_stamps : bool
        Whether the model sees a simulated event as the clock shows it, like any record. Otherwise
        it goes on from the event's exact time.
    goes_on : bool
        Whether each path is made to have a next event, and weighted by the chance of that.
    fail : callable
        Is called with the ids of paths that pass `max_events`, and must raise.
    """

    ticks: Ticks
    room: Callable[[Hazard, Array, Ticks], Array]
    reads_stamps: bool
    goes_on: bool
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
            paths, times, rates = self._draw(state.hazard(), paths, uniforms, is_first=step == 0)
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
            paths, gaps = self._advance(paths, times, classes)
            found.append(Events(paths.ids, paths.now, classes, marks, finishes, paths.weights))

            going = np.flatnonzero(~finishes & ~self.stop_at[classes])
            if not len(going):
                return
            state = state.after(paths.histories[going], gaps[going], classes[going], marks[going])
            paths = replace(paths[going], histories=np.arange(len(going)))

    def _draw(
        self, hazard: Hazard, paths: Paths, uniforms: Array, is_first: bool
    ) -> tuple[Paths, Array, Array]:
        """Return the paths that have another event, its time, and its classes' relative chances."""
        # Paths that share a history share their window too, so it is worked out once.
        histories, firsts, owners = np.unique(
            paths.histories, return_index=True, return_inverse=True
        )
        hazard, at = hazard[histories], paths.at[firsts]
        if self.ticks.width and (is_first or self.reads_stamps):
            at = replace(at, room=self.room(hazard, paths.n_tied[firsts], self.ticks))
        width, weights = at.through((paths.horizon - paths.now)[firsts]), paths.weights
        if self.goes_on:
            chances = -np.expm1(-hazard.integral(at.begin[:, None], width[:, None]))[owners, 0]
            chances[weights < _LEAST_WEIGHT] = 1
            uniforms = np.where(chances > 0, uniforms * chances, uniforms)
            # A row's first chance is the same for all its paths, so it cancels.
            weights = weights if is_first else weights * chances
        happens, times, rates = hazard.draw(owners, at.begin, width, uniforms, self.ticks.scale)
        return replace(paths, at=at[owners], weights=weights)[happens], times, rates

    def _advance(self, paths: Paths, times: Array, classes: Array) -> tuple[Paths, Array]:
        """Return the paths just after their next events, and the gaps that the model is to see."""
        at, size = paths.at, len(times)
        waited = times - at.begin
        ahead = np.minimum(at.stamp(waited), np.maximum(paths.horizon - paths.now, 0))
        shown = at.elapsed + ahead
        room = np.clip(at.rest + ahead - waited, 0, self.ticks.width)
        moved = replace(
            paths,
            now=self.ticks.floor(paths.now + ahead),
            at=Positions(self.ticks, np.zeros(size), np.zeros(size, bool), room),
            n_tied=np.where(shown > self.ticks.width / 2, 1, paths.n_tied + 1),
            previous=classes,
            places=paths.places + 1,
        )
        return moved, shown if self.reads_stamps else times
