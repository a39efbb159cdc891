"""Displays, as in scikit-learn. They need matplotlib, which the `plot` extra installs."""

from sktpp.plot.calendar import CalendarDisplay
from sktpp.plot.events import (
    EventRasterDisplay,
    ForecastDisplay,
    IntensityDisplay,
    ResidualDisplay,
    SurvivalDisplay,
)
from sktpp.plot.models import (
    AdjacencyDisplay,
    KernelDisplay,
    LatentSpaceDisplay,
    TrainingCurveDisplay,
)
from sktpp.plot.series import AttentionDisplay, OutlierDisplay

__all__ = [
    "AdjacencyDisplay",
    "AttentionDisplay",
    "CalendarDisplay",
    "EventRasterDisplay",
    "ForecastDisplay",
    "IntensityDisplay",
    "KernelDisplay",
    "LatentSpaceDisplay",
    "OutlierDisplay",
    "ResidualDisplay",
    "SurvivalDisplay",
    "TrainingCurveDisplay",
]
