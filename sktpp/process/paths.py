"""Continuations under way, each with random numbers of its own."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray, IntArray, ParallelArrays
from sktpp.process.table import Table
from sktpp.process.time_map import TimeMap

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""SplitMix64's increment, which sets a path's counters far apart before they are hashed."""


@dataclass(frozen=True)
class Paths(ParallelArrays):
    """Continuations between two events."""

    ids: IntArray
    """Path ``i * n_samples + j`` is the `j`th of the `i`th row."""
    seeds: IntArray  # uint64
    """They follow from the row alone, so that no path depends on which others run."""
    histories: IntArray
    """Positions in the model's `State`."""
    times: TimeMap
    horizon: FloatArray
    """The wait from the cutoff to the last timestamp that the path may reach."""
    # The number of records that share the last one's timestamp, and of all so far.
    n_tied: IntArray
    n_records: IntArray
    last_types: IntArray
    weights: FloatArray
    """The chance of the events that the path was made to have."""

    @classmethod
    def start(
        cls, table: Table, horizon: FloatArray, last_types: IntArray, n_samples: int, seed: Any
    ) -> Self:
        """Return `n_samples` paths at each row's cutoff."""
        rows = table.rows
        ids = np.arange(len(rows) * n_samples)
        owners, samples = np.divmod(ids, n_samples)
        n_records = rows.stop - rows.first
        sequence_seeds = _hash_ids(rows.store.ids[rows.sequence]) ^ seed
        row_seeds = pd.util.hash_array(sequence_seeds + n_records.astype(np.uint64))
        return cls(
            ids=ids,
            seeds=pd.util.hash_array(row_seeds[owners] + samples.astype(np.uint64)),
            histories=owners,
            times=TimeMap.of(rows, table.ticks)[owners],
            horizon=horizon[owners],
            n_tied=rows.n_tied[owners],
            n_records=n_records[owners],
            last_types=last_types[owners],
            weights=np.ones(len(ids)),
        )

    def uniforms(self, first: int, count: int) -> FloatArray:
        """Return these of each path's random numbers, which lie strictly between 0 and 1."""
        counters = np.arange(first, first + count, dtype=np.uint64) * _GOLDEN
        bits = pd.util.hash_array((self.seeds[:, None] + counters).ravel())
        mantissas = bits >> np.uint64(12)
        return ((mantissas + 0.5) / 2.0**52).reshape(len(self.seeds), count)

    def after_events(self, moments: FloatArray, types: IntArray) -> tuple[Self, FloatArray]:
        """Move to events at these moments of the axis. Return the gaps that the clock shows too."""
        times, gaps = self.times.after_events(moments, self.horizon)
        n_tied = np.where(gaps > times.ticks.width / 2, 1, self.n_tied + 1)
        n_records = self.n_records + 1
        return replace(
            self, times=times, n_tied=n_tied, n_records=n_records, last_types=types
        ), gaps


def _hash_ids(ids: pd.Index) -> IntArray:
    """Hash ids by how they are written. An empty row turns 7 into 7.0, which is still 7."""
    if ids.dtype.kind == "f":
        ids = ids.astype(str).str.removesuffix(".0")
    return pd.util.hash_array(ids.astype(str).to_numpy(object))
