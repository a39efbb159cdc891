"""Changing the spacing of a series' histories."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from sktpp._utils.arrays import Array, FloatArray, IntArray, StampArray, take_or
from sktpp._utils.limits import check_size
from sktpp._utils.parameters import SEED, Seed, make_rng, number, one_of
from sktpp._utils.ragged import last_where, run_offsets, run_ranges
from sktpp._utils.scaling import median_gap
from sktpp.base import Rows
from sktpp.history.clock import Clock
from sktpp.history.grid import whole_steps
from sktpp.history.reading.times import read_times
from sktpp.history.store import STORE_FIELDS, Store
from sktpp.preprocessing.transformer import HistoryTransformer


def _require_series(store: Store, name: str) -> None:
    if not store.is_series:
        raise ValueError(
            f"{name} is for series, but X is an event table. The times of events are the data "
            "itself: hiding or moving some biases the fit, as when hiding 40% turns a Hawkes "
            "adjacency of 0.7 into 0.97. Leave this step out."
        )


class IrregularResampler(HistoryTransformer):
    """Thins a series' histories at random to uneven spacing, alike in `fit` and `transform`.

    Outcomes and each row's latest record stay. A record is hidden from all rows or from none.

    Parameters
    ----------
    keep : float, default=0.8
        The chance that a record stays.
    random_state : int, generator or None, default=None
        Seed.
    """

    _rules: ClassVar = {
        "keep": number(lambda value: 0 < value <= 1, "a number above 0 and at most 1"),
        "random_state": SEED,
    }

    def __init__(self, keep: float = 0.8, *, random_state: Seed = None) -> None:
        self.keep = keep
        self.random_state = random_state

    def _fit(self, rows: Rows) -> None:
        _require_series(rows.store, "IrregularResampler")
        self.seed_ = int(make_rng(self.random_state).integers(2**63))

    def _transform(self, rows: Rows) -> Rows:
        store = rows.store
        _require_series(store, "IrregularResampler")
        # A hash of each record's position and of its sequence's first values depends neither on the
        # clock nor on which other records and sequences the table holds.
        first = store.first_records
        opening = np.nan_to_num(store.logged[first]).max(axis=1).view(np.uint64)
        keys = pd.util.hash_array(opening ^ np.uint64(self.seed_))
        keys = pd.util.hash_array(keys + (np.arange(len(first)) - first).astype(np.uint64))
        draws = keys >> np.uint64(11)  # The top 53 bits, which a float holds exactly.
        hidden = store.hidden | (draws >= self.keep * 2.0**53)
        return replace(rows, store=replace(store, hidden=hidden))


@dataclass(eq=False, repr=False)
class GridResampler(HistoryTransformer):
    """Puts a series' histories on a regular grid, with one record at the start of each bin.

    A bin without a value is missing. A row's last bin holds only what that row knows. Cutoffs,
    horizons and outcomes stay as they are. Bins of more than two hours follow the wall clock of
    the training table's time zone, so a day's bin is that date when the clocks change too.

    Parameters
    ----------
    step : number or duration, optional
        Width of a bin. The default is the median gap in training.
    aggregate : {"mean", "sum", "last"}, default="mean"
        How a bin's values become one.
    origin : time, optional
        A time at which a bin starts. The default is each sequence's first record.

    Attributes
    ----------
    step_ : float
        The width, in the training table's unit.
    """

    _rules: ClassVar = {"aggregate": one_of("mean", "sum", "last")}

    step: Any = None
    _: KW_ONLY
    aggregate: Literal["mean", "sum", "last"] = "mean"
    origin: Any = None

    def _fit(self, rows: Rows) -> None:
        store = rows.store
        _require_series(store, "GridResampler")
        self.unit_ = store.clock.unit
        self._zone_ = store.clock.zone
        if self.origin is not None:
            store.clock.holding(read_times(self.origin, "origin"), "origin")
        if self.step is None:
            self.step_ = median_gap(store.gaps[rows.known_records()])
        else:
            steps = store.clock.to_waits(self.step, "step")
            if steps.size != 1 or not 0 < steps[0] < np.inf:
                raise ValueError(f"Got step={self.step!r}, but step must be one positive length.")
            self.step_ = float(steps[0])

    def _transform(self, rows: Rows) -> Rows:
        _require_series(rows.store, "GridResampler")
        rows, clock, step, origins = self._lay_grid(rows)
        store = rows.store
        owners = np.repeat(np.arange(len(store.ids)), np.diff(store.offsets))
        since = store.clock.convert(store.times, clock) - origins[owners]
        bins = whole_steps(since, step, 1e-9)  # A time that rounding left just short opens its bin.
        if clock.follows_wall:  # An hour that comes twice must not lead back into the last bin.
            bins = pd.Series(bins).groupby(owners).cummax().to_numpy()
        lowest = take_or(bins, store.heads, 0)
        n_bins = take_or(bins, store.tails, -1) - lowest + 1
        size = int(n_bins.sum()) + len(owners)
        width = 6 + 2 * store.values.shape[1]  # Values twice, and about 6 other numbers a record.
        check_size("The grid", (size, width), "Use a longer step.")
        bin_offsets = run_offsets(n_bins.astype(np.int64))
        cells = bin_offsets[owners] + (bins - lowest[owners]).astype(np.int64)

        # Each record becomes a hidden one that sums up its bin so far, and so shows only to the
        # rows whose latest it is. The whole bin follows them, and shows to all later rows.
        partial = np.arange(len(cells)) + cells
        ends = np.searchsorted(cells, np.arange(bin_offsets[-1]), side="right")
        whole = ends + np.arange(len(ends))
        closing = np.where(np.diff(ends, prepend=0) > 0, ends - 1, -1)
        with_own, shown = self._aggregate(store, cells)

        def merged(of_records: Array, of_bins: Any) -> Array:
            result = np.empty((size, *of_records.shape[1:]), of_records.dtype)
            result[partial] = of_records
            result[whole] = of_bins
            return result

        counts = np.diff(bin_offsets)
        starts = np.repeat(origins + lowest * step, counts) + run_ranges(0, counts) * step
        starts = clock.convert(starts, store.clock)
        fields: dict[str, Any] = {
            "times": merged(starts[cells], starts),
            "values": merged(with_own, take_or(shown, closing, np.nan)),
            "attributes": merged(store.attributes, take_or(store.attributes, closing, -1)),
            "hidden": merged(np.ones(len(cells), bool), False),
            "labels": pd.Index(store.label_of(merged(np.arange(len(cells)), closing))),
        }
        for name, field in STORE_FIELDS.items():
            if field.per == "record" and name not in fields:
                fields[name] = merged(getattr(store, name), field.blank)
        grid = replace(store, offsets=store.offsets + bin_offsets, **fields)
        stop = take_or(partial + 1, rows.latest, grid.offsets[rows.sequence]).astype(np.int32)
        outcome = take_or(partial, rows.outcome, rows.outcome).astype(np.int32)
        return replace(rows, store=grid, stop=stop, outcome=outcome)

    def _lay_grid(self, rows: Rows) -> tuple[Rows, Clock, Any, StampArray]:
        """Return the rows on a clock that holds the grid, and its own clock, step and origins."""
        clock = rows.store.clock
        step = self.step_ * clock.factor_from(self.unit_)
        origin = None if self.origin is None else read_times(self.origin, "origin")
        clock = clock if origin is None else clock.holding(origin, "origin")
        clock = clock.holding(clock.after(np.zeros(1, rows.cutoff.dtype), np.array([step])), "step")
        rows = rows.on(clock)
        if clock.zone is not None:
            clock = clock.in_zone(self._zone_ or clock.zone, False).on_wall_for(step)
        origins = rows.store.clock.convert(take_or(rows.store.times, rows.store.heads, 0), clock)
        if origin is not None:
            origins[:] = clock.to_stamps(origin)
        return rows, clock, clock.grid(step).step or 1, origins

    def _aggregate(self, store: Store, cells: IntArray) -> tuple[FloatArray, FloatArray]:
        """Sum up each record's bin so far: with that record, and of shown records only."""
        known = ~np.isnan(store.values)
        shown = known & ~store.hidden[:, None]
        own = known & store.hidden[:, None]
        if self.aggregate == "last":
            latest = last_where(shown, np.searchsorted(cells, cells))
            last = np.where(latest < 0, np.nan, np.take_along_axis(store.values, latest, axis=0))
            return np.where(own, store.values, last), last
        parts = pd.DataFrame(np.hstack([np.where(shown, store.values, 0), shown]))
        sums, counts = np.hsplit(parts.groupby(cells, sort=False).cumsum().to_numpy(), 2)

        def finish(sums: FloatArray, counts: FloatArray) -> FloatArray:
            divisors = counts if self.aggregate == "mean" else 1
            return np.divide(sums, divisors, out=np.full(sums.shape, np.nan), where=counts > 0)

        return finish(sums + np.where(own, store.values, 0), counts + own), finish(sums, counts)
