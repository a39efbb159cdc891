"""The base of point processes: the hooks that a model fills in, and the methods that users call."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from sktpp._utils.arrays import Array, BoolArray, FloatArray, IntArray
from sktpp._utils.limits import allocate, check_size
from sktpp._utils.messages import preview
from sktpp._utils.parameters import NONE, PROBABILITY, Seed, as_tuple, list_of
from sktpp.base.estimator import TableEstimator, atomic_fit
from sktpp.history.checks import check_kind
from sktpp.history.rows import Rows
from sktpp.history.table import read_rows
from sktpp.process import suitability
from sktpp.process.calendar.model import Calendar
from sktpp.process.calendar.timeline import Timeline
from sktpp.process.endings import Endings
from sktpp.process.fitted import Dynamics, FittedProcess
from sktpp.process.hazard import Hazard, State
from sktpp.process.labels import read_labels
from sktpp.process.marks.answers import predict_marks
from sktpp.process.marks.model import Marks
from sktpp.process.remaining import RemainingBins, predict_directly
from sktpp.process.resolution import Resolution, TickRule
from sktpp.process.scoring import score_per_event, score_rows
from sktpp.process.simulation import MAX_EVENTS, Simulator
from sktpp.process.summaries import count_events, sample_records, share_stopped, wait_to_arrive
from sktpp.process.table import Table
from sktpp.process.ticks import Ticks, centred_in_ticks, time_watched, total_wait
from sktpp.process.vocabulary import Vocabulary

_MOST_PATH_RATES = 2**19
"""How many rates a simulation holds at once, which keeps a step's arrays to a few megabytes."""
_PATH_SIZE = 16
"""A path takes about as much memory as so many rates, however few classes there are."""


class BasePointProcess(TableEstimator, ABC):
    """Base of point processes. A model implements `_fit` and `_start`.

    Waits, rates and densities are in the unit of the table that is passed. Simulating methods raise
    a RuntimeError, which names the rows, if a continuation passes `max_events`. A row's random
    numbers follow from `random_state`, its sequence's id and its number of records, so its answer
    does not depend on which rows come with it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The event types that the model predicts: those in `y`.
    types_ : ndarray of shape (n_types,)
        The types that it knows in histories: those of `classes_`, then any others.
    unit_ : Timedelta or None
        The unit that it was fitted in; None on a numeric clock.
    mean_gap_ : float
        Time watched per event in training.
    resolution_ : float
        The step in which the training clock ticks; 0 if it is continuous.
    calendar_ : Calendar
        The `cycles` that the rates follow, with their `weekly()` and `yearly()` factors.
    schedule_coef_ : Series
        How much one unit of each of the schedule's covariates adds to the rate's logarithm.
    """

    _learns_gaps: ClassVar[bool] = False
    """Whether the hazard takes whatever shape the gaps between timestamps have, ties included.
    Such a model is bound to its training clock. Any other has rates in continuous time."""
    _sees_timestamps: ClassVar[bool] = False
    """Whether `State.after` gets gaps as the clock shows them, as a model of the gaps always does.
    Otherwise it goes on from each simulated event's exact time."""

    calendar = False
    """Whether to learn cycles. A model may make it a parameter."""

    # A model that was built from parameters has learned none of these.
    calendar_ = Calendar()
    endings_: Endings | None = None
    marks_ = Marks()
    remaining_bins_: RemainingBins | None = None
    _event_column_: tuple[Hashable] | None = None
    _knows_openings_ = True

    @abstractmethod
    def _fit(self, table: Table, classes: IntArray, weights: FloatArray) -> None:
        """Learn from rows sorted by sequence and time, their classes and positive weights.

        Here, in `_start` and in `_hazards`, the table's rows are in working time.
        """

    @abstractmethod
    def _start(self, table: Table) -> State:
        """Return the state of sorted rows at their last records."""

    def _hazards(self, table: Table) -> Iterator[tuple[IntArray, Hazard]]:
        """Yield the positions of some of the sorted rows and their hazard, until all are done.

        Override it where all the rows' states would not fit in memory together.
        """
        yield np.arange(len(table)), self._start(table).hazard()

    def _expected_counts(self, table: Table, horizon: FloatArray) -> FloatArray | None:
        """Return the rows' expected counts by class through the tick at `horizon`, if exact.

        The table is on its own clock. `TimeMap.to_working` turns its times into the model's.
        """
        return None

    def _paths_at_once(self) -> int:
        """Return how many paths' states fit in memory together."""
        return _MOST_PATH_RATES // max(len(self.classes_), _PATH_SIZE)

    def _fit_room(self, rows: Rows, ticks: Ticks) -> float:
        """Return the share of a tick that follows a record in it, for a model of the gaps."""
        return 0.5

    @property
    def _reads_dates(self) -> bool:
        """Whether `State.after_events` wants the simulated events' days on the wall clock."""
        return False

    @property
    def _reads_calendar(self) -> bool:
        return self.calendar_.has_cycles or self._reads_dates

    @property
    def schedule_coef_(self) -> pd.Series:
        """How much one unit of each of the schedule's covariates adds to the rate's logarithm."""
        check_is_fitted(self)
        return self.calendar_.schedule_coefs()

    @property
    def process_(self) -> FittedProcess:
        """The fitted process, which a later fit of the estimator leaves as it is."""
        if not hasattr(self, "vocabulary_"):
            check_is_fitted(self, "vocabulary_")
        model: Self = object.__new__(type(self))
        model.__dict__.update(vars(self))
        hooks = model._hazards, model._start, model._expected_counts
        sees_timestamps = self._sees_timestamps or self._learns_gaps
        return FittedProcess(
            Dynamics(*hooks, self._paths_at_once(), sees_timestamps, self._reads_dates),
            model._read_table,
            self._tick_rule_,
            self.vocabulary_,
            self.endings_,
            self.marks_,
            self.calendar_,
        )

    @atomic_fit
    def fit(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the process.

        Parameters
        ----------
        X : DataFrame
            A table from `make_xy`.
        y : array-like of shape (n_rows,), optional
            Each row's class, missing where it is censored. By default, and if `y` holds the
            waits, the classes are the event types.
        sample_weight : array-like of shape (n_rows,), optional
            Weight of each row's log-likelihood.
        """
        rows = check_kind(read_rows(X), False, type(self).__name__)
        table, weights, used = self._learn_table(X, rows, sample_weight)
        labels = read_labels(y, X, rows)
        if labels is not None and not isinstance(used, slice):
            labels = labels.iloc[used]
        table, owners = table.as_waits(is_distinct=True)
        weights = weights[owners]
        is_warm = hasattr(self, "vocabulary_")
        table, classes = self._learn_events(table, labels, weights, is_warm)
        self.endings_ = Endings.learn(table.rows, weights, self.vocabulary_)
        order = table.rows.order()
        table, classes, weights = table[order], classes[order], weights[order]
        if not (is_warm and self._uses_attributes):  # Such a model is bound to their codes.
            self.marks_ = Marks.learn(table.rows, classes, self.vocabulary_)
        self._fit_on_calendar(table, classes, weights, is_warm)
        return self

    def _fit_on_calendar(
        self, table: Table, classes: IntArray, weights: FloatArray, is_warm: bool
    ) -> None:
        """Learn the calendar from sorted rows, and then the model in its working time."""
        store = table.rows.store
        wants_cycles = bool(self.calendar) and store.clock.is_dated
        # What a warm start keeps of a model of the gaps is bound to the calendar that it ran on.
        is_kept = is_warm and self._learns_gaps
        if not is_kept:
            self.calendar_ = Calendar()
        if not is_kept and (wants_cycles or store.schedule is not None):
            from sktpp.process.calendar.learning import CalendarLearner  # It loads numba.

            learner = CalendarLearner(table, classes, weights, self.vocabulary_)
            self.calendar_ = learner.learn(wants_cycles, self._learns_gaps)
        self.calendar_.check_schedule(store)
        timeline = Timeline.of(self.calendar_, store, table.ticks, self.vocabulary_)
        table = replace(table, timeline=timeline)
        working = table.in_working_time()
        if timeline is not None:
            self._watched_ = total_wait(working.centred_rows, weights)
        self._fit(working, classes, weights)
        if self.calendar_.shares is not None:
            from sktpp.process.calendar.refinement import refine_shares

            self.calendar_ = refine_shares(self.process_, table, classes, weights)

    def _learn_events(
        self, table: Table, labels: pd.Series | None, weights: FloatArray, is_warm: bool
    ) -> tuple[Table, IntArray]:
        """Learn the clock and the classes. Return the table on its timestamps, and its classes."""
        if is_warm:
            self._check_event_column(table.rows)
            resolution = self._tick_rule_.resolution_for(table.rows.store)
        else:
            resolution = Resolution.learn(table.rows)
        rows, lag = resolution.round(table.rows)
        vocabulary, classes = Vocabulary.learn(rows, labels, weights)
        n_events = float(vocabulary.counts.sum())
        self._watched_ = time_watched(rows, weights, resolution.step, n_events)
        unpaused = rows
        if rows.store.pauses is not None:
            ticks = Ticks(resolution.step, resolution.step, self._watched_ / n_events)
            timeline = Timeline(Calendar(), rows.store, ticks, vocabulary)
            unpaused = timeline.warp(rows)
            centred = timeline.warp(centred_in_ticks(rows, ticks))
            self._watched_ = time_watched(centred, weights, 0.0, n_events)
        if is_warm:
            vocabulary = self.vocabulary_.with_counts_of(vocabulary)
            classes = vocabulary.encode(rows, labels)
        else:
            rule = TickRule(resolution, self._watched_ / n_events)
            if self._learns_gaps:
                rule = rule.for_gaps(rows, self._fit_room(unpaused, rule.ticks(resolution.step)))
            self._set_tick_rule(rule)
            self._event_column_ = (rows.store.schema.event,)
        self._set_vocabulary(vocabulary)
        if not (is_warm and self._knows_openings_):
            self._knows_openings_ = suitability.sees_openings(rows, vocabulary, self._learns_gaps)
        ticks = self._tick_rule_.ticks(resolution.step)
        return replace(table, rows=rows, lag=lag, ticks=ticks), classes

    def _set_tick_rule(self, rule: TickRule) -> None:
        self._tick_rule_ = rule
        self.resolution_ = rule.resolution.step
        self.mean_gap_ = rule.mean_gap

    def _set_vocabulary(self, vocabulary: Vocabulary) -> None:
        self.vocabulary_ = vocabulary
        self.classes_ = vocabulary.classes.to_numpy()
        self.types_ = vocabulary.types.to_numpy()

    def _check_event_column(self, rows: Rows) -> None:
        if self._event_column_ is not None:
            suitability.check_event_column(
                rows.store, self._event_column_[0], self.vocabulary_.types
            )

    def _read_table(self, X: pd.DataFrame) -> Table:
        table = self._to_table(X, check_kind(read_rows(X), False, type(self).__name__))
        self._check_event_column(table.rows)
        suitability.check_finishes(table.rows, X.index, self.vocabulary_, self.endings_)
        if not self._knows_openings_:
            suitability.check_histories(table.rows, X.index)
        return table

    def predict(self, X: pd.DataFrame) -> Array:
        """Return the most probable type of each row's next event."""
        process = self.process_
        table = process.read(X)
        best = np.empty(len(table), np.intp)
        for rows, hazard in process.hazards(table):
            best[rows] = hazard.chances(process.vocabulary.counts).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: pd.DataFrame) -> FloatArray:
        """Return the chance of each of `classes_` coming next, given that an event happens."""
        process = self.process_
        table = process.read(X)
        result = allocate("predict_proba", len(table), len(self.classes_))
        for rows, hazard in process.hazards(table):
            result[rows] = hazard.chances(process.vocabulary.counts)
        return result

    def predict_time(self, X: pd.DataFrame, quantile: float | None = None) -> pd.Series:
        """Return the time of each row's next event, on the user's clock and under `X`'s index.

        This is the mean of its timestamp, or else a quantile, given that an event happens. Where
        none can, it is infinite or NaT.
        """
        process = self.process_
        table = process.read(X)
        waits = process.waits(table, quantile)
        times = table.to_user_times(slice(None), waits, on_ticks=quantile is not None)
        return pd.Series(times.array, index=X.index, name=table.rows.store.schema.time)

    def predict_marks(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return the marks of each row's next event, under the log's names and `X`'s index.

        A value is the mean, given that it is not missing. An attribute is the likeliest.
        """
        return predict_marks(self.process_, X)

    def survival(self, X: pd.DataFrame, waits: Any) -> FloatArray:
        """Return the chance of silence for `waits` after the cutoff, as ``(rows, waits)``.

        A wait includes the tick at its end. Here and in `intensity`, a two-dimensional `waits`
        gives each row its own.
        """
        process = self.process_
        return process.survival(*process.read_waits(X, waits))

    def intensity(self, X: pd.DataFrame, waits: Any) -> FloatArray:
        """Return each class's rate `waits` after the cutoff, as ``(rows, waits, classes)``.

        On a clock that ticks, waits count from where the row stands in its tick.
        """
        process = self.process_
        table, waits = process.read_waits(X, waits)
        result = allocate("intensity", *waits.shape, len(self.classes_))
        for rows, hazard in process.hazards(table, waits.shape[1]):
            result[rows] = table.to_user_rates(hazard.intensity(waits[rows]))
        return result

    def score_samples(
        self, X: pd.DataFrame, y: Any = None, *, resolution: Any = None
    ) -> FloatArray:
        """Return each row's log-likelihood. A sequence's rows sum to its log-likelihood.

        Parameters
        ----------
        X : DataFrame
            A table from `make_xy`.
        y : array-like of shape (n_rows,), optional
            As in `fit`.
        resolution : number or duration, optional
            Score each event as ``log(P(its tick, type) / resolution)`` on a clock of this step,
            or by its density if 0. The default is the model's `resolution_`.
        """
        return score_rows(self.process_, X, y, resolution)

    def score(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> float:
        """Return the log-likelihood per event, censored rows included in the sum.

        An event counts once, however many windows of a count table hold it.
        """
        return score_per_event(self.process_, X, y, sample_weight)

    def sample(
        self,
        X: pd.DataFrame,
        horizon: Any = None,
        n_samples: int = 1,
        random_state: Seed = None,
        *,
        max_events: int = MAX_EVENTS,
    ) -> pd.DataFrame:
        """Simulate `n_samples` continuations of each row, for `horizon` after its cutoff.

        `horizon` is one wait or date, one per row, or by default a count table's column.

        Returns
        -------
        records : DataFrame
            The row's sequence id, the time, the type and the marks, under the log's names.
            `continuation` numbers the paths, `row` is the label in `X`, and `sample` counts within
            it. `start` and `end` are the first and last time of the period, which ends early if
            `finished`. A path without events has one record with no time. To fit on the paths,
            pass ``sequence="continuation", start="start", end="end"`` to `make_xy`.
        """
        simulator = Simulator(self.process_, n_samples, max_events, is_stratified=False)
        return sample_records(simulator, X, horizon, random_state)

    def forecast(
        self,
        X: pd.DataFrame,
        horizon: Any = None,
        quantiles: Any = None,
        *,
        n_samples: int = 100,
        random_state: Seed = 0,
        max_events: int = MAX_EVENTS,
    ) -> pd.DataFrame:
        """Return the expected number of events within `horizon`, by class and in `total`.

        With `quantiles`, return those of the counts instead. The columns then have two levels,
        so that ``result[0.9]`` has the form of the mean. A Poisson process, and a Hawkes process
        with exponential kernels and no marks, give the mean exactly if nothing finishes.

        Parameters
        ----------
        X : DataFrame
            A table from `make_x` or `make_xy`.
        horizon : number, duration, date or one per row, optional
            How far past the cutoff, or until when, to count; by default a count table's column.
        quantiles : list of floats, optional
        n_samples : int, default=100
            Continuations per row.
        random_state : int, generator or None, default=0
        max_events : int, default=10,000
            The most events in one continuation. More raise a RuntimeError.
        """
        process = self.process_
        simulator = Simulator(process, n_samples, max_events)
        table, horizon = process.read_horizon(X, horizon)
        (NONE | list_of(PROBABILITY)).check("quantiles", quantiles)
        names = pd.Index([*self.classes_.tolist(), "total"], dtype=object)
        if not names.is_unique:
            raise ValueError("An event type is named 'total', like the sum's column. Rename it.")
        shape = (len(X), 1 if quantiles is None else len(quantiles), len(names))
        check_size("The forecast", shape, "Ask for fewer rows at a time.")
        exact = None
        if quantiles is None and process.endings is None and len(X):
            exact = process.dynamics.expected_counts(table, table.last_tick_within(horizon))
        if exact is not None:
            return pd.DataFrame(np.column_stack([exact, exact.sum(axis=1)]), X.index, names)
        stream = simulator.run(table, horizon, X.index, random_state)
        counts = count_events(stream, shape, n_samples, quantiles)
        if quantiles is not None:
            names = pd.MultiIndex.from_product([quantiles, names], names=["quantile", None])
        return pd.DataFrame(counts.reshape(len(X), len(names)), X.index, names)

    def predict_within(
        self,
        X: pd.DataFrame,
        horizon: Any = None,
        event: Any = None,
        *,
        n_samples: int = 1000,
        random_state: Seed = 0,
        max_events: int = MAX_EVENTS,
    ) -> FloatArray:
        """Return the chance of at least one `event`, a class or a list, within `horizon`.

        For any event, the default, this is exactly one minus `survival`. Otherwise it is simulated.
        """
        process = self.process_
        stop_at = self._read_event(event)
        simulator = Simulator(process, n_samples, max_events, stop_at=stop_at)
        table, horizon = process.read_horizon(X, horizon)
        if stop_at is None or stop_at.all():
            return 1 - process.survival(table, horizon[:, None])[:, 0]
        stream = simulator.run(table, horizon, X.index, random_state)
        return share_stopped(stream, len(X), n_samples, stop_at)

    def _read_event(self, event: Any) -> BoolArray | None:
        """Return which classes the argument `event` names."""
        if event is None:
            return None
        wanted = pd.Index(as_tuple(event), dtype=object)
        if not (len(wanted) and wanted.isin(self.classes_).all()):
            raise ValueError(f"Got event={event!r}. Choose from {preview(self.classes_, 20)}.")
        return self.vocabulary_.classes.isin(wanted)

    def _require_finishes(self) -> None:
        if self.endings_ is None or not self.endings_.by_type.any():
            raise ValueError(
                "The model has seen no sequence finish. Refit it on a table made with "
                "terminal=[<types>] or terminal=True."
            )

    def predict_remaining(
        self,
        X: pd.DataFrame,
        quantile: Any = None,
        *,
        event: Any = None,
        n_samples: int = 200,
        random_state: Seed = 0,
        max_events: int = MAX_EVENTS,
    ) -> FloatArray:
        """Return the wait until each row's sequence finishes: the mean, or a quantile.

        A list of quantiles gives a column each. With `event`, a class or a list, this is the wait
        until the first of those instead. Otherwise the model must have been fitted with `terminal`.
        The wait is conditional on its end coming, and infinite if that cannot come.

        A neural process with `shortcuts` learns the wait until the finish directly, so it may
        differ a little from what `sample` shows. All else is simulated: every path is made to go
        on, and weighted by the chance that it does.
        """
        process = self.process_
        stop_at = self._read_event(event)
        simulator = Simulator(process, n_samples, max_events, must_continue=True, stop_at=stop_at)
        table, horizon = process.read_horizon(X, np.inf)
        (NONE | PROBABILITY | list_of(PROBABILITY)).check("quantile", quantile)
        if stop_at is None:
            self._require_finishes()
        if stop_at is None and self.remaining_bins_ is not None:
            waits = predict_directly(process, self.remaining_bins_, table, quantile)
        else:
            stream = simulator.run(table, horizon, X.index, random_state)
            waits = wait_to_arrive(stream, len(X), n_samples, quantile, stop_at)
        waits = table.to_user_waits(waits)
        return waits if np.ndim(quantile) else waits[:, 0]

    def predict_path(
        self,
        X: pd.DataFrame,
        *,
        n_samples: int = 20,
        random_state: Seed = 0,
        max_events: int = MAX_EVENTS,
    ) -> pd.Series:
        """Return a tuple of each row's likeliest remaining types, the finishing one included.

        Of `n_samples` simulated paths, it is the one most like the others. That is the commonest
        where one dominates, and a typical one where hardly two are the same. It is empty if no
        finish can come. The model must have been fitted on a table with `terminal`.
        """
        from sktpp.process.paths import central_paths  # It loads numba.

        process = self.process_
        simulator = Simulator(process, n_samples, max_events, must_continue=True)
        table, horizon = process.read_horizon(X, np.inf)
        self._require_finishes()
        stream = simulator.run(table, horizon, X.index, random_state)
        paths = [
            tuple(self.classes_[each].tolist()) for each in central_paths(stream, len(X), n_samples)
        ]
        return pd.Series(paths, X.index, object, table.rows.store.schema.event)
