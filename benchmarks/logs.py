"""Generated logs of any size, for timing."""

import numpy as np
import pandas as pd

from sktpp.datasets import make_hawkes

EVENTS = {"sequence": "sequence", "time": "time", "event": "event"}


def event_log(n_events, n_types, length=None, seed=0):
    """Return about one event per unit of time, in sequences of `length` or in one, and the end.

    Each type excites itself and the next, and the commonest is five times the rarest.
    """
    end, eye = length or n_events, np.eye(n_types)
    baseline = np.linspace(1, 5, n_types) / (6 * n_types)
    adjacency = 0.3 * eye + 0.2 * np.roll(eye, 1, axis=0)
    return make_hawkes(baseline, adjacency, 2.0, end, max(1, n_events // end), seed), end


def series_log(n_values, n_columns, length=None, seed=0):
    """Return noisy waves at uneven times, in sequences of `length` or in one, and the columns."""
    rng, n_records = np.random.default_rng(seed), max(n_values // n_columns, 2)
    times = rng.integers(1, 4, n_records).cumsum()
    waves = np.sin(times[:, None] / rng.uniform(3, 30, n_columns))
    log = pd.DataFrame(waves + rng.normal(0, 0.2, waves.shape)).add_prefix("v")
    keys = pd.DataFrame({"sequence": np.arange(n_records) // (length or n_records), "time": times})
    return pd.concat([keys, log], axis=1), list(log.columns)
