"""Reading and checking the frames `pauses` and `schedule`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from sktpp._utils.arrays import IntArray, StampArray
from sktpp._utils.messages import preview, preview_spellings
from sktpp.history.clock import Clock
from sktpp.history.labels import is_missing, spelling
from sktpp.history.reading.columns import to_pandas
from sktpp.history.reading.times import read_times
from sktpp.history.store import Schema
from sktpp.history.timetable import EVERYONE, Timetable

_ABSENT = -2
"""The sequence of a line whose id has no record in this log."""


def read_pauses(pauses: Any, schema: Schema, clock: Clock, ids: pd.Index) -> Timetable | None:
    """Read the stretches from `start` up to, but without, `end`. They may overlap."""
    if pauses is None:
        return None
    frame = _as_frame(pauses, "pauses", ["start", "end"], schema)
    starts, ends = (_read_times(frame, name, "pauses", clock) for name in ("start", "end"))
    if not len(frame):
        return None
    wrong = np.flatnonzero(clock.moments(ends) <= clock.moments(starts))
    if len(wrong):
        raise ValueError(
            f"A pause ends at {ends[wrong[0]]}, which is not after its start at "
            f"{starts[wrong[0]]}, in rows {preview(frame.index[wrong])} of pauses. Give as its end "
            "the first time at which records can come again: for a holiday, the next day."
        )
    sequences = _read_sequences(frame, "pauses", schema, ids)
    kept = sequences != _ABSENT
    if not kept.any():
        return None
    changes = pd.DataFrame({"change": np.repeat([1, -1], kept.sum())})
    times = _in_one_zone(starts[kept], clock).append(_in_one_zone(ends[kept], clock))
    return Timetable.sort(np.tile(sequences[kept], 2), times, changes)


def check_outside_pauses(
    pauses: Timetable, clock: Clock, sequences: IntArray, stamps: StampArray, labels: pd.Index
) -> None:
    """Refuse records inside a pause. Each has its sequence's position, its stamp and its label."""
    inside = pauses.has_pause_at(clock, sequences, stamps / clock.stamps_per_unit)
    if inside.any():
        raise ValueError(
            f"The record at {clock.to_times(stamps[inside])[0]} lies inside one of the pauses, in "
            f"which nothing can be recorded; see rows {preview(labels[inside])}. A pause includes "
            "its start, and not its end. Shorten the pause, or drop those records."
        )


def read_schedule(schedule: Any, schema: Schema, clock: Clock, ids: pd.Index) -> Timetable | None:
    """Read covariates that each hold from their line's time until the next line."""
    if schedule is None:
        return None
    frame = _as_frame(schedule, "schedule", [schema.time], schema)
    own = [schema.time] if schema.sequence is None else [schema.time, schema.sequence]
    values = frame.drop(columns=own, errors="ignore")
    if values.empty:
        raise ValueError(
            f"schedule has {len(frame)} rows and the columns {preview(frame.columns)}, so it holds "
            "no covariate. Add one, such as a price, or leave schedule out."
        )
    times = _read_times(frame, schema.time, "schedule", clock)
    sequences = _read_sequences(frame, "schedule", schema, ids)
    is_shared = sequences == EVERYONE
    if is_shared.any() and not is_shared.all():
        raise ValueError(
            f"Column {schema.sequence!r} of schedule is missing in rows "
            f"{preview(frame.index[is_shared])}. Give each line its sequence, or drop the column "
            "if one schedule holds for all."
        )
    kept = sequences != _ABSENT
    lines = pd.DataFrame({"sequence": sequences, "time": times})
    is_repeat = pd.concat([lines, values.reset_index(drop=True)], axis=1).duplicated().to_numpy()
    clashes = kept & ~is_repeat & lines.duplicated().to_numpy()
    if clashes.any():
        raise ValueError(
            f"schedule has different lines for the time {times[clashes][0]}; see its rows "
            f"{preview(frame.index[clashes])}. Keep one line per time. Lines for different "
            "sequences need a sequence column, named as in the log."
        )
    return Timetable.sort(sequences[kept], times[kept], values[kept])


def _as_frame(given: Any, name: str, needed: list[Hashable], schema: Schema) -> pd.DataFrame:
    if schema.target == "values":
        raise ValueError(
            f"Got {name}, which acts on the rate of events, but the table is a series. Leave it "
            "out, or pass target='event' if the values are marks of events."
        )
    frame = to_pandas(given)
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(
            f"Got a {type(given).__name__} as {name}. Pass a frame with the columns {needed}."
        )
    if not (frame.columns.is_unique and set(needed) <= set(frame.columns)):
        raise ValueError(
            f"{name} has the columns {preview(frame.columns, 10)}, but needs {needed}, once each. "
            "Rename them; reset_index() turns an index into a column."
        )
    if schema.sequence is not None and schema.sequence not in frame.columns:
        respelt = frame.columns[
            spelling(frame.columns).isin(spelling([schema.sequence, "sequence"]))
        ]
        if len(respelt):
            raise ValueError(
                f"{name} has the column {respelt[0]!r}, but the log's sequences are in "
                f"{schema.sequence!r}. Name it as in the log."
            )
    return frame


def _read_times(frame: pd.DataFrame, column: Hashable, name: str, clock: Clock) -> pd.Index:
    where = f"Column {column!r} of {name}"
    times = read_times(frame[column], where)
    if times.hasnans:
        raise ValueError(
            f"{where} is missing in rows {preview(frame.index[times.isna()])}. Fill it in."
        )
    clock.holding(times, where)  # Refuses another kind of clock.
    return times


def _in_one_zone(times: pd.Index, clock: Clock) -> pd.Index:
    return times if clock.zone is None else times.tz_convert(clock.zone)


def _read_sequences(frame: pd.DataFrame, name: str, schema: Schema, ids: pd.Index) -> IntArray:
    """Return each line's position in `ids`: `EVERYONE` without an id, or else `_ABSENT`."""
    if schema.sequence is None or schema.sequence not in frame.columns:
        return np.full(len(frame), EVERYONE)
    column = frame[schema.sequence]
    is_shared = is_missing(column)
    given = pd.Index(np.asarray(column, object)[~is_shared], tupleize_cols=False)
    positions = pd.Index(np.asarray(ids, object)).get_indexer(given)
    absent = given[positions < 0].unique()
    if len(absent) and (respelt := spelling(absent).isin(spelling(ids))).any():
        meant = ids[spelling(ids).isin(spelling(absent))]
        raise ValueError(
            f"Column {schema.sequence!r} of {name} holds {preview_spellings(absent[respelt])}, "
            f"which the log writes as {preview_spellings(meant)}. Write the ids as in the log."
        )
    sequences = np.full(len(frame), EVERYONE)
    sequences[~is_shared] = np.where(positions < 0, _ABSENT, positions)
    return sequences
