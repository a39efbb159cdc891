"""How well a fitted process explains a table: its likelihood, residuals and accuracy."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import unique_labels

from sktpp._utils.arrays import Array, FloatArray, IntArray, sum_by
from sktpp._utils.parameters import Seed, make_rng
from sktpp.history.checks import read_answered, read_weights
from sktpp.history.rows import CENSORED, Rows
from sktpp.history.table import read_rows
from sktpp.process.fitted import FittedProcess
from sktpp.process.labels import next_classes, read_labels
from sktpp.process.table import Table
from sktpp.process.vocabulary import UNSEEN


def score_rows(process: FittedProcess, X: pd.DataFrame, y: Any, resolution: Any) -> FloatArray:
    """Return each row's log-likelihood."""
    table, owners = read_waits(process, X, resolution, is_distinct=False)
    scores = _log_likelihoods(process, table, read_classes(process, table, X, y))
    return scores if isinstance(owners, slice) else sum_by(owners, scores, len(X))


def score_per_event(
    process: FittedProcess,
    X: pd.DataFrame,
    y: Any,
    sample_weight: Any,
    resolution: Any = None,
    *,
    with_types: bool = True,
) -> float:
    """Return the log-likelihood per event: of the times and types, or of the times alone."""
    table, owners = read_waits(process, X, resolution, is_distinct=True)
    classes = read_classes(process, table, X, y) if with_types else _any_class(table.rows)
    scores = _log_likelihoods(process, table, classes)
    weights = read_weights(sample_weight, X)[owners]
    return float(weights @ scores / (weights @ (table.rows.outcome >= 0) or 1))


def rescaled_gaps(
    process: FittedProcess, X: pd.DataFrame, random_state: Seed
) -> tuple[FloatArray, IntArray]:
    """Return each event's residual, by sequence and time, and the position of its row."""
    table, owners = read_waits(process, X, None, is_distinct=True)
    rows = table.rows
    exposures = np.empty((len(rows), 2))
    for positions, hazard, waits, classes in process.observe(table, _any_class(rows)):
        exposures[positions] = hazard.exposures(waits, classes)
    order = np.lexsort((rows.knows_tick, rows.cutoff, rows.stop, rows.sequence))
    silence, tick = exposures[order].T
    has_event = rows.outcome[order] >= 0
    # Each event gets a random place in its tick, as the hazard makes it likely.
    within = -np.log1p(make_rng(random_state).random(len(tick)) * np.expm1(-tick))
    events_before: IntArray = np.cumsum(has_event) - has_event
    gaps = sum_by(events_before, silence + within * has_event)[: has_event.sum()]
    return gaps, np.arange(len(X))[owners][order][has_event]


def read_waits(
    process: FittedProcess, X: pd.DataFrame, resolution: Any, is_distinct: bool
) -> tuple[Table, IntArray | slice]:
    """Return `Table.as_waits` of a table that is to be scored."""
    table = process.read(X, resolution)
    read_answered(X)
    return table.as_waits(is_distinct)


def read_classes(process: FittedProcess, table: Table, X: pd.DataFrame, y: Any) -> IntArray:
    """Return the class that each of those waits ends in."""
    return process.vocabulary.encode(table.rows, read_labels(y, X, read_rows(X)))


def _any_class(rows: Rows) -> IntArray:
    """Return the classes with which only the events' times are scored."""
    return np.where(rows.outcome >= 0, UNSEEN, CENSORED)


def _log_likelihoods(process: FittedProcess, table: Table, classes: IntArray) -> FloatArray:
    scores = np.log(table.to_user_rates(1.0)) * (table.rows.outcome >= 0)
    for rows, hazard, waits, own in process.observe(table, classes):
        scores[rows] += hazard.log_likelihood(waits, own)
    return scores


def share_correct(y: Array, predicted: Array, weights: FloatArray) -> float:
    """Return the accuracy. scikit-learn's would spend most of a score on sorting text labels."""
    unique_labels(y[:10], predicted[:10])  # Refuses text against numbers.
    return float(np.average(predicted == y, weights=weights))


def next_type_accuracy(model: Any, X: pd.DataFrame, y: Any, sample_weight: Any) -> float:
    """Return a fitted estimator's accuracy on the rows that end in an event."""
    read_answered(X)
    rows, classes = next_classes(X, y, model.vocabulary_)
    return share_correct(classes, model.predict(X.iloc[rows]), read_weights(sample_weight, X)[rows])
