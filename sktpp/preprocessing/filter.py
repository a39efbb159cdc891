"""Removing outlying values, and sparing the fit from outlying sequences."""

from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from scipy.stats import trim_mean
from sklearn.ensemble import IsolationForest
from sklearn.utils.validation import check_is_fitted

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray, Selection, take_or
from sktpp._utils.migration import OnceHeldTrees
from sktpp._utils.parameters import COUNT, FLAG, POSITIVE, SEED, Seed, make_rng, number, one_of
from sktpp._utils.ragged import run_offsets, run_ranges
from sktpp._utils.scaling import median_gap
from sktpp.base import Rows
from sktpp.history.checks import require_rows
from sktpp.history.labels import take_labels
from sktpp.history.store import Store
from sktpp.history.table import read_rows
from sktpp.history.targets import distinct_waits
from sktpp.preprocessing.forest import Forest
from sktpp.preprocessing.placeholders import Placeholders, is_restless
from sktpp.preprocessing.surprise import THRESHOLD, Column, Tracker, coarsen, magnitude
from sktpp.preprocessing.tails import largest_real_error
from sktpp.preprocessing.transformer import HistoryTransformer

_MOST_LEARNED = 100_000
"""How many records the trackers and forests learn from."""
_LARGEST = 1e30
"""Surprises are cut to this for the forests, which work in float32."""
_MARGIN = 0.05
"""With "auto", how far past a forest's own border an outlier must score. Chosen by hand."""


@dataclass(eq=False, repr=False)
class IsolationForestFilter(OnceHeldTrees, HistoryTransformer):
    """Removes outlying values from histories, each judged on what was known at its time.

    A value is compared with what its column's earlier values predict, so a trend, a cycle, a
    change of level or a long gap is not an outlier. It turns missing if it is far off and an
    isolation forest finds so large an error rare in that column. The long tail of marks, or of a
    skewed or bursty series, does not count as far off. Placeholders such as -999 turn missing in
    runs of any length.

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
        Ids of the event sequences that `fit_transform` marks. A pickle leaves them out, and
        `outlying_sequences` finds them again.
    """

    _rules: ClassVar = {
        "contamination": one_of("auto")
        | number(lambda value: 0 < value <= 0.5, "a number above 0 and at most 0.5"),
        "threshold": POSITIVE,
        "detrend": FLAG,
        "n_estimators": COUNT,
        "random_state": SEED,
    }

    contamination: Literal["auto"] | float = "auto"
    _: KW_ONLY
    threshold: float = THRESHOLD
    detrend: bool = True
    n_estimators: int = 50
    random_state: Seed = None

    def _fit(self, rows: Rows) -> None:
        store = rows.store
        self.value_names_ = store.schema.values
        self.unit_ = store.clock.unit
        self._seed_ = int(make_rng(self.random_state).integers(2**31))
        self.trackers_: list[Tracker] = []
        self.forests_: list[Forest] = []
        self._placeholders_: list[Placeholders] = []
        self._extremes_: list[float] = []
        sequences, lengths = rows.with_outcomes().reach()
        reached = run_ranges(store.offsets[sequences], lengths)
        if self.value_names_ and self.detrend:
            offsets = run_offsets(lengths).clip(max=_MOST_LEARNED)
            for column in self._columns(store, reached[:_MOST_LEARNED], offsets):
                self._learn_column(column, store.is_series)
        elif self.value_names_:
            self._centres_ = np.array([_centre(values) for values in store.values[reached].T])
            self.forests_.append(self._grow(self._filled(store.values[reached])))
        self.n_outliers_ = int(self._find(store)[reached].sum())
        self.outlying_sequences_ = self._find_bots(rows)

    def _learn_column(self, column: Column, is_series: bool) -> None:
        # With a given contamination the forests alone decide, so no rule goes before them.
        is_auto = self.contamination == "auto"
        placeholders = Placeholders.learn(column.values) if is_auto else Placeholders()
        column = column._replace(is_code=placeholders.find(column))
        keeps_moving = is_auto and is_restless(column.known())
        tracker = Tracker.learn(column, float(self.threshold), keeps_moving)
        if is_auto and (error := largest_real_error(tracker, column, is_series)):
            tracker = replace(tracker, tail_size=coarsen(error / THRESHOLD))
        sizes = abs(tracker.surprises(column))
        sizes = sizes[~np.isnan(column.values) & np.isfinite(sizes)].clip(max=_LARGEST)
        self._placeholders_.append(placeholders)
        self.trackers_.append(tracker)
        self.forests_.append(self._grow(np.append(sizes, 0)[:, None]))
        self._extremes_.append(magnitude(sizes.max()) if sizes.any() else 0.0)

    def _grow(self, points: FloatArray) -> Forest:
        options = {"contamination": self.contamination, "random_state": self._seed_}
        return Forest.of(IsolationForest(n_estimators=self.n_estimators, **options).fit(points))

    def fit_transform(self, X: pd.DataFrame, y: Any = None) -> pd.DataFrame:
        """Fit, transform, and mark the rows that `fit` should give no weight."""
        rows = read_rows(X)
        cleaned = self.fit(X)._transform(rows)
        if rows.store.is_series:
            was_known = ~np.isnan(rows.store.with_values(self.value_names_).values)
            lost = np.any(was_known & np.isnan(cleaned.store.values), axis=1)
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
        positions, columns = np.nonzero(self._find(store)[reached])
        records = reached[positions]
        return pd.DataFrame(
            {
                "record": store.label_of(records),
                "sequence": take_labels(store.ids, store.sequence_of(records)),
                "time": store.clock.to_times(store.times[records]),
                "column": pd.Index(self.value_names_, tupleize_cols=False)[columns],
                "value": store.values[records, columns],
            }
        )

    def outlying_sequences(self, X: pd.DataFrame) -> pd.Index:
        """Return the ids of the table's event sequences that are far busier than its others.

        For the training table these are `outlying_sequences_`. A series has none.
        """
        check_is_fitted(self)
        return self._find_bots(require_rows(read_rows(X), "search"))

    def _find_bots(self, rows: Rows) -> pd.Index:
        """Return the ids of the far busier event sequences. The limits were chosen by hand."""
        if rows.store.is_series:
            return rows.store.ids[:0]
        rows, _ = distinct_waits(rows)  # A count table's rows hold many events, and may overlap.
        codes, ids = pd.factorize(rows.store.ids)
        present, codes = np.unique(codes[rows.sequence], return_inverse=True)
        counts = np.bincount(codes, rows.outcome >= 0)
        watched = np.bincount(codes, rows.waits)
        if len(present) < 10 or not counts.any() or not watched.any():  # Too little to compare.
            return ids[:0]
        # Each gets one more event and median gap, so that a few quick events are no high rate.
        rates = (counts + 1) / (watched / median_gap(watched / np.maximum(counts, 1)) + 1)
        points = np.log(np.column_stack([rates, counts + 1]))
        if self.contamination != "auto":  # The forest alone decides.
            return ids[present[self._grow(points).predict(points) < 0]]
        # A long tail belongs to the process. Bots lie past a jump in the busiest fifth of the
        # rates, far above where that fifth begins, and have too many events for that to be chance.
        ranked = np.sort(rates)[int(0.8 * len(rates)) - 1 :]
        is_jump = (ranked[1:] > 2.5 * ranked[:-1]) & (ranked[1:] > 5 * ranked[0])
        is_bot = (rates > ranked[:-1][is_jump].min(initial=np.inf)) & (counts >= 20)
        if is_bot.any():
            is_bot[is_bot] = self._grow(points).predict(points[is_bot]) < 0
        return ids[present[is_bot]]

    def _transform(self, rows: Rows) -> Rows:
        store = rows.store.with_values(self.value_names_)
        values = np.where(self._find(store), np.nan, store.values)
        return replace(rows, store=replace(store, values=values))

    def _columns(self, store: Store, records: Selection, offsets: IntArray) -> list[Column]:
        """Return these records' columns, with no value marked as a code yet."""
        times = store.clock.between(store.times[store.first_records[records]], store.times[records])
        times /= store.clock.factor_from(self.unit_)
        # Copies are contiguous and writable, so that numba compiles for one kind of array.
        shared = (times, np.array(store.hidden[records]), np.array(offsets))
        columns = np.array(store.values[records].T, order="C")
        return [Column(values, *shared, np.zeros(len(times), bool)) for values in columns]

    def _filled(self, values: FloatArray) -> FloatArray:
        return np.where(np.isnan(values), self._centres_, values)

    def _find(self, store: Store) -> BoolArray:
        """Return which of all the store's values are outliers."""
        found = np.zeros(store.values.shape, bool)
        if not self.trackers_:
            if found.size:
                found[:] = self.forests_[0].predict(self._filled(store.values))[:, None] < 0
            return found & ~np.isnan(store.values)
        is_auto = self.contamination == "auto"
        for index, column in enumerate(self._columns(store, slice(None), store.offsets)):
            column = column._replace(is_code=self._placeholders_[index].find(column))
            sizes = abs(self.trackers_[index].surprises(column))
            suspects = np.flatnonzero(sizes > (self.threshold if is_auto else 0))
            if len(suspects):
                # A forest cannot tell how far beyond its training data a point lies.
                is_beyond = sizes[suspects] > self._extremes_[index]
                points = sizes[suspects, None].clip(max=_LARGEST)
                margins = self.forests_[index].decision_function(points)
                found[suspects, index] = is_beyond | (margins < (-_MARGIN if is_auto else 0))
        return found

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state.pop("outlying_sequences_", None)
        return state

    # Copies would go through `__getstate__`, but they stay in memory and so may keep the ids.
    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(deepcopy(vars(self), memo))
        return twin

    if not TYPE_CHECKING:  # Or type checkers would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            if name == "outlying_sequences_" and "trackers_" in vars(self):
                raise AttributeError(
                    "outlying_sequences_ holds sequence ids, so it is left out when a filter is "
                    "pickled. Call outlying_sequences(X) with the training table to get them."
                )
            return object.__getattribute__(self, name)


def _centre(values: FloatArray) -> float:
    """Return the mean of the middle half, which unlike the median is no one record's value."""
    known = values[~np.isnan(values)]
    return float(trim_mean(known, 0.25)) if len(known) > 1 else 0.0
