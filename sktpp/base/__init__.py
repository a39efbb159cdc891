"""Base classes of point processes and series regressors, and what is written once on them."""

from sktpp.base.faces import NextEventClassifier, WaitingTimeRegressor
from sktpp.base.hazard import Hazard
from sktpp.base.point_process import BasePointProcess
from sktpp.base.series import BaseSeriesRegressor
from sktpp.base.unwrapping import unwrap

__all__ = [
    "BasePointProcess",
    "BaseSeriesRegressor",
    "Hazard",
    "NextEventClassifier",
    "WaitingTimeRegressor",
    "unwrap",
]
