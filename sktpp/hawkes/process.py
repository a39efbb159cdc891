"""What Hawkes estimators share, whatever their kernels."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from sktpp._utils.arrays import Array
from sktpp._utils.parameters import DEVICE, FLAG, JOBS, NON_NEGATIVE, Rule
from sktpp._utils.ragged import search_runs
from sktpp._utils.threads import count_threads
from sktpp.base import BasePointProcess, Hazard, Rows, Table
from sktpp.hawkes.fitting import Problem, Shape, Solution
from sktpp.hawkes.kernel import Bookmarks, HawkesState, Kernel, Sources
from sktpp.hawkes.parameters import spectral_radius
from sktpp.hawkes.search import search_effects
from sktpp.hawkes.sensitivity import Coordinates, standard_errors
from sktpp.hawkes.solver import MAX_ITER
from sktpp.history.checks import require_outcomes
from sktpp.history.store import Store
from sktpp.history.table import read_rows
from sktpp.process.labels import read_labels
from sktpp.process.ticks import centred_in_ticks

_MOST_EXPONENT = 30.0


class BaseHawkes(BasePointProcess):
    """Base of Hawkes processes. A subclass chooses the kernel, in `_solve`."""

    _uses_covariates = True
    _uses_values = True
    _rules: ClassVar[Mapping[str, Rule]] = {
        "l1": NON_NEGATIVE,
        "l2": NON_NEGATIVE,
        "warm_start": FLAG,
        "n_jobs": JOBS,
        "device": DEVICE,
    }

    l1: float
    l2: float
    n_jobs: int | None
    device: str
    components_: Array
    mark_coef_: Array
    _covariate_coef_: Array

    @abstractmethod
    def _solve(
        self, problem: Problem, shape: Any, start: Array | None
    ) -> tuple[Solution, Coordinates]:
        """Choose and keep a kernel. `shape` makes a `Shape` of one, with the starting effects."""

    @abstractmethod
    def _kernel(self) -> Kernel:
        """Return the fitted kernel."""

    def _fit(self, table: Table, classes: Array, weights: Array) -> None:
        table = replace(table, rows=centred_in_ticks(table.rows, table.ticks))
        store = table.rows.store
        marks, centres, spreads, known = _standardise_marks(table.rows)
        n_covariates = table.covariates.shape[1]
        problem = Problem(
            table,
            classes,
            weights,
            len(self.classes_),
            Sources(self.vocabulary_.type_codes(store), len(self.types_), np.zeros(0)),
            marks,
            self.mean_gap_,
            self._watched_ / self.mean_gap_,
            float(self.l1),
            float(self.l2),
            count_threads(self.n_jobs),
            "cpu" if self.device == "auto" else self.device,
        )
        start, effects = None, (np.zeros(len(spreads)), np.zeros(n_covariates))
        if hasattr(self, "components_"):
            adjacency = self.components_.swapaxes(0, 1).reshape(len(self.classes_), -1)
            start = np.column_stack([self.baseline_ * self.mean_gap_, adjacency])
            effects = self.mark_coef_ * np.nan_to_num(spreads, posinf=0), self._covariate_coef_
        solution, coordinates = self._solve(problem, lambda kernel: Shape(kernel, *effects), start)
        if len(spreads) or n_covariates:
            solution = search_effects(problem, solution, coordinates)
        if solution.n_iter >= MAX_ITER:
            warnings.warn(
                f"The fit stopped after {MAX_ITER} Newton steps. Use fewer decays, or set l2.",
                ConvergenceWarning,
                stacklevel=2,
            )
        errors, shape_errors = standard_errors(problem, solution, coordinates)

        # Scale the marks' effect to average 1, so that the adjacency keeps its meaning.
        shape, coefs = solution.shape, solution.coefs
        average = float(np.exp(marks[known] @ shape.marks).mean()) if len(known) else 1.0
        components = coefs[:, 1:].reshape(len(coefs), -1, len(self.types_)).swapaxes(0, 1)
        self._set_parameters(coefs[:, 0] / self.mean_gap_, components * average)
        self.baseline_se_ = errors[:, 0] / self.mean_gap_
        self.adjacency_se_ = errors[:, 1:] * average
        self.mark_coef_ = shape.marks / spreads
        self.mark_offset_ = float(self.mark_coef_ @ centres + np.log(average))
        self._mark_means_ = centres
        self._covariate_coef_ = shape.covariates
        self.min_rate_ = 0.5 * weights.min() / self._watched_
        self.n_iter_ = solution.n_iter
        self._keep_kernel(shape.kernel, shape_errors)

    def _keep_kernel(self, kernel: Any, errors: Array) -> None:
        """Keep what the fit has learned of the kernel."""

    def _set_parameters(self, baseline: Array, components: Array) -> None:
        self.baseline_ = baseline
        self.components_ = components
        self.adjacency_ = components.sum(axis=0)

    @property
    def spectral_radius_(self) -> float:
        """The growth from one generation of events to the next; from 1 up, the process explodes."""
        check_is_fitted(self)
        if not self.vocabulary_.is_one_to_one:
            return np.nan
        return spectral_radius(self.adjacency_[:, : len(self.classes_)])

    @property
    def covariate_coef_(self) -> pd.Series:
        """How much one unit of each covariate adds to the baseline's logarithm."""
        check_is_fitted(self)
        return pd.Series(self._covariate_coef_ / self.covariates_.scales, self.covariates_.names)

    def _sources(self, store: Store) -> Sources:
        strengths = self._strengths(store.values) if len(self.mark_coef_) else np.zeros(0)
        return Sources(self.vocabulary_.type_codes(store), len(self.types_), strengths)

    def _strengths(self, marks: Array) -> Array:
        marks = np.where(np.isnan(marks), self._mark_means_, marks)
        return np.exp(np.minimum(marks @ self.mark_coef_ - self.mark_offset_, _MOST_EXPONENT))

    def _baselines(self, covariates: Array) -> Array:
        exponents = np.minimum(covariates @ self._covariate_coef_, _MOST_EXPONENT)
        return np.exp(exponents)[:, None] * self.baseline_

    def _hazards(self, table: Table) -> Iterator[tuple[Array, Hazard]]:
        kernel, sources = self._kernel(), self._sources(table.rows.store)
        size = max(256, 2**19 // (kernel.n_parts * max(len(self.classes_), 16)))
        bookmarks: Bookmarks = {}
        for first in range(0, len(table.rows), size):
            part = table[first : first + size]
            baseline = self._baselines(part.covariates)
            hazard = kernel.hazard(part.rows, sources, baseline, self.components_, bookmarks)
            hazard.min_rate = self.min_rate_
            yield first + np.arange(len(part.rows)), hazard

    def _start(self, table: Table) -> HawkesState:
        sources, baseline = self._sources(table.rows.store), self._baselines(table.covariates)
        hazard = self._kernel().hazard(table.rows, sources, baseline, self.components_, {})
        return HawkesState(hazard, self._strengths)

    def kernels(self, lags: Any) -> Array:
        """Return the rate that one event adds after `lags`, as ``(lags, classes, types)``.

        Lags and rates are in the unit that the model was fitted in.
        """
        check_is_fitted(self)
        densities = self._kernel().densities(np.atleast_1d(np.asarray(lags, np.float64)))
        return np.tensordot(densities, self.components_, 1)

    def causes(self, X: pd.DataFrame, y: Any = None) -> pd.DataFrame:
        """Say what caused the event that each row ends in.

        Returns
        -------
        causes : DataFrame
            Under `X`'s index. `event` is the event's label in the log, and `background` the
            chance that no earlier event caused it. `parent` is the label of the likeliest
            cause, and `parent_probability` its chance. What does not apply is missing: all of
            a censored row, and the parent of an event that nothing can have caused.
        """
        process = self.process_
        table = process.read(X)
        own_rows = read_rows(X)
        require_outcomes(own_rows, "explain")
        if table.rows.store.schema.target == "count":
            raise ValueError("causes needs one row per event. Build X with target='event'.")
        classes = self.vocabulary_.encode(table.rows, read_labels(y, X, own_rows))
        events = np.flatnonzero(classes >= 0)
        table, classes, outcomes = table[events], classes[events], table.rows.outcome
        rows, store = table.rows, table.rows.store
        rates, gaps = np.empty(len(rows)), rows.gaps
        for positions, hazard in process.hazards(table, 1):
            own = np.arange(len(positions)), 0, classes[positions]
            rates[positions] = hazard.hazard.rates(gaps[positions, None])[own]

        kernel, sources = self._kernel(), self._sources(store)
        latest = search_runs(store.times, rows.first, rows.stop, rows.until) - 1
        components = np.pad(self.components_, ((0, 0), (0, 0), (0, 1)))
        best, parents = np.zeros(len(rows)), np.full(len(X), -1)
        for which, records in kernel.candidates(rows, sources, latest):
            lags = store.clock.between(store.times[records], rows.until[which])
            pairs = components[:, classes[which], sources.codes[store.types[records]]]
            pulls = (kernel.densities(lags) * pairs.T).sum(axis=1)
            pulls *= sources.strengths[records] if len(sources.strengths) else 1
            wins = pulls > best[which]
            best[which[wins]], parents[events[which[wins]]] = pulls[wins], records[wins]

        background, chance = np.full((2, len(X)), np.nan)
        baseline = self._baselines(table.covariates)[np.arange(len(rows)), classes]
        background[events] = np.divide(baseline, rates, out=np.ones(len(rows)), where=rates > 0)
        chance[events] = np.divide(best, rates, out=np.zeros(len(rows)), where=rates > 0)
        return pd.DataFrame(
            {
                "event": store.label_of(outcomes),
                "background": background,
                "parent": store.label_of(parents),
                "parent_probability": chance,
            },
            index=X.index,
        )


def _standardise_marks(rows: Rows) -> tuple[Array, Array, Array, Array]:
    """Return all records' standardised marks, the means and spreads, and the records known."""
    values = rows.store.values
    if not values.shape[1]:
        return values, np.zeros(0), np.zeros(0), np.zeros(0, np.intp)
    known = rows.known_records()
    frame = pd.DataFrame(values[known])
    centres = frame.mean().fillna(0).to_numpy()
    spreads = frame.std(ddof=0).where(frame.max() > frame.min(), np.inf).to_numpy()
    marks = np.zeros(values.shape)
    marks[known] = np.nan_to_num((values[known] - centres) / spreads)
    return marks, centres, spreads, known
