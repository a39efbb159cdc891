"""Reading a point process's `y`, and checking it against the table's own outcomes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from sktpp.base.estimator import check_length
from sktpp.history.labels import preview
from sktpp.history.rows import Rows
from sktpp.history.runs import Array
from sktpp.history.targets import durations, make_target


def as_series(y: Any, n_rows: int) -> pd.Series:
    """Return a one-column `y` as a Series."""
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if not isinstance(y, pd.Series):
        is_flat = isinstance(y, pd.api.extensions.ExtensionArray | list)
        y = pd.Series(y if is_flat else column_or_1d(np.asarray(y), warn=True), copy=False)
    check_length(y, n_rows)
    return y


def check_waits(y: Any, rows: Rows) -> Array:
    """Check that a numeric `y` holds the rows' own waits, and return them."""
    given = pd.to_numeric(as_series(y, len(rows)), errors="coerce")
    given = given.to_numpy(np.float64, na_value=np.nan)
    waits = np.where(*durations(rows)[::-1], np.nan)
    wrong = np.flatnonzero(~np.isclose(given, waits, rtol=1e-5, atol=0, equal_nan=True))
    if len(wrong):
        raise ValueError(
            f"y contradicts the table: at position {wrong[0]} it is {given[wrong[0]]}, but the "
            f"wait there is {waits[wrong[0]]}. A point process learns the waits in X, so pass y "
            "as make_xy(..., target='gap') returns it, untransformed, or pass y=None. Any other "
            "continuous target is refused."
        )
    return waits


def read_labels(y: Any, rows: Rows) -> pd.Series | None:
    """Return `y` if it holds classes. None, or a checked column of waits, gives None."""
    if y is None:
        return None
    target = rows.store.schema.target
    if target == "count":
        _check_counts(y, rows)
        return None
    y = as_series(y, len(rows))
    if y.dtype.kind in "iuf" and (target != "event" or _is_continuous(y, rows)):
        check_waits(y, rows)
        return None
    wrong = np.flatnonzero(pd.isna(y.array) != (rows.outcome < 0))
    if len(wrong):
        truth = "is censored" if rows.outcome[wrong[0]] < 0 else "ends in an event"
        raise ValueError(
            f"y is {preview(y.iloc[wrong], 1)} at position {wrong[0]}, but that row {truth}. "
            "y must be missing on censored rows and only there. Tools that cannot take a missing "
            "y need X[y.notna()], y[y.notna()]."
        )
    return y


def _check_counts(y: Any, rows: Rows) -> None:
    check_length(y, len(rows))
    given, counts = np.asarray(y, np.float64).reshape(len(rows), -1), make_target(rows)
    # y may hold all the types, some of them, or their total.
    known = np.column_stack([counts, counts.sum(axis=1, skipna=False)]).T
    if not all(any(np.array_equal(column, each, True) for each in known) for column in given.T):
        raise ValueError(
            "y contradicts the table's counts. A point process learns the events in X, so pass y "
            "as make_xy returns it, or y=None."
        )


def _is_continuous(y: pd.Series, rows: Rows) -> bool:
    if y.dtype.kind != "f" or y.dropna().isin(rows.store.vocabulary).all():
        return False
    return bool((y.dropna() % 1 != 0).any())
