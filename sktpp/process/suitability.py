"""Refusing a table that was built otherwise than the one a model learned from."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from sktpp._utils.arrays import take_or
from sktpp._utils.messages import preview
from sktpp.history.labels import match_labels
from sktpp.history.rows import Rows
from sktpp.history.store import Store
from sktpp.process.endings import Endings
from sktpp.process.vocabulary import Vocabulary


def check_event_column(store: Store, trained: Hashable | None, types: pd.Index) -> None:
    """Refuse a table whose types come from another column than the `types` of training."""
    column = store.schema.event
    if column == trained:
        return
    if column is None:
        suits = bool(types.isin([0]).all())
    else:
        found = pd.Index(store.vocabulary.tolist())
        is_known = match_labels(found, types, column) >= 0
        suits = bool(is_known.all() if trained is None else is_known.any() or not len(found))
    if not suits:
        raise ValueError(
            f"X was built with event={column!r}, but the model was fitted with event={trained!r}, "
            f"whose types are {preview(types)}. Build both tables with the same event column."
        )


def check_finishes(
    rows: Rows, labels: pd.Index, types: Vocabulary, endings: Endings | None
) -> None:
    """Refuse a table that disagrees with the model on which types finish a sequence."""
    if endings is None or endings.refinements:
        return
    is_terminal = endings.by_type == 1
    terminal = rows.store.schema.terminal
    if terminal is not True and terminal:
        is_theirs = np.array([each in terminal for each in types.types.tolist()], bool)
        if np.array_equal(is_theirs, is_terminal[:-1]):
            return
        ours = types.types[is_terminal[:-1]]
        if np.any(is_theirs & ~is_terminal[:-1]):
            raise ValueError(
                f"X was built with terminal={list(terminal)}, but the model was fitted with "
                f"terminal={ours.tolist()}. Build both tables with the same terminal."
            )
    is_over = is_terminal[types.last_types(rows)]
    if is_over.any():
        ours = types.types[is_terminal[:-1]]
        raise ValueError(
            f"The rows {preview(labels[is_over])} of X follow a type that finished a sequence in "
            f"training, so nothing can come next. Build X with terminal={ours.tolist()} too."
        )


def sees_openings(rows: Rows, vocabulary: Vocabulary, learns_gaps: bool) -> bool:
    """Return whether training on these rows tells a model how a sequence begins."""
    # A rate in continuous time holds from the outset, unless sequences open in their own way.
    has_opening_type = len(vocabulary.types) > np.count_nonzero(vocabulary.counts)
    if not (learns_gaps or has_opening_type) or np.any(rows.stop == rows.first):
        return True
    # Some rows of a table with `start` may be held out, and must still be scored.
    store = rows.store
    return bool(np.any(store.starts < take_or(store.times, store.heads, store.starts)))


def check_histories(rows: Rows, labels: pd.Index) -> None:
    """Refuse empty histories, for a model that never saw how a sequence begins."""
    is_empty = rows.stop == rows.first
    if is_empty.any():
        raise ValueError(
            f"The rows {preview(labels[is_empty])} of X have an empty history, but in training "
            "each sequence's first record was given, so the model does not know how one begins. "
            "Pass start for the training table too; or build X with since instead of start."
        )
