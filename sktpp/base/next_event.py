"""Fitting, scoring and next-event prediction, written once on top of a model's hazard."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from sktpp._utils.arrays import Array
from sktpp._utils.limits import allocate, check_size
from sktpp._utils.parameters import NONE, PROBABILITY, Seed, make_rng
from sktpp.base.estimator import Table, TableModel, atomic_fit
from sktpp.history.checks import read_answered, read_weights
from sktpp.history.rows import CENSORED, Rows
from sktpp.history.table import in_order_of, read_rows
from sktpp.process import quadrature
from sktpp.process.endings import Endings
from sktpp.process.hazard import Hazard
from sktpp.process.labels import read_labels
from sktpp.process.resolution import Resolution
from sktpp.process.suitability import check_event_column, check_finishes, check_histories
from sktpp.process.ticks import Positions, Spans, Ticks, poisson_room, watched_stretches
from sktpp.process.vocabulary import UNSEEN, Vocabulary

_CHUNK = 2**20
"""How many rates are held at once."""


class NextEventProcess(TableModel, ABC):
    """The part of a point process that needs no simulation.

    Waits, rates and densities are in the unit of the table that is passed.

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
    """

    _predicts_series = False
    _learns_gaps: ClassVar[bool] = False
    """Whether the model describes the gaps that its training clock shows, as a `GapProcess`."""

    vocabulary_: Vocabulary
    endings_: Endings | None = None
    # These serve models from parameters, and those stored in formats 0 and 1.
    resolution_ = 0.0
    _resolution_: Resolution | None = None
    _event_column_: tuple[Any] | None = None
    _knows_openings_ = True

    @abstractmethod
    def _fit(self, table: Table, classes: Array, weights: Array) -> None:
        """Learn from rows sorted by sequence and time, their classes and positive weights."""

    @abstractmethod
    def _hazards(self, table: Table) -> Iterator[tuple[Array, Hazard]]:
        """Yield the positions of some of the sorted rows and their hazard, until all are done."""

    @abstractmethod
    def _learn_outcomes(self, table: Table, classes: Array, weights: Array) -> None:
        """Learn what simulation needs to know of an event besides its time and class."""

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
        rows = self._read_rows(X)
        table, weights, used = self._learn_table(X, rows, sample_weight)
        labels = read_labels(y, X, rows)
        labels = labels if labels is None or isinstance(used, slice) else labels.iloc[used]
        table, owners = table.as_waits(is_distinct=True)
        is_first = not hasattr(self, "vocabulary_")
        if is_first:
            resolution = Resolution.learn(table.rows)
            self.resolution_, self._resolution_ = resolution.step, resolution
            self._event_column_, self._knows_openings_ = (table.rows.store.schema.event,), False
        else:
            self._check_event_column(table.rows)
            resolution = self._resolution_for(table.rows)
        table = _round(table, resolution)
        rows, weights = table.rows, weights[owners]
        vocabulary, classes = Vocabulary.learn(rows, labels, weights)
        watched = _time_watched(rows, weights)
        if watched <= 0:
            raise ValueError(
                f"No time passes in the training rows: column {rows.store.schema.time!r} never "
                "changes within a sequence. Use a finer time column, or pass start and end."
            )
        ticks = Ticks(resolution.step, resolution.step, watched / vocabulary.counts.sum())
        if ticks.is_coarse:
            watched = _time_watched(watched_stretches(rows, ticks), weights)
        if is_first:
            self.mean_gap_ = watched / vocabulary.counts.sum()
            self._learn_ticks(rows)
        elif vocabulary.classes.isin(self.classes_).all():
            counts = self.vocabulary_.counts.copy()
            counts[self.vocabulary_.classes.get_indexer(vocabulary.classes)] = vocabulary.counts
            vocabulary = replace(self.vocabulary_, counts=counts)
            classes = vocabulary.encode(rows, labels)
        else:
            raise ValueError(
                f"warm_start cannot add classes: {list(vocabulary.classes)} are not all among "
                f"{list(self.classes_)}. Refit with warm_start=False, or make the event column "
                "categorical with every type among its categories."
            )
        self._set_vocabulary(vocabulary)
        self._watched_ = watched
        self._knows_openings_ = self._knows_openings_ or self._sees_openings(rows)
        table, order = replace(table, ticks=self._ticks(resolution.step)), rows.order()
        self._fit(table[order], classes[order], weights[order])
        self._learn_outcomes(table, classes, weights)
        return self

    def _learn_ticks(self, rows: Rows) -> None:
        """Learn what `_ticks` and `_room` need."""

    def _ticks(self, step: float) -> Ticks:
        """Return how the model reads a clock with this step."""
        return Ticks(step, step, self.mean_gap_)

    def _room(self, hazard: Hazard, n_tied: Array, ticks: Ticks) -> Array:
        """Return how much of a tick is left after the last of `n_tied` records in it."""
        if not ticks.is_coarse:
            return ticks.width / (n_tied + 1)  # As `poisson_room` has it for rare events.
        whole = np.full((len(n_tied), 1), ticks.width)
        rates = hazard.integral(np.zeros(whole.shape), whole)[:, 0] / ticks.width
        return poisson_room(rates, n_tied, ticks.width)

    def _sees_openings(self, rows: Rows) -> bool:
        """Return whether training on these rows tells the model how a sequence begins."""
        # A rate in continuous time holds from the outset, unless sequences open in their own way.
        has_opening_type = len(self.types_) > np.count_nonzero(self.vocabulary_.counts)
        if not (self._learns_gaps or has_opening_type) or np.any(rows.stop == rows.first):
            return True
        # Some rows of a table with `start` may be held out, and must still be scored.
        store = rows.store
        sequences = np.flatnonzero(np.diff(store.offsets))
        return bool(np.any(store.starts[sequences] < store.times[store.offsets[sequences]]))

    def _check_event_column(self, rows: Rows) -> None:
        if self._event_column_ is not None:
            check_event_column(rows.store, self._event_column_[0], self.vocabulary_.types)

    def _resolution_for(self, rows: Rows) -> Resolution:
        own = self._resolution_ or Resolution(self.resolution_)
        return own.for_table(rows.store, self.mean_gap_, self._learns_gaps)

    def _read_table(self, X: pd.DataFrame, resolution: Any = None) -> Table:
        """Check that `X` suits the model, and put it on the model's clock or on this one."""
        table = super()._read_table(X)
        rows, store = table.rows, table.rows.store
        self._check_event_column(rows)
        check_finishes(rows, X.index, self.vocabulary_, self.endings_)
        if not self._knows_openings_:
            check_histories(rows, X.index)
        if resolution is None:
            chosen = self._resolution_for(rows)
        else:
            step = (table.own_clock.with_resolution(resolution).step or 0.0) * table.factor
            chosen = Resolution.through(store.sample_times, store.clock, step)
        ticks = self._ticks(chosen.step)
        ticks = replace(ticks, width=0.0) if resolution is not None and not chosen.step else ticks
        return replace(_round(table, chosen), ticks=ticks)

    def _set_vocabulary(self, vocabulary: Vocabulary) -> None:
        self.vocabulary_ = vocabulary
        self.classes_ = vocabulary.classes.to_numpy()
        self.types_ = vocabulary.types.to_numpy()

    def predict(self, X: pd.DataFrame) -> Array:
        """Return the most probable type of each row's next event."""
        table = self._read_table(X)
        best = np.empty(len(table.rows), np.intp)
        for positions, chances in self._chances(table):
            best[positions] = chances.argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: pd.DataFrame) -> Array:
        """Return the chance of each of `classes_` coming next, given that an event happens."""
        table = self._read_table(X)
        result = allocate("predict_proba", len(table.rows), len(self.classes_))
        for positions, chances in self._chances(table):
            result[positions] = chances
        return result

    def predict_time(self, X: pd.DataFrame, quantile: float | None = None) -> pd.Series:
        """Return the time of each row's next event, on the user's clock and under `X`'s index.

        This is the mean of its timestamp, or else a quantile, given that an event happens. Where
        none can, it is infinite or NaT.
        """
        table = self._read_table(X)
        times = table.times_after(slice(None), self._waits(table, quantile), quantile is not None)
        return pd.Series(times.array, index=X.index, name=table.rows.store.schema.time)

    def survival(self, X: pd.DataFrame, waits: Any) -> Array:
        """Return the chance of silence for `waits` after the cutoff, as ``(rows, waits)``.

        A wait includes the tick at its end. Here and in `intensity`, a two-dimensional `waits`
        gives each row its own.
        """
        table, waits = self._read_waits(X, waits)
        return self._survival(table, waits)

    def _survival(self, table: Table, waits: Array) -> Array:
        result, waits = allocate("survival", *waits.shape), table.reach(waits)
        for positions, hazard, at in self._chunks(table, waits.shape[1]):
            start, width = np.broadcast_arrays(at.begin[:, None], at.through(waits[positions]))
            result[positions] = np.exp(-hazard.integral(start, width))
        return result

    def intensity(self, X: pd.DataFrame, waits: Any) -> Array:
        """Return each class's rate `waits` after the cutoff, as ``(rows, waits, classes)``.

        On a clock that ticks, waits count from where the row stands in its tick.
        """
        table, waits = self._read_waits(X, waits)
        result = allocate("intensity", *waits.shape, len(self.classes_))
        for positions, hazard, at in self._chunks(table, waits.shape[1]):
            result[positions] = hazard.rates(at.begin[:, None] + waits[positions]) * table.factor
        return result

    def score_samples(self, X: pd.DataFrame, y: Any = None, *, resolution: Any = None) -> Array:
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
        scores, _, owners = self._score_waits(X, y, resolution, is_typed=True, is_distinct=False)
        return scores if isinstance(owners, slice) else np.bincount(owners, scores, len(X))

    def score(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> float:
        """Return the log-likelihood per event, censored rows included in the sum.

        An event counts once, however many windows of a count table hold it.
        """
        return self._score(X, y, sample_weight, None, is_typed=True)

    def _score(
        self, X: pd.DataFrame, y: Any, sample_weight: Any, resolution: Any, is_typed: bool
    ) -> float:
        scores, has_event, owners = self._score_waits(X, y, resolution, is_typed, is_distinct=True)
        weights = read_weights(sample_weight, X)[owners]
        return float(weights @ scores / (weights @ has_event or 1))

    def _score_waits(
        self, X: pd.DataFrame, y: Any, resolution: Any, is_typed: bool, is_distinct: bool
    ) -> tuple[Array, Array, Array | slice]:
        """Return each wait's log-likelihood, whether it ends in an event, and its row."""
        table, owners = self._read_outcomes(X, resolution).as_waits(is_distinct)
        has_event = table.rows.outcome >= 0
        if is_typed:
            classes = self.vocabulary_.encode(table.rows, read_labels(y, X, read_rows(X)))
        else:
            classes = np.where(has_event, UNSEEN, CENSORED)
        scores = np.log(table.factor) * has_event
        for positions, hazard, spans in self._spans(table, classes):
            scores[positions] += hazard.log_likelihood(spans)
        return scores, has_event, owners

    def _rescaled_gaps(self, X: pd.DataFrame, random_state: Seed) -> tuple[Array, Array]:
        """Return each event's residual, by sequence and time, and the position of its row."""
        table, owners = self._read_outcomes(X, None).as_waits(is_distinct=True)
        rows, parts = table.rows, np.empty((len(table.rows), 2))
        classes = np.where(rows.outcome >= 0, UNSEEN, CENSORED)
        for positions, hazard, spans in self._spans(table, classes):
            parts[positions] = spans.integrals(hazard).T
        order = np.lexsort((rows.knows_tick, rows.cutoff, rows.stop, rows.sequence))
        (silence, tick), has_event = parts[order].T, rows.outcome[order] >= 0
        within = -np.log1p(make_rng(random_state).random(len(tick)) * np.expm1(-tick))
        events_before: Array = np.cumsum(has_event) - has_event
        gaps = np.bincount(events_before, silence + within * has_event)[: has_event.sum()]
        return gaps, np.arange(len(X))[owners][order][has_event]

    def _read_outcomes(self, X: pd.DataFrame, resolution: Any) -> Table:
        table = self._read_table(X, resolution)
        read_answered(X)
        return table

    def _spans(self, table: Table, classes: Array) -> Iterator[tuple[Array, Hazard, Spans]]:
        """Yield the positions of some rows of single waits, their hazard, and what they saw."""
        waits = table.rows.waits
        for positions, hazard, at in self._chunks(table, 5 if table.ticks.is_coarse else 2):
            yield positions, hazard, at.spans(waits[positions], classes[positions])

    def _predict_wait(self, X: pd.DataFrame, quantile: float | None) -> Array:
        """Return the mean or a quantile of the wait after the cutoff, in the table's unit."""
        table = self._read_table(X)
        return (self._waits(table, quantile) - table.lag) / table.factor

    def _waits(self, table: Table, quantile: float | None) -> Array:
        """Return the same from the rows' own cutoffs, in the model's unit."""
        (NONE | PROBABILITY).check("quantile", quantile)
        waits, ticks, scale = np.empty(len(table.rows)), table.ticks, self.mean_gap_
        for positions, hazard, at in self._chunks(table):
            if quantile is not None:
                waits[positions] = at.stamp(quadrature.quantiles(hazard, at.begin, scale, quantile))
            elif ticks.is_coarse:
                waits[positions] = hazard.mean_in_ticks(at.begin, at.rest, ticks.step, scale)
            else:
                means = hazard.moments(at.begin, scale, 0)[0] - at.rest + ticks.step / 2
                waits[positions] = np.maximum(means, 0)
        return waits

    def _chances(self, table: Table) -> Iterator[tuple[Array, Array]]:
        for positions, hazard, at in self._chunks(table):
            chances = hazard.moments(at.begin, self.mean_gap_, len(self.classes_))[1]
            chances[~chances.any(axis=1)] = self.vocabulary_.counts
            yield positions, chances / chances.sum(axis=1, keepdims=True)

    def _read_waits(self, X: pd.DataFrame, waits: Any) -> tuple[Table, Array]:
        table = self._read_table(X)
        waits = in_order_of(X, waits) if isinstance(waits, pd.DataFrame) else waits
        shape = np.shape(waits) if np.ndim(waits) == 2 else (1, -1)
        if shape[0] not in (1, len(X)):
            raise ValueError(f"waits has shape {shape}, but X has {len(X)} rows. Pass a flat list.")
        flat = np.ravel(waits) if np.ndim(waits) == 2 else waits
        waits = table.own_clock.to_waits(flat, "waits").reshape(shape) * table.factor
        waits = np.minimum(waits, quadrature.FOREVER * self.mean_gap_)
        return table, np.broadcast_to(waits, (len(X), waits.shape[1]))

    def _chunks(self, table: Table, n_times: int = 8) -> Iterator[tuple[Array, Hazard, Positions]]:
        """Yield the positions of some rows in the table, their hazard, and where they stand."""
        rows, ticks = table.rows, table.ticks
        if not len(rows):
            return
        check_size("One row's rates", (n_times, len(self.classes_)), "Ask for fewer waits.")
        table, places = table.sorted()
        at, n_tied = Positions.of(rows, ticks, 0.0), rows.n_tied if ticks.width else None
        size = max(1, _CHUNK // (max(n_times, 1) * max(len(self.classes_), 8)))
        for positions, hazard in self._hazards(table):
            for start in range(0, len(positions), size):
                part = places[positions[start : start + size]]
                piece = hazard if len(positions) <= size else hazard[start : start + size]
                if n_tied is None:
                    yield part, piece, at[part]
                else:
                    yield (
                        part,
                        piece,
                        replace(at[part], room=self._room(piece, n_tied[part], ticks)),
                    )


def _round(table: Table, resolution: Resolution) -> Table:
    rows, lag = resolution.round(table.rows)
    return replace(table, rows=rows, lag=lag)


def _time_watched(rows: Rows, weights: Array) -> float:
    return float(np.einsum("r,r", weights, rows.waits))
