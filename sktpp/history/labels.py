"""Ids, event types and categories: comparing them, and looking them up."""

import unicodedata
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from sktpp._utils.arrays import BoolArray, IntArray
from sktpp._utils.messages import preview_spellings

MOST_COMPARED = 100_000
"""More labels than this are ids, which no model takes as types, so none is compared."""


def is_missing(column: pd.Series | pd.Index) -> BoolArray:
    """Return which cells are missing, or are text with nothing in it."""
    missing = np.array(column.isna())
    if column.dtype.kind in "OU":
        missing |= np.asarray(as_text(column) == "", bool)
    return missing


def as_text(labels: Any) -> pd.Index:
    """Return labels as text without the spaces around them; a missing one is empty."""
    return pd.Index(labels, tupleize_cols=False).astype("string").fillna("").str.strip()


def spelling(labels: Any) -> pd.Index:
    """Return labels as text without case, spacing or invisible characters."""
    return pd.Index([_as_seen(str(label)).casefold() for label in labels], dtype=object)


def _as_seen(text: str) -> str:
    """Return one form for all texts that look the same."""
    words = unicodedata.normalize("NFKC", text).split()
    visible = ("".join(filter(str.isprintable, word)) for word in words)
    return " ".join(filter(None, visible))


def appearance(labels: pd.Index) -> pd.Index:
    """Return `_as_seen` of many labels, of which only the few that are not plain ASCII need it."""
    text = as_text(labels)
    is_odd = np.asarray(text.str.contains("[^ -~]|  "), bool)
    if not is_odd.any():
        return text
    seen = text.to_numpy(object, copy=True)
    seen[is_odd] = [_as_seen(each) for each in seen[is_odd]]
    return pd.Index(seen, dtype=object)


def plain_labels(labels: pd.Index) -> pd.Index:
    """Return labels in the NumPy dtype that scikit-learn would give them."""
    if isinstance(labels.dtype, np.dtype):
        return labels
    array = np.asarray(labels)
    return pd.Index(array, dtype=array.dtype)


def match_labels(found: pd.Index, known: pd.Index, name: Hashable) -> IntArray:
    """Return each label's position among those of training, or -1. A respelt one is refused."""
    places = known.get_indexer(found)
    if places.min(initial=0) < 0 and len(found) <= MOST_COMPARED:
        new, absent = found[places < 0], known[~known.isin(found)]
        respelt = new[spelling(new).isin(spelling(absent))]
        if len(respelt):
            raise ValueError(
                f"Column {name!r} holds {preview_spellings(respelt)}, which training wrote as "
                f"{preview_spellings(absent[spelling(absent).isin(spelling(respelt))])}. Write "
                "them as in training, or the model would take them for unknown."
            )
    return places


def free_name(name: Hashable, taken: Any) -> Hashable:
    """Return `name`, with underscores added until it is not among those `taken`."""
    while name in taken:
        name = f"{name}_"
    return name


def take_labels(labels: pd.Index, codes: IntArray) -> Any:
    """Look codes up in their own dtype. With -1 for missing, integers turn nullable."""
    has_missing = codes.min(initial=0) < 0
    if not isinstance(labels.dtype, np.dtype):
        return labels.array.take(codes, allow_fill=has_missing)
    if has_missing and labels.dtype.kind in "iub":
        nullable = pd.arrays.BooleanArray if labels.dtype.kind == "b" else pd.arrays.IntegerArray
        return nullable(np.append(labels.to_numpy(), labels.dtype.type(0))[codes], codes < 0)
    return pd.api.extensions.take(labels.to_numpy(), codes, allow_fill=has_missing)
