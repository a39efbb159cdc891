"""The methods of every series regressor."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.messages import preview
from sktpp.base.estimator import TableEstimator, atomic_fit
from sktpp.history.checks import check_kind, read_targets, read_weights
from sktpp.history.table import read_rows
from sktpp.process.table import Table


class BaseSeriesRegressor(RegressorMixin, TableEstimator, ABC):
    """Base of series regressors. A model implements `_fit` and `_predict`.

    Attributes
    ----------
    target_names_ : list or None
        The columns of `y`, if it was a DataFrame.
    sources_ : ndarray of shape (n_targets,)
        For each target, the position in the table's `values` of the column that it continues,
        or -1 if it is none of them.
    """

    _uses_values = True

    @abstractmethod
    def _fit(
        self, table: Table, horizon: FloatArray, targets: FloatArray, weights: FloatArray
    ) -> None:
        """Learn from rows sorted by sequence and time. Targets may be NaN."""

    @abstractmethod
    def _predict(self, table: Table, horizon: FloatArray) -> FloatArray:
        """Return predictions of shape ``(n_rows, n_targets)``."""

    @atomic_fit
    def fit(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> Self:
        """Fit the regressor.

        Parameters
        ----------
        X : DataFrame
            A series table from `make_xy`.
        y : DataFrame, Series or array
            The values to predict. Missing cells are skipped. Leave a column out to use it as
            an input only.
        sample_weight : array-like of shape (n_rows,), optional
            Weight of each row.
        """
        rows = check_kind(read_rows(X), True, type(self).__name__)
        table, weights, used = self._learn_table(X, rows, sample_weight)
        targets = read_targets(y, X)[used]
        self.target_names_ = list(y.columns) if isinstance(y, pd.DataFrame) else None
        self._is_flat_ = np.asarray(y).ndim == 1
        names = self.target_names_ or [getattr(y, "name", None)] * targets.shape[1]
        empty = np.isnan(targets).all(axis=0)
        if empty.any():
            raise ValueError(
                f"y has no value in its columns {preview(np.array(names, object)[empty])}. "
                "Leave them out of y."
            )
        self.sources_ = self._find_sources(table, targets, names)
        horizon = table.horizons(X)[used]
        order = table.rows.order()
        self._fit(table[order], horizon[order], targets[order], weights[order])
        return self

    def predict(self, X: pd.DataFrame) -> pd.DataFrame | FloatArray:
        """Return the values `horizon` after each cutoff: a DataFrame if `y` was one."""
        table = self._read_table(X)
        predicted = self._predict(table, table.horizons(X))
        if self.target_names_ is not None:
            return pd.DataFrame(predicted, index=X.index, columns=self.target_names_)
        return predicted[:, 0] if self._is_flat_ else predicted

    def score(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> float:
        """Return R², averaged over the columns. Missing cells of `y` are skipped."""
        predicted = np.reshape(self.predict(X), (len(X), -1))
        if isinstance(y, pd.DataFrame) and self.target_names_ is not None:
            y = y[self.target_names_]
        weights = read_weights(sample_weight, X)
        scores = [
            r2_score(truth[known], guess[known], sample_weight=weights[known])
            for truth, guess in zip(read_targets(y, X).T, predicted.T, strict=True)
            if (known := ~np.isnan(truth)).any()
        ]
        return float(np.mean(scores))

    def _read_table(self, X: pd.DataFrame) -> Table:
        check_is_fitted(self, "covariates_")
        return self._to_table(X, check_kind(read_rows(X), True, type(self).__name__))

    def _find_sources(self, table: Table, targets: FloatArray, names: list[Any]) -> IntArray:
        """Match by value, since meta-estimators drop names and users transform targets."""
        sources = np.full(len(names), -1)
        for column, name in enumerate(names):
            known = np.flatnonzero(~np.isnan(targets[:, column]))
            known = known[:: len(known) // 1000 + 1]  # A sample tells as much as all.
            outcomes = table.rows.store.logged[table.rows.outcome[known]]
            agreement = np.isclose(outcomes, targets[known, column, None], atol=0).mean(axis=0)
            is_namesake = np.array([name == other for other in self.value_names_])
            if agreement.max() > 0.5:  # Of the columns that mostly agree, a namesake wins.
                sources[column] = np.argmax(agreement + is_namesake * (agreement > 0.5))
        return sources

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
