"""Removing outlying values, and sparing the fit from outlying sequences."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.utils.validation import check_is_fitted

from sktpp.history.labels import take_labels
from sktpp.history.rows import Rows
from sktpp.history.runs import Array, run_offsets, run_ranges, take_or
from sktpp.history.store import Store
from sktpp.history.table import read_rows
from sktpp.parameters import COUNT, FLAG, POSITIVE, SEED, Seed, make_rng, number, one_of
from sktpp.preprocessing.bots import find_bots
from sktpp.preprocessing.surprise import Column, Tracker
from sktpp.preprocessing.transformer import HistoryTransformer

_MOST_LEARNED = 100_000
"""How many records the trackers and forests learn from."""


class IsolationForestFilter(HistoryTransformer):
    """Removes outlying values from histories, each judged on what was known at its time.

    A value is compared with what its column's earlier values predict, so a trend, a cycle, a
    change of level or a long wait is not an outlier. It turns missing if it is far off and an
    isolation forest finds so large an error rare in that column.

    `fit_transform` also marks rows for `fit` to give no weight: in a series those whose outcome
    is an outlier, and in an event table all rows of a sequence that is far busier than the rest,
    such as a bot. `transform` marks nothing, and no row is ever dropped.

    Parameters
    ----------
    contamination : "auto" or float, default="auto"
        With a number, the forests alone decide, and take that share of the training values, or
        of the event sequences, for outliers.
    threshold : float, default=5
        With "auto", how many standard deviations off an outlier must be.
    detrend : bool, default=True
        With False, one forest judges whole records by their raw values, as in the attention-LSTM
        paper. That takes a trend's ends for outliers.
    n_estimators : int, default=50
        Trees per forest.
    random_state : int, generator or None, default=None
        Seed for the forests.

    Attributes
    ----------
    n_outliers_ : int
        Values removed from the training histories and outcomes. `outliers` lists them.
    outlying_sequences_ : Index
        Ids of the event sequences that `fit_transform` marks.
    """

    _rules: ClassVar = {
        "contamination": one_of("auto")
        | number(lambda value: 0 < value <= 0.5, "a number above 0 and at most 0.5"),
        "threshold": POSITIVE,
        "detrend": FLAG,
        "n_estimators": COUNT,
        "random_state": SEED,
    }

    def __init__(
        self,
        contamination: Literal["auto"] | float = "auto",
        *,
        threshold: float = 5.0,
        detrend: bool = True,
        n_estimators: int = 50,
        random_state: Seed = None,
    ) -> None:
        self.contamination = contamination
        self.threshold = threshold
        self.detrend = detrend
        self.n_estimators = n_estimators
        self.random_state = random_state

    def _fit(self, rows: Rows) -> None:
        store, seed = rows.store, int(make_rng(self.random_state).integers(2**31))
        self.value_names_, self.unit_ = store.schema.values, store.clock.unit

        def grow(points: Array) -> IsolationForest:
            options = {"contamination": self.contamination, "random_state": seed}
            return IsolationForest(n_estimators=self.n_estimators, **options).fit(points)

        self.trackers_: list[Tracker] = []
        self.forests_: list[IsolationForest] = []
        self._extremes_: list[float] = []
        sequences, lengths = rows.with_outcomes().reach()
        reached = run_ranges(store.offsets[sequences], lengths)
        lengths = np.diff(run_offsets(lengths).clip(max=_MOST_LEARNED))
        records = reached[:_MOST_LEARNED]
        if self.detrend:
            for column in self._columns(store, records, run_offsets(lengths)):
                self.trackers_.append(Tracker.learn(column, float(self.threshold)))
                sizes = abs(self.trackers_[-1].surprises(column))[~np.isnan(column.values)]
                self.forests_.append(grow(np.append(sizes, 0).clip(max=1e30)[:, None]))
                self._extremes_.append(sizes.max(initial=0))
        elif self.value_names_:
            self._medians_ = pd.DataFrame(store.values[reached]).median().fillna(0).to_numpy()
            self.forests_.append(grow(self._filled(store.values[reached])))
        self.n_outliers_ = int(self._find(store)[reached].sum())
        self.outlying_sequences_ = store.ids[:0]
        if not store.is_series:
            self.outlying_sequences_ = find_bots(rows, grow, self.contamination == "auto")

    def fit_transform(self, X: pd.DataFrame, y: Any = None) -> pd.DataFrame:
        """Fit, transform, and mark the rows that `fit` should give no weight."""
        rows = read_rows(X)
        cleaned = self.fit(X)._transform(rows)
        if rows.store.is_series:
            was_known = ~np.isnan(rows.store.with_values(self.value_names_).values)
            lost = np.sum(was_known & np.isnan(cleaned.store.values), axis=1) > 0
            marked = take_or(lost, rows.outcome, False)
        else:
            marked = rows.store.ids.isin(self.outlying_sequences_)[rows.sequence]
        return self._replace_histories(X, replace(cleaned, ignored=rows.ignored | marked))

    def outliers(self, X: pd.DataFrame) -> pd.DataFrame:
        """List the outliers among the table's histories and outcomes.

        The columns are `record` (the label in the log), `sequence`, `time`, `column` and `value`.
        """
        check_is_fitted(self)
        rows = read_rows(X)
        store = rows.store.with_values(self.value_names_)
        reached = rows.with_outcomes().known_records()
        places, columns = np.nonzero(self._find(store)[reached])
        records = reached[places]
        return pd.DataFrame(
            {
                "record": store.label_of(records),
                "sequence": take_labels(store.ids, store.sequence_of(records)),
                "time": store.clock.to_times(store.times[records]),
                "column": pd.Index(self.value_names_, tupleize_cols=False)[columns],
                "value": store.values[records, columns],
            }
        )

    def _transform(self, rows: Rows) -> Rows:
        store = rows.store.with_values(self.value_names_)
        values = np.where(self._find(store), np.nan, store.values)
        return replace(rows, store=replace(store, values=values))

    def _columns(self, store: Store, records: Any, offsets: Array) -> list[Column]:
        if not self.value_names_:
            return []
        times = store.clock.between(store.times[store.first_records[records]], store.times[records])
        times /= store.clock.factor_from(self.unit_)
        hidden = store.hidden[records]
        return [Column(values, times, hidden, offsets) for values in store.values[records].T]

    def _filled(self, values: Array) -> Array:
        return np.where(np.isnan(values), self._medians_, values)

    def _find(self, store: Store) -> Array:
        """Return which of all the store's values are outliers."""
        found = np.zeros(store.values.shape, bool)
        if not self.trackers_:
            if found.size:
                found[:] = self.forests_[0].predict(self._filled(store.values))[:, None] < 0
            return found & ~np.isnan(store.values)
        is_auto = self.contamination == "auto"
        for index, column in enumerate(self._columns(store, slice(None), store.offsets)):
            sizes = abs(self.trackers_[index].surprises(column)).clip(max=1e30)
            suspects = np.flatnonzero(sizes > (self.threshold if is_auto else 0))
            if len(suspects):
                # A forest cannot tell how far beyond its training data a point lies.
                is_beyond = sizes[suspects] > self._extremes_[index]
                margins = self.forests_[index].decision_function(sizes[suspects, None])
                found[suspects, index] = is_beyond | (margins < (-0.05 if is_auto else 0))
        return found
