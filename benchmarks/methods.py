"""Every public method of every estimator: alone, and behind a pipeline, a search and `unwrap`."""

import inspect
import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import report, run_sections, timed
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import sktpp
from sktpp import make_x, make_xy, unwrap
from sktpp.base import BasePointProcess
from sktpp.meta.wrappers import ProcessWrapper

ORIGIN = pd.Timestamp("2021-03-01", tz="America/Chicago")
ARGUMENTS = {"waits": [0.1, 1, 7], "horizon": 0.25, "n_samples": 10, "event": "step 1"}
PLUMBING = ("set_", "get_", "from_")
SIMULATING = ("sample", "forecast", "predict_within", "predict_remaining")


def make_log(size):
    """Cases of very uneven length, with text ids, a zoned clock of minutes and missing values."""
    rng = np.random.default_rng(1)
    cases = np.repeat(np.arange(size), rng.zipf(1.7, size).clip(4, max(size // 200, 12)))[:size]
    gaps = pd.Series(rng.lognormal(3, 1.5, size) // 1).groupby(cases).cumsum()
    steps = np.where(np.diff(cases, append=-1) != 0, 0, rng.zipf(1.5, size) % 11 + 1)
    log = pd.DataFrame(
        {
            "case": "case-" + pd.Series(cases).astype(str),
            "when": ORIGIN + pd.to_timedelta(gaps + rng.integers(10**5, size=size)[cases], "min"),
            "what": "step " + pd.Series(steps).astype(str),
            "load": np.where(rng.random(size) < 0.1, np.nan, rng.gamma(2, size=size) + cases % 7),
            "heat": np.sin(gaps / 900) + rng.normal(0, 0.1, size),
        }
    )
    return log.sort_values("when", kind="stable", ignore_index=True)


def estimators(names):
    for name in names.split(",") if names else sktpp.__all__:
        cls = getattr(sktpp, name)
        if inspect.isclass(cls) and issubclass(cls, BaseEstimator):
            wanted = {
                "estimator": sktpp.MarkovRenewalEstimator(),
                "max_epochs": 1,
                "quantiles": [0.1, 0.9],
                "random_state": 0,
            }
            yield cls(
                **{key: wanted[key] for key in inspect.signature(cls).parameters & wanted.keys()}
            )


def tables(model, log):
    """Return the training table, and one row for each of up to 1,000 open cases."""
    columns = {"sequence": "case", "time": "when"}
    if not isinstance(model, BasePointProcess | ProcessWrapper):
        return *make_xy(log, **columns, values=["load", "heat"]), None
    columns.update(event="what", terminal=["step 0"])
    target = "gap" if isinstance(model, sktpp.WaitingTimeRegressor) else "event"
    live = make_x(log[log["what"] != "step 0"], **columns)[:1000]
    return *make_xy(log, **columns, target=target), live


def calls(model, X, y, live):
    """Yield the name and the arguments of each public method that takes a table."""
    for name, function in inspect.getmembers(type(model), inspect.isfunction):
        parameters = inspect.signature(function).parameters
        if "X" in parameters and not name.startswith(("_", "fit", *PLUMBING)):
            if name == "attention_weights" and not model.attention:
                continue
            known = {**ARGUMENTS, "X": live if name in SIMULATING else X}
            known |= {"y": y} if name == "score" else {}
            yield name, {key: known[key] for key in parameters if key in known}
    if hasattr(model, "kernels"):
        yield "kernels", {"lags": np.linspace(0, 1, 100)}


def time_all(model, log, rows):
    """Return each method's milliseconds alone and, if it is quick, through each interface."""
    X, y, live = tables(model, log)
    clock = partial(timed, budget=0.05, most=5)
    warm = clone(model).fit(X[:90], y[:90])
    costs = {"fit": {"alone": clock(partial(model.fit, X, y))[0]}}
    X, y = X[:rows], y[:rows]
    few = np.arange(min(len(X), 90))
    pipeline = make_pipeline("passthrough", model)
    search = GridSearchCV(make_pipeline("passthrough", warm), {}, cv=[(few, few)])
    search.set_params(scoring=lambda *_: 0).fit(X[:90], y[:90]).best_estimator_ = pipeline
    faces = {"alone": model, "pipeline": pipeline, "search": search, "unwrap": unwrap(search)}
    for name, given in calls(model, X, y, live):
        costs[name] = {}
        for label, face in faces.items():
            is_wanted = label == "alone" or costs[name]["alone"] < 0.3
            if is_wanted and hasattr(face, name) and (label, name) != ("search", "score"):
                positional = [given["X"]] if "X" in given else []
                named = {key: value for key, value in given.items() if key != "X"}
                costs[name][label] = clock(partial(getattr(face, name), *positional, **named))[0]
    if hasattr(model, "simulate"):  # It needs a model in which nothing finishes.
        adjacency = model.adjacency_[:, : len(model.classes_)]
        endless = model.from_parameters(model.baseline_, adjacency, model.decay_)
        simulate = partial(endless.simulate, 100 * model.mean_gap_, 1, 0, max_events=10**8)
        costs["simulate"] = {"alone": clock(simulate)[0]}
    return 1000 * pd.DataFrame(costs).T


def methods(options):
    """Milliseconds. Simulations are of 1,000 rows at most, and neural fits of one epoch"""
    warnings.simplefilter("ignore")
    logs = {size: make_log(size) for size in (100, options.records)}
    for model in estimators(options.models):
        time_all(model, logs[100], options.rows)  # Loads the compiled code.
        found = {f"{size:,}": time_all(model, log, options.rows) for size, log in logs.items()}
        text = pd.concat(found, axis=1).round(1).to_string(na_rep="")
        print(f"{type(model).__name__}\n{text}", flush=True)


def interfaces(options):
    """A fit alone, in a pipeline, and in a search of one candidate that fits all rows once"""
    for size in (100, options.records):
        log = make_log(size)
        for model in estimators("PoissonEstimator,HawkesExpEstimator,LastValueRegressor"):
            X, y, _ = tables(model, log)
            pipeline, folds = make_pipeline("passthrough", model), [(np.arange(len(X)), [0, 1])]
            search = GridSearchCV(pipeline, {}, cv=folds, refit=False)
            seconds = [timed(partial(each.fit, X, y))[0] for each in (model, pipeline, search)]
            text = ", ".join(f"{1000 * each:.1f} ms" for each in seconds)
            report(f"{type(model).__name__}, {size:,}", text)


def startup(_):
    """import sktpp, against import sklearn.pipeline, pandas"""
    ours, theirs = (
        timed(partial(subprocess.run, [sys.executable, "-c", code], check=True), 5)[0]
        for code in ("import sktpp", "import sklearn.pipeline, pandas")
    )
    report("new process", f"{ours:.2f} s, {ours / theirs:.2f}x", ours <= 1.3 * theirs)


if __name__ == "__main__":
    run_sections(__doc__, [methods, interfaces, startup], models="", records=10**6, rows=10**6)
