"""Hawkes processes: events that make later events more likely."""

from sktpp.hawkes.estimators import HawkesExpEstimator, HawkesGaussianEstimator
from sktpp.hawkes.tick_bridge import from_tick, records_from_tick, to_tick

__all__ = [
    "HawkesExpEstimator",
    "HawkesGaussianEstimator",
    "from_tick",
    "records_from_tick",
    "to_tick",
]
