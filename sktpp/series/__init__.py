"""Neural regressors for series measured at uneven times."""

from sktpp.series.estimators import AttentionLSTMRegressor, TimeAwareLSTMRegressor

__all__ = ["AttentionLSTMRegressor", "TimeAwareLSTMRegressor"]
