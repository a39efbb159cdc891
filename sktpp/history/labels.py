"""Ids, event types and categories: coding them, and catching two spellings of one."""

from __future__ import annotations

import unicodedata
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable, is_list_like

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


def preview_spellings(labels: Any) -> str:
    """Write labels that look alike so that their difference shows."""
    return preview(labels).encode("ascii", "backslashreplace").decode()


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
    return pd.Index([_as_seen(str(label)).casefold() for label in labels], dtype=object)


def _as_seen(text: str) -> str:
    """Return one form for all texts that look the same."""
    words = unicodedata.normalize("NFKC", text).split()
    visible = ("".join(filter(str.isprintable, word)) for word in words)
    return " ".join(filter(None, visible))


def _looks(labels: pd.Index) -> pd.Index:
    """Return `_as_seen` of many labels, of which only the few that are not plain ASCII need it."""
    text = as_text(labels)
    is_odd = np.asarray(text.str.contains("[^ -~]|  "), bool)
    if not is_odd.any():
        return text
    seen = text.to_numpy(object, copy=True)
    seen[is_odd] = [_as_seen(each) for each in seen[is_odd]]
    return pd.Index(seen, dtype=object)


@contextmanager
def single_labels(column: pd.Series) -> Iterator[None]:
    """Explain a failure to tell a column's labels apart, if its cells hold lists or the like."""
    try:
        yield
    except (TypeError, ValueError, NotImplementedError) as error:
        several = np.array([not is_hashable(cell) for cell in column], bool)
        if not several.any():
            raise
        raise ValueError(
            f"Column {column.name!r} holds {column[several].iloc[0]!r}{where(column, several)}, "
            "but each cell must be one label or number. Give each item a record of its own with "
            "DataFrame.explode, or join the items with .str.join(',')."
        ) from error


def read_codes(column: pd.Series) -> tuple[Array, pd.Index]:
    """Return int32 codes, -1 where missing, and the sorted distinct values."""
    if column.dtype.kind == "i" and len(column) and (dense := _read_dense(column)):
        return dense
    with single_labels(column):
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
        text = _looks(ids)
        codes, ids = _without_blanks(codes, ids, text)
        if not text.is_unique and (alike := _looks(ids).duplicated(keep=False)).any():
            raise ValueError(
                f"Column {column.name!r} has ids that differ only by spaces or dtype, or in "
                f"Unicode form: {preview_spellings(ids[alike])}"
                f"{where(column, column.isin(ids[alike]))}. Unify them with "
                ".astype(str).str.normalize('NFKC').str.strip(), or give them ids of their own."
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
            f"Column {column.name!r} has {what} that differ only by case, spaces or dtype, or in "
            f"Unicode form: {preview_spellings(alike)}, with {rarest!a}"
            f"{where(column, column.isin([rarest]))}. Unify them, for example with "
            ".str.normalize('NFKC').str.strip().str.lower(), or keep them apart with "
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


def take_labels(labels: pd.Index, codes: Array) -> Any:
    """Look codes up in their own dtype. With -1 for missing, integers turn nullable."""
    has_missing = codes.min(initial=0) < 0
    if not isinstance(labels.dtype, np.dtype):
        return labels.array.take(codes, allow_fill=has_missing)
    if has_missing and labels.dtype.kind in "iub":
        nullable = pd.arrays.BooleanArray if labels.dtype.kind == "b" else pd.arrays.IntegerArray
        return nullable(np.append(labels.to_numpy(), labels.dtype.type(0))[codes], codes < 0)
    return pd.api.extensions.take(labels.to_numpy(), codes, allow_fill=has_missing)
