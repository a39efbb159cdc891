"""Estimators around estimators."""

from sktpp.meta.unwrapping import unwrap
from sktpp.meta.wrappers import NextEventClassifier, WaitingTimeRegressor

__all__ = ["NextEventClassifier", "WaitingTimeRegressor", "unwrap"]
