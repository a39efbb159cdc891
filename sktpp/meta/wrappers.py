"""A point process as a classifier of next types, and as a regressor of waits."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from sktpp._utils.arrays import Array, FloatArray
from sktpp._utils.parameters import NONE, PROBABILITY, Rule
from sktpp.base import BasePointProcess, TableEstimator, atomic_fit
from sktpp.history.checks import check_order, read_answered, read_weights
from sktpp.history.table import read_rows
from sktpp.history.targets import make_target, scored_durations
from sktpp.process.labels import as_series, check_waits
from sktpp.process.scoring import next_type_accuracy

_PROCESS = Rule(
    lambda value: isinstance(value, BasePointProcess),
    "a point process such as HawkesExpEstimator(), with any transformers outside this wrapper",
)


@dataclass(eq=False, repr=False)
class ProcessWrapper(MetaEstimatorMixin, TableEstimator):
    """Base of the wrappers. They list it before scikit-learn's mixin, so that its tags win."""

    _rules: ClassVar = {"estimator": _PROCESS}

    estimator: BasePointProcess

    def _fit_process(self, X: pd.DataFrame, y: Any, sample_weight: Any) -> None:
        reuses = hasattr(self, "estimator_") and self.warm_start
        process = self.estimator_ if reuses else clone(self.estimator)
        process.set_params(**self.estimator.get_params(deep=False))
        self.estimator_: BasePointProcess = process.fit(X, y, sample_weight)
        self._note_columns(X)

    @property
    def warm_start(self) -> bool:
        """Whether the process continues from its last fit."""
        return getattr(self.estimator, "warm_start", False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False  # The table carries its outcomes.
        return tags


@dataclass(eq=False, repr=False)
class NextEventClassifier(ProcessWrapper, ClassifierMixin, TableEstimator):
    """A point process as a classifier of the next event's type.

    Parameters
    ----------
    estimator : point process
        The model, which is cloned.

    Attributes
    ----------
    estimator_ : point process
        The fitted model.
    classes_ : ndarray of shape (n_classes,)
        The types in `y`.
    """

    @atomic_fit
    def fit(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the process; `y` holds the classes, and is missing on censored rows."""
        self._fit_process(X, y, sample_weight)
        self.classes_ = self.estimator_.classes_
        return self

    def predict(self, X: pd.DataFrame) -> Array:
        """Return the most probable type of each row's next event."""
        check_is_fitted(self)
        return self.estimator_.predict(X)

    def predict_proba(self, X: pd.DataFrame) -> FloatArray:
        """Return the chance of each of `classes_` coming next."""
        check_is_fitted(self)
        return self.estimator_.predict_proba(X)

    def score(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that end in an event; by default, against their types."""
        check_is_fitted(self)
        return next_type_accuracy(self.estimator_, X, y, sample_weight)


@dataclass(kw_only=True, eq=False, repr=False)
class WaitingTimeRegressor(ProcessWrapper, RegressorMixin, TableEstimator):
    """A point process as a regressor of the wait from the cutoff to the next event.

    Fitted on a table with ``target="remaining"``, it predicts the wait to the finish instead.

    Parameters
    ----------
    estimator : point process
        The model, which is cloned.
    quantile : float, optional
        Predict this quantile instead of the mean.

    Attributes
    ----------
    estimator_ : point process
        The fitted model.
    """

    _rules: ClassVar = {"estimator": _PROCESS, "quantile": NONE | PROBABILITY}

    quantile: float | None = None

    @atomic_fit
    def fit(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the process; `y` is what ``make_xy(..., target="gap")`` returns."""
        if y is not None:
            check_waits(y, read_rows(X))
        self._fit_process(X, None, sample_weight)
        self.target_ = "remaining" if read_rows(X).store.schema.target == "remaining" else "gap"
        return self

    def predict(self, X: pd.DataFrame) -> FloatArray:
        """Return each row's wait, in the table's unit."""
        check_is_fitted(self)
        if self.target_ == "remaining":
            return self.estimator_.predict_remaining(X, self.quantile)
        return self.estimator_.process_.predict_wait(X, self.quantile)

    def score(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> float:
        """Return R² on the waits that end in an event, followed past any `cutoffs`."""
        check_is_fitted(self)
        rows = read_answered(X)
        if (rows.store.schema.target == "remaining") != (self.target_ == "remaining"):
            raise ValueError(
                f"X has target={rows.store.schema.target!r}, but the model was fitted with "
                f"target={self.target_!r}. Build both tables with the same target."
            )
        kept, lengths, is_seen = scored_durations(rows)
        given = as_series(y, len(rows)).to_numpy(np.float64, na_value=np.nan)
        check_order(X, y, given, make_target(rows, "gap").to_numpy()[:, None])
        lengths = np.where(np.isnan(given[kept]), lengths, given[kept])
        seen = kept[is_seen]
        weights = read_weights(sample_weight, X)[seen]
        return float(r2_score(lengths[is_seen], self.predict(X.iloc[seen]), sample_weight=weights))
