"""A process that changes over its log, and the two ways in which a date can mislead."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sktpp import GapMixtureEstimator, THPEstimator, make_x, make_xy
from tests.support import ORIGIN

COLUMNS = {"sequence": "case", "time": "when", "event": "step", "terminal": ["mail", "call"]}
END = ORIGIN + pd.Timedelta(days=200)
SETTINGS = {"hidden_size": 16, "max_epochs": 12, "learning_rate": 0.02, "random_state": 0}


def cases(later_mean=30.0, later_mail=0.9):
    """Cases close by mail one time in ten, after 30 days on average. On day 100 that changes."""
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, 200, 2000)
    is_later = starts > 100
    ends = starts + rng.exponential(np.where(is_later, later_mean, 30))
    closings = np.where(rng.random(2000) < np.where(is_later, later_mail, 0.1), "mail", "call")
    days = pd.to_timedelta(np.append(starts, ends), "D").round("us")
    steps = np.append(np.full(2000, "open"), closings)
    return pd.DataFrame({"case": np.tile(range(2000), 2), "when": ORIGIN + days, "step": steps})


def opened(*days):
    log = pd.DataFrame({"case": days, "when": ORIGIN + pd.to_timedelta(days, "D"), "step": "open"})
    return make_x(log, **COLUMNS)


def median_waits(model, X):
    return ((model.predict_time(X, 0.5) - X["cutoff"]) / pd.Timedelta(days=1)).to_numpy()


@pytest.mark.parametrize("cls", [GapMixtureEstimator, THPEstimator])
def test_a_late_date_tells_what_comes_but_gives_away_no_wait(cls):
    log = cases()
    finished = log[log.groupby("case")["when"].transform("max") < END]
    model, X = cls(**SETTINGS).fit(*make_xy(finished, **COLUMNS)), opened(30, 150, 195, 250, 5000)
    mail = model.predict_proba(X)[:, 1]
    assert_allclose(mail, [0.1, 0.9, 0.9, 0.9, 0.9], atol=0.1)
    assert mail[3] == pytest.approx(mail[4])
    assert_allclose(median_waits(model, X), median_waits(model, X)[0], rtol=0.1)
    assert_allclose(model.predict_remaining(X, 0.5), model.predict_remaining(X[:1], 0.5)[0])


def test_with_open_cases_the_waits_may_change_too():
    model = GapMixtureEstimator(**SETTINGS).fit(*make_xy(cases(5, 0.1), **COLUMNS, end=END))
    X, expected = opened(10, 30, 50, 70, 120, 150, 190, 5000), np.log(2) * np.array([30, 5])
    for waits in (median_waits(model, X), model.predict_remaining(X, 0.5)):
        assert_allclose(waits.reshape(2, 4).mean(axis=1), expected, rtol=0.25)


def test_a_steady_process_gives_the_plain_model():
    X, y = make_xy(cases(30, 0.1), **COLUMNS, end=END)
    dated, plain = (
        GapMixtureEstimator(**SETTINGS | {"max_epochs": 1}, calendar=each)
        .fit(X, y)
        .score_samples(X)
        for each in (True, False)
    )
    assert_allclose(dated, plain)
