"""`make_xy` and `make_x`: from a log to a table with one row per prediction."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable

from sktpp._utils.arrays import FloatArray
from sktpp._utils.messages import preview
from sktpp._utils.parameters import as_tuple, one_of
from sktpp.history.array import HistoryArray
from sktpp.history.cutting import count_rows, event_rows, live_rows, series_rows
from sktpp.history.labels import free_name, take_labels
from sktpp.history.reading.bounds import Timing
from sktpp.history.reading.log import Log, as_frame, read_log
from sktpp.history.rows import Rows
from sktpp.history.store import AfterTerminal, Schema, Target
from sktpp.history.table import RESERVED, read_rows
from sktpp.history.targets import make_target


def make_xy(
    records: Any,
    *,
    time: Hashable,
    sequence: Hashable | None = None,
    event: Hashable | None = None,
    values: Any = None,
    attributes: Any = None,
    static: Any = None,
    target: Target | None = None,
    start: Any = None,
    end: Any = None,
    terminal: Any = None,
    after_terminal: AfterTerminal = "raise",
    cutoffs: Any = None,
    horizon: Any = None,
    unit: Any = None,
    resolution: Any = None,
    since: Any = None,
    pauses: Any = None,
    schedule: Any = None,
) -> tuple[pd.DataFrame, pd.Series | pd.DataFrame]:
    """Turn a log into `X, y`, with one row per prediction.

    Parameters
    ----------
    records : pandas or Polars DataFrame, or Arrow table
        One record a row, in any order. Equal times keep their order. It is never changed.
    time : column
        Numbers, dates, durations, or text dates that start with the year.
    sequence : column, optional
        The case, customer or patient. Without it the records form one sequence, with id 0.
    event : column, optional
        The event type. Without it all events are of type 0.
    values : column or list of columns, optional
        Numbers: what a series measures, or else marks of the events, such as their amounts.
    attributes : column or list of columns, optional
        Categorical marks of each record, such as its owner. They may have any number of values.
    static : column or list of columns, optional
        Covariates, copied to `X` as last known at each row's cutoff. One named like a column of
        the table's own gets an underscore, as in `horizon_`.
    target : {"event", "gap", "remaining", "count", "values"}, optional
        Whether `y` is the next type, the wait from the cutoff, the time until the sequence
        finishes, the events by type within `horizon` of each of `cutoffs`, or a later record's
        values. The default is "values" given `values` and no `event`, or else "event".
    start : time or column, optional
        When watching began. Earlier records are history only. Without it, a sequence's first
        record is given, not predicted. One time says that every sequence existed by then.
    end : time, column or "last", optional
        When watching stopped. Later records are left out, and each open event sequence gets
        a last, censored row. "last" says that each sequence was cut at its last record.
        Several event sequences need it, unless all are finished.
    terminal : list of event types or True, optional
        Types that finish a sequence. True says that each sequence's last record finished it.
    after_terminal : {"raise", "drop", "reopen"}, default="raise"
        What to do with a record after a terminal one. "reopen" begins a new spell with it, which
        keeps the sequence's history. That record is given, and each spell has its own finish.
    cutoffs : list of times, optional
        Times at which every open sequence gets a row, as `TemporalSplit` needs.
    horizon : number, duration or list of them, optional
        For a series: each gives a row whose target is the first record at least that far
        ahead, unless a shorter one has that target. Without it the target is the next record.
        For counts: the periods' lengths.
    unit : duration, default="1D"
        Unit of waits and rates on a clock of dates or durations.
    resolution : number or duration, optional
        The clock's step: a timestamp means the time from it up to the next step. 0 is a continuous
        clock. Finer times are rounded down. By default a model reads it from the timestamps.
    since : time or column, optional
        Make only rows from this time on. Earlier records are history, and each sequence still
        begins at its own first record.
    pauses : DataFrame, optional
        Stretches, past or future, in which nothing can be recorded: from the column `start` up to,
        but without, `end`. A line with an id in the log's sequence column is for that one alone.
    schedule : DataFrame, optional
        Covariates that are known ahead, beside the log's time column and perhaps its sequence
        column. Each line holds until the next, and scales the rate of events.

    Returns
    -------
    X : DataFrame
        The columns `history`, `sequence`, `cutoff`, for a series `horizon` (the true distance
        to the target), and the static ones. Ordered by sequence, then time.
    y : Series, or DataFrame for series and counts
        Missing on censored rows.

    Examples
    --------
    >>> log = pd.DataFrame({"when": [1, 2, 4], "what": ["a", "b", "a"]})
    >>> X, y = make_xy(log, time="when", event="what", start=0, end=5)
    >>> X["cutoff"].tolist(), y.tolist()
    ([0, 1, 2, 4], ['a', 'b', 'a', nan])
    """
    schema = _make_schema(time, sequence, event, values, target, terminal, horizon)
    schema = _with_spells(_with_attributes(schema, attributes), after_terminal)
    if schema.target == "count" and (cutoffs is None or horizon is None):
        raise ValueError("target='count' needs cutoffs=[...] and horizon, which set the windows.")
    if schema.target == "remaining" and not schema.terminal:
        raise ValueError("target='remaining' needs terminal: the types that finish, or True.")
    records = as_frame(records)
    cut_at_last = isinstance(end, str) and end == "last"
    if cut_at_last and "last" in records.columns:
        raise ValueError(
            "Got end='last', which cuts each sequence at its last record, but a column is named "
            "'last' too. Rename the column."
        )
    last = None if cut_at_last else end
    timing = Timing(start, since, last, cutoffs, unit, resolution, pauses, schedule)
    log = read_log(records, schema, as_tuple(static), timing)
    _check_watch(log, end_is_given=end is not None)
    if log.store.is_series:
        rows = series_rows(log, None if horizon is None else _read_horizons(log, horizon))
        distance = rows.waits
    elif schema.target == "count":
        rows, distance = count_rows(log, _read_horizons(log, horizon))
    else:
        rows, distance = event_rows(log), None
    if not len(rows):
        raise ValueError(
            "The table would be empty: no record is left to predict. A sequence's first record "
            "is only given unless you pass start, rows before since and records after end are left "
            "out, and a series needs a record at least horizon ahead."
        )
    X = _make_table(log, rows, distance)
    if log.store.clock.unit is not None:
        # The first take caches a date column's unit in it, which changes its hash. Taking a row
        # now lets Pipeline(memory=...) recognise the table after joblib has printed it.
        X.take([0])
    return X, make_target(rows)


def make_x(
    records: Any,
    *,
    time: Hashable,
    sequence: Hashable | None = None,
    event: Hashable | None = None,
    values: Any = None,
    attributes: Any = None,
    static: Any = None,
    target: Target | None = None,
    start: Any = None,
    terminal: Any = None,
    after_terminal: AfterTerminal = "raise",
    unit: Any = None,
    as_of: Any = None,
    horizon: Any = None,
    resolution: Any = None,
    since: Any = None,
    pauses: Any = None,
    schedule: Any = None,
) -> pd.DataFrame:
    """Make a table for live prediction: one row per open sequence, and per horizon.

    Parameters
    ----------
    records, time, sequence, event, values, attributes, static, target, start
        As in `make_xy`.
    terminal, after_terminal, unit, resolution, since
        As in `make_xy`.
    pauses, schedule : DataFrame, optional
        As in `make_xy`, for the past and for the time to predict.
    as_of : time or column, optional
        The moment of prediction. Rows know the records up to it, its whole tick included, and the
        silence since. The default is just after each sequence's last record.
    horizon : number, duration or list of them
        How long after the cutoff a series' values are wanted. A series needs it.

    Returns
    -------
    X : DataFrame
        As from `make_xy`, but without outcomes.
    """
    schema = _make_schema(time, sequence, event, values, target, terminal, horizon)
    schema = _with_spells(_with_attributes(schema, attributes), after_terminal)
    if schema.target == "values" and horizon is None:
        raise ValueError(
            "A series needs horizon: say how far ahead to predict, such as horizon=1. "
            "If the values are marks of events, pass target='event'."
        )
    timing = Timing(start, since, as_of, None, unit, resolution, pauses, schedule, "as_of")
    log = read_log(as_frame(records), schema, as_tuple(static), timing)
    log.check_placeholders()
    if log.since is not None and log.end is not None and np.any(log.end < log.since):
        raise ValueError(
            f"as_of={as_of!r} is before since={since!r}, which leaves no row. Leave since out."
        )
    rows = live_rows(log)
    if schema.terminal is True and not len(rows):
        raise ValueError(
            "terminal=True says that each sequence's last record finished it, so none is open. "
            "Pass the records of the open sequences, and leave terminal out."
        )
    if horizon is None:
        return _make_table(log, rows, None)
    horizons = _read_horizons(log, horizon)
    rows = rows[np.repeat(np.arange(len(rows)), len(horizons))]
    return _make_table(log, rows, np.resize(horizons, len(rows)))


def last_records(X: pd.DataFrame) -> pd.DataFrame:
    """Return each row's last known record, in the order of `X` and under its label in the log.

    The columns are the log's own. For an empty history, all but the sequence is missing.

    Examples
    --------
    >>> X["owner"] = log["owner"].reindex(last_records(X).index).to_numpy()  # doctest: +SKIP
    """
    rows = read_rows(X)
    store = rows.store
    latest = rows.latest
    known = np.flatnonzero(latest >= 0)
    frame = store.to_frame(latest[known]).set_axis(known).reindex(range(len(rows)))
    if store.schema.sequence is not None:
        frame.insert(0, store.schema.sequence, take_labels(store.ids, rows.sequence))
    labels = store.labels[latest] if len(known) == len(rows) else store.label_of(latest)
    return frame.set_axis(labels)


def _make_schema(
    time: Hashable,
    sequence: Hashable | None,
    event: Hashable | None,
    values: Any,
    target: Target | None,
    terminal: Any,
    horizon: Any,
) -> Schema:
    names = as_tuple(values)
    if target is None:
        target = "values" if names and event is None else "event"
    one_of(*get_args(Target)).check("target", target)
    if len(set(names)) < len(names):
        raise ValueError(f"Got values={list(names)}, which repeats a column. Name each once.")
    if target == "values" and not names:
        raise ValueError("Got target='values' but no values. Name the columns in values=[...].")
    if target not in ("values", "count") and horizon is not None:
        raise ValueError(
            f"Got horizon={horizon!r} with target={target!r}, but only series and counts have one. "
            "Leave it out, or pass target='values' or 'count'."
        )
    terminal = terminal is True or as_tuple(None if terminal is False else terminal)
    if terminal is not True and terminal and event is None:
        raise ValueError(
            f"Got terminal={list(terminal)}, but no event column. Name it in event, or pass "
            "terminal=True if each sequence's last record finished it."
        )
    return Schema(time, sequence, event, names, target, terminal)


def _with_attributes(schema: Schema, attributes: Any) -> Schema:
    names = as_tuple(attributes)
    for place, name in enumerate(names):
        if is_hashable(name) and name in (*schema.columns, *names[:place]):
            raise ValueError(
                f"Got attributes={list(names)}, but {name!r} is in use already. Name each column "
                "once, as the time, the sequence, the event, a value or an attribute."
            )
    return replace(schema, attributes=names) if names else schema


def _with_spells(schema: Schema, after_terminal: AfterTerminal) -> Schema:
    one_of(*get_args(AfterTerminal)).check("after_terminal", after_terminal)
    if after_terminal == "raise":
        return schema
    if schema.terminal is True or not schema.terminal:
        raise ValueError(
            f"Got after_terminal={after_terminal!r}, but no type is terminal. Name the types that "
            "finish a sequence in terminal=[...], or leave after_terminal out."
        )
    return replace(schema, after_terminal=after_terminal)


def _read_horizons(log: Log, horizon: Any) -> FloatArray:
    horizons = log.store.clock.to_waits(horizon, "horizon")
    if not len(horizons) or not np.all((horizons > 0) & np.isfinite(horizons)):
        raise ValueError(f"Got horizon={horizon!r}, but each must be positive and finite.")
    return pd.unique(horizons)


def _check_watch(log: Log, end_is_given: bool) -> None:
    """Check that the user has said how watching stopped, and that it makes sense."""
    store = log.store
    terminal = store.schema.terminal
    if terminal is not True and terminal and not store.vocabulary.isin(terminal).any():
        raise ValueError(
            f"Got terminal={list(terminal)}, but column {store.schema.event!r} has no such type. "
            f"Choose from {preview(store.vocabulary, 20)}, or leave terminal out."
        )
    is_settled = end_is_given or terminal is True or store.finished.all()
    if not (is_settled or store.is_series or len(store.ids) == 1):
        raise ValueError(
            f"The log has {len(store.ids)} event sequences, so say how watching them stopped; "
            "leaving out the final silences would overstate every rate. Pass end=<a time> if all "
            "were watched until then, end=<a column> if each has its own end, end='last' if each "
            "was cut at its last record, or terminal=True if each ran to its finish."
        )
    log.check_placeholders()
    if log.start is not None and log.end is not None and np.any(log.end < log.start):
        wrong = np.flatnonzero(log.end < log.start)
        first, last = store.clock.to_times(np.array([log.start[wrong[0]], log.end[wrong[0]]]))
        raise ValueError(
            f"end={last} is before start={first}, in sequences {preview(store.ids[wrong])}. "
            "Pass a later end or an earlier start, or leave out sequences that start later."
        )


def _make_table(log: Log, rows: Rows, horizon: FloatArray | None) -> pd.DataFrame:
    columns: dict[Hashable, Any] = {
        "history": HistoryArray(rows),
        "sequence": take_labels(log.store.ids, rows.sequence),
        "cutoff": log.store.clock.to_times(rows.cutoff.copy()).array,
    }
    if horizon is not None:
        columns["horizon"] = horizon
    for name, column in log.static_at(rows):
        columns[free_name(name, [*RESERVED, *log.static]) if name in RESERVED else name] = column
    return pd.DataFrame(columns, copy=False)
