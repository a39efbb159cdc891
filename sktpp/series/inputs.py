"""What a series model sees of a row: its last records, relative to their own level and scale."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray, take_or
from sktpp._utils.scaling import divide, mean_and_spread, median_gap
from sktpp._utils.storage import Stored
from sktpp.base import Table
from sktpp.process.calendar.dates import YEAR, waves

_CYCLES = {1.0: (1, 1 / 2, 1 / 3), 7.0: (7, 7 / 2, 7 / 3), YEAR: (YEAR, YEAR / 2)}
"""The day, week and year, and the periods of their harmonics."""
_FLAT = 1e-9
"""A window that deviates by less than this share of its column's spread counts as constant."""


@dataclass(frozen=True)
class Window:
    """The last records of some rows, latest last. Times are in median gaps."""

    values: FloatArray  # (n_rows, length, n_values)
    """Less `level`, over `scale`. A missing value repeats the one before, or else the first."""
    known: BoolArray  # (n_rows, length, n_values)
    real: BoolArray  # (n_rows, length)
    """False where the history is too short to fill the window."""
    leads: FloatArray  # (n_rows, length)
    """Time from each record to the target."""
    gaps: FloatArray  # (n_rows, length)
    """Time since the record before."""
    horizon: FloatArray  # (n_rows,)
    calendar: FloatArray  # (n_rows, length + 1, n_waves)
    """Of the records, and last of the target."""
    level: FloatArray  # (n_rows, n_values)
    scale: FloatArray  # (n_rows, n_values)
    context: FloatArray  # (n_rows, 2 * n_values)
    """How the level and the scale compare with those of training."""
    covariates: FloatArray  # (n_rows, n_covariates)

    def steps(self, has_context: bool) -> FloatArray:
        """Return the inputs of each step of a recurrent network."""
        covariates = np.arcsinh(self.covariates)
        per_row = [np.log1p(self.horizon)[:, None], self.calendar[:, -1], covariates]
        shared = np.concatenate([*per_row, self.context] if has_context else per_row, axis=1)
        # The factors, chosen by hand, keep each input within a few units of 0.
        parts = [
            3 * np.arcsinh(self.values / 3),
            ~self.known,
            np.stack([self.real, np.log1p(self.gaps), np.log1p(self.leads) / 2], axis=-1),
            self.calendar[:, :-1],
            np.broadcast_to(shared[:, None], (*self.real.shape, shared.shape[1])),
        ]
        return np.concatenate(parts, axis=-1, dtype=np.float32)


@dataclass(frozen=True)
class _Prior(Stored):
    """A window's expected scale: `usual` at the size `centre`, times a power of its own size."""

    usual: float
    centre: float = 1.0
    power: float = 0.0
    sizes: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def learn(cls, levels: FloatArray, deviations: FloatArray, spread: float) -> Self:
        """Regress the windows' deviations on their sizes, both in logarithms."""
        moving = deviations > _FLAT * spread
        if not spread or not moving.any():
            return cls(spread)
        logs = np.log([abs(levels[moving]) + deviations[moving], deviations[moving]])
        (variance, covariance), _ = np.cov(logs, ddof=0)
        centre, usual = np.exp(logs.mean(axis=1))
        power = covariance / (variance + 0.01)  # Shrunk if sizes vary by a tenth or less.
        low, high = np.exp(np.quantile(logs[0], [0.02, 0.98]))  # All but the extreme sizes.
        return cls(usual, centre, float(np.clip(power, 0, 1)), (low, high))

    def at(self, sizes: FloatArray) -> FloatArray:
        return self.usual * (sizes.clip(*self.sizes) / self.centre) ** self.power


@dataclass(frozen=True)
class WindowReader(Stored):
    """The scales learned in training, and the windows that follow from them."""

    length: int
    gap: float
    """The median gap."""
    # Of each column over all training records. A constant column has the spread 0.
    means: FloatArray  # (n_values,)
    spreads: FloatArray  # (n_values,)
    priors: list[_Prior]
    """The scale to expect of each column's windows."""
    context_range: FloatArray  # (2, 2 * n_values)
    """What training saw of `Window.context`. Beyond it a network would extrapolate."""
    cycles: tuple[float, ...]
    """The calendar's cycles that training resolved and saw repeat, in days."""
    gap_in_days: float
    is_local: bool
    """Whether windows have a level and scale of their own."""

    @classmethod
    def learn(
        cls, table: Table, horizon: FloatArray, length: int, is_local: bool, calendar: bool
    ) -> Self:
        """Learn from a sample of the training rows, which is enough for means and medians."""
        length = int(np.clip((table.rows.stop - table.rows.first).max(), 1, length))
        chosen = spread_sample(len(horizon), 5000)
        table, horizon = table[chosen], horizon[chosen]
        store = table.rows.store
        records = table.rows.windows(length)
        gaps = store.clock.between(store.times[records[:, :-1]], store.times[records[:, 1:]])
        gap = median_gap(gaps[records[:, :-1] >= 0] if length > 1 else horizon)

        means, spreads = mean_and_spread(store.values[np.unique(records[records >= 0])])
        level, deviation, _ = _level(take_or(store.values, records, np.nan), means)
        priors = [_Prior.learn(*parts) for parts in zip(level.T, deviation.T, spreads, strict=True)]

        cycles: tuple[float, ...] = ()
        gap_in_days = 0.0
        if calendar and store.clock.is_dated:
            gap_in_days = gap * store.clock.unit_in_days
            span = np.ptp(store.clock.wall_days(table.rows.cutoff))
            # A cycle needs two records in each turn, and very nearly two turns in all.
            cycles = tuple(each for each in _CYCLES if 2 * gap_in_days <= each <= span / 1.9)
        unbounded = np.outer([-np.inf, np.inf], np.ones(2 * len(means)))
        reader = cls(length, gap, means, spreads, priors, unbounded, cycles, gap_in_days, is_local)
        context = reader.read(table, horizon).context
        return replace(reader, context_range=np.stack([context.min(axis=0), context.max(axis=0)]))

    @property
    def usual(self) -> FloatArray:
        """The usual scale of each column's windows."""
        return np.array([prior.usual for prior in self.priors])

    def read(self, table: Table, horizon: FloatArray) -> Window:
        """Return the windows of these rows."""
        rows = table.rows
        clock = rows.store.clock
        records = rows.windows(self.length)
        real = records >= 0
        raw = take_or(rows.store.values, records, np.nan)
        known = ~np.isnan(raw)
        level, scale = self._level_and_scale(raw)
        values = divide(raw - level[:, None], scale[:, None])
        if not known.all():
            steps = np.where(known, np.arange(self.length)[:, None], known.argmax(axis=1)[:, None])
            values = np.nan_to_num(np.take_along_axis(values, np.maximum.accumulate(steps, 1), 1))

        times = np.where(real, take_or(rows.store.times, records, 0), rows.cutoff[:, None])
        ages = clock.between(times, rows.cutoff[:, None])
        gaps = np.zeros(real.shape)
        gaps[:, 1:] = clock.between(times[:, :-1], times[:, 1:]) * real[:, :-1]
        calendar: FloatArray = np.zeros((len(real), self.length + 1, 0))
        if self.cycles:
            shifts = np.column_stack([-ages, horizon]) * (self.gap_in_days / self.gap)
            days = clock.wall_days(rows.cutoff)[:, None] + shifts
            calendar = waves(days, [period for each in self.cycles for period in _CYCLES[each]])
        width = np.log(divide(scale, self.usual) + 0.1)  # The floor is for a scale of 0.
        context = np.concatenate([divide(level - self.means, self.spreads), width], axis=1)
        return Window(
            values=values,
            known=known,
            real=real,
            leads=(ages + horizon[:, None]) / self.gap,
            gaps=gaps / self.gap,
            horizon=horizon / self.gap,
            calendar=calendar,
            level=level,
            scale=scale,
            context=np.arcsinh(context).clip(*self.context_range),
            covariates=table.covariates,
        )

    def _level_and_scale(self, raw: FloatArray) -> tuple[FloatArray, FloatArray]:
        if not self.is_local:
            shape = raw[:, 0].shape
            return np.broadcast_to(self.means, shape), np.broadcast_to(self.spreads, shape)
        level, deviation, counts = _level(raw, self.means)
        sizes = zip(self.priors, (abs(level) + deviation).T, strict=True)
        expected = np.stack([prior.at(size) for prior, size in sizes], axis=1)
        # A few records say little of the scale. By choice, the prior weighs as much as three more.
        trust = np.where(deviation > _FLAT * self.spreads, (counts - 1) / (counts + 2), 0)
        return level, deviation**trust * expected ** (1 - trust)


def spread_sample(n_rows: int, most: int) -> IntArray:
    """Return at most this many positions, in golden-ratio steps, which match no cycle."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.unique((np.arange(most) * (5**0.5 - 1) / 2 % 1 * n_rows).astype(np.int64))


def _level(raw: FloatArray, fallback: FloatArray) -> tuple[FloatArray, FloatArray, IntArray]:
    """Return each window's mean, mean absolute deviation and number of values, by column."""
    known = ~np.isnan(raw)
    counts = known.sum(axis=1)
    level = np.where(counts > 0, divide(np.where(known, raw, 0).sum(axis=1), counts), fallback)
    return level, divide(np.where(known, abs(raw - level[:, None]), 0).sum(axis=1), counts), counts
