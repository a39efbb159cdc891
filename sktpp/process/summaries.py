"""What is said of a stream of simulated events: counts, chances, waits, or a log of them all."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sktpp._utils.arrays import BoolArray, FloatArray, take_or
from sktpp._utils.limits import check_size
from sktpp._utils.parameters import Seed
from sktpp.history.labels import free_name, take_labels
from sktpp.history.reading.codes import CONTINUATION
from sktpp.history.table import read_rows, read_sequences
from sktpp.process.events import Events
from sktpp.process.marks.model import Marks
from sktpp.process.simulation import Continuations, Simulator, Stream
from sktpp.process.table import Table

_WAY_OUT = "Ask for fewer rows or samples."


def count_events(
    stream: Stream, shape: tuple[int, int, int], n_samples: int, quantiles: Any
) -> FloatArray:
    """Return the mean counts or their quantiles, as ``(rows, levels, types and their total)``."""
    result = np.empty(shape)
    n_columns = shape[2]
    for rows, found in stream:
        cells = found.paths * n_columns + found.events.types
        flat = np.bincount(cells, minlength=len(rows) * n_samples * n_columns)
        counts = flat.reshape(len(rows), n_samples, n_columns)
        counts[..., -1] = counts.sum(axis=-1)
        if quantiles is None:
            result[rows, 0] = counts.mean(axis=1)
        else:
            levels = np.quantile(counts, quantiles, axis=1, method="inverted_cdf")
            result[rows] = levels.swapaxes(0, 1)
    return result


def share_stopped(stream: Stream, n_rows: int, n_samples: int, stop_at: BoolArray) -> FloatArray:
    """Return the share of paths that stopped at one of these types."""
    result = np.empty(n_rows)
    for rows, found in stream:
        hits = np.bincount(found.paths // n_samples, stop_at[found.events.types], len(rows))
        result[rows] = hits / n_samples
    return result


def wait_to_arrive(
    stream: Stream, n_rows: int, n_samples: int, quantile: Any, stop_at: BoolArray | None
) -> FloatArray:
    """Return the weighted mean wait or quantiles, as columns, of the paths that arrive.

    They do so at one of the types `stop_at`, or else at their finish. If none does, it is infinite.
    """
    result = np.full((n_rows, np.size(quantile)), np.inf)
    for rows, found in stream:
        waits, weights = np.zeros((2, len(rows), n_samples))
        arrives = found.finishes if stop_at is None else stop_at[found.events.types]
        waits.flat[found.paths[arrives]] = found.waits[arrives]
        weights.flat[found.paths[arrives]] = found.weights[arrives]
        known = weights.any(axis=1)
        result[rows[known]] = _summarise(waits[known], weights[known], quantile)
    return result


def _summarise(waits: FloatArray, weights: FloatArray, quantile: Any) -> FloatArray:
    """Return each row's weighted mean or quantiles, as columns."""
    if quantile is None:
        return np.average(waits, axis=1, weights=weights)[:, None]
    order = np.argsort(waits, axis=1)
    reached = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    ranks = [(reached < level * reached[:, -1:]).sum(axis=1) for level in np.ravel(quantile)]
    samples = np.take_along_axis(order, np.column_stack(ranks), axis=1)
    return np.take_along_axis(waits, samples, axis=1)


def sample_records(simulator: Simulator, X: pd.DataFrame, horizon: Any, seed: Seed) -> pd.DataFrame:
    """Return the records that `BasePointProcess.sample` describes."""
    table, horizon = simulator.process.read_horizon(X, horizon)
    n_samples = simulator.n_samples
    n_paths = len(X) * n_samples
    check_size("The continuations", (len(X), n_samples, 8), _WAY_OUT)
    marks = simulator.process.marks
    found = _gather(simulator.run(table, horizon, X.index, seed), n_samples, marks)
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
        ids = free_name("sequence", (schema.time, schema.event, *marks.names))
    times = table.to_user_times(rows, take_or(found.waits, picks, np.nan), on_ticks=True)
    columns = {ids: read_sequences(X).array.take(rows), schema.time: times}
    if schema.event is not None:
        types = simulator.process.vocabulary.types
        columns[schema.event] = take_labels(types, take_or(found.events.types, picks, -1))
    drawn = take_or(found.events.values, picks, np.nan), take_or(found.events.codes, picks, -1)
    columns.update(marks.to_columns(table.rows.store, *drawn))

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


def _gather(stream: Stream, n_samples: int, marks: Marks) -> Continuations:
    """Return all the events, with their paths numbered through the whole table."""
    codes = np.zeros(0, np.int64)
    numbers = np.zeros(0)
    attributes = np.zeros((0, len(marks.attributes)), np.int32)
    nothing = Events(numbers, codes, np.zeros((0, len(marks.amounts))), attributes, attributes)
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
