"""What every estimator shares: checked parameters, an all-or-nothing fit, and reading `X`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sktpp._utils.arrays import Array
from sktpp._utils.messages import preview
from sktpp._utils.parameters import Rule
from sktpp._utils.storage import Stored
from sktpp.history.checks import read_weights, require_outcomes
from sktpp.history.clock import Clock
from sktpp.history.covariates import CovariateEncoder
from sktpp.history.rows import Rows
from sktpp.history.table import (
    check_horizon,
    covariate_names,
    read_rows,
)
from sktpp.history.targets import as_waits, distinct_waits
from sktpp.process.ticks import Ticks

Fit = TypeVar("Fit", bound=Callable[..., Any])


def atomic_fit(fit: Fit) -> Fit:
    """Check the parameters first, and leave nothing half done if `fit` does not finish.

    The estimator is then unfitted or, with `warm_start`, as it was. So a warm start must replace
    fitted attributes, never change them in place.
    """

    @wraps(fit)
    def guarded(self: TableEstimator, *args: Any, **kwargs: Any) -> Any:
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
        On a clock whose unit and time zone are those that the model was fitted in.
    covariates : ndarray of shape (n_rows, n_covariates)
    factor : float
        Length of the table's own unit in the model's.
    own_clock : Clock
        The table's clock as the user passed it.
    lag : ndarray of shape (n_rows,)
        How far the user's cutoff lies past the row's, which a point process puts on a timestamp.
    ticks : Ticks
        How a point process reads the times.
    """

    rows: Rows
    covariates: Array
    factor: float
    own_clock: Clock
    lag: Array
    ticks: Ticks = field(default_factory=Ticks)

    def __getitem__(self, which: Any) -> Table:
        return self._with(self.rows[which], which)

    def _with(self, rows: Rows, owners: Any) -> Table:
        return replace(self, rows=rows, covariates=self.covariates[owners], lag=self.lag[owners])

    def as_waits(self, is_distinct: bool) -> tuple[Table, Array | slice]:
        """Return the table with one wait a row, and the position of the row that each is of.

        If `is_distinct`, a moment that several windows cover is in one wait only.
        """
        rows, owners = distinct_waits(self.rows) if is_distinct else as_waits(self.rows)
        return self._with(rows, owners), owners

    def reach(self, horizon: Array) -> Array:
        """Return the wait until the last timestamp within `horizon`, which has a row per row."""
        return self.ticks.floor((self.lag + horizon.T).T)

    def times_after(self, rows: Array | slice, waits: Array, is_stamp: bool) -> pd.Index:
        """Return the times `waits` after some rows' cutoffs, on the user's clock.

        If `is_stamp`, the waits are whole steps, and the times are exactly on them.
        """
        step = self.ticks.step if is_stamp else 0.0
        times = self.rows.store.clock.after(self.rows.cutoff[rows], waits, step)
        return times if self.own_clock.zone is None else times.tz_convert(self.own_clock.zone)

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
    _zone_: tuple[Any, bool] | None = None
    """The training table's time zone, and whether its ticks followed the wall clock."""

    @property
    def _reads_calendar(self) -> bool:
        """Whether the fitted model's answers depend on the wall clock."""
        return False

    def _learn_table(
        self, X: pd.DataFrame, rows: Rows, sample_weight: Any
    ) -> tuple[Table, Array, Any]:
        """Learn the table's form. Return the rows that count, their weights, and their index."""
        require_outcomes(rows, "fit")
        check_horizon(X, rows)
        weights = read_weights(sample_weight, X)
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
        self._zone_ = rows.store.clock.zone, rows.store.clock.follows_wall
        self.value_names_ = rows.store.schema.values
        self.covariates_ = CovariateEncoder({name: X[name].iloc[used] for name in names})

    def _read_table(self, X: pd.DataFrame) -> Table:
        if not hasattr(self, "covariates_"):
            check_is_fitted(self, "covariates_")
        return self._to_table(X, self._read_rows(X))

    def _to_table(self, X: pd.DataFrame, rows: Rows) -> Table:
        own_clock, factor = rows.store.clock, 1.0
        clock = self._in_training_zone(own_clock)
        is_from_parameters = not hasattr(self, "n_features_in_")
        if clock.unit != self.unit_ and not (is_from_parameters and self.unit_ is None):
            factor = 1 / clock.factor_from(self.unit_)
            clock = replace(clock, unit=self.unit_)
        rows = rows.on(clock)
        if self._uses_values and not is_from_parameters:
            rows = replace(rows, store=rows.store.with_values(self.value_names_))
        lag = np.broadcast_to(0.0, len(rows))
        return Table(rows, self.covariates_.transform(X), factor, own_clock, lag)

    def _in_training_zone(self, clock: Clock) -> Clock:
        if self._zone_ is None or not clock.is_dated:
            return clock
        zone, follows_wall = self._zone_
        if zone is not None and clock.zone is not None:
            return clock.in_zone(zone, follows_wall or (clock.follows_wall and bool(clock.step)))
        if (zone is None) != (clock.zone is None) and self._reads_calendar:
            fix = "tz_convert(<the zone of training>).dt.tz_localize(None)"
            fix = fix if zone is None else "tz_localize(<their zone>)"
            raise ValueError(
                f"The model reads the hour and the day, and was fitted on times with the zone "
                f"{zone}, but those in X have the zone {clock.zone}. Convert them with .dt.{fix}."
            )
        return clock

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
