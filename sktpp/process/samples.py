"""A stream of simulated events, written out as a log in the user's own terms."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray, take_or
from sktpp._utils.limits import check_size
from sktpp.history.labels import free_name, take_labels
from sktpp.history.reading.continuations import CONTINUATION
from sktpp.history.table import read_rows, read_sequences
from sktpp.process.events import Events
from sktpp.process.simulation import Continuations, Stream
from sktpp.process.table import Table

_WAY_OUT = "Ask for fewer rows or samples."


def to_records(
    stream: Stream,
    X: pd.DataFrame,
    table: Table,
    horizon: FloatArray,
    n_samples: int,
    types: pd.Index,
    mark_names: tuple[Hashable, ...],
) -> pd.DataFrame:
    """Return the records that `BasePointProcess.sample` describes."""
    n_paths = len(X) * n_samples
    check_size("The continuations", (len(X), n_samples, 8), _WAY_OUT)
    found = _gather(stream, n_samples, len(mark_names))
    finish_waits = np.full(n_paths, np.nan)
    finish_waits[found.paths[found.finishes]] = found.waits[found.finishes]

    # A path without events gets one record, which picks the position -1 and so is missing.
    empty = np.flatnonzero(np.bincount(found.paths, minlength=n_paths) == 0)
    paths = np.append(found.paths, empty)
    order = np.argsort(paths, kind="stable")
    picks = np.where(order < len(found.paths), order, -1)
    paths = paths[order]
    rows = paths // n_samples

    schema = table.rows.store.schema
    ids = schema.sequence
    if ids is None:
        ids = free_name("sequence", (schema.time, schema.event, *mark_names))
    times = table.to_user_times(rows, take_or(found.waits, picks, np.nan), on_ticks=True)
    columns = {ids: read_sequences(X).array.take(rows), schema.time: times}
    if schema.event is not None:
        columns[schema.event] = take_labels(types, take_or(found.events.types, picks, -1))
    columns.update(zip(mark_names, take_or(found.events.marks, picks, np.nan).T, strict=True))

    starts, ends = _periods(X, table, horizon)
    is_finished = ~np.isnan(finish_waits[paths])
    finishes = table.to_user_times(rows, finish_waits[paths], on_ticks=True)
    for name, column in [
        (CONTINUATION, paths),
        ("row", X.index.to_flat_index()[rows]),
        ("sample", paths % n_samples),
        ("start", starts[rows]),
        ("end", finishes.where(is_finished, ends[rows])),
        ("finished", is_finished),
    ]:
        columns[free_name(name, columns)] = column
    return pd.DataFrame(columns)


def _gather(stream: Stream, n_samples: int, n_marks: int) -> Continuations:
    """Return all the events, with their paths numbered through the whole table."""
    codes = np.zeros(0, np.int64)
    numbers = np.zeros(0)
    nothing = Events(numbers, codes, np.zeros((0, n_marks)))
    parts = [Continuations(nothing, codes, numbers, np.zeros(0, bool), numbers)]
    size = 0
    for rows, found in stream:
        owners, samples = np.divmod(found.paths, n_samples)
        parts.append(replace(found, paths=rows[owners] * n_samples + samples))
        size += len(owners)
        check_size("The continuations", (size, 12), _WAY_OUT)
    return Continuations.join(parts)


def _periods(X: pd.DataFrame, table: Table, horizon: FloatArray) -> tuple[pd.Index, pd.Index]:
    """Return the first and the last time at which each row's continuations can have events."""
    ends = table.to_user_times(slice(None), table.lag + horizon, on_ticks=False)
    if not table.ticks.is_coarse:
        return table.user_clock.to_times(read_rows(X).cutoff), ends
    # A known tick is left out, or a fit on the paths would count it as silent.
    first = np.minimum(table.ticks.step * table.rows.knows_tick, table.last_tick_within(horizon))
    return table.to_user_times(slice(None), first, on_ticks=True), ends
