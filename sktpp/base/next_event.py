"""Fitting, scoring and next-event prediction, written once on top of a model's hazard."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sktpp.base import quadrature
from sktpp.base.classes import NO_EVENT, UNSEEN, Vocabulary
from sktpp.base.estimator import Table, TableModel, atomic_fit, read_weights, require_outcomes
from sktpp.base.hazard import Hazard
from sktpp.base.outcomes import read_labels
from sktpp.base.ticks import Spans
from sktpp.history.runs import Array
from sktpp.history.table import read_rows
from sktpp.history.targets import count_events
from sktpp.limits import allocate, check_size
from sktpp.parameters import NONE, PROBABILITY, Seed, make_rng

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
    """

    _predicts_series = False
    vocabulary_: Vocabulary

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
        table, weights, used = self._learn_table(X, sample_weight)
        labels = None if y is None else read_labels(y, read_rows(X))
        labels = labels if labels is None or isinstance(used, slice) else labels.iloc[used]
        table, owners = table.as_waits()
        rows, weights = table.rows, weights[owners]
        vocabulary, classes = Vocabulary.learn(rows, labels, weights)
        watched = float(
            np.einsum("r,r", weights, rows.store.clock.between(rows.cutoff, rows.until))
        )
        if watched == 0:
            raise ValueError(
                f"No time passes in the training rows: column {rows.store.schema.time!r} never "
                "changes within a sequence. Use a finer time column, or pass start and end."
            )
        if not hasattr(self, "vocabulary_"):
            self.mean_gap_ = watched / vocabulary.counts.sum()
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
        order = rows.order()
        self._fit(table[order], classes[order], weights[order])
        self._learn_outcomes(table, classes, weights)
        return self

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

        This is the mean, or else a quantile, given that an event happens. Where none can, it is
        infinite or NaT.
        """
        table = self._read_table(X)
        times = table.own_clock.after(table.rows.cutoff, self._waits(table, quantile))
        return pd.Series(times.array, index=X.index, name=table.rows.store.schema.time)

    def survival(self, X: pd.DataFrame, waits: Any) -> Array:
        """Return the chance of silence for `waits` after the cutoff, as ``(rows, waits)``.

        Here and in `intensity`, a two-dimensional `waits` gives each row its own.
        """
        table, waits = self._read_waits(X, waits)
        result = allocate("survival", *waits.shape)
        for positions, hazard, elapsed in self._chunks(table, waits.shape[1]):
            start, width = np.broadcast_arrays(elapsed[:, None], waits[positions])
            result[positions] = np.exp(-hazard.integral(start, width))
        return result

    def intensity(self, X: pd.DataFrame, waits: Any) -> Array:
        """Return each class's rate `waits` after the cutoff, as ``(rows, waits, classes)``."""
        table, waits = self._read_waits(X, waits)
        result = allocate("intensity", *waits.shape, len(self.classes_))
        for positions, hazard, elapsed in self._chunks(table, waits.shape[1]):
            result[positions] = hazard.rates(elapsed[:, None] + waits[positions]) * table.factor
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
            Score each gap as ``log(P(gap in its tick, type) / resolution)``, or by its density
            if 0. The default is the model's `resolution_`, and 0 for a model that has none.
            Give all models the same one to compare them on a coarse clock.
        """
        return self._score_rows(X, y, resolution, is_typed=True)

    def _score_rows(self, X: pd.DataFrame, y: Any, resolution: Any, is_typed: bool) -> Array:
        table, owners, spans = self._read_spans(X, y, resolution, is_typed)
        scores = np.log(table.factor) * spans.has_event
        for positions, hazard, _ in self._chunks(table, 1 + spans.n_pieces):
            scores[positions] += hazard.log_likelihood(spans[positions])
        return scores if isinstance(owners, slice) else np.bincount(owners, scores)

    def _rescaled_gaps(self, X: pd.DataFrame, random_state: Seed) -> Array:
        table, _, spans = self._read_spans(X, None, None, is_typed=False)
        starts, widths = (
            np.column_stack([spans.begin, spans.low]),
            np.column_stack([spans.silence, spans.width]),
        )
        parts = np.empty(starts.shape)
        for positions, hazard, _ in self._chunks(table, 2):
            parts[positions] = hazard.integral(starts[positions], widths[positions])
        rows = table.rows
        order = np.lexsort((rows.cutoff, rows.stop, rows.sequence))
        (silence, tick), has_event = parts[order].T, spans.has_event[order]
        within = -np.log1p(make_rng(random_state).random(len(tick)) * np.expm1(-tick))
        events_before = np.cumsum(has_event) - has_event
        return np.bincount(events_before, silence + within * has_event)[: has_event.sum()]

    def _read_spans(
        self, X: pd.DataFrame, y: Any, resolution: Any, is_typed: bool
    ) -> tuple[Table, Array | slice, Spans]:
        """Return the table as single waits, the row that each is of, and what each observed."""
        table = self._read_table(X)
        require_outcomes(table.rows, "score")
        own, (table, owners) = table.own_rows, table.as_waits()
        if is_typed:
            classes = self.vocabulary_.encode(table.rows, read_labels(y, own))
        else:
            classes = np.where(table.rows.outcome < 0, NO_EVENT, UNSEEN)
        step = getattr(self, "resolution_", 0.0)
        if resolution is not None:
            step = table.own_clock.to_waits(resolution, "resolution").item() * table.factor
        return table, owners, Spans.of(table.rows, classes, step, self.mean_gap_)

    def score(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> float:
        """Return the log-likelihood per event, censored rows included in the sum."""
        scores = self.score_samples(X, y)
        weights = read_weights(sample_weight, len(scores))
        n_events = weights @ count_events(read_rows(X))
        return float(weights @ scores / (n_events or 1))

    def _predict_wait(self, X: pd.DataFrame, quantile: float | None) -> Array:
        """Return the mean or a quantile of the wait after the cutoff, in the table's unit."""
        return self._waits(self._read_table(X), quantile)

    def _waits(self, table: Table, quantile: float | None) -> Array:
        (NONE | PROBABILITY).check("quantile", quantile)
        waits = np.empty(len(table.rows))
        for positions, hazard, elapsed in self._chunks(table):
            if quantile is None:
                waits[positions] = hazard.moments(elapsed, self.mean_gap_, 0)[0]
            else:
                waits[positions] = quadrature.quantiles(hazard, elapsed, self.mean_gap_, quantile)
        return waits / table.factor

    def _chances(self, table: Table) -> Iterator[tuple[Array, Array]]:
        for positions, hazard, elapsed in self._chunks(table):
            chances = hazard.moments(elapsed, self.mean_gap_, len(self.classes_))[1]
            chances[~chances.any(axis=1)] = self.vocabulary_.counts
            yield positions, chances / chances.sum(axis=1, keepdims=True)

    def _read_waits(self, X: pd.DataFrame, waits: Any) -> tuple[Table, Array]:
        table = self._read_table(X)
        shape = np.shape(waits) if np.ndim(waits) == 2 else (1, -1)
        if shape[0] not in (1, len(X)):
            raise ValueError(f"waits has shape {shape}, but X has {len(X)} rows. Pass a flat list.")
        flat = np.ravel(waits) if np.ndim(waits) == 2 else waits
        waits = table.own_clock.to_waits(flat, "waits").reshape(shape) * table.factor
        waits = np.minimum(waits, quadrature.FOREVER * self.mean_gap_)
        return table, np.broadcast_to(waits, (len(X), waits.shape[1]))

    def _chunks(self, table: Table, n_times: int = 8) -> Iterator[tuple[Array, Hazard, Array]]:
        """Yield row positions, their hazard, and their time since the last record."""
        rows = table.rows
        if not len(rows):
            return
        check_size("One row's rates", (n_times, len(self.classes_)), "Ask for fewer waits.")
        table, places = table.sorted()
        elapsed = rows.store.clock.between(rows.origin, rows.cutoff)
        size = max(1, _CHUNK // (max(n_times, 1) * max(len(self.classes_), 8)))
        for positions, hazard in self._hazards(table):
            for start in range(0, len(positions), size):
                part = places[positions[start : start + size]]
                piece = hazard if len(positions) <= size else hazard[start : start + size]
                yield part, piece, elapsed[part]
