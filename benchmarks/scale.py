"""Time and peak memory from 100,000 to 10,000,000 events, and searches on several workers."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial

import dask
import memory
import numpy as np
from common import report, run_sections, timed
from distributed import Client
from logs import EVENTS, event_log, series_log
from sklearn.base import is_regressor
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

import sktpp
from sktpp import SequenceKFold, make_x, make_xy

# Number of types, or a series' columns, and the length of a sequence.
SHAPES = {"long": (5, None), "short": (5, 20), "wide": (300, 2000)}
FAMILIES = "MarkovRenewalEstimator,HawkesExpEstimator,GapMixtureEstimator,AttentionLSTMRegressor"


def build(name, **params):
    model = getattr(sktpp, name)(**params)
    wanted = {"max_epochs": 1, "random_state": 0, "device": "cpu"}
    return model.set_params(**{key: wanted[key] for key in wanted if key in model.get_params()})


def stages(model, shape, size):
    """Make a log, and return the steps that a user takes with it. A series' size counts values."""
    held = {}
    if is_regressor(model):
        log, values = series_log(size, *SHAPES[shape])
        columns = {"sequence": "sequence", "time": "time", "values": values}
        table = partial(make_xy, log, **columns)

        def forecast():
            return model.predict(make_x(log, **columns, horizon=2))
    else:
        log, end = event_log(size, *SHAPES[shape])
        table = partial(make_xy, log, **EVENTS, start=0, end=end)

        def forecast():
            return model.forecast(make_x(log, **EVENTS, start=0, as_of=end), 2, n_samples=10)

    def make_table():
        held.clear()
        held["X"], held["y"] = table()

    return {
        "make_xy": make_table,
        "fit": lambda: model.fit(held["X"], held["y"]),
        "predict": lambda: model.predict(held["X"]),
        "forecast": forecast,
    }


def measure(name, shape, size, params, wanted=None):
    """Return each stage's seconds, and its peak megabytes beyond the log."""
    for step in stages(build(name, **params), "short", 2000).values():
        step()  # Imports and compiled code are loaded once, whatever the size.
    steps, costs = stages(build(name, **params), shape, size), {}
    resting = memory.restart_peak()
    for stage in wanted or steps:
        seconds = []
        while sum(seconds) < 4 and len(seconds) < 5:
            memory.restart_peak()
            start = time.perf_counter()
            steps[stage]()
            seconds.append(time.perf_counter() - start)
        costs[stage] = np.median(seconds), memory.peak() - resting
    return costs


def measure_apart(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def growth(options):
    """Each tenfold step may cost 12 times the time and memory, and all must fit in 4 GB"""
    for name in options.models.split(","):
        for shape in options.shapes.split(","):
            print(f"{name}, {shape}")
            before = None
            for size in 10 ** np.arange(5, round(np.log10(options.most)) + 1):
                costs = measure_apart(name, shape, int(size), {})
                for stage, cost in costs.items():
                    text, met = "{:8.3f} s {:6.0f} MB".format(*cost), None
                    if before:
                        steps = np.divide(cost, before[stage])
                        text += "  {:5.1f}x {:5.1f}x".format(*steps)
                        met = steps.max() <= 12 and cost[1] <= 4096
                    report(f"  {size:>10,} {stage}", text, met)
                before = costs


def hundred_million(_):
    """A Hawkes fit of one sequence of 100,000,000 events, with the decay learned"""
    costs = measure_apart("HawkesExpEstimator", "long", 10**8, {}, ["make_xy", "fit"])
    for stage, cost in costs.items():
        report(stage, "{:.1f} s, {:.0f} MB".format(*cost))


def time_search(model, grid, size, n_jobs):
    log, end = event_log(size, 10, 200)
    X, y = make_xy(log, **EVENTS, start=0, end=end)
    search = GridSearchCV(model, grid, cv=SequenceKFold(4), n_jobs=n_jobs, refit=False)
    search.fit(X[:20_000], y[:20_000])  # Starts the workers.
    return timed(partial(search.fit, X, y), most=1)[0], search.cv_results_["mean_test_score"]


@contextmanager
def on_dask(settings):
    with dask.config.set(settings):
        client = Client(n_workers=2, threads_per_worker=1, dashboard_address=None)
    with client, sktpp.dask_backend(client):
        yield


def searches(_):
    """A search on one core, on two processes and on two Dask workers, which are running already"""
    cases = [
        (build("HawkesExpEstimator", n_jobs=1), {"l1": [0, 1, 10, 100]}, 1_000_000),
        (build("GapMixtureEstimator", max_epochs=3), {"hidden_size": [32, 64]}, 200_000),
    ]
    with threadpool_limits(1):
        alone = [time_search(*case, 1) for case in cases]
    for label, backend in {
        "n_jobs=2": nullcontext(),
        "Dask": on_dask({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}),
        "Dask, trimming memory": on_dask({}),  # Last, since it changes this process's environment.
    }.items():
        with backend:
            for case, (slow, expected) in zip(cases, alone, strict=True):
                seconds, scores = time_search(*case, 2)
                gain, gap = slow / seconds, abs(scores - expected).max()
                text = f"{seconds:.1f} s of {slow:.1f} s, {gain:.2f}x; scores within {gap:.0e}"
                report(f"{type(case[0]).__name__}, {label}", text, gain >= 1.6 and gap == 0)


if __name__ == "__main__":
    sections = [growth, hundred_million, searches]
    run_sections(__doc__, sections, models=FAMILIES, shapes=",".join(SHAPES), most=10**7)
