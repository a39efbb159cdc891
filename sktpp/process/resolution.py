"""Learning a training clock's resolution, and settling which one a later table is read with."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray, StampArray
from sktpp._utils.scaling import ROUNDING
from sktpp._utils.storage import Stored
from sktpp.history.clock import Clock
from sktpp.history.grid import Grid, find_grid, sample_positions
from sktpp.history.rows import Rows
from sktpp.history.store import Store
from sktpp.history.targets import event_gaps
from sktpp.process.table import Table
from sktpp.process.ticks import Ticks

_FEWEST_ON_COARSER = 20
"""So many different times do not lie on a much coarser grid by chance, or as a typed example."""
_TINY = 1e-6
"""On a continuous clock, a stretch of this many mean gaps has the chance that its density says."""
_MUCH_COARSER = 10
"""One customer may well come only on Mondays, so the factor must pass a week's 7 days."""
_NOTICEABLE = 0.05
"""A coarser step that is under this many mean gaps is not worth a change of clock."""


@dataclass(frozen=True)
class Resolution(Stored):
    """The timestamps ``offset + k * step``, in a model's unit. A step of 0 is continuous.

    `offset` is None if it is not known, as in a model from parameters. Times are then not
    rounded. `is_given` says that the user named the step.
    """

    step: float = 0.0
    offset: float | None = None
    is_given: bool = False

    @classmethod
    def learn(cls, rows: Rows) -> Self:
        """Take the table's own, or else read it from the records at the ends of some waits."""
        store = rows.store
        some = rows[sample_positions(len(rows))]
        records = np.sort(np.append(some.latest, some.outcome))
        times = store.times[records[np.diff(records, prepend=-1) > 0]]
        if store.clock.step is not None:
            return replace(cls.through(times, store.clock, store.clock.step), is_given=True)
        return cls._of(find_grid(times, store.clock.day), store.clock)

    @classmethod
    def through(cls, times: StampArray, clock: Clock, step: float) -> Self:
        """Return the resolution of this step that these stamps lie on, if they do."""
        finer = clock.holding_waits(step)
        grid = Grid.through(clock.convert(times, finer), finer.grid(step).step)
        return cls(step, grid.offset / finer.stamps_per_unit)

    @classmethod
    def _of(cls, grid: Grid, clock: Clock) -> Self:
        return cls(grid.step / clock.stamps_per_unit, grid.offset / clock.stamps_per_unit)

    def round(self, rows: Rows) -> tuple[Rows, FloatArray]:
        """Return the rows on these timestamps, and how far past its own each cutoff was."""
        rounded = rows
        if self.step and self.offset is not None:
            finer, grid = self._grid(rows.store.clock)
            rows = rows.on(finer)
            rounded = rows.on_grid(grid)
        if rounded.cutoff is rows.cutoff:
            return rounded, np.broadcast_to(0.0, len(rows))
        return rounded, rows.store.clock.between(rounded.cutoff, rows.cutoff)

    def find_other(self, store: Store, mean_gap: float) -> Self | None:
        """Return the table's resolution, if there is reason to think that it is not this one."""
        clock = store.clock
        times = store.sample_times
        if clock.step is not None:
            is_same = self.offset is not None and np.isclose(clock.step, self.step, 1e-6, 0)
            return None if is_same else self.through(times, clock, clock.step)
        if self.offset is None:
            found = self.through(times, clock, self.step) if self._is_coarse(mean_gap) else None
            return None if found is None or found._count_strays(times, clock) else found
        if self._is_too_coarse(times, clock, mean_gap):
            shifted = self.through(times, clock, self.step)
            is_finer = shifted._is_too_coarse(times, clock, mean_gap)
            return self._of(find_grid(times, clock.day), clock) if is_finer else shifted
        if self.is_given:
            return None
        grid = store.remember("plain grid", lambda: _find_plain_grid(times, clock))
        found = self._of(grid, clock)
        least = max(_MUCH_COARSER * self.step, _NOTICEABLE * mean_gap)
        return found if found.step >= least else None

    def _is_coarse(self, mean_gap: float) -> bool:
        return Ticks(self.step, self.step, mean_gap).is_coarse

    def _grid(self, clock: Clock) -> tuple[Clock, Grid]:
        """Return a clock that is fine enough to hold these timestamps, and their grid on it."""
        finer = clock.holding_waits(self.step, self.offset or 0.0)
        return finer, finer.grid(self.step, self.offset or 0.0)

    def _count_strays(self, times: StampArray, clock: Clock) -> int:
        finer, grid = self._grid(clock)
        return int(np.count_nonzero(~grid.holds(clock.convert(times, finer))))

    def _is_too_coarse(self, times: StampArray, clock: Clock, mean_gap: float) -> bool:
        """Return whether more times lie between the steps than the odd one in training could."""
        return self._is_coarse(mean_gap) and self._count_strays(times, clock) > 2 + len(times) / 10


def _find_plain_grid(times: StampArray, clock: Clock) -> Grid:
    """Return the grid of a table that has many times, and is not just evenly spaced."""
    distinct = np.unique(times)
    if len(distinct) < _FEWEST_ON_COARSER:
        return Grid()
    is_even = len(distinct) == len(times) and np.ptp(np.diff(distinct)) == 0
    return Grid() if is_even else find_grid(times, clock.day)


def _write(step: float, clock: Clock) -> str:
    """Write a step as the user would pass it."""
    if clock.unit is None or not step:
        return f"{step:.9g}"
    length = pd.Timedelta(round(step * clock.unit.value), "ns")
    units = ("D", "h", "min", "s", "ms", "us", "ns")
    unit = next(each for each in units if not length % pd.Timedelta(1, each))
    return f"'{length // pd.Timedelta(1, unit)}{unit}'"


@dataclass(frozen=True)
class TickRule(Stored):
    """The training clock's resolution, and what a model of the gaps has learned of its ties."""

    resolution: Resolution
    mean_gap: float
    room_share: float | None = None
    """As in `Ticks`. A model that has one is bound to its training clock."""
    least_width: float = 0.0
    """The `width` that such a model gives a timestamp on a continuous clock."""

    def for_gaps(self, rows: Rows, room_share: float) -> Self:
        """Return this rule for a model that learns the gaps of these rows."""
        width = _TINY * self.mean_gap
        if not self.resolution.step:
            gaps = event_gaps(rows)
            width = float(gaps[gaps > ROUNDING * self.mean_gap].min(initial=width))
        return replace(self, room_share=room_share, least_width=width)

    def ticks(self, step: float) -> Ticks:
        """Return how the model reads a clock with this step."""
        return Ticks(step, step or self.least_width, self.mean_gap, self.room_share)

    def resolution_for(self, store: Store) -> Resolution:
        """Return the model's resolution, unless these records declare or plainly show another.

        A model that is bound to the clock that it learned its gaps on refuses such records.
        """
        own = self.resolution
        found = own.find_other(store, self.mean_gap)
        if found is None:
            return own
        if self.room_share is None or np.isclose(found.step, own.step, rtol=1e-6, atol=0):
            return found
        if not self.ticks(max(own.step, found.step)).is_coarse:
            return own
        ours, theirs = (_write(each.step, store.clock) for each in (own, found))
        raise ValueError(
            f"The model learned its gaps on a clock with resolution={ours}, but the times in X "
            f"have resolution={theirs}. Refit it on a table made with resolution={theirs}; or pass "
            f"resolution={ours} to make_x or make_xy, which rounds finer times down and takes "
            "coarser ones as exact."
        )

    def apply(self, table: Table, asked: Any = None) -> Table:
        """Put a table on its timestamps: the model's, or those of the resolution `asked` for."""
        store = table.rows.store
        if asked is None:
            resolution = self.resolution_for(store)
            ticks = self.ticks(resolution.step)
        else:
            step = table.user_clock.with_resolution(asked).step
            step = table.from_user(step, "resolution").item()
            resolution = Resolution.through(store.sample_times, store.clock, step)
            ticks = replace(self.ticks(step), width=step)  # So a step of 0 asks for the density.
        rows, lag = resolution.round(table.rows)
        return replace(table, rows=rows, lag=lag, ticks=ticks)
