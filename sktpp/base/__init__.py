"""What the author of a model subclasses, and the types that its hooks take and return."""

from sktpp.base.point_process import BasePointProcess
from sktpp.base.series import BaseSeriesRegressor
from sktpp.process.hazard import Hazard

__all__ = ["BasePointProcess", "BaseSeriesRegressor", "Hazard"]
