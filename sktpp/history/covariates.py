"""Turning a table's covariates into a numeric matrix."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from sktpp._utils.arrays import Array, BoolArray, FloatArray, IntArray, take_or
from sktpp._utils.limits import MAX_CATEGORIES, check_size
from sktpp._utils.messages import preview
from sktpp._utils.scaling import standardise
from sktpp._utils.storage import Stored
from sktpp.history.codebook import Codebook
from sktpp.history.labels import MOST_COMPARED, as_text, is_missing, match_labels
from sktpp.history.reading.codes import check_spellings, single_labels
from sktpp.history.reading.columns import NUMERIC, read_values
from sktpp.history.table import COLUMN_TRANSFORMER, covariate_names


@dataclass(frozen=True)
class _Number(Stored):
    """A standardised number, and whether it is missing if it ever was in training."""

    name: Hashable
    mean: float
    scale: float  # Infinite for a constant, which then encodes as 0.
    flags_missing: bool

    def encode(self, X: pd.DataFrame, is_scaled: bool) -> list[Array]:
        given = read_values(X, [self.name])[:, 0]
        missing = [np.isnan(given)] if self.flags_missing else []
        if is_scaled:
            return [standardise(given, self.mean, self.scale), *missing]
        return [np.where(np.isnan(given), self.mean, given), *missing]


@dataclass(frozen=True)
class _Category(Stored):
    """One indicator per level seen in training. An unseen level sets none.

    Of more than `MAX_CATEGORIES`, only the commonest have one, and a network embeds the `codebook`.
    """

    name: Hashable
    levels: tuple[Hashable, ...]
    flags_missing: bool
    codebook: Codebook | None = None

    def codes(self, X: pd.DataFrame) -> tuple[IntArray, BoolArray]:
        """Return each cell's position among the known levels, or -1, and whether it is missing."""
        with single_labels(X[self.name]):
            codes, found = pd.factorize(X[self.name])
        found = pd.Index(np.asarray(found, object))
        is_blank = take_or(is_missing(found), codes, True)
        known = pd.Index(self.levels) if self.codebook is None else self.codebook.labels
        return take_or(match_labels(found, known, self.name), codes, -1), is_blank

    def encode(self, X: pd.DataFrame, is_scaled: bool) -> list[Array]:
        codes, is_blank = self.codes(X)
        missing = [is_blank & (codes < 0)] if self.flags_missing else []
        return [codes == level for level in range(len(self.levels))] + missing


def _learn(name: Hashable, column: pd.Series, sequences: IntArray) -> _Number | _Category:
    kind = infer_dtype(column, skipna=True)
    if kind in NUMERIC or column.isna().all():
        known = read_values(column.dropna().to_frame(name), [name])
        mean = float(known.mean()) if known.size else 0.0
        scale = float(known.std()) if known.size and np.ptp(known) else np.inf
        return _Number(name, mean, scale, bool(column.hasnans))
    if kind.startswith(("date", "time", "period")):
        raise ValueError(
            f"The covariate {name!r} holds times, such as {preview(column.dropna(), 1)}. Turn it "
            "into a number, such as its distance from X['cutoff'] in days, or drop it."
        )
    with single_labels(column):
        levels = pd.factorize(column.drop_duplicates().astype(object), sort=True)[1]
    blank = is_missing(levels)
    levels = levels[~blank]
    text = as_text(levels)
    has_comma = text.str.contains(",")
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    if not is_declared and has_comma.any() and text.str.fullmatch(r"[-+]?[\d.,]+").all():
        raise ValueError(
            f"The covariate {name!r} holds numbers with commas, such as "
            f"{preview(levels[np.asarray(has_comma, bool)], 3)}. Read them with read_csv's "
            "decimal=',' or thousands=',', or keep them as labels with .astype('category')."
        )
    if not is_declared and len(levels) <= MOST_COMPARED:
        check_spellings(column, levels, "categories")
    flags_missing = bool(column.hasnans or blank.any())
    if len(levels) <= MAX_CATEGORIES:
        return _Category(name, tuple(levels), flags_missing)
    codebook = Codebook.learn(name, levels.get_indexer(column.astype(object)), levels, sequences)
    if not len(codebook):
        raise ValueError(
            f"The covariate {name!r} has {len(levels):,} categories, such as {preview(levels, 3)}, "
            "and none of them recurs in another sequence. Nothing can be learned from an id, so "
            "drop it."
        )
    return _Category(name, tuple(codebook.labels[:MAX_CATEGORIES]), flags_missing, codebook)


class CovariateEncoder(Stored):
    """Numbers are standardised and categories one-hot encoded, as learned from `columns`."""

    def __init__(
        self, columns: Mapping[Hashable, pd.Series], sequences: IntArray | None = None
    ) -> None:
        """Take the columns, and each cell's sequence if they have any."""
        self.codecs = [
            _learn(name, column, np.zeros(len(column), np.intp) if sequences is None else sequences)
            for name, column in columns.items()
        ]

    @property
    def _embedded(self) -> list[tuple[_Category, Codebook]]:
        categories = (each for each in self.codecs if isinstance(each, _Category))
        return [(each, each.codebook) for each in categories if each.codebook is not None]

    @property
    def n_labels(self) -> tuple[int, ...]:
        """How many values are known of each covariate that has too many for a column each."""
        return tuple(len(codebook) for _, codebook in self._embedded)

    def codes(self, X: pd.DataFrame) -> IntArray:
        """Return those covariates' codes, -1 where unknown, as columns."""
        columns = [codec.codes(X)[0] for codec, _ in self._embedded]
        return np.column_stack(columns) if columns else np.zeros((len(X), 0), np.int32)

    def _names_and_scales(self) -> Iterator[tuple[str, float]]:
        for codec in self.codecs:
            if isinstance(codec, _Number):
                yield str(codec.name), codec.scale
            else:
                yield from ((f"{codec.name}={level}", 1.0) for level in codec.levels)
            if codec.flags_missing:
                yield f"{codec.name} is missing", 1.0

    @property
    def names(self) -> list[str]:
        """Names of the encoded columns."""
        return [name for name, _ in self._names_and_scales()]

    @property
    def scales(self) -> FloatArray:
        """What each encoded column was divided by."""
        return np.array([scale for _, scale in self._names_and_scales()])

    def transform(self, X: pd.DataFrame, standardise: bool = True) -> FloatArray:
        """Encode the covariates of `X`, which must be those of training, in any order."""
        expected = [codec.name for codec in self.codecs]
        found = covariate_names(X)
        if set(expected) != set(found):
            raise ValueError(
                f"X has the covariates {found}, but the model was fitted with {expected}. "
                f"Build both tables with the same static columns. {COLUMN_TRANSFORMER}"
            )
        return self.encode(X, standardise)

    def encode(self, X: pd.DataFrame, standardise: bool = True) -> FloatArray:
        """Encode the columns of any frame that has those of training."""
        check_size("The covariates", (len(X), len(self.names)), "Use fewer categories or rows.")
        columns = [column for codec in self.codecs for column in codec.encode(X, standardise)]
        return np.stack(columns, axis=1, dtype=np.float64) if columns else np.zeros((len(X), 0))
