"""What the author of a model subclasses, and the types that its hooks take and return."""

from sktpp.base.estimator import TableEstimator, atomic_fit
from sktpp.base.point_process import BasePointProcess
from sktpp.base.series import BaseSeriesRegressor
from sktpp.history.rows import Rows
from sktpp.process.events import Events
from sktpp.process.fitted import FittedProcess
from sktpp.process.hazard import Hazard, State
from sktpp.process.table import Table
from sktpp.process.ticks import Ticks
from sktpp.process.time_map import Spans

__all__ = [
    "BasePointProcess",
    "BaseSeriesRegressor",
    "Events",
    "FittedProcess",
    "Hazard",
    "Rows",
    "Spans",
    "State",
    "Table",
    "TableEstimator",
    "Ticks",
    "atomic_fit",
]
