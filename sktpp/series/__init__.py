"""Neural regressors for series measured at uneven times."""

from sktpp.series.estimators import AttentionLSTMRegressor, TimeAwareLSTMRegressor
from sktpp.series.regressor import BaseNeuralRegressor

__all__ = ["AttentionLSTMRegressor", "BaseNeuralRegressor", "TimeAwareLSTMRegressor"]
