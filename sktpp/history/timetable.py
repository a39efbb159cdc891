"""What is known ahead about a log: its pauses and its schedule."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray, take_or
from sktpp._utils.limits import check_size
from sktpp._utils.ragged import run_offsets, search_runs
from sktpp._utils.storage import Stored
from sktpp.history.clock import Clock

EVERYONE = -1
"""The sequence of a line that holds for all sequences."""


@dataclass(frozen=True, eq=False)
class Timetable(Stored):
    """Lines that each say what changes at a time, sorted by sequence and then time.

    A schedule's `values` are its covariates. Pauses have the one column `change`, which is 1 where
    a pause starts and -1 where it ends.
    """

    sequences: IntArray
    """Positions in the store, or `EVERYONE`."""
    times: pd.Index
    """In UTC if they have a zone."""
    values: pd.DataFrame

    @classmethod
    def sort(cls, sequences: IntArray, times: pd.Index, values: pd.DataFrame) -> Self:
        """Return the timetable of lines in any order."""
        if getattr(times, "tz", None) is not None:
            times = times.tz_convert("UTC")
        order = np.lexsort((times.asi8 if times.dtype.kind in "mM" else times, sequences))
        return cls(sequences[order], times[order], values.iloc[order].reset_index(drop=True))

    @property
    def is_shared(self) -> bool:
        """Whether all its lines hold for all sequences."""
        return bool(np.all(self.sequences == EVERYONE))

    def has_pause_at(self, clock: Clock, sequences: IntArray, moments: FloatArray) -> BoolArray:
        """Return which of these sequences' `Clock.moments` lie in one of the pauses."""
        times = clock.moments(self.times)
        # Each sequence's changes sum to 0, so one running sum serves all.
        is_paused = self.values["change"].to_numpy().cumsum() > 0
        shared = times[self.sequences == EVERYONE].searchsorted(moments, side="right")
        inside = take_or(is_paused, shared - 1, False)
        if not self.is_shared:
            low, high = (self.sequences.searchsorted(sequences, side) for side in ("left", "right"))
            inside |= take_or(is_paused, search_runs(times, low, high, moments, "right") - 1, False)
        return inside


def join_timetables(parts: Sequence[Timetable | None], sizes: IntArray) -> Timetable | None:
    """Join the timetables of stores that have these numbers of sequences."""
    head = parts[0]
    if all(_is_same_for_everyone(head, each) for each in parts):
        return head
    sequences, times, values = [], [], []
    for part, first, size in zip(parts, run_offsets(sizes), sizes, strict=False):
        if part is None:
            continue
        # What held for everyone now holds for each of that store's sequences.
        is_shared = part.sequences == EVERYONE
        shape = int(is_shared.sum()), int(size), 8
        check_size("The joined pauses or schedule", shape, "Give all the tables the same.")
        lines = np.append(np.tile(np.flatnonzero(is_shared), size), np.flatnonzero(~is_shared))
        owners = np.append(np.arange(size).repeat(is_shared.sum()), part.sequences[~is_shared])
        sequences.append(first + owners)
        times.append(part.times[lines])
        values.append(part.values.iloc[lines])
    return Timetable.sort(np.concatenate(sequences), times[0].append(times[1:]), pd.concat(values))


def _is_same_for_everyone(one: Timetable | None, other: Timetable | None) -> bool:
    if one is None or other is None:
        return one is other
    is_equal = one.times.equals(other.times) and one.values.equals(other.values)
    return is_equal and one.is_shared and other.is_shared
