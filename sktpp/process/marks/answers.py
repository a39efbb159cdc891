"""What a fitted process says of the next event's marks, and how likely it finds the true ones."""

from typing import Any

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray, IntArray, slices, sum_by
from sktpp._utils.messages import preview
from sktpp.history.checks import read_weights
from sktpp.process.fitted import FittedProcess
from sktpp.process.marks.history import MarkHistory
from sktpp.process.marks.model import Marks, Tilts
from sktpp.process.outlook import Outlook
from sktpp.process.scoring import read_classes, read_waits

_RARE_CLASS = 1e-4
"""A class that is less likely than this share of the likeliest is left out of a prediction."""
_ROWS_AT_ONCE = 256
"""Each row takes a few hundred numbers for each of its classes."""


def _require_marks(process: FittedProcess) -> Marks:
    if not len(process.marks):
        raise ValueError(
            "The model was fitted without marks. Name them in make_xy's values=[...] or "
            "attributes=[...], with target='event', and refit."
        )
    return process.marks


def _tilts(outlook: Outlook | None, rows: IntArray, classes: IntArray) -> Tilts:
    return None if outlook is None else outlook[rows].mark_tilts(classes)


def predict_marks(process: FittedProcess, X: pd.DataFrame) -> pd.DataFrame:
    """Return the frame that `BasePointProcess.predict_marks` describes."""
    marks = _require_marks(process)
    table = process.read(X)
    histories = marks.histories(table.rows, process.vocabulary)
    means = np.empty((len(X), len(marks.amounts)))
    codes = np.empty((len(X), len(marks.attributes)), np.int32)
    for rows, hazard in process.hazards(table):
        chances = hazard.chances(process.vocabulary.counts)
        for chunk in slices(len(rows), _ROWS_AT_ONCE):
            own = chances[chunk]
            owners, classes = np.nonzero(own >= _RARE_CLASS * own.max(axis=1, keepdims=True))
            tilts = _tilts(hazard.hazard.outlook, chunk.start + owners, classes)
            found = _over_classes(marks, histories[rows[chunk]], owners, classes, own, tilts)
            means[rows[chunk]], codes[rows[chunk]] = found
    return pd.DataFrame(marks.to_columns(table.rows.store, means, codes)).set_axis(X.index)


def _over_classes(
    marks: Marks,
    histories: MarkHistory,
    owners: IntArray,
    classes: IntArray,
    chances: FloatArray,
    tilts: Tilts,
) -> tuple[FloatArray, IntArray]:
    """Return the rows' mean values and likeliest codes, from pairs of a row and a class."""
    weights = chances[owners, classes]
    history = histories[owners]
    of_amounts, of_attributes = marks.chances(classes, history, tilts)
    means = np.full((len(chances), len(marks.amounts)), np.nan)
    for column, amount in enumerate(marks.amounts):
        moments = amount.moments(classes, *history.of_amount(column), of_amounts[column])
        totals, known = (sum_by(owners, weights * each) for each in moments)
        np.divide(totals, known, out=means[:, column], where=known > 0)
    codes = np.empty((len(chances), len(marks.attributes)), np.int32)
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    for column, attribute in enumerate(marks.attributes):
        mixed = np.add.reduceat(of_attributes[column] * weights[:, None], firsts)
        codes[:, column] = attribute.likeliest(mixed, histories.recent[:, column])
    return means, codes


def score_marks(process: FittedProcess, X: pd.DataFrame, y: Any, sample_weight: Any) -> float:
    """Return the log-likelihood per event of the marks, given the events' classes.

    An event whose class training did not have is scored as one of the commonest.
    """
    marks = _require_marks(process)
    table, owners = read_waits(process, X, None, is_distinct=True)
    found = table.rows.store.schema.columns
    if lacking := [name for name in marks.names if name not in found]:
        raise ValueError(
            f"X lacks the marks {preview(lacking, 10)}, so they cannot be scored. Build it with "
            "the values and attributes of training."
        )
    classes = read_classes(process, table, X, y)
    events = np.flatnonzero(table.rows.outcome >= 0)
    classes = np.where(classes < 0, process.vocabulary.counts.argmax(), classes)[events]
    table, weights = table[events], read_weights(sample_weight, X)[owners][events]
    histories = marks.histories(table.rows, process.vocabulary)
    total = 0.0
    for rows, hazard in process.hazards(table):
        for chunk in slices(len(rows), 8 * _ROWS_AT_ONCE):
            some = rows[chunk]
            tilts = _tilts(hazard.hazard.outlook, np.arange(len(rows))[chunk], classes[some])
            scores = marks.log_likelihood(table.rows[some], classes[some], histories[some], tilts)
            total += float(weights[some] @ scores)
    return float(total / (weights.sum() or 1))
