"""The naive forecast of a series."""

import numpy as np

from sktpp._utils.arrays import FloatArray
from sktpp.base import BaseSeriesRegressor, Table


class LastValueRegressor(BaseSeriesRegressor):
    """Predicts that each column keeps its last known value.

    Attributes
    ----------
    means_ : ndarray of shape (n_targets,)
        Training means, which stand in where a history has no value.
    """

    def _fit(
        self, table: Table, horizon: FloatArray, targets: FloatArray, weights: FloatArray
    ) -> None:
        if np.any(self.sources_ < 0):
            raise ValueError(
                f"Column {np.argmin(self.sources_)} of y matches none of the table's values "
                f"{list(self.value_names_)}, so it has no last value. Pass y as make_xy returns "
                "it, and transform values in the log."
            )
        known = ~np.isnan(targets)
        self.means_ = weights @ np.nan_to_num(targets) / (weights @ known)

    def _predict(self, table: Table, horizon: FloatArray) -> FloatArray:
        store, latest = table.rows.store, table.rows.latest
        last = np.column_stack([store.last_values(latest, column) for column in self.sources_])
        return np.where(np.isnan(last), self.means_, last)
