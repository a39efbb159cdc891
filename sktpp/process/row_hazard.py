"""A hazard that knows its rows, and so answers in waits after their cutoffs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray
from sktpp.process.calendar.hazard import in_real_time
from sktpp.process.hazard import Hazard
from sktpp.process.time_map import TimeMap


@dataclass(frozen=True)
class RowHazard:
    """A model's hazard with its rows' map of time. Waits and rates are in the model's unit."""

    hazard: Hazard
    """The model's own, which runs in working time."""
    times: TimeMap

    @classmethod
    def of(cls, hazard: Hazard, times: TimeMap, n_tied: IntArray | None) -> Self:
        """Join the two. Every prediction, score and simulated step gets its hazard from here.

        `n_tied` counts the records in each row's last tick. It is None if `times` has the rooms.
        """
        if n_tied is not None:
            in_tick = in_real_time(hazard, times.working_from(0.0))
            times = replace(times, room=in_tick.room(n_tied, times.ticks))
        return cls(hazard, times)

    @cached_property
    def in_real_time(self) -> Hazard:
        """The hazard under the rows' calendar."""
        return in_real_time(self.hazard, self.times.working)

    def intensity(self, waits: FloatArray) -> FloatArray:
        """Return each class's rate after `waits`, which has a row per row."""
        return self.in_real_time.rates(self.times.begin[:, None] + waits)

    def integral(self, waits: FloatArray) -> FloatArray:
        """Return the total rate's integral through the ticks at `waits`, a row per row."""
        start, width = np.broadcast_arrays(self.times.begin[:, None], self.times.through(waits))
        return self.in_real_time.integral(start, width)

    def chances(self, counts: FloatArray) -> FloatArray:
        """Return each class's chance of coming next; where none can, its share of `counts`."""
        chances = self.in_real_time.chances(
            self.times.begin, self.times.ticks.mean_gap, len(counts)
        )
        chances[~chances.any(axis=1)] = counts
        return chances / chances.sum(axis=1, keepdims=True)

    def wait(self, quantile: float | None) -> FloatArray:
        """Return the mean or a quantile of the wait that the clock shows, given an event."""
        times = self.times
        ticks = times.ticks
        if quantile is not None:
            lengths = self.in_real_time.quantiles(times.begin, ticks.mean_gap, quantile)
            return times.shown(lengths)
        if ticks.is_coarse:
            return self.in_real_time.mean_in_ticks(
                times.begin, times.rest, ticks.step, ticks.mean_gap
            )
        means, _ = self.in_real_time.moments(times.begin, ticks.mean_gap, 0)
        return np.maximum(means - times.rest + ticks.step / 2, 0)

    def log_likelihood(self, waits: FloatArray, classes: IntArray) -> FloatArray:
        """Return the log-likelihood of an event of each class, or of censoring, after `waits`."""
        return self.in_real_time.log_likelihood(self.times.spans(waits, classes))

    def exposures(self, waits: FloatArray, classes: IntArray) -> FloatArray:
        """Return the total rate's integrals over the same silences, and over the events' ticks."""
        spans = self.times.spans(waits, classes)
        starts = np.column_stack([spans.begin, spans.low])
        return self.in_real_time.integral(starts, np.column_stack([spans.silence, spans.width]))

    def draw(
        self, owners: IntArray, waits: FloatArray, uniforms: FloatArray
    ) -> tuple[BoolArray, FloatArray, FloatArray]:
        """Draw next events through the ticks at `waits`, as `Hazard.draw` describes."""
        times = self.times
        width = times.through(waits)
        return self.in_real_time.draw(owners, times.begin, width, uniforms, times.ticks.mean_gap)
