"""Scoring a point process as a classifier of the next event's type."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import unique_labels

from sktpp._utils.arrays import Array, FloatArray
from sktpp.base.point_process import BasePointProcess
from sktpp.history.checks import read_answered, read_weights
from sktpp.process.labels import next_classes


def share_correct(y: Array, predicted: Array, weights: FloatArray | None = None) -> float:
    """Return the accuracy. scikit-learn's would spend most of a score on sorting text labels."""
    unique_labels(y[:10], predicted[:10])  # Refuses text against numbers.
    return float(np.average(predicted == y, weights=weights))


def next_type_accuracy(
    process: BasePointProcess, X: pd.DataFrame, y: Any, sample_weight: Any
) -> float:
    """Return the accuracy on the rows that end in an event; by default, against their types."""
    read_answered(X)
    rows, classes = next_classes(X, y, process.vocabulary_)
    weights = read_weights(sample_weight, X)[rows]
    return share_correct(classes, process.predict(X.iloc[rows]), weights)
