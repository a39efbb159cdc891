"""What every estimator shares: checked parameters, an all-or-nothing fit, and its table's form."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sktpp._utils.arrays import FloatArray, IntArray, Selection
from sktpp._utils.messages import preview
from sktpp._utils.parameters import Rule
from sktpp._utils.storage import Stored
from sktpp.history.checks import read_weights, require_outcomes
from sktpp.history.clock import Clock
from sktpp.history.covariates import CovariateEncoder
from sktpp.history.rows import Rows
from sktpp.history.table import check_horizon, covariate_names
from sktpp.process.calendar.dates import in_training_zone
from sktpp.process.table import Table


def atomic_fit[Fit: Callable[..., Any]](fit: Fit) -> Fit:
    """Check the parameters first, and leave nothing half done if `fit` does not finish.

    The estimator is then unfitted or, with `warm_start`, as it was. So a warm start must replace
    fitted attributes, never change them in place.
    """

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not getattr(self, "warm_start", False):
            self._forget()
        before = dict(vars(self))
        try:
            for name, rule in self._rules.items():
                rule.check(name, getattr(self, name))
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Fit, guarded)


class TableEstimator(Stored, BaseEstimator):
    """Base of everything that is fitted on a table."""

    _rules: ClassVar[Mapping[str, Rule]] = {}
    """What each parameter may be."""
    _uses_covariates: ClassVar[bool] = False
    """Whether the model reads covariates. If not, a table that has some is refused."""
    _uses_values: ClassVar[bool] = False
    """Whether it reads the records' values, which later tables must then have too."""
    _uses_attributes: ClassVar[bool] = False
    """The same for their attributes."""
    attribute_names_: tuple[Hashable, ...] = ()
    _clock_: Clock | None = None
    """The training table's clock, if the model has seen one."""

    @property
    def _reads_calendar(self) -> bool:
        """Whether the fitted model's answers depend on the wall clock."""
        return False

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") and name[:2] != "__"]:
            delattr(self, name)

    def _note_columns(self, X: pd.DataFrame) -> None:
        self.n_features_in_ = X.shape[1]
        self.feature_names_in_ = X.columns.to_numpy(object, copy=True)

    def _learn_table(
        self, X: pd.DataFrame, rows: Rows, sample_weight: Any
    ) -> tuple[Table, FloatArray, IntArray | slice]:
        """Learn the table's form. Return the rows that count, their weights and their positions."""
        require_outcomes(rows, "fit")
        check_horizon(X, rows)
        weights = read_weights(sample_weight, X)
        if rows.ignored.any():
            weights = weights * ~rows.ignored
        if not weights.max():
            raise ValueError("Every row of X has zero weight, so there is nothing to fit on.")
        used = slice(None) if weights.min() else np.flatnonzero(weights)
        if not hasattr(self, "unit_"):  # A warm start keeps the form that it has learned.
            self._learn_form(X, rows, used)
        return self._to_table(X, rows)[used], weights[used], used

    def _learn_form(self, X: pd.DataFrame, rows: Rows, used: Selection) -> None:
        names = covariate_names(X)
        if names and not self._uses_covariates:
            raise ValueError(
                f"{type(self).__name__} cannot use covariates, but X has {preview(names)}. "
                f"Leave them out with X.drop(columns={names}), or choose a model that uses them."
            )
        self._note_columns(X)
        self._clock_ = rows.store.clock
        self.unit_ = rows.store.clock.unit
        self.value_names_ = rows.store.schema.values
        self.attribute_names_ = rows.store.schema.attributes
        columns = {name: X[name].iloc[used] for name in names}
        self.covariates_ = CovariateEncoder(columns, rows.sequence[used])

    def _to_table(self, X: pd.DataFrame, rows: Rows) -> Table:
        """Return `X`, whose rows these are, in the form of the training table."""
        unit = self.unit_
        if not hasattr(self, "n_features_in_"):  # The model was built from parameters.
            unit = rows.store.clock.unit if unit is None else unit
        clock = in_training_zone(rows.store.clock, self._clock_, self._reads_calendar)
        table = Table.of(rows, self.covariates_.transform(X), clock, unit)
        if self._uses_attributes:
            rows.store.check_attributes(self.attribute_names_)
        if not (self._uses_values and hasattr(self, "n_features_in_")):
            return table
        store = table.rows.store.with_values(self.value_names_)
        return replace(table, rows=replace(table.rows, store=store))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags
