"""Gaussian kernels, which are summed over the records within their reach."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr

from sktpp._utils.arrays import Array, FloatArray, IntArray, ParallelArrays, StampArray, slices
from sktpp._utils.compilation import compiled
from sktpp._utils.ragged import run_offsets, run_ranges, search_runs
from sktpp.base import Rows
from sktpp.hawkes.kernel import HawkesHazard, Kernel, Output, Parents, Reader, Sources

_REACH = 6.0
"""A Gaussian counts as 0 beyond this many standard deviations."""
_MOST_SUMS = 2**20
"""How many sums are held at once, which keeps them to a few megabytes."""


@compiled
def _sum_gaussians(
    records: tuple[Array, ...],
    rows: tuple[Array, ...],
    stamps_per_unit: float,
    means: FloatArray,
    std: float,
    start: FloatArray,
    width: FloatArray,
    out: FloatArray,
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
                    low = (lag - means[part]) / std
                    value = 0.0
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
class Recent(ParallelArrays):
    """Histories as stretches of the sources, from `firsts` to `stops`, seen from `origins`."""

    sources: Sources
    firsts: IntArray
    stops: IntArray
    origins: StampArray

    @classmethod
    def of(cls, rows: Rows, sources: Sources) -> Self:
        """Return the histories of rows."""
        return cls(sources, rows.first, rows.stop.astype(np.int64), rows.origin)

    def extended(
        self, gaps: FloatArray, types: IntArray, strengths: FloatArray, reach: float
    ) -> Self:
        """Return copies with one more event each, at time 0, and without what is out of reach."""
        old = self.sources
        oldest = self.origins + (gaps - reach) * old.stamps_per_unit
        firsts = search_runs(old.times, self.firsts, self.stops, oldest)
        lengths = self.stops - firsts
        records = run_ranges(firsts, lengths)
        ends = np.cumsum(lengths)
        times = (old.times[records] - np.repeat(self.origins, lengths)) / old.stamps_per_unit
        kept = old.strengths[records] if len(old.strengths) else np.ones(len(records))
        new = Sources(
            times=np.insert(times - np.repeat(gaps, lengths), ends, 0),
            types=np.insert(old.codes[old.types[records]], ends, types),
            offsets=run_offsets(lengths + 1),
            codes=np.arange(old.n_types + 1, dtype=np.int32),
            strengths=np.insert(kept, ends, strengths),
            n_types=old.n_types,
            stamps_per_unit=1.0,
        )
        return type(self)(new, new.offsets[:-1], new.offsets[1:], np.zeros(len(gaps)))


class GaussianKernel(Kernel):
    """Gaussians at evenly spaced lags from 0 to `max_lag`, each cut off at 0 and renormalised."""

    def __init__(self, n_parts: int, max_lag: float) -> None:
        self.n_parts = n_parts
        self.means = np.linspace(0, max_lag, n_parts)
        self.std = max_lag / max(2 * (n_parts - 1), 1)
        self.masses = ndtr(self.means / self.std)
        self.reach = self.means[-1] + _REACH * self.std

    def densities(self, lags: FloatArray) -> FloatArray:
        scores = (lags[..., None] - self.means) / self.std
        return np.exp(-(scores**2) / 2) / (self.std * np.sqrt(2 * np.pi) * self.masses)

    def sums(self, recent: Recent, start: FloatArray, width: FloatArray | None) -> FloatArray:
        """Return the kernels, or their integrals, as ``(n_rows, n_times, n_parts, n_types)``."""
        sources = recent.sources
        out = np.zeros((*start.shape, self.n_parts, sources.n_types + 1))
        _sum_gaussians(
            (sources.times, sources.types, sources.codes, sources.strengths),
            (recent.firsts, recent.stops, recent.origins),
            sources.stamps_per_unit,
            self.means,
            self.std,
            np.array(start, order="C"),
            np.zeros((0, 0)) if width is None else np.array(width, order="C"),
            out,
        )
        return out[..., :-1] / self.masses[:, None]

    def fill(self, rows: Rows, sources: Sources, weights: FloatArray, out: Output) -> FloatArray:
        n_tiles, _, tile = out.features.shape
        mass = np.zeros((weights.shape[1], self.n_parts, sources.n_types))
        for chunk in slices(len(rows), _MOST_SUMS // mass[0].size):
            part = rows[chunk]
            recent = Recent.of(part, sources)
            start, width = part.elapsed[:, None], part.waits[:, None]
            if len(weights):
                mass += np.tensordot(weights[chunk].T, self.sums(recent, start, width)[:, 0], 1)
            wanted = (out.slots[chunk] >= 0) & (out.slots[chunk] < n_tiles * tile)
            sums = self.sums(recent[wanted], (start + width)[wanted], None)
            tiles, lanes = np.divmod(out.slots[chunk][wanted], tile)
            out.features[tiles, 1:, lanes] = sums.reshape(len(tiles), mass[0].size) * out.scale
        return mass

    def reader(self, sources: Sources, components: FloatArray) -> Reader:
        def read(rows: Rows, baseline: FloatArray) -> GaussianHazard:
            return GaussianHazard(self, Recent.of(rows, sources), baseline, components)

        return read

    def candidates(self, rows: Rows, sources: Sources, latest: IntArray) -> Iterator[Parents]:
        first = rows.first
        which, records = np.arange(len(rows)), latest
        while len(which) and len(sources.times):
            lags = rows.store.clock.between(sources.times[records], rows.until[which])
            near = (records >= first[which]) & (lags < self.reach)
            which, records = which[near], records[near]
            yield which, records
            records = records - 1


@dataclass(eq=False)
class GaussianHazard(HawkesHazard):
    """Rates that are summed afresh over each row's recent records."""

    per_row = ("recent", "baseline")

    kernel: GaussianKernel
    recent: Recent
    baseline: FloatArray
    components: FloatArray

    def excited(self, gaps: FloatArray, types: IntArray, strengths: FloatArray) -> Self:
        return replace(self, recent=self.recent.extended(gaps, types, strengths, self.kernel.reach))

    def _excitation(self, start: FloatArray, width: FloatArray | None) -> FloatArray:
        sums = self.kernel.sums(self.recent, start, width)
        return np.tensordot(sums, self.components, ((2, 3), (0, 2)))

    def rates(self, times: FloatArray) -> FloatArray:
        return self.baseline[:, None] + self._excitation(times, None)

    def integrals(self, start: FloatArray, width: FloatArray) -> FloatArray:
        return self.baseline[:, None] * width[..., None] + self._excitation(start, width)

    def smooth_for(self, times: FloatArray) -> FloatArray:
        return np.where(times < self.kernel.reach, 4 * self.kernel.std, np.inf)  # One peak's width.
