"""What every estimator shares: checked parameters, an all-or-nothing fit, and reading `X`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sktpp.base.covariates import CovariateEncoder
from sktpp.history.clock import Clock
from sktpp.history.labels import preview
from sktpp.history.rows import UNKNOWN, Rows
from sktpp.history.runs import Array
from sktpp.history.table import covariate_names, read_rows
from sktpp.history.targets import as_waits
from sktpp.parameters import Rule
from sktpp.storage import Versioned

Fit = TypeVar("Fit", bound=Callable[..., Any])


def atomic_fit(fit: Fit) -> Fit:
    """Check the parameters first, and leave the estimator unfitted if `fit` does not finish."""

    @wraps(fit)
    def guarded(self: TableEstimator, *args: Any, **kwargs: Any) -> Any:
        if not getattr(self, "warm_start", False):
            self._forget()
        try:
            for name, rule in self._rules.items():
                rule.check(name, getattr(self, name))
            return fit(self, *args, **kwargs)
        except BaseException:
            self._forget()
            raise

    return cast(Fit, guarded)


class TableEstimator(Versioned, BaseEstimator):
    """Base of everything that is fitted on a table."""

    _rules: ClassVar[Mapping[str, Rule]] = {}

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") and name[:2] != "__"]:
            delattr(self, name)

    def _note_columns(self, X: pd.DataFrame) -> None:
        self.n_features_in_ = X.shape[1]
        self.feature_names_in_ = X.columns.to_numpy(object, copy=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags


@dataclass(frozen=True)
class Table:
    """A table as a model sees it: in the model's unit, with encoded covariates.

    Attributes
    ----------
    rows : Rows
        On a clock whose unit is the one that the model was fitted in.
    covariates : ndarray of shape (n_rows, n_covariates)
    factor : float
        Length of the table's own unit in the model's.
    own_clock : Clock
        The table's clock as the user passed it.
    """

    rows: Rows
    covariates: Array
    factor: float
    own_clock: Clock

    @property
    def own_rows(self) -> Rows:
        """The rows in the table's own unit."""
        return replace(self.rows, store=replace(self.rows.store, clock=self.own_clock))

    def __getitem__(self, which: Any) -> Table:
        return replace(self, rows=self.rows[which], covariates=self.covariates[which])

    def as_waits(self) -> tuple[Table, Array | slice]:
        """Return the table with one wait a row, and the position of the row that each is of."""
        rows, owners = as_waits(self.rows)
        return replace(self, rows=rows, covariates=self.covariates[owners]), owners

    def sorted(self) -> tuple[Table, Array]:
        """Return the rows by sequence and time, and the position that each had."""
        order = self.rows.order()
        return self[order], np.arange(len(self.rows))[order]


class TableModel(TableEstimator):
    """Base of predictors, which must see later tables as they saw the first."""

    _predicts_series: ClassVar[bool | None]
    _uses_covariates: ClassVar[bool] = False
    _uses_values: ClassVar[bool] = False

    unit_: pd.Timedelta | None

    def _learn_table(self, X: pd.DataFrame, sample_weight: Any) -> tuple[Table, Array, Any]:
        """Learn the table's form. Return the rows that count, their weights, and their index."""
        rows = self._read_rows(X)
        require_outcomes(rows, "fit")
        weights = read_weights(sample_weight, len(rows))
        weights = weights * ~rows.ignored if rows.ignored.any() else weights
        if not weights.max():
            raise ValueError("Every row of X has zero weight, so there is nothing to fit on.")
        used: Any = slice(None) if weights.min() else np.flatnonzero(weights)
        if not hasattr(self, "unit_"):  # A warm start keeps the encodings that it has learned.
            self._learn_form(X, rows, used)
        return self._to_table(X, rows)[used], weights[used], used

    def _learn_form(self, X: pd.DataFrame, rows: Rows, used: Any) -> None:
        names = covariate_names(X)
        if names and not self._uses_covariates:
            raise ValueError(
                f"{type(self).__name__} cannot use covariates, but X has {preview(names)}. "
                f"Leave them out with X.drop(columns={names}), or choose a model that uses them."
            )
        self._note_columns(X)
        self.unit_ = rows.store.clock.unit
        self.value_names_ = rows.store.schema.values
        self.covariates_ = CovariateEncoder({name: X[name].iloc[used] for name in names})

    def _read_table(self, X: pd.DataFrame) -> Table:
        if not hasattr(self, "covariates_"):
            check_is_fitted(self, "covariates_")
        return self._to_table(X, self._read_rows(X))

    def _to_table(self, X: pd.DataFrame, rows: Rows) -> Table:
        store, factor = rows.store, 1.0
        is_from_parameters = not hasattr(self, "n_features_in_")
        if store.clock.unit != self.unit_ and not (is_from_parameters and self.unit_ is None):
            factor = 1 / store.clock.factor_from(self.unit_)
            store = replace(store, clock=replace(store.clock, unit=self.unit_))
        if self._uses_values and not is_from_parameters:
            store = store.with_values(self.value_names_)
        covariates = self.covariates_.transform(X)
        return Table(replace(rows, store=store), covariates, factor, rows.store.clock)

    def _read_rows(self, X: pd.DataFrame) -> Rows:
        rows = read_rows(X)
        if self._predicts_series not in (None, rows.store.is_series):
            fix = (
                "Pass values=[...] and target='values' to make_xy."
                if self._predicts_series
                else "Pass target='event' to make_xy to treat its values as marks."
            )
            raise ValueError(
                f"{type(self).__name__} cannot use a table with "
                f"target={rows.store.schema.target!r}. {fix}"
            )
        return rows


def require_rows(rows: Rows, action: str) -> Rows:
    """Return the rows, unless there are none."""
    if not len(rows):
        raise ValueError(f"X is empty, so there is nothing to {action}. Pass at least one row.")
    return rows


def require_outcomes(rows: Rows, action: str) -> None:
    """Refuse rows whose outcome is not known, or lies before their cutoff."""
    if require_rows(rows, action).outcome.min() == UNKNOWN:
        raise ValueError(
            f"X has rows from make_x, which have no outcome to {action}. Build it with make_xy."
        )
    if np.any(rows.until < rows.cutoff):
        raise ValueError(
            f"Column 'cutoff' was moved past some rows' outcomes, so there is nothing to {action} "
            "there. To add moments of prediction, pass cutoffs=[...] to make_xy."
        )


def read_weights(sample_weight: Any, n_rows: int) -> Array:
    """Return one finite, non-negative weight per row."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape != (n_rows,) or not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError(
            f"sample_weight must hold one finite number of at least 0 for each of the {n_rows} "
            f"rows, but has shape {weights.shape} and minimum {weights.min(initial=np.inf)}."
        )
    return weights


def check_length(y: Any, n_rows: int) -> None:
    """Check that `y` has a row for each of the table's."""
    if len(y) != n_rows:
        raise ValueError(
            f"X has {n_rows} rows but y has {len(y)}. Select the same rows of both, as in "
            "X[y.notna()], y[y.notna()]."
        )
