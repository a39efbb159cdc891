"""A fitted point process, apart from the estimator that made it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray, IntArray, slices
from sktpp._utils.limits import allocate, check_size
from sktpp._utils.parameters import NONE, PROBABILITY
from sktpp.history.reading.times import are_dates, read_times
from sktpp.history.table import has_horizon, in_order_of, read_horizon
from sktpp.process.calendar.model import Calendar
from sktpp.process.calendar.timeline import Timeline
from sktpp.process.endings import Endings
from sktpp.process.hazard import Hazard, State
from sktpp.process.marks.model import Marks
from sktpp.process.quadrature import FOREVER
from sktpp.process.resolution import TickRule
from sktpp.process.row_hazard import RowHazard
from sktpp.process.table import Table
from sktpp.process.vocabulary import Vocabulary

_MOST_RATES = 2**20
"""How many rates are held at once, which keeps a step's arrays to a few megabytes."""
_N_NODES = 8
"""Quadrature asks for so many times a row. It needs as much memory as so many classes, too."""


@dataclass(frozen=True)
class Dynamics:
    """What one model adds to a point process: the hooks that `BasePointProcess` describes."""

    hazards: Callable[[Table], Iterator[tuple[IntArray, Hazard]]]
    start: Callable[[Table], State]
    expected_counts: Callable[[Table, FloatArray], FloatArray | None]
    paths_at_once: int
    sees_timestamps: bool
    reads_dates: bool


@dataclass(frozen=True)
class FittedProcess:
    """Answers questions about tables, from a model's `dynamics`.

    To change a process, as by averaging several or scaling its rates, replace those. Methods that
    take a `Table` work in the model's unit, and those that take `X` in the user's.
    """

    dynamics: Dynamics
    read_table: Callable[[pd.DataFrame], Table]
    """Checks that `X` suits the model, and returns its `Table` before any rounding."""
    tick_rule: TickRule
    vocabulary: Vocabulary
    endings: Endings | None
    marks: Marks
    calendar: Calendar

    def read(self, X: pd.DataFrame, resolution: Any = None) -> Table:
        """Return the table on the model's clock, or on one of this resolution."""
        table = self.tick_rule.apply(self.read_table(X), resolution)
        store = table.rows.store
        self.calendar.check_schedule(store)
        self.calendar.warn_of_new_values(store)
        timeline = Timeline.of(self.calendar, store, table.ticks, self.vocabulary)
        if timeline is None:
            return table
        timeline.check_scheduled(table.rows, X.index)
        return replace(table, timeline=timeline)

    def read_waits(self, X: pd.DataFrame, waits: Any) -> tuple[Table, FloatArray]:
        """Return the table and a row of waits for each of its rows, given one for all or each."""
        table = self.read(X)
        shape: tuple[int, ...] = (1, -1)
        if np.ndim(waits) == 2:
            shape = np.shape(waits)
            waits = np.ravel(in_order_of(X, waits))
        if shape[0] not in (1, len(X)):
            raise ValueError(f"waits has shape {shape}, but X has {len(X)} rows. Pass a flat list.")
        waits = self._finite(table.from_user(waits, "waits")).reshape(shape)
        return table, np.broadcast_to(waits, (len(X), waits.shape[1]))

    def read_horizon(self, X: pd.DataFrame, horizon: Any) -> tuple[Table, FloatArray]:
        """Return the table and one horizon per row; by default, a count table's own."""
        table = self.read(X)
        if horizon is None and not has_horizon(X):
            raise ValueError("Pass horizon: how far ahead to look, such as horizon=7 or '36h'.")
        horizon = read_horizon(X) if horizon is None else in_order_of(X, horizon)
        is_dated = are_dates(horizon)
        given = read_times(horizon, "horizon") if is_dated else table.from_user(horizon, "horizon")
        if len(given) not in (1, len(X)):
            raise ValueError(
                f"Got {len(given)} horizons for {len(X)} rows. Pass one, or one for each row."
            )
        waits = table.waits_until(given, "horizon") if is_dated else given
        return table, np.broadcast_to(self._finite(waits), len(X))

    def _finite(self, waits: FloatArray) -> FloatArray:
        return np.minimum(waits, FOREVER * self.tick_rule.mean_gap)

    def hazards(
        self, table: Table, n_times: int = _N_NODES
    ) -> Iterator[tuple[IntArray, RowHazard]]:
        """Yield some rows' positions and hazard: few enough to ask at `n_times` times each."""
        if not len(table):
            return
        n_classes = len(self.vocabulary.classes)
        check_size("One row's rates", (n_times, n_classes), "Ask for fewer waits.")
        size = _MOST_RATES // (max(n_times, 1) * max(n_classes, _N_NODES))
        times = table.time_map()
        n_tied = table.rows.n_tied if table.ticks.room_varies else None
        table, places = table.sorted()
        for positions, hazard in self.dynamics.hazards(table.in_working_time()):
            for chunk in slices(len(positions), size):
                rows = places[positions[chunk]]
                part = hazard if len(positions) <= size else hazard[chunk]
                part_tied = None if n_tied is None else n_tied[rows]
                yield rows, RowHazard.of(part, times[rows], part_tied)

    def survival(self, table: Table, waits: FloatArray) -> FloatArray:
        """Return the chance of silence for `waits`, which has a row per row."""
        result = allocate("survival", *waits.shape)
        waits = table.last_tick_within(waits)
        for rows, hazard in self.hazards(table, waits.shape[1]):
            result[rows] = np.exp(-hazard.integral(waits[rows]))
        return result

    def waits(self, table: Table, quantile: float | None) -> FloatArray:
        """Return the mean or a quantile of the wait until each row's next event."""
        (NONE | PROBABILITY).check("quantile", quantile)
        result = np.empty(len(table))
        for rows, hazard in self.hazards(table):
            result[rows] = hazard.wait(quantile)
        return result

    def predict_wait(self, X: pd.DataFrame, quantile: float | None) -> FloatArray:
        """Return the same from the user's cutoffs."""
        table = self.read(X)
        return table.to_user_waits(self.waits(table, quantile))

    def observe(
        self, table: Table, classes: IntArray
    ) -> Iterator[tuple[IntArray, RowHazard, FloatArray, IntArray]]:
        """Yield some rows of single waits: their positions, hazard, waits and classes."""
        waits = table.rows.waits
        n_times = 5 if table.ticks.is_coarse else 2  # The silence, and the pieces of a tick.
        for rows, hazard in self.hazards(table, n_times):
            yield rows, hazard, waits[rows], classes[rows]
