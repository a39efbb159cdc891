"""Exact simulation of many continuations at once, one event a step, as one stream of events."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sktpp._utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    ParallelArrays,
    pick_columns,
    slices,
)
from sktpp._utils.limits import check_size
from sktpp._utils.messages import preview
from sktpp._utils.parameters import COUNT, Seed, make_rng
from sktpp.history.store import Store
from sktpp.process.events import Events
from sktpp.process.fitted import FittedProcess
from sktpp.process.hazard import State
from sktpp.process.marks.history import MarkHistory
from sktpp.process.outlook import Outlook
from sktpp.process.row_hazard import RowHazard
from sktpp.process.table import Table
from sktpp.process.time_map import TimeMap

MAX_EVENTS = 10_000
"""The default limit on the events of one continuation."""
_LONG_RUN = 300
"""At this step a few paths run on alone, so that a process that explodes fails quickly."""
_N_AHEAD = 16
"""So many cost little more a step than one."""
_LEAST_WEIGHT = 1e-3
"""A path that is made to go on may stop again once it counts for less, so that it cannot loop."""
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""SplitMix64's increment, which sets a path's counters far apart before they are hashed."""


@dataclass(frozen=True)
class Paths(ParallelArrays):
    """Continuations between two events."""

    ids: IntArray
    """Path ``i * n_samples + j`` is the `j`th of the `i`th row."""
    seeds: IntArray  # uint64
    """They follow from the row alone, so that no path depends on which others run."""
    histories: IntArray
    """Positions in the model's `State`."""
    times: TimeMap
    horizon: FloatArray
    """The wait from the cutoff to the last timestamp that the path may reach."""
    # The number of records that share the last one's timestamp, and of all so far.
    n_tied: IntArray
    n_records: IntArray
    last_types: IntArray
    weights: FloatArray
    """The chance of the events that the path was made to have."""
    marks: MarkHistory | None
    store: Store

    @classmethod
    def start(
        cls, process: FittedProcess, table: Table, horizon: FloatArray, n_samples: int, seed: Any
    ) -> Self:
        """Return `n_samples` paths at each row's cutoff."""
        rows = table.rows
        ids = np.arange(len(rows) * n_samples)
        owners, samples = np.divmod(ids, n_samples)
        n_records = rows.stop - rows.first
        sequence_seeds = _hash_ids(rows.store.ids[rows.sequence]) ^ seed
        row_seeds = pd.util.hash_array(sequence_seeds + n_records.astype(np.uint64))
        return cls(
            ids=ids,
            seeds=pd.util.hash_array(row_seeds[owners] + samples.astype(np.uint64)),
            histories=owners,
            times=table.time_map()[owners],
            horizon=horizon[owners],
            n_tied=rows.n_tied[owners],
            n_records=n_records[owners],
            last_types=process.vocabulary.last_types(rows)[owners],
            weights=np.ones(len(ids)),
            store=rows.store,
            marks=process.marks.histories(rows, process.vocabulary)[owners]
            if process.marks
            else None,
        )

    def uniforms(self, first: int, count: int) -> FloatArray:
        """Return these of each path's random numbers, which lie strictly between 0 and 1."""
        counters = np.arange(first, first + count, dtype=np.uint64) * _GOLDEN
        bits = pd.util.hash_array((self.seeds[:, None] + counters).ravel())
        mantissas = bits >> np.uint64(12)
        return ((mantissas + 0.5) / 2.0**52).reshape(len(self.seeds), count)

    def after_events(self, moments: FloatArray, types: IntArray) -> tuple[Self, FloatArray]:
        """Move to events at these moments of the axis. Return the gaps that the clock shows too."""
        times, gaps = self.times.after_events(moments, types, self.horizon)
        n_tied = np.where(gaps > times.ticks.width / 2, 1, self.n_tied + 1)
        n_records = self.n_records + 1
        moved = replace(self, times=times, n_tied=n_tied, n_records=n_records, last_types=types)
        return moved, gaps


def _hash_ids(ids: pd.Index) -> IntArray:
    """Hash ids by how they are written. An empty row turns 7 into 7.0, which is still 7."""
    if ids.dtype.kind == "f":
        ids = ids.astype(str).str.removesuffix(".0")
    return pd.util.hash_array(ids.astype(str).to_numpy(object))


@dataclass(frozen=True)
class Continuations(ParallelArrays):
    """Simulated events, with each one's path, wait after the cutoff, and path's weight so far."""

    events: Events
    paths: IntArray
    waits: FloatArray
    finishes: BoolArray
    weights: FloatArray


Stream = Iterable[tuple[IntArray, Continuations]]
"""Some rows' positions in the table and all their paths' events, until all rows are done."""


@dataclass(frozen=True)
class Simulator:
    """Runs paths to their horizon, their finish, or their first event of the types `stop_at`."""

    process: FittedProcess
    n_samples: int
    max_events: int
    is_stratified: bool = True
    """Whether a row's first draws are spread evenly, which steadies a summary of its paths."""
    must_continue: bool = False
    """Whether each path is made to have a next event, and weighted by the chance of that."""
    stop_at: BoolArray | None = None

    def __post_init__(self) -> None:
        COUNT.check("n_samples", self.n_samples)

    def run(self, table: Table, horizon: FloatArray, labels: pd.Index, seed: Seed) -> Stream:
        """Simulate each row for its `horizon`. An error names rows by their `labels`."""
        process = self.process
        COUNT.check("max_events", self.max_events)
        process.vocabulary.require_one_to_one()
        shape = self.n_samples, len(process.vocabulary.classes) + 8
        check_size("One row's continuations", shape, "Lower n_samples.")
        bits = make_rng(seed).integers(2**63, dtype=np.uint64)
        horizon = table.last_tick_within(horizon)
        table, places = table.sorted()
        for chunk in slices(len(table), process.dynamics.paths_at_once // self.n_samples):
            part = table[chunk]
            positions = places[chunk]
            paths = Paths.start(process, part, horizon[positions], self.n_samples, bits)
            state = process.dynamics.start(part.in_working_time())
            steps: list[Continuations] = []
            for some in slices(len(paths.ids), process.dynamics.paths_at_once):
                steps += self._steps(state, paths[some], 0, labels, positions)
            yield positions, Continuations.join(steps)

    def _steps(
        self, state: State, paths: Paths, first: int, labels: pd.Index, positions: IntArray
    ) -> Iterator[Continuations]:
        """Yield each step's events, from step `first` on."""
        process = self.process
        n_marks = len(process.marks)
        # A model of rates may explode, which must raise. One of gaps can only have met a loop.
        may_give_up = self.must_continue or process.dynamics.sees_timestamps
        most_events = process.endings.most_events if process.endings and may_give_up else np.inf
        for step in range(first, self.max_events + 1):
            if step == _LONG_RUN and len(paths.ids) > _N_AHEAD:
                yield from self._steps(state, paths[:_N_AHEAD], step, labels, positions)
                paths = paths[_N_AHEAD:]
            # A step takes a random number for the time, the type, the finish and each mark.
            counter = step * (3 + n_marks)
            paths, moments, rates, outlook = self._draw_times(state, paths, counter)
            if step == self.max_events and len(paths.ids):
                rows = labels[np.unique(positions[paths.ids // self.n_samples])]
                raise RuntimeError(
                    f"The simulation stopped at its limit of max_events={self.max_events:,} in one "
                    f"continuation, for rows {preview(rows)} and perhaps more. The process may "
                    "explode or never finish. Use a shorter horizon, or a higher max_events."
                )

            uniforms = paths.uniforms(counter + 1, 2 + n_marks)
            types = pick_columns(rates.cumsum(axis=1), uniforms[:, 0])
            earlier = paths
            paths, gaps = paths.after_events(moments, types)
            is_exact = not process.dynamics.sees_timestamps
            gaps = earlier.times.history_gaps(moments if is_exact else gaps, is_exact)
            paths, events = self._draw_marks(paths, gaps, outlook, uniforms[:, 2:])
            finishes = uniforms[:, 1] < self._finish_chances(earlier, events, outlook)
            yield Continuations(events, paths.ids, paths.times.now, finishes, paths.weights)

            stops = finishes if self.stop_at is None else finishes | self.stop_at[types]
            going = np.flatnonzero(~stops)
            if not len(going) or step >= most_events:
                return
            paths = paths[going]
            state = state.after_events(paths.histories, events[going])
            paths = replace(paths, histories=np.arange(len(going)))

    def _draw_marks(
        self, paths: Paths, gaps: FloatArray, outlook: Outlook | None, uniforms: FloatArray
    ) -> tuple[Paths, Events]:
        """Return the events that the paths have just moved to, and the paths with their marks."""
        marks, types = self.process.marks, paths.last_types
        days = paths.times.wall_days if self.process.dynamics.reads_dates else None
        if paths.marks is None:
            nothing = np.zeros(uniforms.shape, np.int32)
            return paths, Events(gaps, types, uniforms, nothing, nothing, days)
        tilts = None if outlook is None else outlook.mark_tilts(types)
        values, codes = marks.draw(types, paths.marks, tilts, uniforms, paths.store)
        history, ranks = marks.after(paths.marks, types, values, codes)
        return replace(paths, marks=history), Events(gaps, types, values, codes, ranks, days)

    def _finish_chances(self, earlier: Paths, events: Events, outlook: Outlook | None) -> Any:
        """Return the chance that each event finishes its path, which stood at `earlier`."""
        endings = self.process.endings
        if endings is None:
            return 0.0
        own = None if outlook is None else outlook.finish_chances(events, earlier.n_records)
        if own is not None:
            return own
        return endings.chance(events.types, earlier.last_types, earlier.n_records)

    def _draw_times(
        self, state: State, paths: Paths, counter: int
    ) -> tuple[Paths, FloatArray, FloatArray, Outlook | None]:
        """Return the paths with another event: its moment, its types' weights and its outlook."""
        is_first = counter == 0
        uniforms = paths.uniforms(counter, 1)[:, 0]
        if is_first and self.is_stratified:
            uniforms = (paths.ids % self.n_samples + uniforms) / self.n_samples
        # Paths that share a history stand at the same time too, so its hazard is made once.
        histories, firsts, owners = np.unique(
            paths.histories, return_index=True, return_inverse=True
        )
        times = paths.times[firsts]
        # After an event whose exact moment the model has seen, the room is known.
        needs_room = times.ticks.room_varies and (is_first or self.process.dynamics.sees_timestamps)
        n_tied = paths.n_tied[firsts] if needs_room else None
        hazard = RowHazard.of(state.hazard()[histories], times, n_tied)
        waits = paths.horizon[firsts] - times.now
        weights = paths.weights
        if self.must_continue:
            chances = -np.expm1(-hazard.integral(waits[:, None]))[owners, 0]
            chances[weights < _LEAST_WEIGHT] = 1
            uniforms = np.where(chances > 0, uniforms * chances, uniforms)
            # A row's first chance is the same for all its paths, so it cancels.
            weights = weights if is_first else weights * chances
        happens, moments, rates = hazard.draw(owners, waits, uniforms)
        paths = replace(paths, times=hazard.times[owners], weights=weights)
        outlook = hazard.hazard.outlook
        return paths[happens], moments, rates, None if outlook is None else outlook[owners[happens]]
