"""Logs whose true rates on the calendar are known."""

import numpy as np
import pandas as pd

from sktpp import (
    GapMixtureEstimator,
    HawkesExpEstimator,
    HawkesGaussianEstimator,
    MarkovRenewalEstimator,
    PoissonEstimator,
    THPEstimator,
)
from tests.support import quick

MONDAY = pd.Timestamp("2024-01-01")
DAY = pd.Timedelta(days=1)
COLUMNS = {"sequence": "case", "time": "when", "event": "what"}
TRAINING = {"max_epochs": 8, "learning_rate": 0.02, "validation_fraction": 0}
MODELS = {
    "Poisson": PoissonEstimator(calendar=True),
    "Markov": MarkovRenewalEstimator(calendar=True),
    "Hawkes": HawkesExpEstimator(),
    "Gaussian": HawkesGaussianEstimator(3),
    "mixture": quick(GapMixtureEstimator, **TRAINING),
    "THP": quick(THPEstimator, **TRAINING, n_layers=1),
}


def dated(days, zone=None):
    """Return days after `MONDAY` on the wall clock."""
    times = MONDAY + pd.to_timedelta(np.atleast_1d(days), "D").round("us")
    is_summer = np.ones(len(times), bool)
    return times.tz_localize(zone, ambiguous=is_summer, nonexistent="shift_forward")


def office(days):
    """1 from 9 to 17 on weekdays, and else 0."""
    return 1.0 * ((days % 7 < 5) & (days % 1 >= 9 / 24) & (days % 1 < 17 / 24))


def night(days):
    """1 from 3 to 4 every night, and else 0."""
    return 1.0 * ((days % 1 >= 3 / 24) & (days % 1 < 4 / 24))


def steady(days):
    return np.ones(len(days))


def poisson_log(shapes, peak, n_days, n_cases=1, seed=0, zone=None):
    """Draw each type of each case at `peak` times its shape, which is at most 1, by thinning."""
    rng = np.random.default_rng(seed)
    parts = []
    for name, shape in shapes.items():
        days = rng.uniform(0, n_days, rng.poisson(peak * n_days * n_cases))
        days = days[rng.random(len(days)) < shape(days)]
        cases = rng.integers(n_cases, size=len(days))
        parts.append(pd.DataFrame({"case": cases, "when": dated(days, zone), "what": name}))
    return pd.concat(parts).sort_values("when", ignore_index=True)


def pauses(*stretches, zone=None, **columns):
    starts, ends = np.transpose(stretches)
    return pd.DataFrame({"start": dated(starts, zone), "end": dated(ends, zone), **columns})
