"""The `history` column: a pandas extension array over `Rows`."""

import builtins
from collections.abc import Sequence
from functools import total_ordering
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype, register_extension_dtype, take
from pandas.api.indexers import check_array_indexer
from pandas.api.types import is_integer, is_list_like, is_scalar

from sktpp._utils.arrays import Array, BoolArray, IntArray
from sktpp._utils.storage import Stored
from sktpp.history.rows import ROW_FIELDS, Rows, concat_rows, missing_rows
from sktpp.history.store import empty_store


@total_ordering
class History(Stored):
    """The records known to one row. Cells sort by sequence, then cutoff."""

    def __init__(self, row: Rows) -> None:
        self._row = row

    def to_frame(self) -> pd.DataFrame:
        """Return the known records, oldest first, under their labels in the log."""
        return self._row.store.to_frame(self._records())

    def _records(self) -> IntArray:
        records = np.arange(self._row.first[0], self._row.stop[0])
        shown = ~self._row.store.hidden[records]
        shown[-1:] = True
        return records[shown]

    def _key(self) -> tuple[Any, ...]:
        row = self._row
        cutoff, until = row.store.clock.to_times(np.concatenate([row.cutoff, row.until]))
        return row.store.ids[row.sequence[0]], cutoff, row.stop[0] - row.first[0], until

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, History):
            return NotImplemented
        if self._key() != other._key():
            return False
        return self._row.store is other._row.store or (
            self.to_frame().reset_index(drop=True).equals(other.to_frame().reset_index(drop=True))
        )

    def __lt__(self, other: Self) -> bool:
        return self._key() < other._key() if isinstance(other, History) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        store = self._row.store
        records = self._records()
        summary = f"{len(records)} record{'' if len(records) == 1 else 's'}"
        if len(records) and store.schema.event is not None:
            summary += f", last {store.vocabulary[store.types[records[-1]]]}"
        return f"History({summary})"


@register_extension_dtype
class HistoryDtype(Stored, ExtensionDtype):
    """The dtype of a table's `history` column."""

    name = "history"
    type = History
    na_value = np.nan

    @classmethod
    def construct_array_type(cls) -> builtins.type[HistoryArray]:
        return HistoryArray

    def __repr__(self) -> str:
        return self.name


class HistoryArray(Stored, ExtensionArray):
    """A column of histories, which are views into one shared store.

    Slicing, joining and pickling work on whole arrays. A `History` is made only when one
    cell is asked for.
    """

    dtype = HistoryDtype()
    _readonly = False

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    def __getstate__(self) -> dict[str, Any]:
        return {"rows": self.rows}  # Not what pandas caches here, which would change the hash.

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> Self:
        scalars = getattr(scalars, "array", scalars)
        if isinstance(scalars, cls):
            return scalars.copy() if copy else scalars
        nothing = missing_rows(empty_store(), 1)
        parts = [nothing[:0]]
        for cell in scalars:
            if not isinstance(cell, History) and not (is_scalar(cell) and pd.isna(cell)):
                raise TypeError(f"{cell!r} is not a history. Histories come from make_xy.")
            parts.append(cell._row if isinstance(cell, History) else nothing)
        return cls(concat_rows(parts))

    @classmethod
    def _from_factorized(cls, values: Array, original: Self) -> Self:
        return cls._from_sequence(values)

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[Self]) -> Self:
        return cls(concat_rows([array.rows for array in to_concat]))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, tuple):
            parts = [part for part in which if part is not Ellipsis] or [slice(None)]
            if len(parts) > 1:
                raise IndexError("too many indices for array.")
            which = parts[0]
        if is_integer(which):
            row = self.rows[[which]]
            return History(row) if row.sequence[0] >= 0 else self.dtype.na_value
        taken = HistoryArray(self.rows[check_array_indexer(self, which)])
        taken._readonly = self._readonly and isinstance(which, slice)
        return taken

    def __setitem__(self, which: Any, value: Any) -> None:
        if self._readonly:
            raise ValueError("Cannot modify read-only array")
        which = check_array_indexer(self, which)
        cells = self._from_sequence(value if is_list_like(value) else [value]).rows
        if cells.store is not self.rows.store:
            both = concat_rows([self.rows, cells])
            cells = both[len(self) :]
            if both.store is not self.rows.store:
                self.rows = both[: len(self)]
        for field in ROW_FIELDS:
            new = getattr(cells, field)
            getattr(self.rows, field)[which] = new if is_list_like(value) else new[0]

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, pd.Series | pd.Index | pd.DataFrame):
            return NotImplemented
        others = np.asarray(other, object) if is_list_like(other) else other
        return np.asarray(np.asarray(self) == others, bool)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("Unable to avoid copy while creating an array of histories.")
        if np.dtype(dtype or object).kind in "fiub":
            raise TypeError(
                "The history column is not numeric, so only sktpp's estimators and transformers "
                "can read it. In a ColumnTransformer, pass it through with remainder='passthrough'."
            )
        return np.fromiter(self, object, len(self)).astype(dtype or object, copy=False)

    @property
    def nbytes(self) -> int:
        parts = (*vars(self.rows).values(), *vars(self.rows.store).values())
        return sum(getattr(part, "nbytes", 0) for part in parts)

    def isna(self) -> BoolArray:
        return self.rows.sequence < 0

    def copy(self) -> Self:
        return type(self)(self.rows.map(np.copy))

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> Any:
        indices = np.asarray(indices, np.intp)
        if allow_fill and np.any(indices < 0):
            padded = self._concat_same_type([self, self._from_sequence([fill_value])])
            positions = take(np.arange(len(self)), indices, allow_fill=True, fill_value=len(self))
            return padded[positions]
        return HistoryArray(self.rows.map(lambda array: array.take(indices)))

    def value_counts(self, dropna: bool = True) -> pd.Series:
        counts = pd.Series(np.asarray(self)).value_counts(dropna=dropna, sort=False)
        return counts.set_axis(pd.Index(self._from_sequence(counts.index)))

    def _groupby_op(self, *, how: str, **options: Any) -> Any:
        """Pick each group's first or last cell by position, so that no cell is built."""
        if how not in ("first", "last"):
            return super()._groupby_op(how=how, **options)
        positions = pd.arrays.IntegerArray(np.arange(len(self)), self.isna())
        picked = positions._groupby_op(how=how, **options)
        return self.take(picked.to_numpy(np.intp, na_value=-1), allow_fill=True)
