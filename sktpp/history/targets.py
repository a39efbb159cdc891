"""What rows' outcomes are, in the form of each kind of target."""

from __future__ import annotations

import numpy as np
import pandas as pd

from sktpp.history.labels import take_labels
from sktpp.history.rows import CENSORED, Rows
from sktpp.history.runs import Array, run_offsets, run_ranges, take_or
from sktpp.history.store import Target
from sktpp.limits import check_size, check_types


def make_target(rows: Rows, target: Target | None = None) -> pd.Series | pd.DataFrame:
    """Return the rows' `y`, for their table's own target unless another is named."""
    store, target = rows.store, target or rows.store.schema.target
    if target == "values":
        return pd.DataFrame(store.logged[rows.outcome], columns=list(store.schema.values))
    if target == "count":
        return _counts(rows)
    if target == "event":
        types = take_labels(store.vocabulary, take_or(store.types, rows.outcome, -1))
        return pd.Series(types, name=store.schema.event, copy=False)
    lengths, is_seen = durations(rows)
    lengths[~is_seen] = np.nan
    return pd.Series(lengths, name=target, copy=False)


def durations(rows: Rows) -> tuple[Array, Array]:
    """Return how long each row was watched, and whether its outcome came then.

    The outcome is the finish on a table of remaining times, and otherwise the next event.
    """
    store = rows.store
    if store.schema.target == "remaining":
        lengths = store.clock.between(rows.cutoff, store.ends[rows.sequence])
        return lengths, store.finished[rows.sequence]
    return store.clock.between(rows.cutoff, rows.until), rows.outcome >= 0


def count_events(rows: Rows) -> Array:
    """Return how many events each row's outcome holds."""
    return rows.outcome - rows.stop if rows.store.schema.target == "count" else rows.outcome >= 0


def _counts(rows: Rows) -> pd.DataFrame:
    store = rows.store
    kinds = np.arange(len(store.vocabulary))
    if store.schema.event is not None and not isinstance(store.vocabulary, pd.CategoricalIndex):
        kinds = np.unique(store.types)
    check_types(store.schema.event, len(kinds))
    check_size("The counts", (len(rows), len(kinds)), "Pass fewer cutoffs, or merge rare types.")
    counts = np.empty((len(rows), len(kinds)), order="F")
    for column, kind in enumerate(kinds):
        before = np.flatnonzero(store.types == kind).searchsorted
        counts[:, column] = before(rows.outcome) - before(rows.stop)
    is_cut_short = (rows.until > store.ends[rows.sequence]) & ~store.finished[rows.sequence]
    counts[is_cut_short] = np.nan
    frame = pd.DataFrame(counts, columns=store.vocabulary[kinds].tolist())
    return frame if is_cut_short.any() else frame.astype(np.int64)


def as_waits(rows: Rows) -> tuple[Rows, Array | slice]:
    """Return rows that each hold one wait, and the position of the row that each came from.

    The window of a count table's row becomes the waits within it. Other rows stay as they are.
    """
    store = rows.store
    if store.schema.target != "count":
        return rows, slice(None)
    sizes = rows.outcome - rows.stop + 1
    owners, offsets = np.repeat(np.arange(len(rows)), sizes), run_offsets(sizes)
    stop = run_ranges(rows.stop, sizes, np.int32)
    cutoff, until = take_or(store.times, stop - 1, 0), store.times.take(stop, mode="clip")
    outcome, last = stop.copy(), offsets[1:] - 1
    cutoff[offsets[:-1]] = rows.cutoff
    outcome[last], until[last] = CENSORED, np.minimum(rows.until, store.ends[rows.sequence])
    waits = Rows(store, rows.sequence[owners], stop, cutoff, outcome, until, rows.ignored[owners])
    return waits, owners
