"""Reading a column of ids, types or categories as codes, and catching two spellings of one."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable

from sktpp._utils.arrays import IntArray, take_or
from sktpp._utils.messages import in_rows, preview, preview_spellings
from sktpp.history.labels import MOST_COMPARED, appearance, as_text, free_name, is_missing, spelling

CONTINUATION = "continuation"
"""The column in which `sample` numbers its paths."""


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
            f"Column {column.name!r} holds {column[several].iloc[0]!r}{in_rows(column, several)}, "
            "but each cell must be one label or number. Give each item a record of its own with "
            "DataFrame.explode, or join the items with .str.join(',')."
        ) from error


def read_codes(column: pd.Series) -> tuple[IntArray, pd.Index]:
    """Return int32 codes, -1 where missing, and the sorted distinct values."""
    if column.dtype.kind == "i" and len(column) and (dense := _read_dense(column)):
        return dense
    with single_labels(column):
        codes, distinct = pd.factorize(column, sort=True)
    return codes.astype(np.int32), distinct


def _read_dense(column: pd.Series) -> tuple[IntArray, pd.Index] | None:
    """Code integers without a hash table, if their range is no larger than their number."""
    missing = None if isinstance(column.dtype, np.dtype) else column.array.isna()
    numbers = column.to_numpy() if missing is None else column.array.to_numpy(np.int64, na_value=-1)
    low, high = int(numbers.min()), int(numbers.max())
    if high - low >= len(numbers):
        return None
    if missing is not None and np.array_equal(missing, numbers < 0):
        low = max(low, 0)  # Only the missing are negative, and their -1 is already their code.
    places = np.subtract(numbers, low, dtype=np.intp) if low else numbers
    if missing is not None and low:
        places[missing] = -1
    is_constant = low == high and missing is None
    present = np.full(high - low + 2, is_constant)  # The spare last entry takes the missing.
    if not is_constant:
        present[places] = True
    distinct = np.flatnonzero(present[:-1])
    if len(distinct) == high - low + 1:
        codes = places.astype(np.int32)
    else:
        codes = np.append(present[:-1].cumsum() - 1, -1).astype(np.int32)[places]
    return codes, pd.Index(distinct + low, dtype=column.dtype, copy=False)


def _without_blanks(codes: IntArray, labels: pd.Index, text: pd.Index) -> tuple[IntArray, pd.Index]:
    """Make the labels that are blank `text` missing."""
    kept = np.asarray(text != "", bool)
    if kept.all():
        return codes, labels
    moved = np.where(kept, kept.cumsum() - 1, -1).astype(np.int32)
    return take_or(moved, codes, -1), labels[kept]


def read_ids(column: pd.Series) -> tuple[IntArray, pd.Index]:
    """Return the codes and the ids of a sequence column. Case tells ids apart; spaces do not."""
    codes, ids = read_codes(column)
    if ids.dtype.kind in "OU":
        text = appearance(ids)
        codes, ids = _without_blanks(codes, ids, text)
        if not text.is_unique and (alike := appearance(ids).duplicated(keep=False)).any():
            raise ValueError(
                f"Column {column.name!r} has ids that differ only by spaces or dtype, or in "
                f"Unicode form: {preview_spellings(ids[alike])}"
                f"{in_rows(column, column.isin(ids[alike]))}. Unify them with "
                ".astype(str).str.normalize('NFKC').str.strip(), or give them ids of their own."
            )
    if codes.min() < 0:
        raise ValueError(
            f"Column {column.name!r} has no sequence id{in_rows(column, codes < 0)}. Fill it in or "
            "drop those rows. If an id is the text 'NA', read the file with keep_default_na=False "
            "and na_values=''."
        )
    return codes, ids


def read_categories(column: pd.Series, what: str, slack: float = 0) -> tuple[IntArray, pd.Index]:
    """Return the codes and the labels of an event column or an attribute, which hold `what`.

    Labels that are spelt like a commoner one are refused, unless they are in `slack` of the cells.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        blank = column.cat.categories[is_missing(column.cat.categories)]
        if len(blank):
            column = column.cat.set_categories(column.cat.categories.drop(blank))
        categories = pd.CategoricalIndex(column.cat.categories, dtype=column.dtype)
        return column.cat.codes.to_numpy(np.int32, copy=True), categories
    codes, vocabulary = read_codes(column)
    if vocabulary.dtype.kind in "OU" and len(vocabulary) <= MOST_COMPARED:
        spelt = spelling(vocabulary)
        codes, vocabulary = _without_blanks(codes, vocabulary, spelt)
        if not spelt.is_unique:
            counts = pd.Series(np.bincount(codes[codes >= 0], minlength=len(vocabulary)))
            if counts.sum() - counts.groupby(spelling(vocabulary)).max().sum() > slack * len(codes):
                check_spellings(column, vocabulary, what)
    elif vocabulary.dtype.kind in "OU":
        codes, vocabulary = _without_blanks(codes, vocabulary, as_text(vocabulary))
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
            f"{in_rows(column, column.isin([rarest]))}. Unify them, for example with "
            ".str.normalize('NFKC').str.strip().str.lower(), or keep them apart with "
            ".astype('category')."
        )


def check_continuations(
    records: pd.DataFrame, taken: tuple[Hashable, ...], codes: IntArray, ids: pd.Index
) -> None:
    """Refuse to read several paths as one sequence. `taken` names the columns that are in use."""
    name = free_name(CONTINUATION, taken)  # As `sample` chooses it.
    if name not in records.columns or records[name].dtype.kind not in "iuf":
        return
    pairs = pd.DataFrame({"code": codes, "path": records[name].array}).dropna().drop_duplicates()
    merged = pairs["code"][pairs["code"].duplicated()].unique()
    if len(merged) and pairs["path"].is_unique:
        raise ValueError(
            f"Column {name!r} numbers several simulated paths of the sequences "
            f"{preview(ids[merged])}, which would be merged into one. Pass sequence={name!r}, or "
            "drop the column if it does not come from sample."
        )
