"""What rows' outcomes are, in the form of each kind of target."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray, StampArray, take_or
from sktpp._utils.limits import check_size, check_types
from sktpp._utils.ragged import run_offsets, run_ranges
from sktpp.history.censored import explain_censoring
from sktpp.history.labels import take_labels
from sktpp.history.rows import CENSORED, Rows
from sktpp.history.store import Target


def make_target(rows: Rows, target: Target | None = None) -> pd.Series | pd.DataFrame:
    """Return the rows' `y`, for their table's own target unless another is named."""
    store = rows.store
    target = target or store.schema.target
    if target == "values":
        return pd.DataFrame(store.logged[rows.outcome], columns=list(store.schema.values))
    if target == "count":
        return _counts(rows)
    if target == "event":
        types = take_labels(store.vocabulary, take_or(store.types, rows.outcome, -1))
        return explain_censoring(pd.Series(types, name=store.schema.event, copy=False))
    lengths, is_seen = durations(rows)
    lengths[~is_seen] = np.nan
    return pd.Series(lengths, name=target, copy=False)


def durations(rows: Rows) -> tuple[FloatArray, BoolArray]:
    """Return how long each row was watched, and whether its outcome came then.

    The outcome is the finish on a table of remaining times, and otherwise the next event.
    """
    store = rows.store
    if store.schema.target == "remaining":
        return store.clock.between(rows.cutoff, _spell_ends(rows)), rows.finishing >= 0
    return rows.waits, rows.outcome >= 0


def _spell_ends(rows: Rows) -> StampArray:
    """Return when each row's sequence or spell finished, or else watching stopped."""
    return take_or(rows.store.times, rows.finishing, rows.store.ends[rows.sequence])


def scored_durations(rows: Rows) -> tuple[IntArray, FloatArray, BoolArray]:
    """Return the positions of the rows whose times count in a score, and their `durations`."""
    target = rows.store.schema.target
    if target in ("count", "values"):
        raise ValueError(
            f"A table with target={target!r} has no waits to score. Build it with target='event', "
            "'gap' or 'remaining'."
        )
    rows, kept = (rows, np.arange(len(rows))) if target == "remaining" else whole_waits(rows)
    lengths, is_seen = durations(rows)
    if not is_seen.any():
        raise ValueError("Every row is censored, so there is no time to score. Pass more rows.")
    return kept, lengths, is_seen


def _counts(rows: Rows) -> pd.DataFrame:
    store = rows.store
    types = np.arange(len(store.vocabulary))
    if store.schema.event is not None and not isinstance(store.vocabulary, pd.CategoricalIndex):
        types = np.unique(store.types)
    check_types(store.schema.event, len(types))
    check_size("The counts", (len(rows), len(types)), "Pass fewer cutoffs, or merge rare types.")
    counts = np.empty((len(rows), len(types)), order="F")
    for column, code in enumerate(types):
        records = np.flatnonzero(store.types == code)
        counts[:, column] = records.searchsorted(rows.outcome) - records.searchsorted(rows.stop)
    # A sequence that finished early has a known count, but only quick ones do, so it is left out.
    is_cut_short = rows.until > store.watch_ends[rows.sequence]
    counts[is_cut_short] = np.nan
    frame = pd.DataFrame(counts, columns=store.vocabulary[types].tolist())
    return frame if is_cut_short.any() else frame.astype(np.int64)


def as_waits(rows: Rows) -> tuple[Rows, IntArray | slice]:
    """Return rows that each hold one wait, and the position of the row that each came from.

    The period of a count table's row becomes the waits within it. Other rows stay as they are.
    """
    store = rows.store
    if store.schema.target != "count":
        return rows, slice(None)
    sizes = rows.outcome - rows.stop + 1
    owners = np.repeat(np.arange(len(rows)), sizes)
    sequence = rows.sequence[owners]
    waits = Rows.between_records(store, sequence, run_ranges(rows.stop, sizes, np.int32))
    offsets = run_offsets(sizes)
    first, last = offsets[:-1], offsets[1:] - 1
    waits.cutoff[first] = rows.cutoff
    waits.knows_tick[first] = True
    waits.outcome[last] = CENSORED
    waits.until[last] = np.minimum(rows.until, _spell_ends(rows))
    waits.ignored[:] = rows.ignored[owners]
    is_open = ~waits.is_between_spells
    return waits[is_open], owners[is_open]


def distinct_waits(rows: Rows) -> tuple[Rows, IntArray | slice]:
    """Return `as_waits`, with each moment that several periods cover left to the first of them."""
    if rows.store.schema.target != "count":
        return rows, slice(None)
    rows = replace(rows, until=np.minimum(rows.until, _spell_ends(rows)))
    order = np.lexsort((rows.until, rows.cutoff, rows.sequence))
    rows = rows[order]
    reached = pd.DataFrame({"until": rows.until, "stop": rows.outcome}).groupby(rows.sequence)
    # How far the periods before each row have reached.
    until, stop = (np.roll(column.to_numpy(), 1) for _, column in reached.cummax().items())
    overlaps = (np.diff(rows.sequence, prepend=-1) == 0) & (until > rows.cutoff)
    cutoff = np.where(overlaps, until, rows.cutoff)
    rest = replace(rows, cutoff=cutoff, stop=np.where(overlaps, stop, rows.stop))
    is_left = ~overlaps | (until < rows.until)
    waits, owners = as_waits(rest[is_left])
    return waits, order[is_left][owners]


def whole_waits(rows: Rows) -> tuple[Rows, IntArray]:
    """Undo the cutting of waits at `cutoffs`. Return the rows, and the position that each had.

    A row that was censored at a cutoff is followed to its event, or to the end of watching. A row
    that resumes a wait whose earlier part is among the rows is left out.
    """
    store = rows.store
    is_censored = rows.outcome == CENSORED
    kept = np.arange(len(rows))
    if rows.knows_tick.any():
        histories = rows.history_codes()
        is_cut = is_censored & ~(rows.knows_tick & (rows.until == rows.cutoff))
        cuts = pd.MultiIndex.from_arrays([histories[is_cut], rows.until[is_cut]])
        resumes = pd.MultiIndex.from_arrays([histories, rows.cutoff]).isin(cuts)
        kept = np.flatnonzero(~(resumes & rows.knows_tick))
    rows, is_censored = rows[kept], is_censored[kept]
    has_next = is_censored & (rows.stop < store.offsets[rows.sequence + 1])
    outcome = np.where(has_next, rows.stop, rows.outcome)
    ends = take_or(store.times, outcome, store.ends[rows.sequence])
    return replace(rows, outcome=outcome, until=np.where(is_censored, ends, rows.until)), kept


def event_gaps(rows: Rows) -> FloatArray:
    """Return the gaps between records that rows end in; from the start if there is no other."""
    events = rows[rows.outcome >= 0]
    follows = events.latest >= 0
    return events[follows].gaps if follows.any() else events.gaps
