"""Reading a point process's `y`, and checking it against the table's own outcomes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from sktpp._utils.arrays import Array, FloatArray, IntArray, take_or
from sktpp._utils.messages import preview
from sktpp.history.checks import check_length, check_order
from sktpp.history.reading.codes import read_codes
from sktpp.history.rows import CENSORED, Rows
from sktpp.history.table import has_other_order, read_rows
from sktpp.history.targets import make_target, whole_waits
from sktpp.process.vocabulary import UNSEEN, Vocabulary

_N_SAMPLED = 200
"""If so many rows of `y` are their own types, and the indexes agree, `y` is in order."""


def as_series(y: Any, n_rows: int) -> pd.Series:
    """Return a one-column `y` as a Series."""
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if not isinstance(y, pd.Series):
        is_flat = isinstance(y, pd.api.extensions.ExtensionArray | list)
        y = pd.Series(y if is_flat else column_or_1d(np.asarray(y), warn=True), copy=False)
    check_length(y, n_rows)
    return y


def check_waits(y: Any, rows: Rows) -> FloatArray:
    """Check that a numeric `y` holds the rows' own waits, and return them."""
    given = pd.to_numeric(as_series(y, len(rows)), errors="coerce")
    given = given.to_numpy(np.float64, na_value=np.nan)
    waits = make_target(rows, "gap").to_numpy()
    wrong = np.flatnonzero(~np.isclose(given, waits, rtol=1e-5, atol=0, equal_nan=True))
    if len(wrong):
        raise ValueError(
            f"y contradicts the table: at position {wrong[0]} it is {given[wrong[0]]}, but the "
            f"wait there is {waits[wrong[0]]}. A point process learns the waits in X, so pass y "
            "as make_xy(..., target='gap') returns it, untransformed, or pass y=None. Any other "
            "continuous target is refused."
        )
    return waits


def read_labels(y: Any, X: pd.DataFrame, rows: Rows) -> pd.Series | None:
    """Return `y` if it holds classes. None, or a checked column of waits, gives None.

    `rows` are those of `X`, on its own clock.
    """
    if y is None:
        return None
    target = rows.store.schema.target
    given = y
    if target == "count":
        _check_counts(y, rows)
        return None
    y = as_series(y, len(rows))
    if y.dtype.kind in "iuf" and (target != "event" or _is_continuous(y, rows)):
        check_waits(y, rows)
        return None
    _check_label_order(X, given, y, rows)
    wrong = np.flatnonzero(pd.isna(y.array) != (rows.outcome < 0))
    if len(wrong):
        truth = "is censored" if rows.outcome[wrong[0]] < 0 else "ends in an event"
        raise ValueError(
            f"y is {preview(y.iloc[wrong], 1)} at position {wrong[0]}, but that row {truth}. "
            "y must be missing on censored rows and only there. Tools that cannot take a missing "
            "y need X[y.notna()], y[y.notna()]."
        )
    return y


def _check_label_order(X: pd.DataFrame, given: Any, y: pd.Series, rows: Rows) -> None:
    store = rows.store
    some = slice(None, None, len(rows) // _N_SAMPLED + 1)
    has_event = rows.outcome[some] >= 0
    own = np.asarray(store.vocabulary)[store.types[rows.outcome[some][has_event]]]
    found = y.array[some][has_event]
    if not (has_other_order(X, given) or found.isna().any() or found.tolist() != own.tolist()):
        return
    codes, labels = read_codes(y)
    types = pd.Index(store.vocabulary.tolist()).get_indexer(pd.Index(labels.tolist()))
    types = take_or(np.where(types < 0, UNSEEN, types), codes, CENSORED)
    check_order(X, given, types, take_or(store.types, rows.outcome, CENSORED)[:, None])


def next_classes(X: pd.DataFrame, y: Any, vocabulary: Vocabulary | None) -> tuple[IntArray, Array]:
    """Return the positions of the rows whose wait ends in an event, and that event's class.

    Waits are followed past `cutoffs`. Classes are those in `y`, or else what a model with this
    `vocabulary` makes of the types. If the types do not settle them, rows count as they stand.
    """
    rows = read_rows(X)
    if rows.store.schema.target in ("count", "values"):
        raise ValueError(
            f"The next type cannot be scored on a table with target={rows.store.schema.target!r}. "
            "Build it with target='event'."
        )
    labels = read_labels(y, X, rows)
    whole, kept = whole_waits(rows)
    is_seen = whole.outcome >= 0
    if not is_seen.any():
        raise ValueError("Every row is censored, so there is no outcome to score. Pass more rows.")
    store = rows.store
    names = np.asarray(store.vocabulary) if vocabulary is None else None
    if vocabulary is not None and (labels is None or vocabulary.class_of_type is not None):
        names = vocabulary.class_names(store)
    if labels is not None:
        events = np.flatnonzero(rows.outcome >= 0)
        given = np.asarray(labels.iloc[events])
        is_whole = np.array_equal(events, kept[is_seen])
        if is_whole or names is None or np.any(names[store.types[rows.outcome[events]]] != given):
            return events, given
    return kept[is_seen], np.asarray(names)[store.types[whole.outcome[is_seen]]]


def _check_counts(y: Any, rows: Rows) -> None:
    check_length(y, len(rows))
    given = np.asarray(y, np.float64).reshape(len(rows), -1)
    counts = make_target(rows)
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
