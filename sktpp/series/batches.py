"""Training batches of a series: rows drawn at random."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sktpp._utils.arrays import IntArray
from sktpp.series.inputs import spread_sample
from sktpp.training.batches import Batches

_MOST_PER_EPOCH = 16_384
"""Limits the time between two checks for early stopping. Chosen by hand."""


class RowBatches(Batches):
    """Batches of rows: drawn anew each epoch or, without `rng`, a fixed sample for validation."""

    def __init__(
        self,
        gather: Callable[[IntArray], dict[str, Tensor]],
        rows: IntArray,
        total: float,
        size: int,
        most_held: int,
        rng: np.random.Generator | None,
    ) -> None:
        self.rng = rng
        self.size = size if rng else 1024  # Without gradients, larger batches are just faster.
        self.rows = rows if rng else rows[spread_sample(len(rows), _MOST_PER_EPOCH // 2)]
        self.n_drawn = min(len(self.rows), _MOST_PER_EPOCH)
        self.total = total * self.n_drawn / len(rows) or 1.0
        self._gather = gather
        # Few rows are read once, rather than in every epoch.
        self._all = gather(self.rows) if len(self.rows) <= most_held else None

    def plan(self) -> list[IntArray]:
        drawn = np.arange(self.n_drawn)
        if self.rng is not None:
            drawn = self.rng.choice(len(self.rows), self.n_drawn, replace=False)
        return np.array_split(drawn, -(-self.n_drawn // self.size))

    def gather(self, members: IntArray) -> dict[str, Any]:
        if self._all is None:
            return self._gather(self.rows[members])
        return {name: each[torch.from_numpy(members)] for name, each in self._all.items()}
