"""Cutting a log into rows: one per wait, per reading to forecast, or per open sequence."""

from dataclasses import replace
from functools import partial

import numpy as np

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray, StampArray
from sktpp._utils.limits import check_size
from sktpp._utils.ragged import run_offsets, run_ranges, search_runs
from sktpp.history.reading.log import Log
from sktpp.history.rows import CENSORED, Rows
from sktpp.history.store import Store

_SUM_ERROR = 4
"""Rounding may move a cutoff plus a horizon by so many floats."""
_PRODUCT_ERROR = 1e-15
"""Rounding may change a horizon by this share when it is converted to stamps."""


def event_rows(log: Log) -> Rows:
    """Make a row for each record to predict, and one for each open sequence's final silence."""
    store = log.store
    firsts, stops = store.offsets[:-1], store.offsets[1:]
    if log.start is None:
        known = np.minimum(firsts + 1, stops)
    elif np.array_equal(store.starts, log.start):  # No record comes before the start.
        known = firsts
    else:
        known = search_runs(store.times, firsts, stops, log.start)
    has_begun = (stops > firsts) | (log.start is not None)
    is_silent = has_begun & ~store.finished & (log.end is not None)
    counts = stops - known + is_silent
    offsets = run_offsets(counts)

    sequence = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    rows = Rows.between_records(store, sequence, run_ranges(known, counts, np.int32))
    if log.start is not None:
        rows.cutoff[offsets[:-1][counts > 0]] = log.start[counts > 0]
    if log.end is not None:
        last = offsets[1:][is_silent] - 1
        rows.outcome[last] = CENSORED
        rows.until[last] = log.end[is_silent]
    if store.schema.after_terminal == "reopen":  # A spell's first record is given.
        rows = rows[~rows.is_between_spells]
    if log.since is not None:
        rows = _rows_since(rows, log.since.take(rows.sequence))
    return _split_at_cutoffs(rows) if len(store.cutoffs) and len(rows) else rows


def _rows_since(rows: Rows, since: StampArray) -> Rows:
    """Drop the rows before `since`. A wait for an event that spans it resumes there."""
    if rows.store.is_series:
        return rows[rows.cutoff >= since]
    return replace(rows, cutoff=np.maximum(rows.cutoff, since))[rows.until >= since]


def _check_rows(n_rows: int) -> None:
    n_numbers = 8  # About as many as a row takes, with its columns of `X`.
    check_size("The table", (int(n_rows), n_numbers), "Pass fewer cutoffs or horizons.")


def _count_before(cutoffs: StampArray, stamps: StampArray, or_at: BoolArray) -> IntArray:
    """Count the cutoffs before each stamp. Where `or_at` holds, one at the stamp counts too."""
    return np.where(or_at, cutoffs.searchsorted(stamps, side="right"), cutoffs.searchsorted(stamps))


def _split_at_cutoffs(rows: Rows) -> Rows:
    """Turn each wait that spans a cutoff into a censored row and a row that resumes."""
    cutoffs = rows.store.cutoffs
    low = np.searchsorted(cutoffs, rows.cutoff, side="right")
    if rows.store.may_tie:
        # More may follow a record in its tick, so a cutoff at its time needs a row of its own. Only
        # the table's very start has nothing before it to be split from.
        is_opening = rows.is_start & (rows.cutoff == rows.cutoff.min())
        low = np.where(is_opening, low, np.searchsorted(cutoffs, rows.cutoff, side="left"))
    # An event at a cutoff is known there.
    high = _count_before(cutoffs, rows.until, or_at=rows.outcome == CENSORED)
    splits = np.maximum(high - low, 0)
    _check_rows(len(rows) + splits.sum())
    pieces = rows[np.repeat(np.arange(len(rows)), splits + 1)]
    ends = run_ranges(run_offsets(splits + 1)[:-1], splits)
    pieces.until[ends] = pieces.cutoff[ends + 1] = cutoffs[run_ranges(low, splits)]
    pieces.outcome[ends] = CENSORED
    pieces.knows_tick[ends + 1] = True
    return pieces


def series_rows(log: Log, horizons: FloatArray | None) -> Rows:
    """Make a row for each moment of prediction and each horizon that a record answers."""
    rows = event_rows(replace(log, end=None))
    outcome = rows.stop
    if horizons is not None:
        _check_rows(len(rows) * len(horizons))
        rows = rows[np.repeat(np.arange(len(rows)), len(horizons))]
        lengths = np.resize(horizons * rows.store.clock.stamps_per_unit, len(rows))
        if rows.cutoff.dtype.kind == "f":  # 0.1 + 0.2 must find the record at 0.3.
            targets = rows.cutoff + lengths
            spacing = np.spacing(np.maximum(abs(targets), abs(rows.cutoff)))
            targets -= _SUM_ERROR * spacing + 1e-9 * lengths  # For times summed over many steps.
        else:
            targets = rows.cutoff + np.ceil(lengths * (1 - _PRODUCT_ERROR)).astype(np.int64)
        stops = rows.store.offsets[rows.sequence + 1]
        outcome = search_runs(rows.store.times, rows.stop, stops, targets)
        kept = (outcome < stops) & ~_repeats(outcome.reshape(-1, len(horizons)), horizons).ravel()
        rows, outcome = rows[kept], outcome[kept]
    return replace(rows, outcome=outcome.astype(np.int32), until=rows.store.times[outcome])


def _repeats(outcomes: IntArray, horizons: FloatArray) -> BoolArray:
    """Mark, as ``(moments, horizons)``, where a shorter horizon has found the same record."""
    order = np.argsort(horizons)
    repeats = np.zeros(outcomes.shape, bool)
    repeats[:, order[1:]] = outcomes[:, order[1:]] == outcomes[:, order[:-1]]
    return repeats


def count_rows(log: Log, horizons: FloatArray) -> tuple[Rows, FloatArray]:
    """Make a row for each open sequence, cutoff and horizon. Return each row's horizon too."""
    store = log.store
    firsts, stops = store.offsets[:-1], store.offsets[1:]
    begins = store.starts if log.start is None else log.start
    begins = begins if log.since is None else np.maximum(begins, log.since)
    low = np.searchsorted(store.cutoffs, begins)
    high = _count_before(store.cutoffs, store.ends, or_at=~store.finished)
    counts = np.maximum(high - low, 0) * ((stops > firsts) | (log.start is not None))
    _check_rows(counts.sum() * len(horizons))
    sequence = np.repeat(np.arange(len(counts), dtype=np.int32), counts * len(horizons))
    cutoff = np.repeat(store.cutoffs[run_ranges(low, counts)], len(horizons))
    horizon = np.resize(horizons, len(cutoff))
    until = _period_ends(store, sequence, cutoff, horizon)
    search = partial(search_runs, store.times, firsts[sequence], stops[sequence], side="right")
    stop, outcome = search(cutoff).astype(np.int32), search(until).astype(np.int32)
    knows_tick, ignored = np.ones(len(stop), bool), np.zeros(len(stop), bool)
    rows = Rows(store, sequence, stop, cutoff, outcome, until, knows_tick, ignored)
    if store.schema.after_terminal != "reopen":
        return rows, horizon
    finishing = rows.finishing  # A period counts the events of the spell that is open at its start.
    rows.outcome[:] = np.where(finishing < 0, outcome, np.minimum(outcome, finishing + 1))
    is_open = ~rows.is_between_spells
    return rows[is_open], horizon[is_open]


def _period_ends(
    store: Store, sequence: IntArray, cutoff: StampArray, horizon: FloatArray
) -> StampArray:
    """Return each period's last stamp. Rounding must not push one past the end of watching."""
    lengths = horizon * store.clock.stamps_per_unit
    if cutoff.dtype.kind == "f":
        until = cutoff + lengths
        ends = store.watch_ends[sequence]
        is_at_end = abs(until - ends) <= _SUM_ERROR * np.spacing(abs(until) + lengths)
        return np.where(is_at_end, ends, until)
    # A float cannot hold months to the nanosecond, so nearly whole thousands are taken for whole.
    thousands = np.rint(lengths / 1000)
    is_round = abs(1000 * thousands - lengths) <= _PRODUCT_ERROR * lengths
    whole = (lengths * (1 + _PRODUCT_ERROR)).astype(np.int64)
    return cutoff + np.where(is_round, 1000 * thousands.astype(np.int64), whole)


def live_rows(log: Log) -> Rows:
    """Make a row for each open sequence, at the log's end or else at its last record."""
    store = log.store
    firsts, stops = store.offsets[:-1], store.offsets[1:]
    cutoff = log.end
    if cutoff is None:
        cutoff = store.times[stops - 1]
        for bound in (log.start, log.since):
            cutoff = cutoff if bound is None else np.maximum(cutoff, bound)
    has_begun = (stops > firsts) | (log.start is not None and log.start <= cutoff)
    sequence = np.flatnonzero(has_begun & ~store.finished)
    rows = Rows.unanswered(store, sequence, stops[sequence], cutoff[sequence])
    rows.knows_tick[:] = log.end is not None
    return rows
