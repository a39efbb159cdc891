"""The same fits on this machine's CPU and on its GPU."""

from functools import partial

import torch
from common import read_events, report, run_sections, split_events, timed

from sktpp import GapMixtureEstimator, HawkesExpEstimator, THPEstimator, VNTPPEstimator, make_xy
from sktpp.datasets import make_hawkes


def neural(_):
    """StackOverflow: seconds per epoch of a three-epoch fit, and to predict the test set"""
    (X, y), (X_test, _) = split_events(read_events("stackoverflow"))
    for cls in (GapMixtureEstimator, THPEstimator, VNTPPEstimator):
        for name, params in {
            "CPU": {"device": "cpu"},
            "GPU": {"device": "cuda"},
            "GPU, mixed precision": {"device": "cuda", "mixed_precision": True},
        }.items():
            cls(max_epochs=1, **params).fit(X[:3000], y[:3000])
            model = cls(max_epochs=3, random_state=0, **params)
            fit, _ = timed(partial(model.fit, X, y), most=1)
            predict, _ = timed(partial(model.predict_time, X_test))
            text = f"{fit / 3:.2f} s, {predict:.2f} s; log-likelihood {model.score(X_test):.3f}"
            report(f"{cls.__name__}, {name}", text)


def hawkes(_):
    """A Hawkes fit with the decay fixed"""
    for n_types, n_events in [(10, 1_000_000), (100, 2_000_000)]:
        adjacency = (torch.eye(n_types) / 4 + 0.25 / n_types).numpy()
        log = make_hawkes([1.0] * n_types, adjacency, 2, n_events / n_types / 2, random_state=0)
        X, y = make_xy(log, time="time", event="event")
        for name, params in {
            "CPU": {},
            "two cores": {"n_jobs": 2},
            "GPU": {"device": "cuda"},
        }.items():
            model = HawkesExpEstimator(2, **params).fit(X[:100_000])
            report(
                f"{n_types} x {n_events:,}, {name}", f"{timed(partial(model.fit, X, y))[0]:.2f} s"
            )


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "beside", torch.get_num_threads(), "CPU threads")
    run_sections(__doc__, [neural, hawkes])
