"""Checking that a table has outcomes, and that `y` and the weights go with it."""

from typing import Any

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray
from sktpp.history.reading.columns import read_values
from sktpp.history.rows import UNKNOWN, Rows
from sktpp.history.table import check_horizon, has_other_order, in_order_of, read_rows


def require_rows(rows: Rows, action: str) -> Rows:
    """Return the rows, unless there are none."""
    if not len(rows):
        raise ValueError(f"X is empty, so there is nothing to {action}. Pass at least one row.")
    return rows


def require_outcomes(rows: Rows, action: str) -> None:
    """Refuse rows whose outcome is not known, or lies before their cutoff."""
    if require_rows(rows, action).outcome.min() == UNKNOWN:
        raise ValueError(
            f"X has rows from make_x, which have no outcome to {action}. Build it with make_xy."
        )
    if np.any(rows.until < rows.cutoff):
        raise ValueError(
            f"Column 'cutoff' was moved past some rows' outcomes, so there is nothing to {action} "
            "there. To add moments of prediction, pass cutoffs=[...] to make_xy."
        )


def read_answered(X: pd.DataFrame) -> Rows:
    """Return the rows of a table that is to be scored, whose outcomes must be its own."""
    rows = read_rows(X)
    require_outcomes(rows, "score")
    check_horizon(X, rows)
    return rows


def read_weights(sample_weight: Any, X: pd.DataFrame) -> FloatArray:
    """Return one finite, non-negative weight per row."""
    if sample_weight is None:
        return np.ones(len(X))
    weights = np.asarray(in_order_of(X, sample_weight), np.float64)
    if weights.shape != (len(X),) or not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError(
            f"sample_weight must hold one finite number of at least 0 for each of the {len(X)} "
            f"rows, but has shape {weights.shape} and minimum {weights.min(initial=np.inf)}."
        )
    return weights


def check_order(X: pd.DataFrame, y: Any, given: FloatArray, outcomes: FloatArray) -> None:
    """Refuse a `y` whose rows are in another order than those of `X`.

    `given` is one column of `y` as numbers. `outcomes` has a column for each of the table's own
    that it may be. If it is none of them, only the indexes can tell.
    """
    alike = outcomes[:, np.isclose(np.nansum(outcomes, axis=0), np.nansum(given))].T
    if any(np.array_equal(given, each, equal_nan=True) for each in alike):
        return
    ordered = np.sort(given) if len(alike) else given
    is_shuffled = any(np.array_equal(ordered, np.sort(each), equal_nan=True) for each in alike)
    if is_shuffled or has_other_order(X, y):
        raise ValueError(
            "The rows of y are in another order than those of X, as after sorting or shuffling "
            "only one of them. Pass y.loc[X.index], before any reset_index."
        )


def check_length(y: Any, n_rows: int) -> None:
    """Check that `y` has a row for each of the table's."""
    if len(y) != n_rows:
        raise ValueError(
            f"X has {n_rows} rows but y has {len(y)}. Select the same rows of both, as in "
            "X[y.notna()], y[y.notna()]."
        )


def check_kind(rows: Rows, is_series: bool, model_name: str) -> Rows:
    """Return the rows, unless they are events for a model of series, or the reverse."""
    if rows.store.is_series == is_series:
        return rows
    fix = "Pass target='event' to make_xy to treat its values as marks."
    if is_series:
        fix = "Pass values=[...] and target='values' to make_xy."
    target = rows.store.schema.target
    raise ValueError(f"{model_name} cannot use a table with target={target!r}. {fix}")


def read_targets(y: Any, X: pd.DataFrame) -> FloatArray:
    """Return `y` as a matrix, after checking that it goes with the series table `X`."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    frame = pd.DataFrame(y if isinstance(y, pd.DataFrame | pd.Series) else np.asarray(y))
    check_length(frame, len(X))
    targets = read_values(frame, list(frame.columns))
    rows = read_rows(X)
    if targets.size and rows.outcome.min() >= 0:
        check_horizon(X, rows)
        fullest = np.isnan(targets).sum(axis=0).argmin()
        check_order(X, y, targets[:, fullest], rows.store.logged[rows.outcome])
    return targets
