"""Ids, event types and categories: coding them, and catching two spellings of one."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from sktpp.history.runs import Array, take_or

_MOST_COMPARED = 100_000
"""More labels than this are ids, which no model takes as types, so none is compared."""


def as_tuple(names: Any) -> tuple[Hashable, ...]:
    """Return None, one name or a list of names as a tuple."""
    if names is None:
        return ()
    return tuple(names) if is_list_like(names) else (names,)


def preview(items: Any, most: int = 5) -> str:
    """Write the first few items for an error message."""
    shown = ", ".join(map(repr, pd.Index(items)[:most].tolist()))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def where(values: Any, mask: Any) -> str:
    """Write in which rows of a column `mask` holds, for an error message."""
    is_column = isinstance(values, pd.Series)
    return f" in rows {preview(values.index[np.asarray(mask)])}" if is_column else ""


def is_missing(column: pd.Series | pd.Index) -> Array:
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
    spaced = (" ".join(str(label).split()).casefold() for label in labels)
    return pd.Index(["".join(filter(str.isprintable, text)) for text in spaced], dtype=object)


def read_codes(column: pd.Series) -> tuple[Array, pd.Index]:
    """Return int32 codes, -1 where missing, and the sorted distinct values."""
    if column.dtype.kind == "i" and len(column) and (dense := _read_dense(column)):
        return dense
    codes, distinct = pd.factorize(column, sort=True)
    return codes.astype(np.int32), distinct


def _read_dense(column: pd.Series) -> tuple[Array, pd.Index] | None:
    """Code integers without a hash table, if their range is no larger than their number."""
    missing = None if isinstance(column.dtype, np.dtype) else column.array.isna()
    numbers = column.to_numpy() if missing is None else column.array.to_numpy(np.int64, na_value=-1)
    low, high = int(numbers.min()), int(numbers.max())
    if high - low >= len(numbers):
        return None
    if missing is not None and np.array_equal(missing, numbers < 0):
        low = max(low, 0)
    places = np.subtract(numbers, low, dtype=np.intp) if low else numbers
    present = np.full(high - low + 2, low == high and missing is None)
    if missing is not None and low:
        places[missing] = -1
    if not present[0]:
        present[places] = True
    distinct = np.flatnonzero(present[:-1])
    if len(distinct) == high - low + 1:
        codes = places.astype(np.int32)
    else:
        codes = np.append(present[:-1].cumsum() - 1, -1).astype(np.int32)[places]
    return codes, pd.Index(distinct + low, dtype=column.dtype, copy=False)


def _without_blanks(codes: Array, labels: pd.Index, text: pd.Index) -> tuple[Array, pd.Index]:
    """Make the labels that are blank `text` missing."""
    kept = np.asarray(text != "", bool)
    if kept.all():
        return codes, labels
    moved = np.where(kept, kept.cumsum() - 1, -1).astype(np.int32)
    return take_or(moved, codes, -1), labels[kept]


def read_ids(column: pd.Series) -> tuple[Array, pd.Index]:
    """Return the codes and the ids of a sequence column. Case tells ids apart; spaces do not."""
    codes, ids = read_codes(column)
    if ids.dtype.kind in "OU":
        text = as_text(ids)
        codes, ids = _without_blanks(codes, ids, text)
        if not text.is_unique and (alike := as_text(ids).duplicated(keep=False)).any():
            raise ValueError(
                f"Column {column.name!r} has ids that differ only by spaces or dtype: "
                f"{preview(ids[alike])}{where(column, column.isin(ids[alike]))}. Unify them with "
                ".astype(str).str.strip(), or give them ids of their own."
            )
    if codes.min() < 0:
        raise ValueError(
            f"Column {column.name!r} has no sequence id{where(column, codes < 0)}. Fill it in or "
            "drop those rows. If an id is the text 'NA', read the file with keep_default_na=False "
            "and na_values=''."
        )
    return codes, ids


def read_types(column: pd.Series) -> tuple[Array, pd.Index]:
    """Return the codes and the vocabulary of an event column."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        blank = column.cat.categories[is_missing(column.cat.categories)]
        if len(blank):
            column = column.cat.set_categories(column.cat.categories.drop(blank))
        categories = pd.CategoricalIndex(column.cat.categories, dtype=column.dtype)
        return column.cat.codes.to_numpy(np.int32, copy=True), categories
    codes, vocabulary = read_codes(column)
    if vocabulary.dtype.kind in "OU" and len(vocabulary) <= _MOST_COMPARED:
        spelt = spelling(vocabulary)
        codes, vocabulary = _without_blanks(codes, vocabulary, spelt)
        if not spelt.is_unique:
            check_spellings(column, vocabulary, "types")
    return codes, vocabulary


def check_spellings(column: pd.Series, labels: pd.Index, what: str) -> None:
    """Refuse a column whose distinct `labels` spell one thing in two ways."""
    spelt = spelling(labels)
    if not spelt.is_unique:
        alike = labels[spelt == spelt[spelt.duplicated()][0]]
        rarest = column[column.isin(alike)].value_counts().index[-1]
        raise ValueError(
            f"Column {column.name!r} has {what} that differ only by case, spaces or dtype: "
            f"{preview(alike)}, with {rarest!r}{where(column, column.isin([rarest]))}. Unify them, "
            "for example with .str.strip().str.lower(), or keep them apart with "
            ".astype('category')."
        )


def match_labels(found: pd.Index, known: pd.Index, name: Hashable) -> Array:
    """Return each label's position among those of training, or -1. A respelt one is refused."""
    places = known.get_indexer(found)
    if places.min(initial=0) < 0 and len(found) <= _MOST_COMPARED:
        new, absent = found[places < 0], known[~known.isin(found)]
        respelt = new[spelling(new).isin(spelling(absent))]
        if len(respelt):
            raise ValueError(
                f"Column {name!r} holds {preview(respelt)}, which training wrote as "
                f"{preview(absent[spelling(absent).isin(spelling(respelt))])}. Write them as in "
                "training, or the model would take them for unknown."
            )
    return places


def free_name(name: Hashable, taken: Any) -> Hashable:
    """Return `name`, with underscores added until it is not among those `taken`."""
    while name in taken:
        name = f"{name}_"
    return name


def take_labels(labels: pd.Index, codes: Array) -> Any:
    """Look codes up in their own dtype. With -1 for missing, integers turn nullable."""
    has_missing = codes.min(initial=0) < 0
    if not isinstance(labels.dtype, np.dtype):
        return labels.array.take(codes, allow_fill=has_missing)
    if has_missing and labels.dtype.kind in "iub":
        nullable = pd.arrays.BooleanArray if labels.dtype.kind == "b" else pd.arrays.IntegerArray
        return nullable(np.append(labels.to_numpy(), labels.dtype.type(0))[codes], codes < 0)
    return pd.api.extensions.take(labels.to_numpy(), codes, allow_fill=has_missing)
