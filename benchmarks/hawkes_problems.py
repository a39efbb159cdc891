"""Seeded random Hawkes problems, from tiny to large and from tidy to awkward."""

import warnings

import numpy as np

from sktpp import HawkesExpEstimator, make_xy
from sktpp.datasets import make_hawkes


def check_random_problem(seed, most_events=100_000):
    """Fit with the decay fixed and learned; return the lesser lead over the true likelihood."""
    rng = np.random.default_rng(seed)
    n_types, n_events = rng.integers(1, 21), 10 ** rng.uniform(1, np.log10(most_events))
    adjacency = rng.random((n_types, n_types)) * (rng.random((n_types, n_types)) < rng.random())
    adjacency += 0.01 * np.eye(n_types)
    baseline = rng.lognormal(0, 1.5, n_types)
    absent = (rng.random(n_types) < 0.15) & (np.arange(n_types) > 0)
    baseline[absent], adjacency[absent] = 0, 0
    adjacency *= rng.uniform(0, 0.95) / abs(np.linalg.eigvals(adjacency)).max()
    adjacency /= max(1, adjacency.sum(axis=0).max() / 3)
    decay = 10 ** rng.uniform(-4.5, 4.5)
    baseline *= decay * 10 ** rng.uniform(-2.5, 1) / baseline.sum()
    rate = np.linalg.solve(np.eye(n_types) - adjacency, baseline).sum()
    n_sequences = int(rng.choice([1, 1, 5, max(1, n_events // 8)]))
    end = n_events / rate / n_sequences
    log = make_hawkes(baseline, adjacency, decay, end, n_sequences, rng)
    while log["time"].count() < 10:
        end *= 1.5
        log = make_hawkes(baseline, adjacency, decay, end, n_sequences, rng)
    if rng.random() < 0.3:  # A coarse clock, which makes ties.
        tick = rng.uniform(0.05, 1) / rate
        log["time"] = np.floor(log["time"] / tick) * tick
    log["event"] = (
        log["event"].astype("Int64").astype("category").cat.set_categories(range(n_types))
    )

    # The solver maximises the textbook likelihood, which takes the times as exact.
    columns = {"sequence": "sequence", "time": "time", "event": "event", "resolution": 0}
    X, y = make_xy(log, **columns, start=0, end=end)
    truth = HawkesExpEstimator.from_parameters(baseline, adjacency, decay).score_samples(X).sum()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fits = [HawkesExpEstimator(each).fit(X, y) for each in (decay, "learn")]
        return min(fit.score_samples(X).sum() for fit in fits) - truth
