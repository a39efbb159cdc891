"""Small logs, and every public estimator in a quick configuration."""

import inspect

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone

import sktpp
from examples.plot_10_own_model import OmoriEstimator
from sktpp import make_xy, unwrap
from sktpp.base import BasePointProcess, BaseSeriesRegressor
from sktpp.datasets import make_hawkes
from sktpp.meta.wrappers import ProcessWrapper
from sktpp.neural import BaseNeuralProcess
from sktpp.series import BaseNeuralRegressor

NEURAL = BaseNeuralProcess | BaseNeuralRegressor
ORIGIN = pd.Timestamp("2024-03-01")
QUICK = {
    "n_members": 1,
    "max_epochs": 2,
    "hidden_size": 8,
    "n_estimators": 10,
    "random_state": 0,
    "window": 6,
}
VARIANTS = {
    "HawkesExpEstimator": [{"decay": [0.5, 3.0]}],
    "GapMixtureEstimator": [{"n_members": 2}],
    "VNTPPEstimator": [{"decay": "linear", "max_history": 6, "n_members": 2}],
    "AttentionLSTMRegressor": [{"attention": "multihead"}],
    "TimeAwareLSTMRegressor": [{"attention": True}],
}


def quick(cls, **params):
    accepted = inspect.signature(cls).parameters
    defaults = {name: value for name, value in QUICK.items() if name in accepted}
    if "estimator" in accepted:
        defaults["estimator"] = sktpp.MarkovRenewalEstimator()
    if issubclass(cls, NEURAL):
        defaults["device"] = "cpu"
    return cls(**{**defaults, **params})


def _discover():
    """Find the estimators among the package's public names, and add the gallery's own."""
    for cls in [*(getattr(sktpp, name) for name in sktpp.__all__), OmoriEstimator]:
        name = cls.__name__
        if inspect.isclass(cls) and issubclass(cls, BaseEstimator):
            for params in [{}, *VARIANTS.get(name, [])]:
                yield "-".join([name, *params]), quick(cls, **params)


ESTIMATORS = dict(_discover())


def each(kind=BaseEstimator, where=lambda estimator: True):
    """Run a test on a fresh copy of every estimator of a kind."""
    names = [name for name, one in ESTIMATORS.items() if isinstance(one, kind) and where(one)]
    assert names

    def decorate(test):
        return pytest.mark.parametrize("estimator", names, indirect=True)(test)

    return decorate


def is_for_events(estimator):
    return isinstance(estimator, BasePointProcess | ProcessWrapper)


def is_predictor(estimator):
    return isinstance(estimator, BasePointProcess | ProcessWrapper | BaseSeriesRegressor)


def event_log(n_sequences=24, seed=0):
    """Three types over 12 days, on a clock of microseconds."""
    adjacency = [[0.3, 0.1, 0], [0.3, 0.2, 0], [0, 0.3, 0.1]]
    log = make_hawkes([0.4, 0.2, 0.1], adjacency, 2.0, 12, n_sequences, seed).dropna()
    return pd.DataFrame(
        {
            "case": log["sequence"],
            "when": ORIGIN + pd.to_timedelta(log["time"], "D").dt.round("us"),
            "what": np.array(["a", "b", "c"])[log["event"].astype(int)],
        }
    )


def series_log(n_sequences=4, length=40, seed=0):
    """Two noisy waves of different scales, at uneven times."""
    rng = np.random.default_rng(seed)
    days = rng.integers(1, 4, (n_sequences, length)).cumsum(axis=1).ravel()
    return pd.DataFrame(
        {
            "case": np.repeat(np.arange(n_sequences), length),
            "when": ORIGIN + pd.to_timedelta(days, "D"),
            "u": np.sin(days / 5) + rng.normal(0, 0.1, len(days)),
            "v": 1000 + 100 * np.cos(days / 7) + rng.normal(0, 10, len(days)),
        }
    )


def log_for(estimator):
    return event_log() if is_for_events(estimator) else series_log()


def table_for(estimator, log=None, **options):
    """Build the kind of table that an estimator takes."""
    log = log_for(estimator) if log is None else log
    columns = {"sequence": "case", "time": "when"}
    if is_for_events(estimator):
        target = "gap" if isinstance(estimator, sktpp.WaitingTimeRegressor) else "event"
        columns.update(event="what", target=target, end=ORIGIN + pd.Timedelta(days=12))
    else:
        columns.update(values=["u", "v"])
    return make_xy(log, **{**columns, **options})


def fitted(estimator, X, y=None, **params):
    return clone(estimator).set_params(**params).fit(X, y)


def trained(estimator, X, y=None):
    """Fit for long enough that the history matters."""
    if isinstance(estimator, NEURAL):
        estimator.set_params(max_epochs=10, learning_rate=0.02, validation_fraction=0)
    return estimator.fit(X, y)


def answers(model, X):
    """Return all that a fitted estimator says of each row, as a matrix."""
    if hasattr(model, "best_estimator_") or hasattr(model, "steps"):
        model, X = unwrap(model).process_and_table(X)
    if is_for_events(model):
        process = unwrap(model)
        times, cutoffs = process.predict_time(X), X["cutoff"]
        if getattr(times.dtype, "tz", None):
            times, cutoffs = times.dt.tz_localize(None), cutoffs.dt.tz_localize(None)
        waits = (times - cutoffs).to_numpy()
        waits = waits / np.timedelta64(1, "D") if waits.dtype.kind == "m" else waits
        return np.column_stack([process.predict_proba(X), waits])
    if is_predictor(model):
        return np.asarray(model.predict(X))
    result = model.transform(X)
    if "history" not in result:
        return result.to_numpy()
    frames = (cell.to_frame()[["u", "v"]] for cell in result["history"])
    return np.array([[len(frame), *frame.sum(), *frame.count()] for frame in frames])


def hawkes_log_likelihood(times, types, start, end, baseline, adjacency, decay, strengths=None):
    """The textbook formula, by brute force. Records before `start` only excite."""
    times, types = np.asarray(times, float), np.asarray(types, int)
    baseline, adjacency = np.atleast_1d(baseline), np.atleast_2d(adjacency)
    strengths = np.ones(len(times)) if strengths is None else np.asarray(strengths)
    lags = times[:, None] - times
    kernels = np.where(lags > 0, decay * np.exp(-decay * np.maximum(lags, 0)), 0)
    rates = baseline[types] + (adjacency[types][:, types] * kernels) @ strengths
    masses = np.exp(-decay * np.maximum(start - times, 0)) - np.exp(-decay * (end - times))
    integral = baseline.sum() * (end - start) + (adjacency.sum(axis=0)[types] * strengths) @ masses
    return np.log(rates[times >= start]).sum() - integral


def has_own_fit(estimator):
    """Slow tests leave out the classifier, whose fit and process are those of `VNTPPEstimator`."""
    return not isinstance(estimator, sktpp.VNTPPClassifier)
