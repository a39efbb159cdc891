"""A table as a fitted model sees it: in its own unit and zone, with encoded covariates."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray, IntArray, ParallelArrays, Selection
from sktpp.history.clock import Clock
from sktpp.history.rows import Rows
from sktpp.history.table import read_horizon
from sktpp.history.targets import as_waits, distinct_waits
from sktpp.process.calendar.timeline import Timeline
from sktpp.process.ticks import Ticks, centred_in_ticks
from sktpp.process.time_map import Spans, TimeMap


@dataclass(frozen=True)
class Table(ParallelArrays):
    """The rows of `X`, and the way between the user's times and the model's."""

    rows: Rows
    """On a clock whose unit and time zone are those that the model was fitted in."""
    covariates: FloatArray  # (n_rows, n_covariates)
    user_clock: Clock
    """The clock of `X` as it was passed."""
    user_unit: float
    """The length of that clock's unit, in the model's."""
    lag: FloatArray
    """How far the user's cutoff lies past the row's, which a point process puts on a timestamp."""
    ticks: Ticks = field(default_factory=Ticks)
    """How a point process reads the times."""
    timeline: Timeline | None = None
    """Its calendar, pauses and schedule, if it has any."""
    original: Rows | None = None
    """The rows on their own clock, if `rows` are in working time."""

    @classmethod
    def of(
        cls, rows: Rows, covariates: FloatArray, clock: Clock, unit: pd.Timedelta | None
    ) -> Self:
        """Put the user's rows on a model's clock and in its unit."""
        user_unit = 1.0
        if clock.unit != unit:
            user_unit = 1 / clock.factor_from(unit)
            clock = replace(clock, unit=unit)
        lag = np.broadcast_to(0.0, len(rows))
        return cls(rows.on(clock), covariates, rows.store.clock, user_unit, lag)

    def __len__(self) -> int:
        return len(self.rows)

    def sorted(self) -> tuple[Self, IntArray]:
        """Return the rows by sequence and time, as models read them, and where each stood."""
        order = self.rows.order()
        return self[order], np.arange(len(self))[order]

    def as_waits(self, is_distinct: bool) -> tuple[Self, IntArray | slice]:
        """Return the table with one wait a row, and the position of the row that each is of.

        If `is_distinct`, a moment in several periods of a count table is in one wait only.
        """
        rows, owners = distinct_waits(self.rows) if is_distinct else as_waits(self.rows)
        waits = replace(self, rows=rows, covariates=self.covariates[owners], lag=self.lag[owners])
        return waits, owners

    @property
    def real_rows(self) -> Rows:
        """The rows on their own clock, whether or not `rows` are in working time."""
        return self.rows if self.original is None else self.original

    def in_working_time(self) -> Self:
        """Return the table as a model's hooks get it, with its histories in working time."""
        if self.timeline is None:
            return self
        return replace(self, rows=self.timeline.warp(self.rows), original=self.rows)

    def in_real_time(self) -> Self:
        """Undo `in_working_time`."""
        return replace(self, rows=self.real_rows, original=None)

    @cached_property
    def centred_rows(self) -> Rows:
        """The rows in working time for a fit that takes times as exact, events mid-tick."""
        rows = centred_in_ticks(self.real_rows, self.ticks)
        if self.timeline is None:
            return rows
        return self.rows if rows is self.original else self.timeline.warp(rows)

    def time_map(self) -> TimeMap:
        """Return where the rows stand, at their cutoffs."""
        return TimeMap.of(self.real_rows, self.ticks, self.timeline)

    def spans(self, classes: IntArray) -> Spans:
        """Return what the rows observed, for fitting a model whose rows all have one room."""
        times = self.time_map()
        return times.spans(self.real_rows.waits, classes).in_working_time(times.working)

    def from_user(self, waits: Any, name: str) -> FloatArray:
        """Read the argument `name`, numbers or durations, as waits in the model's unit."""
        return self.user_clock.to_waits(waits, name) * self.user_unit

    def waits_until(self, dates: pd.Index, name: str) -> FloatArray:
        """Return the waits from the user's cutoffs until one date, or one each; 0 if it is past."""
        waits = self.rows.store.clock.waits_until(self.rows.cutoff, dates, name)
        return np.maximum(waits - self.lag, 0)

    def horizons(self, X: pd.DataFrame) -> FloatArray:
        """Return the `horizon` column of the table's `X`, in the model's unit."""
        return read_horizon(X) * self.user_unit

    def last_tick_within(self, waits: FloatArray) -> FloatArray:
        """Return the wait until the last timestamp within the user's `waits`, a row per row."""
        return self.ticks.floor((self.lag + waits.T).T)

    def to_user_waits(self, waits: FloatArray) -> FloatArray:
        """Return `waits`, which has a row per row, from the user's cutoffs and in their unit."""
        return (waits.T - self.lag).T / self.user_unit

    def to_user_rates(self, rates: Any) -> Any:
        """Return rates, or densities, per unit of the user's."""
        return rates * self.user_unit

    def to_user_times(self, rows: Selection, waits: FloatArray, *, on_ticks: bool) -> pd.Index:
        """Return the times `waits` after some rows' cutoffs, on the user's clock.

        If `on_ticks`, the waits are whole steps, and the times are exactly on them.
        """
        step = self.ticks.step if on_ticks else 0.0
        times = self.rows.store.clock.after(self.rows.cutoff[rows], waits, step)
        return times if self.user_clock.zone is None else times.tz_convert(self.user_clock.zone)
