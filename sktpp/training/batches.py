"""The form in which data reaches skorch, and the split that early stopping needs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from sktpp._utils.arrays import Array, BoolArray, IntArray
from sktpp.base import Rows

_MOST_HELD_OUT = 50_000
"""The most rows to hold out, which bounds the cost of validating. Chosen by hand."""


@dataclass(frozen=True)
class Batch:
    """The arguments of a module's `forward`, which returns the batch's summed loss.

    That sum times `factor` averages, over an epoch's batches, to the mean loss. A batch has
    length 1, because skorch weights that average by length.
    """

    inputs: dict[str, Any]
    factor: float

    def __len__(self) -> int:
        return 1


class Batches(Dataset[Any], ABC):
    """A data set that makes its own batches, anew for each epoch.

    Its length is the number of batches. Callbacks may go through it without changing the fit.
    """

    total: float
    """What the summed loss is divided by: the weight of all events or targets."""
    share = 0, 1
    """This process's rank and the number of processes, which each take part of every batch."""
    _plan: list[IntArray] | None = None

    @abstractmethod
    def plan(self) -> list[IntArray]:
        """Return the members of each of the next epoch's batches."""

    @abstractmethod
    def gather(self, members: IntArray) -> dict[str, Any]:
        """Return the module's arguments for these members."""

    def reshuffle(self) -> None:
        """Drop the last epoch's batches."""
        self._plan = None

    def _current_plan(self) -> list[IntArray]:
        if self._plan is None:
            self._plan = self.plan()
        return self._plan

    def __len__(self) -> int:
        return len(self._current_plan())

    def __iter__(self) -> Iterator[tuple[Batch, None]]:
        plan = self._current_plan()
        rank, size = self.share
        for members in plan:
            if rank < len(members):
                yield Batch(self.gather(members[rank::size]), size * len(plan) / self.total), None
            else:  # A process left without a part must still take the step, with no weight.
                yield Batch(self.gather(members), 0.0), None


def hold_out(rows: Rows, fraction: float, rng: np.random.Generator, turn: int = 0) -> BoolArray:
    """Mark about this share of sorted rows for validation; none if there are too few.

    Whole sequences are held out, unless one could fill over half of that share. Then about 8
    stretches of rows are, or as many as keep each to 512 rows. These sizes were chosen by hand.
    Each `turn` takes the next share of the same shuffle, so that members hold out different rows.
    """
    n_wanted = min(fraction * len(rows), _MOST_HELD_OUT)
    if n_wanted < 2:
        return np.zeros(len(rows), bool)
    groups = np.cumsum(np.diff(rows.sequence, prepend=rows.sequence[0]) != 0)
    if np.bincount(groups).max() > n_wanted / 2:
        groups = np.arange(len(rows)) // int(np.clip(n_wanted / 8, 1, 512))
    sizes = np.bincount(groups)
    order = rng.permutation(len(sizes))
    order = np.roll(order, -round(turn * len(order) * n_wanted / len(rows)))
    is_held = np.zeros(len(sizes), bool)
    is_held[order[: np.searchsorted(sizes[order].cumsum(), n_wanted, side="right")]] = True
    return is_held[groups]


def to_tensor(
    values: Array, device: torch.device, dtype: torch.dtype | None = None
) -> torch.Tensor:
    """Move an array to a device, sharing its memory where torch can."""
    if not (values.flags.c_contiguous and values.flags.writeable):
        values = values.copy()
    return torch.from_numpy(values).to(device, dtype)
