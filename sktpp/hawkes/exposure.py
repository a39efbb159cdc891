"""How much of each wait a class is at risk for, where classes have calendars of their own."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.scaling import divide
from sktpp.base import Table
from sktpp.process.calendar.timeline import WorkingClock, on_tracks
from sktpp.process.ticks import centred_in_ticks


@dataclass(frozen=True)
class Exposure:
    """Weights on the rows' working time, with a column for each calendar. The first is everyone's.

    A nightly job is at risk by night alone, but then for nearly all of the rate. Weighted so, its
    coming in batches is not taken for excitation.
    """

    of_baseline: FloatArray  # (n_rows, n_calendars)
    of_kernels: FloatArray
    """The same, but never below everyone's: excitation adds to the total rate at any hour."""
    calendars: IntArray  # (n_classes,)

    @classmethod
    def of(cls, table: Table, weights: FloatArray, counts: FloatArray) -> Self:
        """Take the training rows with their weights, and each class's count."""
        common = weights[:, None]
        if table.timeline is None or table.timeline.calendar.shares is None:
            return cls(common, common, np.zeros(len(counts), np.intp))
        timeline, tracks = table.timeline.by_class(counts)
        rows = centred_in_ticks(table.real_rows, table.ticks)
        starts = table.ticks.middles(rows.cutoff, rows.store.clock)
        lanes = timeline.history_lanes(rows.sequence)
        waits = rows.waits
        whole = WorkingClock(table.timeline, lanes, starts).to_working(0.0, waits)
        columns = np.repeat(common, tracks.max() + 2, axis=1)
        for track, column in enumerate(columns.T[1:]):
            own = WorkingClock(timeline, on_tracks(lanes, track), starts).to_working(0.0, waits)
            column *= divide(own, whole)
        return cls(columns, np.maximum(columns, common), tracks + 1)

    def __getitem__(self, rows: IntArray) -> Self:
        return replace(self, of_baseline=self.of_baseline[rows], of_kernels=self.of_kernels[rows])
