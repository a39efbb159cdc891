"""Gaussian kernels, which are summed over the records within their reach."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr

from sktpp._utils.arrays import Array
from sktpp._utils.compilation import compiled
from sktpp._utils.ragged import run_offsets, run_ranges, search_runs
from sktpp.base import Rows
from sktpp.hawkes.kernel import Bookmarks, HawkesHazard, Kernel, Sources

_REACH = 6.0
"""A Gaussian counts as 0 beyond this many standard deviations."""


@compiled
def _sum_gaussians(
    records: tuple[Array, ...],
    rows: tuple[Array, ...],
    stamps_per_unit: float,
    means: Array,
    std: float,
    start: Array,
    width: Array,
    out: Array,
) -> None:
    """Add each standard Gaussian at `start`, or its integral over a `width`, to `out`."""
    times, types, codes, strengths = records
    firsts, stops, origins = rows
    for row in range(len(stops)):
        for node in range(start.shape[1]):
            for position in range(stops[row] - 1, firsts[row] - 1, -1):
                lag = (origins[row] - times[position]) / stamps_per_unit + start[row, node]
                if lag > means[-1] + _REACH * std:
                    break
                strength = strengths[position] if len(strengths) else 1.0
                for part in range(len(means)):
                    low, value = (lag - means[part]) / std, 0.0
                    if width.size and width[row, node] < 1e-6 * std:
                        # So short a stretch would be lost in the difference of two erfs.
                        if abs(low) < _REACH:
                            value = math.exp(-low * low / 2) / (std * math.sqrt(2 * math.pi))
                            value *= width[row, node]
                    elif width.size:
                        high = min(low + width[row, node] / std, _REACH)
                        if high > max(low, -_REACH):
                            low = max(low, -_REACH)
                            value = (math.erf(high / 2**0.5) - math.erf(low / 2**0.5)) / 2
                    elif lag > 0 and abs(low) < _REACH:
                        value = math.exp(-low * low / 2) / (std * math.sqrt(2 * math.pi))
                    out[row, node, part, codes[types[position]]] += strength * value


@dataclass(frozen=True)
class Recent:
    """Histories as stretches of records, from `firsts` to `stops`, seen from `origins`."""

    times: Array
    types: Array
    sources: Sources
    stamps_per_unit: float
    firsts: Array
    stops: Array
    origins: Array

    @classmethod
    def of(cls, rows: Rows, sources: Sources) -> Recent:
        """Return the histories of rows."""
        store, bounds = rows.store, (rows.first, rows.stop.astype(np.int64), rows.origin)
        return cls(store.times, store.types, sources, store.clock.stamps_per_unit, *bounds)

    def __getitem__(self, rows: Any) -> Recent:
        return replace(
            self, firsts=self.firsts[rows], stops=self.stops[rows], origins=self.origins[rows]
        )

    def extended(self, gaps: Array, types: Array, strengths: Array, reach: float) -> Recent:
        """Return copies with one more event each, at time 0, and without what is out of reach."""
        oldest = self.origins + (gaps - reach) * self.stamps_per_unit
        firsts = search_runs(self.times, self.firsts, self.stops, oldest)
        lengths, old = self.stops - firsts, self.sources
        records, ends = run_ranges(firsts, lengths), np.cumsum(lengths)
        times = (self.times[records] - np.repeat(self.origins, lengths)) / self.stamps_per_unit
        kept = old.strengths[records] if len(old.strengths) else np.ones(len(records))
        codes = np.arange(old.n_types + 1, dtype=np.int32)
        offsets = run_offsets(lengths + 1)
        return Recent(
            np.insert(times - np.repeat(gaps, lengths), ends, 0),
            np.insert(old.codes[self.types[records]], ends, types),
            Sources(codes, old.n_types, np.insert(kept, ends, strengths)),
            1.0,
            offsets[:-1],
            offsets[1:],
            np.zeros(len(gaps)),
        )


class GaussianKernel(Kernel):
    """Gaussians at evenly spaced lags from 0 to `max_lag`, each cut off at 0 and renormalised."""

    def __init__(self, n_parts: int, max_lag: float) -> None:
        self.n_parts = n_parts
        self.means = np.linspace(0, max_lag, n_parts)
        self.std = max_lag / max(2 * (n_parts - 1), 1)
        self.masses = ndtr(self.means / self.std)
        self.reach = self.means[-1] + _REACH * self.std

    def densities(self, lags: Array) -> Array:
        scores = (lags[..., None] - self.means) / self.std
        return np.exp(-(scores**2) / 2) / (self.std * np.sqrt(2 * np.pi) * self.masses)

    def sums(self, recent: Recent, start: Array, width: Array | None) -> Array:
        """Return the kernels, or their integrals, as ``(n_rows, n_times, n_parts, n_types)``."""
        out = np.zeros((*start.shape, self.n_parts, recent.sources.n_types + 1))
        _sum_gaussians(
            (recent.times, recent.types, recent.sources.codes, recent.sources.strengths),
            (recent.firsts, recent.stops, recent.origins),
            recent.stamps_per_unit,
            self.means,
            self.std,
            np.array(start, order="C"),
            np.zeros((0, 0)) if width is None else np.array(width, order="C"),
            out,
        )
        return out[..., :-1] / self.masses[:, None]

    def fill(
        self, rows: Rows, sources: Sources, weights: Array, slots: Array, out: Array, scale: float
    ) -> Array:
        mass = np.zeros((self.n_parts, sources.n_types))
        size = max(1, 2**20 // mass.size)
        for first in range(0, len(rows), size):
            part, where = rows[first : first + size], slots[first : first + size]
            begin, width = part.elapsed, part.waits
            if len(weights):
                integrals = self.sums(Recent.of(part, sources), begin[:, None], width[:, None])
                mass += np.tensordot(weights[first : first + size], integrals[:, 0], 1)
            wanted = (where >= 0) & (where < len(out) * out.shape[2])
            sums = self.sums(Recent.of(part[wanted], sources), (begin + width)[wanted, None], None)
            tiles, lanes = np.divmod(where[wanted], out.shape[2])
            out[tiles, 1:, lanes] = sums.reshape(len(tiles), mass.size) * scale
        return mass

    def hazard(
        self, rows: Rows, sources: Sources, baseline: Array, components: Array, bookmarks: Bookmarks
    ) -> GaussianHazard:
        return GaussianHazard(self, Recent.of(rows, sources), baseline, components)

    def candidates(
        self, rows: Rows, sources: Sources, latest: Array
    ) -> Iterator[tuple[Array, Array]]:
        store, first, which, records = rows.store, rows.first, np.arange(len(rows)), latest
        while len(which) and len(store.times):
            lags = store.clock.between(store.times[records], rows.until[which])
            near = (records >= first[which]) & (lags < self.reach)
            which, records = which[near], records[near]
            yield which, records
            records = records - 1


class GaussianHazard(HawkesHazard):
    """Rates that are summed afresh over each row's recent records."""

    per_row = ("recent", "baseline")

    def __init__(
        self, kernel: GaussianKernel, recent: Recent, baseline: Array, components: Array
    ) -> None:
        self.kernel, self.recent = kernel, recent
        self.baseline, self.components = baseline, components

    def excited(self, gaps: Array, types: Array, strengths: Array) -> GaussianHazard:
        recent = self.recent.extended(gaps, types, strengths, self.kernel.reach)
        return GaussianHazard(self.kernel, recent, self.baseline, self.components)

    def _excited(self, start: Array, width: Array | None) -> Array:
        sums = self.kernel.sums(self.recent, start, width)
        return np.tensordot(sums, self.components, ((2, 3), (0, 2)))

    def rates(self, times: Array) -> Array:
        return self.baseline[:, None] + self._excited(times, None)

    def integrals(self, start: Array, width: Array) -> Array:
        return self.baseline[:, None] * width[..., None] + self._excited(start, width)

    def smooth_for(self, times: Array) -> Array:
        return np.where(times < self.kernel.reach, 4 * self.kernel.std, np.inf)
