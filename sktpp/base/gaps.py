"""Processes that learn the gaps between timestamps, rather than rates in continuous time."""

from __future__ import annotations

from typing import Any

import numpy as np

from sktpp._utils.arrays import Array
from sktpp.base.point_process import BasePointProcess
from sktpp.history.rows import Rows
from sktpp.process.hazard import Hazard
from sktpp.process.ticks import Ticks, event_gaps

_TINY = 1e-6
"""On a continuous clock, a stretch of this many mean gaps has the chance that its density says."""


class GapProcess(BasePointProcess):
    """Base of processes whose hazard takes whatever shape the gaps have.

    Such a model learns how often records tie, so one room serves all its rows. It sees simulated
    events as the clock shows them, as it saw those of training, and is bound to that clock.
    """

    _learns_gaps = True
    _reads_stamps = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "resolution_" in state and "_room_share_" not in state:  # Formats 0 and 1.
            state = {**state, "_room_share_": 0.5, "_least_width_": state["resolution_"]}
        super().__setstate__(state)

    def _learn_ticks(self, rows: Rows) -> None:
        self._least_width_ = _TINY * self.mean_gap_
        self._room_share_ = 0.5
        if not self.resolution_:
            gaps = event_gaps(rows)
            self._least_width_ = gaps[gaps > 1e-12 * self.mean_gap_].min(initial=self._least_width_)

    def _ticks(self, step: float) -> Ticks:
        return Ticks(step, step or self._least_width_, self.mean_gap_)

    def _room(self, hazard: Hazard, n_tied: Array, ticks: Ticks) -> Array:
        return np.full(len(n_tied), self._room_share_ * ticks.width)
