"""Cutting a log into rows: one per wait, per reading to forecast, or per open sequence."""

from dataclasses import replace

import numpy as np

from sktpp._utils.arrays import Array, take_or
from sktpp._utils.limits import check_size
from sktpp._utils.ragged import run_offsets, run_ranges, search_runs
from sktpp.history.reading.log import Log
from sktpp.history.rows import CENSORED, UNKNOWN, Rows
from sktpp.history.store import Store


def event_rows(log: Log) -> Rows:
    """Make a row for each record to predict, and one for each open sequence's final silence."""
    store = log.store
    heads, tails = store.offsets[:-1], store.offsets[1:]
    if log.start is None:
        begun, known = tails > heads, np.minimum(heads + 1, tails)
    else:
        begun, known = np.ones(len(heads), bool), _count_before(log, log.start)
    silent = begun & ~store.finished & (log.end is not None)
    counts = tails - known + silent
    offsets = run_offsets(counts)

    stop = run_ranges(known, counts, np.int32)
    cutoff, until = take_or(store.times, stop - 1, 0), take_or(store.times, stop, 0)
    outcome = stop.copy()
    if log.start is not None:
        cutoff[offsets[:-1][counts > 0]] = log.start[counts > 0]
    if log.end is not None:
        last = offsets[1:][silent] - 1
        outcome[last], until[last] = CENSORED, log.end[silent]
    sequence = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    rows = Rows.build(store, sequence, stop, cutoff, outcome, until)
    if log.since is not None:
        rows = _rows_since(rows, log.since.take(rows.sequence))
    return _split_at_cutoffs(rows) if len(store.cutoffs) and len(rows) else rows


def _rows_since(rows: Rows, since: Array) -> Rows:
    """Drop the rows before `since`. A wait for an event that spans it resumes there."""
    if rows.store.is_series:
        return rows[rows.cutoff >= since]
    return replace(rows, cutoff=np.maximum(rows.cutoff, since))[rows.until >= since]


def _check_rows(n_rows: int) -> None:
    check_size("The table", (int(n_rows), 8), "Pass fewer cutoffs or horizons.")


def _count_before(log: Log, ticks: Array) -> Array:
    """Return the position of each sequence's first record at or after its tick."""
    store = log.store
    if np.array_equal(store.starts, ticks):
        return store.offsets[:-1]
    return search_runs(store.times, store.offsets[:-1], store.offsets[1:], ticks)


def _split_at_cutoffs(rows: Rows) -> Rows:
    """Turn each wait that spans a cutoff into a censored row and a row that resumes."""
    grid = rows.store.cutoffs
    low = np.searchsorted(grid, rows.cutoff, side="right")
    if rows.store.may_tie:
        # More may follow a record in its tick, so a cutoff at its time needs a row of its own. Only
        # the table's very start has nothing before it to be split from.
        is_opening = rows.is_start & (rows.cutoff == rows.cutoff.min())
        low = np.where(is_opening, low, np.searchsorted(grid, rows.cutoff, side="left"))
    # An event at a cutoff is known there.
    high = np.where(
        rows.outcome == CENSORED,
        np.searchsorted(grid, rows.until, side="right"),
        np.searchsorted(grid, rows.until, side="left"),
    )
    splits = np.maximum(high - low, 0)
    _check_rows(len(rows) + splits.sum())
    pieces = rows[np.repeat(np.arange(len(rows)), splits + 1)]
    ends = run_ranges(run_offsets(splits + 1)[:-1], splits)
    pieces.until[ends] = pieces.cutoff[ends + 1] = grid[run_ranges(low, splits)]
    pieces.outcome[ends] = CENSORED
    pieces.knows_tick[ends + 1] = True
    return pieces


def series_rows(log: Log, horizons: Array | None) -> Rows:
    """Make a row for each moment of prediction and each horizon that a record answers."""
    rows = event_rows(replace(log, end=None))
    if horizons is None:
        outcome = rows.stop.astype(np.int64)
    else:
        _check_rows(len(rows) * len(horizons))
        rows = rows[np.repeat(np.arange(len(rows)), len(horizons))]
        steps = np.resize(horizons * rows.store.clock.stamps_per_unit, len(rows))
        if rows.cutoff.dtype.kind == "f":  # 0.1 + 0.2 must find the record at 0.3.
            targets = rows.cutoff + steps
            targets -= 4 * np.spacing(np.maximum(abs(targets), abs(rows.cutoff))) + 1e-9 * steps
        else:
            targets = rows.cutoff + np.ceil(steps * (1 - 1e-15)).astype(np.int64)
        tails = rows.store.offsets[rows.sequence + 1]
        outcome = search_runs(rows.store.times, rows.stop, tails, targets)
        kept = (outcome < tails) & ~_repeats(outcome.reshape(-1, len(horizons)), horizons).ravel()
        rows, outcome = rows[kept], outcome[kept]
    return replace(rows, outcome=outcome.astype(np.int32), until=rows.store.times[outcome])


def _repeats(outcomes: Array, horizons: Array) -> Array:
    """Mark, as ``(moments, horizons)``, where a shorter horizon has found the same record."""
    order = np.argsort(horizons)
    repeats = np.zeros(outcomes.shape, bool)
    repeats[:, order[1:]] = outcomes[:, order[1:]] == outcomes[:, order[:-1]]
    return repeats


def count_rows(log: Log, horizons: Array) -> tuple[Rows, Array]:
    """Make a row for each open sequence, cutoff and horizon. Return each row's horizon too."""
    store = log.store
    heads, tails = store.offsets[:-1], store.offsets[1:]
    begins = store.starts if log.start is None else log.start
    begins = begins if log.since is None else np.maximum(begins, log.since)
    low = np.searchsorted(store.cutoffs, begins)
    high = np.where(
        store.finished,
        np.searchsorted(store.cutoffs, store.ends, side="left"),
        np.searchsorted(store.cutoffs, store.ends, side="right"),
    )
    counts = np.maximum(high - low, 0) * ((tails > heads) | (log.start is not None))
    _check_rows(counts.sum() * len(horizons))
    sequence = np.repeat(np.arange(len(counts)), counts * len(horizons))
    cutoff = np.repeat(store.cutoffs[run_ranges(low, counts)], len(horizons))
    horizon = np.resize(horizons, len(cutoff))
    until = _window_ends(store, sequence, cutoff, horizon)
    stop, outcome = (
        search_runs(store.times, heads[sequence], tails[sequence], ticks, side="right")
        for ticks in (cutoff, until)
    )
    return Rows.build(store, sequence, stop, cutoff, outcome, until, knows_tick=True), horizon


def _window_ends(store: Store, sequence: Array, cutoff: Array, horizon: Array) -> Array:
    """Return the last tick of each window. Rounding must not push one past the end of watching."""
    steps = horizon * store.clock.stamps_per_unit
    if cutoff.dtype.kind == "f":
        until, ends = cutoff + steps, store.watch_ends[sequence]
        return np.where(abs(until - ends) <= 4 * np.spacing(abs(until) + steps), ends, until)
    # A float cannot count the nanoseconds of months, which are then meant to be round.
    thousands = np.rint(steps / 1000)
    is_round = abs(1000 * thousands - steps) <= 1e-15 * steps
    whole = (steps * (1 + 1e-15)).astype(np.int64)
    return cutoff + np.where(is_round, 1000 * thousands.astype(np.int64), whole)


def live_rows(log: Log) -> Rows:
    """Make a row for each open sequence, at the log's end or else at its last record."""
    store = log.store
    heads, tails = store.offsets[:-1], store.offsets[1:]
    cutoff = log.end
    if cutoff is None:
        cutoff = store.times[tails - 1]
        for bound in (log.start, log.since):
            cutoff = cutoff if bound is None else np.maximum(cutoff, bound)
    begun = (tails > heads) | (log.start is not None and log.start <= cutoff)
    sequence = np.flatnonzero(begun & ~store.finished)
    outcome = np.full(len(sequence), UNKNOWN)
    now, has_as_of = cutoff[sequence], log.end is not None
    return Rows.build(store, sequence, tails[sequence], now, outcome, now.copy(), has_as_of)
