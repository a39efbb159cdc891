"""What Hawkes estimators share, whatever their kernels."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from sktpp._utils.arrays import FloatArray, IntArray, slices
from sktpp._utils.parameters import DEVICE, FLAG, JOBS, NON_NEGATIVE, Rule
from sktpp._utils.ragged import search_runs
from sktpp._utils.scaling import capped_exp, divide, mean_and_spread, standardise
from sktpp._utils.threads import count_threads
from sktpp.base import BasePointProcess, Hazard, Rows, Table
from sktpp.hawkes.exposure import Exposure
from sktpp.hawkes.fitting import Problem, Shape, Solution
from sktpp.hawkes.kernel import HawkesHazard, HawkesState, Kernel, Sources
from sktpp.hawkes.parameters import spectral_radius
from sktpp.hawkes.search import Effects, search_decay, search_effects
from sktpp.hawkes.sensitivity import Coordinates, standard_errors
from sktpp.hawkes.solver import MAX_ITER
from sktpp.history.checks import require_outcomes
from sktpp.history.store import Store
from sktpp.history.table import read_rows
from sktpp.process.labels import read_labels

_MOST_SUMS = 2**19
"""How many kernel sums are held at once, which keeps a step's arrays to a few megabytes."""


@dataclass(kw_only=True, eq=False, repr=False)
class BaseHawkes(BasePointProcess):
    """Base of Hawkes processes. A subclass chooses the kernel, in `_choose_kernel`."""

    _uses_covariates = True
    _uses_values = True
    _rules: ClassVar[Mapping[str, Rule]] = {
        "l1": NON_NEGATIVE,
        "l2": NON_NEGATIVE,
        "calendar": FLAG,
        "warm_start": FLAG,
        "n_jobs": JOBS,
        "device": DEVICE,
    }

    l1: float = 0.0
    l2: float = 0.0
    calendar: bool = True
    warm_start: bool = False
    n_jobs: int | None = None
    device: str = "cpu"

    @abstractmethod
    def _choose_kernel(self, rows: Rows) -> Kernel | tuple[float, float]:
        """Return the kernel to fit with, or the limits between which to learn a decay."""

    def _keep_kernel(self, kernel: Kernel, errors: FloatArray) -> None:
        """Keep what the fit has learned of the kernel, given the errors of its `Coordinates`."""

    @abstractmethod
    def _kernel(self) -> Kernel:
        """Return the fitted kernel."""

    def _fit(self, table: Table, classes: IntArray, weights: FloatArray) -> None:
        exposure = Exposure.of(table, weights, self.vocabulary_.counts)
        table = replace(table, rows=table.centred_rows, timeline=None, original=None)
        marks, centres, spreads, known = _standardise_marks(table.rows)
        problem = Problem(
            table,
            classes,
            weights,
            exposure,
            self._sources(table.rows.store, with_marks=False),
            marks,
            scale=self.mean_gap_,
            l1=float(self.l1),
            l2=float(self.l2),
            n_threads=count_threads(self.n_jobs),
            device="cpu" if self.device == "auto" else self.device,
        )
        coordinates = Coordinates(problem, self._choose_kernel(table.rows))
        solution = self._solve(problem, coordinates, spreads)
        if solution.n_iter >= MAX_ITER:
            message = f"The fit stopped after {MAX_ITER} Newton steps. Use fewer decays, or set l2."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        errors, shape_errors = standard_errors(problem, solution, coordinates)

        # Scale the marks' effect to average 1, so that the adjacency keeps its meaning.
        shape, coefs = solution.shape, problem.in_common_time(solution)
        if coefs is not solution.coefs:
            n_types = len(self.types_)
            errors *= divide(_by_type(coefs, n_types), _by_type(solution.coefs, n_types))
        average = float(np.exp(marks[known] @ shape.marks).mean()) if len(known) else 1.0
        components = coefs[:, 1:].reshape(len(coefs), -1, len(self.types_)).swapaxes(0, 1)
        self._set_parameters(coefs[:, 0] / self.mean_gap_, components * average)
        self.baseline_se_ = errors[:, 0] / self.mean_gap_
        self.adjacency_se_ = errors[:, 1:] * average
        self.mark_coef_: FloatArray = divide(shape.marks, spreads)
        self.mark_offset_ = float(self.mark_coef_ @ centres + np.log(average))
        self._mark_means_ = centres
        self._covariate_coef_: FloatArray = shape.covariates
        self.min_rate_ = 0.5 * float(weights.min()) / self._watched_  # Half an event in all.
        self.n_iter_ = solution.n_iter
        self._keep_kernel(shape.kernel, shape_errors)

    def _solve(self, problem: Problem, coordinates: Coordinates, spreads: FloatArray) -> Solution:
        """Maximise the likelihood, from the last fit if it was kept. `spreads` are the marks'."""
        start = None
        effects: Effects = np.zeros(len(spreads)), np.zeros(problem.table.covariates.shape[1])
        if hasattr(self, "components_"):
            adjacency = self.components_.swapaxes(0, 1).reshape(len(self.classes_), -1)
            start = np.column_stack([self.baseline_ * self.mean_gap_, adjacency])
            effects = self.mark_coef_ * spreads, self._covariate_coef_
        if coordinates.kernel is None:
            solution = search_decay(problem, effects, *coordinates.bounds[0])
        else:
            solution = problem.solve(Shape(coordinates.kernel, *effects), start)
        has_effects = any(len(each) for each in effects)
        return search_effects(problem, solution, coordinates) if has_effects else solution

    def _set_parameters(self, baseline: FloatArray, components: FloatArray) -> None:
        self.baseline_ = baseline
        self.components_: FloatArray = components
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

    def _sources(self, store: Store, with_marks: bool = True) -> Sources:
        has_marks = with_marks and len(self.mark_coef_)
        strengths = self._strengths(store.values) if has_marks else np.zeros(0)
        records = store.times, store.types, store.offsets, self.vocabulary_.type_codes(store)
        return Sources(*records, strengths, len(self.types_), store.clock.stamps_per_unit)

    def _strengths(self, marks: FloatArray) -> FloatArray:
        marks = np.where(np.isnan(marks), self._mark_means_, marks)
        return capped_exp(marks @ self.mark_coef_ - self.mark_offset_)

    def _baselines(self, covariates: FloatArray) -> FloatArray:
        return capped_exp(covariates @ self._covariate_coef_)[:, None] * self.baseline_

    def _hazards(self, table: Table) -> Iterator[tuple[IntArray, Hazard]]:
        read = self._kernel().reader(self._sources(table.rows.store), self.components_)
        # The floors allow for each chunk's fixed time, and each row's fixed memory.
        size = max(256, _MOST_SUMS // (len(self.components_) * max(len(self.classes_), 16)))
        for chunk in slices(len(table), size):
            part = table[chunk]
            hazard = read(part.rows, self._baselines(part.covariates))
            hazard.min_rate = self.min_rate_
            yield chunk.start + np.arange(len(part)), hazard

    def _start(self, table: Table) -> HawkesState:
        read = self._kernel().reader(self._sources(table.rows.store), self.components_)
        return HawkesState(read(table.rows, self._baselines(table.covariates)), self._strengths)

    def kernels(self, lags: Any) -> FloatArray:
        """Return the rate that one event adds after `lags`, as ``(lags, classes, types)``.

        Lags and rates are in working time, in the unit that the model was fitted in.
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
        explained = table[events]
        working = explained.in_working_time().rows
        parents = np.full(len(table), -1)
        parents[events], excitations = self._likeliest_parents(working, classes[events])
        background, chance = np.full((2, len(table)), np.nan)
        gaps = working.gaps
        for positions, own in process.hazards(explained, 1):
            hazard = cast(HawkesHazard, own.hazard)
            rows = events[positions]
            cells = np.arange(len(rows)), classes[rows]
            # Lags run between timestamps, so the rate is read there too. `intensity` adds the room.
            rates = hazard.rates(gaps[positions, None])[:, 0][cells]
            background[rows] = np.where(rates > 0, divide(hazard.baseline[cells], rates), 1)
            chance[rows] = divide(excitations[positions], rates)
        columns = {
            "event": table.rows.store.label_of(table.rows.outcome),
            "background": background,
            "parent": table.rows.store.label_of(parents),
            "parent_probability": chance,
        }
        return pd.DataFrame(columns).set_axis(X.index)

    def _likeliest_parents(self, rows: Rows, classes: IntArray) -> tuple[IntArray, FloatArray]:
        """Return the record that adds most to the rate of each row's event, or -1, and how much."""
        kernel = self._kernel()
        sources = self._sources(rows.store)
        latest = search_runs(sources.times, rows.first, rows.stop, rows.until) - 1
        components = np.pad(self.components_, ((0, 0), (0, 0), (0, 1)))  # Unknown types add 0.
        parents = np.full(len(rows), -1)
        best = np.zeros(len(rows))
        for which, records in kernel.candidates(rows, sources, latest):
            lags = rows.store.clock.between(sources.times[records], rows.until[which])
            pairs = components[:, classes[which], sources.codes[sources.types[records]]]
            excitations = (kernel.densities(lags) * pairs.T).sum(axis=1)
            excitations *= sources.strengths[records] if len(sources.strengths) else 1
            wins = excitations > best[which]
            best[which[wins]] = excitations[wins]
            parents[which[wins]] = records[wins]
        return parents, best


def _by_type(coefs: FloatArray, n_types: int) -> FloatArray:
    """Return the baselines, and the adjacency summed over the kernel's parts."""
    return np.column_stack([coefs[:, 0], coefs[:, 1:].reshape(len(coefs), -1, n_types).sum(axis=1)])


def _standardise_marks(rows: Rows) -> tuple[FloatArray, FloatArray, FloatArray, IntArray]:
    """Return all records' standardised marks, the means and spreads, and the records known."""
    values = rows.store.values
    if not values.shape[1]:
        return values, np.zeros(0), np.zeros(0), np.zeros(0, np.intp)
    known = rows.known_records()
    centres, spreads = mean_and_spread(values[known])
    marks = np.zeros(values.shape)
    marks[known] = standardise(values[known], centres, spreads)
    return marks, centres, spreads, known
