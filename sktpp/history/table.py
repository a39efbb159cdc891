"""Reading a table back: what estimators, transformers and splitters see of `X`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray
from sktpp._utils.messages import preview
from sktpp.history.array import HistoryArray, HistoryDtype
from sktpp.history.labels import take_labels
from sktpp.history.reading.times import read_times
from sktpp.history.rows import Rows

RESERVED = ("history", "sequence", "cutoff", "horizon")
"""The table's own columns. Any other is a covariate."""

COLUMN_TRANSFORMER = (
    "A ColumnTransformer before this step needs remainder='passthrough', "
    "verbose_feature_names_out=False and .set_output(transform='pandas')."
)


def read_rows(X: Any) -> Rows:
    """Check that `X` is a table, and return its rows. They take its `cutoff` column."""
    if not isinstance(X, pd.DataFrame):
        raise TypeError(
            f"X must be the DataFrame that make_xy or make_x returns, not a {type(X).__name__}. "
            f"{COLUMN_TRANSFORMER} Bagging and AdaBoost force arrays and are not supported."
        )
    if not X.columns.is_unique:
        raise ValueError(
            f"X repeats the columns {preview(X.columns[X.columns.duplicated()])}. Keep one of each."
        )
    histories = X["history"].array if "history" in X.columns else None
    if histories is None or not isinstance(histories.dtype, HistoryDtype):
        raise ValueError(
            f"X has no 'history' column of histories, only {preview(X.columns, 10)}. "
            f"Build X from the log with make_xy or make_x. {COLUMN_TRANSFORMER}"
        )
    if histories.rows.sequence.min(initial=0) < 0:
        raise ValueError(
            f"Column 'history' is missing in rows {preview(X.index[histories.isna()])}, as an "
            "outer join or a reindex leaves it. Drop those rows."
        )
    return _with_cutoffs(histories.rows, X["cutoff"]) if "cutoff" in X.columns else histories.rows


def _with_cutoffs(rows: Rows, column: pd.Series) -> Rows:
    if column.dtype == rows.store.clock.dtype and not rows.store.clock.follows_wall:
        stamps = np.asarray(column.array, column.dtype.base).view(rows.cutoff.dtype)
        if np.array_equal(stamps, rows.cutoff):
            return rows
    if not len(rows):
        return rows
    times = read_times(column, "Column 'cutoff'")
    if times.hasnans:
        raise ValueError(
            f"Column 'cutoff' is missing in rows {preview(column.index[times.isna()])}. Fill it in."
        )
    clock = rows.store.clock.holding(times, "Column 'cutoff'")
    rows = rows.on(clock.spanning(times, rows.store.clock.to_times(rows.origin)))
    cutoff = rows.store.clock.to_stamps(times)
    early = cutoff < rows.origin
    if early.any():
        raise ValueError(
            f"Column 'cutoff' is before the last known record in rows "
            f"{preview(column.index[early])}. To predict from an earlier moment, use make_x with "
            "as_of. Pass the column through any ColumnTransformer unchanged."
        )
    return replace(rows, cutoff=cutoff.copy(), knows_tick=rows.knows_tick | (cutoff != rows.cutoff))


def read_sequences(X: pd.DataFrame) -> pd.Series:
    """Return each row's sequence id, from the `sequence` column if there is one."""
    if "sequence" in X.columns:
        return X["sequence"]
    rows = read_rows(X)
    return pd.Series(take_labels(rows.store.ids, rows.sequence), X.index, name="sequence")


def has_horizon(X: pd.DataFrame) -> bool:
    """Return whether the table has a `horizon` column of its own, as series and counts do."""
    return "horizon" in X and X["history"].array.rows.store.schema.target in ("values", "count")


def check_horizon(X: pd.DataFrame, rows: Rows) -> None:
    """Refuse a `horizon` or `cutoff` that was edited, where the outcome belongs to the old one."""
    if not has_horizon(X):
        return
    clock = rows.store.clock
    waits = rows.waits
    # A period's end is rounded to a stamp, which on a fractional clock is good to a few floats.
    is_fractional = clock.dtype.kind == "f"
    slack = 8 * np.spacing(abs(rows.until)) if is_fractional else 1 / clock.stamps_per_unit
    is_count = rows.store.schema.target == "count"
    slack = 1e-6 * waits + (slack if is_count else slack / 2)  # A column cast to float32 passes.
    wrong = abs(read_horizon(X) - waits) >= slack
    if is_count:
        wrong |= rows.cutoff != X["history"].array.rows.on(clock).cutoff
    if wrong.any():
        raise ValueError(
            f"Column 'horizon' or 'cutoff' was changed in rows {preview(X.index[wrong])}, but "
            "their outcomes belong to the values that make_xy gave them. Pass the horizon and "
            "cutoffs that you want to make_xy."
        )


def has_other_order(X: pd.DataFrame, values: Any) -> bool:
    """Return whether `values` has the labels of `X`'s rows, but in another order."""
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(X.index):
        return False
    return values.index.is_unique and bool(X.index.isin(values.index).all())


def in_order_of(X: pd.DataFrame, values: Any) -> Any:
    """Return a Series or frame with all of `X`'s labels in their order; anything else as it is."""
    return values.reindex(X.index) if has_other_order(X, values) else values


def read_horizon(X: pd.DataFrame) -> FloatArray:
    """Return a series table's `horizon` column, in the table's unit."""
    if "horizon" not in X.columns:
        raise ValueError(f"X has lost its 'horizon' column. {COLUMN_TRANSFORMER}")
    return X["history"].array.rows.store.clock.to_waits(X["horizon"], "Column 'horizon'")


def covariate_names(X: pd.DataFrame) -> list[Any]:
    """Return the names of the columns that are not the table's own."""
    own = RESERVED if has_horizon(X) else set(RESERVED) - {"horizon"}
    return [name for name in X.columns.tolist() if name not in own]


def with_rows(X: pd.DataFrame, rows: Rows) -> pd.DataFrame:
    """Return `X` with other histories."""
    return X.assign(history=HistoryArray(rows).copy())
