"""The base of transformers that change the histories and nothing else."""

from abc import ABC, abstractmethod
from typing import Any, Self

import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from sktpp.base import Rows, TableEstimator, atomic_fit
from sktpp.history.checks import require_rows
from sktpp.history.table import read_rows, with_rows


class HistoryTransformer(OneToOneFeatureMixin, TransformerMixin, TableEstimator, ABC):
    """A subclass implements `_fit` and `_transform`, on rows."""

    @abstractmethod
    def _fit(self, rows: Rows) -> None:
        """Learn from the training rows."""

    @abstractmethod
    def _transform(self, rows: Rows) -> Rows:
        """Return the same rows with other histories."""

    @atomic_fit
    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learn from the table; `y` is not used."""
        self._fit(require_rows(read_rows(X), "fit"))
        self._note_columns(X)
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return a table of the same rows, with changed histories."""
        check_is_fitted(self)
        return self._replace_histories(X, self._transform(read_rows(X)))

    def _replace_histories(self, X: pd.DataFrame, rows: Rows) -> pd.DataFrame:
        # set_output renames columns by position, so they must come in the order of the fit.
        if set(X.columns) != set(self.feature_names_in_):
            raise ValueError(
                f"X has the columns {list(X.columns)}, but {type(self).__name__} was fitted with "
                f"{list(self.feature_names_in_)}. Build both tables with the same static columns."
            )
        return with_rows(X, rows)[list(self.feature_names_in_)]
