"""A `y` of text with censored rows, which explains itself to tools that cannot take it."""

from typing import Any, SupportsIndex

import numpy as np
import pandas as pd

from sktpp._utils.arrays import Array


class _Censored(float):
    """NaN, with a message for whoever sorts it among text."""

    def __lt__(self, other: Any) -> bool:
        if not isinstance(other, str):
            return False
        raise CensoredLabelsError(
            "y is missing on its censored rows, which this tool cannot take. Pass "
            "cv=sktpp.SequenceKFold() and a scorer from sktpp.metrics.scorer, which can; or drop "
            "those rows with X[y.notna()], y[y.notna()]."
        )

    __gt__ = __lt__


class CensoredLabelsError(ValueError, TypeError):
    """Censored text labels were sorted. Callers expect a TypeError of an impossible comparison."""


class _CensoredLabels(pd.Series):
    """scikit-learn sorts `y` before any estimator sees it, so only `y` can name the cause."""

    @property
    def _constructor(self) -> Any:
        return lambda *args, **kwargs: explain_censoring(pd.Series(*args, **kwargs))

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        labels = super().__array__(*args, **kwargs)
        if labels.dtype != object:
            return labels
        return np.where(self.isna(), np.array(_Censored("nan"), object), labels)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return pd.Series, (self.array, self.index, self.dtype, self.name)


def explain_censoring(y: pd.Series) -> pd.Series:
    """Turn a new Series into one that names the cause if its missing text labels get sorted."""
    if y.dtype.kind in "OU" and y.hasnans:
        y.__class__ = _CensoredLabels
    return y
