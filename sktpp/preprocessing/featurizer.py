"""Histories as plain numeric columns, for any scikit-learn model."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from sktpp._utils.arrays import Array, BoolArray, FloatArray, IntArray, take_or
from sktpp._utils.compilation import compiled
from sktpp._utils.limits import check_size
from sktpp._utils.messages import preview
from sktpp._utils.parameters import COUNT, FLAG, at_least
from sktpp._utils.scaling import median_gap
from sktpp.base import Rows, Table, TableEstimator, atomic_fit
from sktpp.history.checks import require_rows
from sktpp.history.codebook import learn_codebooks
from sktpp.history.labels import match_labels
from sktpp.history.table import read_rows
from sktpp.process.calendar.dates import WEEKDAYS, YEAR, waves, weekdays
from sktpp.process.marks.history import N_SLOTS, MarkHistory
from sktpp.process.suitability import check_event_column

_WEEKDAYS = [name.lower() for name in WEEKDAYS]
_NEGLIGIBLE = 1e-100
"""Smaller sums are set to 0, before they decay to subnormal floats, which are slow."""


@compiled
def _decayed_sums(
    gaps: FloatArray,
    types: IntArray,
    values: FloatArray,
    hidden: BoolArray,
    firsts: IntArray,
    stops: IntArray,
    counts_out: FloatArray,
    means_out: FloatArray,
) -> None:
    """Write each sorted row's decayed counts and means at its last record, given half-life 1."""
    counts = np.zeros(counts_out.shape[1])
    means = np.zeros(values.shape[1])
    weights = np.zeros(values.shape[1])
    current_first = -1
    position = 0
    for row in range(len(stops)):
        if stops[row] == firsts[row]:
            continue
        if firsts[row] != current_first:
            current_first = position = firsts[row]
            counts[:] = 0
            weights[:] = 0
            means[:] = np.nan
        while position < stops[row]:
            fade = 2.0 ** -min(gaps[position], 500)  # Capped against subnormal floats too.
            is_shown = not hidden[position]
            for code in range(len(counts)):
                counts[code] = counts[code] * fade * (counts[code] > _NEGLIGIBLE)
            counts[types[position]] += is_shown
            for column in range(len(means)):
                weights[column] *= fade * (weights[column] > _NEGLIGIBLE)
                value = values[position, column]
                if is_shown and not np.isnan(value):
                    weights[column] += 1
                    earlier = means[column] if weights[column] > 1 else value
                    means[column] = earlier + (value - earlier) / weights[column]
            position += 1
        last = position - 1  # A hidden record still shows as the latest.
        for code in range(len(counts)):
            counts_out[row, code] = counts[code] + (hidden[last] and code == types[last])
        for column in range(len(means)):
            mean = means[column]
            value = values[last, column]
            if hidden[last] and not np.isnan(value):
                mean = value if np.isnan(mean) else mean + (value - mean) / (weights[column] + 1)
            means_out[row, column] = mean


@dataclass(eq=False, repr=False)
class HistoryFeaturizer(TransformerMixin, TableEstimator):
    """Turns each row into named numbers, so that any scikit-learn model runs on the table.

    The result is a DataFrame without missing cells. It holds the number of records, the times
    since the first and the last, a series' horizon, the last gaps, types and values, decayed
    counts by type, decayed means of the values, the calendar, and the covariates, with categories
    one-hot encoded. A missing value is replaced by the last known before it, or else by the
    training mean. Times are in the unit of the training table.

    An attribute gives its last two values, one-hot and as a rank by rarity (-1 if missing), whether
    the last is the same as before or has come back, and how often it has come.

    A model learns what a silence means only from rows that stand in one, as `cutoffs` makes them.
    If training had none, an event row that does is refused, and a series' row is described from
    its last record, with a horizon that is longer by the silence.

    Parameters
    ----------
    n_lags : int, default=7
        How many of the last values and gaps to give. Of the types, the last three at most.
    half_lives : list of numbers or durations, optional
        Of the decayed counts and means. The default is 1, 4 and 16 median gaps.
    max_types : int, default=50
        The commonest types get columns of their own, and the rest share "other". So do as many
        values of each attribute.
    calendar : bool, default=True
        On a clock of dates, whether to give the weekday and the phase of the day and of the year:
        at the cutoff, or for a series at the target.

    Attributes
    ----------
    half_lives_ : ndarray
    types_ : Index
        The types with columns of their own.
    """

    _uses_covariates = True
    _uses_values = True
    _uses_attributes = True
    _rules: ClassVar = {"n_lags": COUNT, "max_types": at_least(0), "calendar": FLAG}

    n_lags: int = 7
    _: KW_ONLY
    half_lives: Any = None
    max_types: int = 50
    calendar: bool = True

    @property
    def _reads_calendar(self) -> bool:
        return self._is_dated_

    @atomic_fit
    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learn the types, the time scales and the values' means; `y` is not used."""
        rows = require_rows(read_rows(X), "fit")
        self._learn_form(X, rows, slice(None))
        store = rows.store
        known = rows.known_records()
        if self.half_lives is None:
            self.half_lives_ = np.array([1, 4, 16]) * median_gap(store.gaps[known])
        else:
            self.half_lives_ = store.clock.to_waits(self.half_lives, "half_lives")
            if not np.all(self.half_lives_ > 0):
                raise ValueError(f"Got half_lives={self.half_lives!r}, but each must be positive.")
        counts = np.bincount(store.types[known]) * (store.schema.event is not None)
        common = np.argsort(-counts, kind="stable")[: min(self.max_types, np.count_nonzero(counts))]
        self.types_ = pd.Index(store.vocabulary[np.sort(common)].tolist())
        self._codebooks_ = learn_codebooks(store, known)
        self.means_ = pd.DataFrame(store.values[known]).mean().fillna(0).to_numpy()
        self._is_series_ = store.is_series
        self._is_dated_ = self.calendar and store.clock.is_dated
        self._event_column_: tuple[Any] | None = (store.schema.event,)
        self._knows_silence_ = bool(len(store.cutoffs) or np.any(rows.cutoff > rows.origin))
        self._names_ = pd.Index([name for name, _ in self._describe(X[:1])], dtype=object)
        if not self._names_.is_unique:
            raise ValueError(
                f"The features {list(self._names_[self._names_.duplicated()])} would share their "
                "names. Rename the covariates or values that they come from."
            )
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return the features, under `X`'s index."""
        check_is_fitted(self)
        shape = len(self._names_), len(read_rows(X))
        advice = "Lower n_lags or max_types, or pass fewer rows at a time."
        check_size("The features", shape, advice)
        features = np.empty(shape)
        for target, (_, column) in zip(features, self._describe(X), strict=True):
            target[:] = column
        return pd.DataFrame(features.T, X.index, self._names_, copy=False)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the features' names."""
        check_is_fitted(self)
        return self._names_.to_numpy(copy=True)

    def _read_as_trained(self, X: pd.DataFrame) -> tuple[Table, FloatArray]:
        """Return the table and its horizons, in the form that the rows of training had."""
        table = self._to_table(X, read_rows(X))
        rows = table.rows
        if rows.store.is_series != self._is_series_:
            trained = "a series" if self._is_series_ else "events"
            raise ValueError(
                f"X has target={rows.store.schema.target!r}, but HistoryFeaturizer was fitted on "
                f"{trained}. Build both tables with the same target."
            )
        if self._event_column_ is not None and len(self.types_):
            check_event_column(rows.store, self._event_column_[0], self.types_)
        horizon = table.horizons(X) if self._is_series_ else np.zeros(len(X))
        if self._knows_silence_:
            return table, horizon
        if self._is_series_:
            return replace(table, rows=replace(rows, cutoff=rows.origin)), horizon + rows.elapsed
        is_silent = rows.knows_tick & (rows.elapsed > 0)
        if is_silent.any():
            raise ValueError(
                f"The rows {preview(X.index[is_silent])} of X stand some time after their last "
                "record, but no training row did, so a model would ignore that silence. Pass "
                "cutoffs=[...] to make_xy, so that it learns from such rows too; or leave as_of "
                "out, to predict from each last record."
            )
        return table, horizon

    def _describe(self, X: pd.DataFrame) -> Iterator[tuple[str, Array]]:
        table, horizon = self._read_as_trained(X)
        rows = table.rows
        store = rows.store
        latest = rows.latest
        elapsed = rows.elapsed
        shown = np.append(0, np.cumsum(~store.hidden))
        yield "n_records", np.where(latest < 0, 0, shown[latest] - shown[rows.first] + 1)
        yield "time_since_last", elapsed
        opening = take_or(store.times, np.where(latest < 0, -1, rows.first), rows.origin)
        yield "time_since_first", store.clock.between(opening, rows.cutoff)
        if self._is_series_:
            yield "horizon", horizon

        codes = match_labels(pd.Index(store.vocabulary.tolist()), self.types_, store.schema.event)
        types = np.where(codes < 0, len(self.types_), codes)[store.types]
        labels = [*(f"type={each}" for each in self.types_), "other_type"]
        yield from self._lags(rows, types, labels if len(self.types_) else [])
        yield from self._decayed(table, types, labels if len(self.types_) else ["record"], elapsed)
        yield from self._attributes(rows)
        if self._is_dated_:
            days = store.clock.wall_days(rows.cutoff) + horizon * store.clock.unit_in_days
            yield from zip(_WEEKDAYS, weekdays(days) == np.arange(7)[:, None], strict=True)
            names = ("day_sin", "day_cos", "year_sin", "year_cos")
            yield from zip(names, waves(days, [1, YEAR]).T.round(5), strict=True)
        plain = self.covariates_.transform(X, standardise=False)
        yield from zip(self.covariates_.names, plain.T, strict=True)

    def _lags(self, rows: Rows, types: IntArray, labels: list[str]) -> Iterator[tuple[str, Array]]:
        store = rows.store
        records = rows.windows(self.n_lags + 1)[:, ::-1].T.copy()  # (lag, row), latest first.
        for lag in range(1, self.n_lags + 1):
            later, earlier = records[lag - 1 : lag + 1]
            stamps = take_or(store.times, earlier, 0), take_or(store.times, later, 0)
            yield f"gap_lag_{lag}", store.clock.between(*stamps) * (earlier >= 0)
            if lag <= 3:  # Each further lag would cost a column per type.
                codes = take_or(types, later, -1)
                for code, label in enumerate(labels):
                    yield f"{label}_lag_{lag}", codes == code
        for column, name in enumerate(self.value_names_):
            filled = store.last_values(np.arange(len(store.times)), column)
            lagged = np.full(len(rows), self.means_[column])
            for lag in range(1, self.n_lags + 1):
                found = take_or(filled, records[lag - 1], np.nan)
                lagged = np.where(np.isnan(found), lagged, found)  # A short history repeats.
                yield f"{name}_lag_{lag}", lagged

    def _attributes(self, rows: Rows) -> Iterator[tuple[str, Array]]:
        if not self._codebooks_:
            return
        store = rows.store
        codes = np.column_stack([each.codes(store, slice(None)) for each in self._codebooks_])
        history, ranks = MarkHistory.along_codes(codes, store.first_records)
        records = rows.windows(2)[:, ::-1].T[: self.n_lags]  # (lag, row), latest first.
        for column, codebook in enumerate(self._codebooks_):
            name = codebook.name
            for lag, own in enumerate(records, 1):
                found = take_or(codes[:, column], own, -1)
                for code, label in enumerate(codebook.labels[: self.max_types]):
                    yield f"{name}={label}_lag_{lag}", found == code
                yield f"{name}_rarity_lag_{lag}", found.clip(max=len(codebook))
            rank = take_or(ranks[:, column], records[0], N_SLOTS + 1)
            yield f"{name}_is_same", rank == 0
            yield f"{name}_is_back", (rank > 0) & (rank < N_SLOTS)
            yield f"{name}_uses", take_or(history.uses[:, column, 0], records[0], 0)

    def _decayed(
        self, table: Table, types: IntArray, labels: list[str], elapsed: FloatArray
    ) -> Iterator[tuple[str, Array]]:
        table, positions = table.sorted()
        rows = table.rows
        gaps = rows.store.gaps
        records = (types, np.array(rows.store.values, order="C"), np.array(rows.store.hidden))
        for rank, half_life in enumerate(self.half_lives_, 1):
            counts = np.zeros((len(rows), len(labels)))
            means = np.full((len(rows), len(self.means_)), np.nan)
            _decayed_sums(gaps / half_life, *records, rows.first, rows.stop.copy(), counts, means)
            counts[positions], means[positions] = counts.copy(), means.copy()
            fade = np.exp2(-elapsed / half_life)
            for label, column in zip(labels, counts.T, strict=True):
                yield f"{label}_count_{rank}", column * fade
            for name, column, mean in zip(self.value_names_, means.T, self.means_, strict=True):
                yield f"{name}_mean_{rank}", np.where(np.isnan(column), mean, column)
