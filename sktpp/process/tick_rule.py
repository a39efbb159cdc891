"""How a fitted process reads the clock of any table."""

from dataclasses import dataclass, replace
from typing import Any, Self

from sktpp._utils.scaling import ROUNDING
from sktpp._utils.storage import Stored
from sktpp.history.rows import Rows
from sktpp.history.store import Store
from sktpp.history.targets import event_gaps
from sktpp.process.resolution import Resolution
from sktpp.process.table import Table
from sktpp.process.ticks import Ticks

_TINY = 1e-6
"""On a continuous clock, a stretch of this many mean gaps has the chance that its density says."""


@dataclass(frozen=True)
class TickRule(Stored):
    """The training clock's resolution, and what a model of the gaps has learned of its ties.

    Attributes
    ----------
    room_share : float or None
        As in `Ticks`. A model that has one is bound to its training clock.
    least_width : float
        The `width` that such a model gives a timestamp on a continuous clock.
    """

    resolution: Resolution
    mean_gap: float
    room_share: float | None = None
    least_width: float = 0.0

    def for_gaps(self, rows: Rows, room_share: float) -> Self:
        """Return this rule for a model that learns the gaps of these rows."""
        width = _TINY * self.mean_gap
        if not self.resolution.step:
            gaps = event_gaps(rows)
            width = gaps[gaps > ROUNDING * self.mean_gap].min(initial=width)
        return replace(self, room_share=room_share, least_width=width)

    def ticks(self, step: float) -> Ticks:
        """Return how the model reads a clock with this step."""
        return Ticks(step, step or self.least_width, self.mean_gap, self.room_share)

    def resolution_for(self, store: Store) -> Resolution:
        """Return the resolution to read these records with."""
        return self.resolution.for_table(store, self.mean_gap, self.room_share is not None)

    def apply(self, table: Table, asked: Any = None) -> Table:
        """Put a table on its timestamps: the model's, or those of the resolution `asked` for."""
        store = table.rows.store
        if asked is None:
            resolution = self.resolution_for(store)
        else:
            step = table.user_clock.with_resolution(asked).step
            step = table.from_user(step, "resolution").item()
            resolution = Resolution.through(store.sample_times, store.clock, step)
        ticks = self.ticks(resolution.step)
        if asked is not None and not resolution.step:
            ticks = replace(ticks, width=0.0)
        rows, lag = resolution.round(table.rows)
        return replace(table, rows=rows, lag=lag, ticks=ticks)
