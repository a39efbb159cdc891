"""Scoring a point process as a classifier."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_is_fitted

from sktpp._utils.arrays import Array
from sktpp.history.checks import read_answered, read_weights
from sktpp.process.labels import next_classes


def share_correct(y: Array, predicted: Array, weights: Array | None = None) -> float:
    """Return the accuracy. scikit-learn's would spend most of a score on sorting text labels."""
    unique_labels(y[:10], predicted[:10])  # Refuses text against numbers.
    return float(np.average(predicted == y, weights=weights))


class OptionalTarget:
    """The table carries its outcomes, so `y` is not required."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.target_tags.required = False
        return tags


class NextEventMixin(OptionalTarget, ClassifierMixin):
    """Scores by accuracy."""

    def score(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that end in an event; by default, against their types."""
        check_is_fitted(self)
        read_answered(X)
        process: Any = getattr(self, "estimator_", self)
        rows, classes = next_classes(X, y, process.vocabulary_)
        weights = read_weights(sample_weight, X)[rows]
        return share_correct(classes, self.predict(X.iloc[rows]), weights)
