"""scikit-learn estimators for event logs and irregular time series."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sktpp.history import last_records, make_x, make_xy

if TYPE_CHECKING:
    from sktpp._utils.cluster import dask_backend
    from sktpp.baselines import LastValueRegressor, MarkovRenewalEstimator, PoissonEstimator
    from sktpp.hawkes import HawkesExpEstimator, HawkesGaussianEstimator
    from sktpp.meta import NextEventClassifier, WaitingTimeRegressor, unwrap
    from sktpp.model_selection import SequenceKFold, TemporalSplit
    from sktpp.neural import (
        GapMixtureEstimator,
        SAHPEstimator,
        THPEstimator,
        VNTPPClassifier,
        VNTPPEstimator,
    )
    from sktpp.preprocessing import (
        GridResampler,
        HistoryFeaturizer,
        IrregularResampler,
        IsolationForestFilter,
    )
    from sktpp.series import AttentionLSTMRegressor, TimeAwareLSTMRegressor

__version__ = "0.2.0"

# Each name is imported on first use, so that nobody waits for torch or numba without need.
_HOMES = {
    "AttentionLSTMRegressor": "series",
    "GapMixtureEstimator": "neural",
    "GridResampler": "preprocessing",
    "HawkesExpEstimator": "hawkes",
    "HawkesGaussianEstimator": "hawkes",
    "HistoryFeaturizer": "preprocessing",
    "IrregularResampler": "preprocessing",
    "IsolationForestFilter": "preprocessing",
    "LastValueRegressor": "baselines",
    "MarkovRenewalEstimator": "baselines",
    "NextEventClassifier": "meta",
    "PoissonEstimator": "baselines",
    "SAHPEstimator": "neural",
    "SequenceKFold": "model_selection",
    "THPEstimator": "neural",
    "TemporalSplit": "model_selection",
    "TimeAwareLSTMRegressor": "series",
    "VNTPPClassifier": "neural",
    "VNTPPEstimator": "neural",
    "WaitingTimeRegressor": "meta",
    "dask_backend": "_utils.cluster",
    "unwrap": "meta",
}
_MODULES = ("datasets", "metrics", "plot")

__all__ = ["last_records", "make_x", "make_xy", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"sktpp.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'sktpp' has no attribute {name!r}")
    return getattr(import_module(f"sktpp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_MODULES})
