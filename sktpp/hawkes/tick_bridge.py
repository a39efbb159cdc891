"""Moving data and fitted models between tick and sktpp."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray
from sktpp.hawkes.estimators import HawkesExpEstimator
from sktpp.hawkes.parameters import split_by_decay


def records_from_tick(timestamps: Sequence[Any]) -> pd.DataFrame:
    """Turn tick's timestamps into records with the columns `sequence`, `time` and `event`.

    Parameters
    ----------
    timestamps : list of arrays, or list of such lists
        One array of times per type, for one realisation or for several. An empty realisation
        becomes one record without a time, as `make_xy` reads it given `start` and `end`.
    """
    is_nested = any(len(part) and np.ndim(part[0]) > 0 for part in timestamps)
    frames = []
    for sequence, arrays in enumerate(timestamps if is_nested else [timestamps]):
        times = np.concatenate(arrays, dtype=np.float64)
        events = np.repeat(np.arange(len(arrays)), [len(array) for array in arrays])
        frame = pd.DataFrame({"time": times, "event": events}).sort_values("time", kind="stable")
        if frame.empty:
            frame = frame.astype({"event": "Int64"}).reindex([0])
        frames.append(frame.assign(sequence=sequence))
    return pd.concat(frames, ignore_index=True)[["sequence", "time", "event"]]


def from_tick(model: Any, *, classes: Any = None, unit: Any = None) -> HawkesExpEstimator:
    """Convert one of tick's exponential learners or simulators to a fitted estimator.

    Parameters
    ----------
    model : HawkesExpKern, HawkesSumExpKern, SimuHawkesExpKernels or SimuHawkesSumExpKernels
        With constant baselines. A matrix of decays becomes a list of its distinct values.
    classes, unit
        As in `HawkesExpEstimator.from_parameters`.
    """
    adjacency = np.asarray(model.adjacency)
    decays: FloatArray = np.asarray(model.decays, np.float64)
    if adjacency.ndim == 3:
        adjacency = np.moveaxis(adjacency, -1, 0)
    elif decays.ndim == 2:
        adjacency, decays = split_by_decay(adjacency, decays)
    return HawkesExpEstimator.from_parameters(
        model.baseline, adjacency, decays.tolist(), classes=classes, unit=unit
    )


def to_tick(model: HawkesExpEstimator) -> Any:
    """Convert a fitted estimator to a fitted `HawkesExpKern`, or `HawkesSumExpKern` for a list.

    Node `i` is ``model.classes_[i]``. tick has no marks or covariates, so the model must have
    none. Needs the `tick` extra.
    """
    from tick.hawkes import HawkesExpKern, HawkesSumExpKern

    baseline, components, decays = model._plain_parameters()
    if model.covariates_.names or len(model.types_) > len(model.classes_):
        raise ValueError(
            "tick has no covariates, and no types that occur only in histories. Refit without "
            "static columns, and pass start to make_xy so that first events are predicted too."
        )
    options = {"penalty": "none", "max_iter": 1, "solver": "gd", "step": 1e-300}
    if np.ndim(model.decay_) == 0:
        learner = HawkesExpKern(decays[0], **options)
    else:
        learner = HawkesSumExpKern(decays, **options)
    # tick offers no way to set coefficients, so take a tiny step on dummy data and overwrite them.
    learner.fit([np.array([1.0, 2.0])] * len(baseline))
    learner.coeffs[:] = np.concatenate([baseline, np.moveaxis(components, 0, -1).ravel()])
    return learner
