"""What a series model sees of a row: its last records, relative to their own level and scale."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sktpp._utils.arrays import Array, take_or
from sktpp._utils.scaling import median_gap
from sktpp._utils.storage import Stored
from sktpp.base import Table
from sktpp.process.calendar import YEAR, require_dates, waves

_CYCLES = {1.0: (1, 1 / 2, 1 / 3), 7.0: (7, 7 / 2, 7 / 3), YEAR: (YEAR, YEAR / 2)}
"""The day, week and year, and the periods of their harmonics."""


@dataclass(frozen=True)
class Window:
    """The last records of some rows, latest last. Times are in typical gaps.

    Attributes
    ----------
    values : ndarray of shape (n_rows, length, n_values)
        Less `level`, over `scale`. A missing value repeats the one before, or else the first.
    known : ndarray of shape (n_rows, length, n_values)
    real : ndarray of shape (n_rows, length)
        False where the history is too short to fill the window.
    leads : ndarray of shape (n_rows, length)
        Time from each record to the target.
    gaps : ndarray of shape (n_rows, length)
        Time since the record before.
    horizon : ndarray of shape (n_rows,)
    calendar : ndarray of shape (n_rows, length + 1, n_waves)
        Of the records, and last of the target.
    level, scale : ndarray of shape (n_rows, n_values)
    context : ndarray of shape (n_rows, 2 * n_values)
        How the level and the scale compare with those of training.
    covariates : ndarray of shape (n_rows, n_covariates)
    """

    values: Array
    known: Array
    real: Array
    leads: Array
    gaps: Array
    horizon: Array
    calendar: Array
    level: Array
    scale: Array
    context: Array
    covariates: Array

    def steps(self, has_context: bool) -> Array:
        """Return the inputs of each step of a recurrent network."""
        n_rows, length = self.real.shape
        per_row = [
            np.log1p(self.horizon)[:, None],
            self.calendar[:, -1],
            np.arcsinh(self.covariates),
        ]
        shared = np.concatenate(per_row + [self.context] * has_context, axis=1)
        times = [self.real, np.log1p(self.gaps), np.log1p(self.leads) / 2]
        parts = [
            3 * np.arcsinh(self.values / 3),
            ~self.known,
            np.stack(times, axis=-1),
            self.calendar[:, :-1],
            np.broadcast_to(shared[:, None], (n_rows, length, shared.shape[1])),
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
    def learn(cls, levels: Array, deviations: Array, spread: float) -> _Prior:
        moving = deviations > 1e-9 * spread
        if not spread or not moving.any():
            return cls(spread)
        logs = np.log([abs(levels[moving]) + deviations[moving], deviations[moving]])
        (variance, covariance), _ = np.cov(logs, ddof=0)
        centre, usual = np.exp(logs.mean(axis=1))
        low, high = np.exp(np.quantile(logs[0], [0.02, 0.98]))
        return cls(usual, centre, float(np.clip(covariance / (variance + 0.01), 0, 1)), (low, high))

    def at(self, sizes: Array) -> Array:
        return self.usual * (sizes.clip(*self.sizes) / self.centre) ** self.power


@dataclass(frozen=True)
class WindowReader(Stored):
    """The scales learned in training, and the windows that follow from them.

    Attributes
    ----------
    gap : float
        The typical time between records.
    means, spreads : ndarray of shape (n_values,)
        Of each column over all training records. A constant column has the spread 0.
    priors : list of length n_values
        The scale to expect of each column's windows.
    context_range : ndarray of shape (2, 2 * n_values)
        What training saw of `Window.context`. Beyond it a network would extrapolate.
    cycles : tuple of float
        The calendar's cycles that training resolved and saw repeat, in days.
    gap_in_days : float
    is_local : bool
        Whether windows have a level and scale of their own.
    """

    length: int
    gap: float
    means: Array
    spreads: Array
    priors: list[_Prior]
    context_range: Array
    cycles: tuple[float, ...]
    gap_in_days: float
    is_local: bool

    @classmethod
    def learn(
        cls, table: Table, horizon: Array, length: int, is_local: bool, calendar: bool
    ) -> WindowReader:
        """Learn from the training rows."""
        chosen = spread_sample(len(horizon), 5000)
        table, horizon, rows = table[chosen], horizon[chosen], table.rows
        store, clock = rows.store, rows.store.clock
        length = int(np.clip((rows.stop - rows.first).max(), 1, length))
        records = table.rows.windows(length)
        gaps = clock.between(store.times[records[:, :-1]], store.times[records[:, 1:]])
        gap = median_gap(gaps[records[:, :-1] >= 0] if length > 1 else horizon)

        values = np.ma.masked_invalid(
            store.values[np.unique(records[records >= 0])].reshape(-1, store.values.shape[1])
        )
        means, spreads = values.mean(axis=0).filled(0), values.std(axis=0).filled(0)
        spreads[spreads <= 1e-12 * abs(means)] = 0
        level, deviation, _ = _level(take_or(store.values, records, np.nan), means)
        priors = [_Prior.learn(*parts) for parts in zip(level.T, deviation.T, spreads, strict=True)]

        cycles: tuple[float, ...] = ()
        gap_in_days = 0.0
        if calendar and clock.is_dated:
            gap_in_days = gap * clock.unit_in_days
            span = np.ptp(clock.wall_days(table.rows.cutoff))
            cycles = tuple(each for each in _CYCLES if 2 * gap_in_days <= each <= span / 1.9)
        unbounded = np.outer([-np.inf, np.inf], np.ones(2 * len(means)))
        reader = cls(length, gap, means, spreads, priors, unbounded, cycles, gap_in_days, is_local)
        context = reader.read(table, horizon).context
        return replace(reader, context_range=np.stack([context.min(axis=0), context.max(axis=0)]))

    @property
    def usual(self) -> Array:
        """The typical scale of each column's windows."""
        return np.array([prior.usual for prior in self.priors])

    def read(self, table: Table, horizon: Array) -> Window:
        """Return the windows of these rows."""
        rows, store, clock = table.rows, table.rows.store, table.rows.store.clock
        records = rows.windows(self.length)
        raw, real = take_or(store.values, records, np.nan), records >= 0
        known = ~np.isnan(raw)
        if self.is_local:
            level, deviation, counts = _level(raw, self.means)
            # A few records say little of the scale, so it is drawn towards the expected one.
            trust = np.where(deviation > 1e-9 * self.spreads, (counts - 1) / (counts + 2), 0)
            sizes = zip(self.priors, (abs(level) + deviation).T, strict=True)
            expected = np.stack([prior.at(size) for prior, size in sizes], axis=1)
            scale = deviation**trust * expected ** (1 - trust)
        else:
            level, scale = (
                np.broadcast_to(each, raw[:, 0].shape) for each in (self.means, self.spreads)
            )
        values = _divide(raw - level[:, None], scale[:, None])
        if not known.all():
            steps = np.where(known, np.arange(self.length)[:, None], known.argmax(axis=1)[:, None])
            values = np.nan_to_num(np.take_along_axis(values, np.maximum.accumulate(steps, 1), 1))

        times = np.where(real, take_or(store.times, records, 0), rows.cutoff[:, None])
        ages = clock.between(times, rows.cutoff[:, None])
        gaps = np.zeros(real.shape)
        gaps[:, 1:] = clock.between(times[:, :-1], times[:, 1:]) * real[:, :-1]
        calendar = np.zeros((len(real), self.length + 1, 0))
        if self.cycles:
            require_dates(clock)
            lags = np.column_stack([-ages, horizon]) * (self.gap_in_days / self.gap)
            days = clock.wall_days(rows.cutoff)[:, None] + lags
            calendar = waves(days, [period for each in self.cycles for period in _CYCLES[each]])
        context = [
            _divide(level - self.means, self.spreads),
            np.log(_divide(scale, self.usual) + 0.1),
        ]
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
            context=np.arcsinh(np.concatenate(context, axis=1)).clip(*self.context_range),
            covariates=table.covariates,
        )


def spread_sample(n_rows: int, most: int) -> Array:
    """Return at most this many positions, spread evenly but in step with no cycle."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.unique((np.arange(most) * (5**0.5 - 1) / 2 % 1 * n_rows).astype(np.int64))


def _level(raw: Array, fallback: Array) -> tuple[Array, Array, Array]:
    """Return each window's mean, mean absolute deviation and number of values, by column."""
    known = ~np.isnan(raw)
    counts = known.sum(axis=1)
    level = np.where(counts > 0, _divide(np.where(known, raw, 0).sum(axis=1), counts), fallback)
    return level, _divide(np.where(known, abs(raw - level[:, None]), 0).sum(axis=1), counts), counts


def _divide(top: Array, bottom: Array) -> Array:
    """Divide, taking anything over 0 for 0."""
    return top / np.where(bottom > 0, bottom, np.inf)
