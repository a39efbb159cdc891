"""The tenth promise: fitted on a process that it can express, a model says what then happens."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sktpp import (
    GapMixtureEstimator,
    HawkesExpEstimator,
    MarkovRenewalEstimator,
    make_x,
    make_xy,
    metrics,
)
from sktpp.base import BasePointProcess
from sktpp.datasets import make_hawkes
from tests.support import NEURAL, each, has_own_fit

COLUMNS = {"sequence": "sequence", "time": "time"}
END = 40


def fit(estimator, log, **options):
    if isinstance(estimator, NEURAL):
        estimator.set_params(max_epochs=12, learning_rate=0.01)
    return estimator.fit(*make_xy(log, **COLUMNS, end=END, **options))


def rounded(log):
    return log.assign(time=np.floor(log["time"]))


def is_expressive(estimator):
    """Omori's rates always fade, so it cannot express a steady one."""
    return "Omori" not in repr(estimator)


def is_tested(estimator):
    return is_expressive(estimator) and has_own_fit(estimator)


@each(BasePointProcess, is_tested)
@pytest.mark.parametrize(("rate", "is_rounded"), [(0.3, False), (0.3, True), (3, True)])
def test_a_poisson_process(estimator, rate, is_rounded):
    log = make_hawkes(rate, 0, 1, END + 1, int(120 / rate), random_state=0)
    log = rounded(log) if is_rounded else log
    model, live = fit(estimator, log, start=0), make_x(log, **COLUMNS, start=0, as_of=END)
    assert model.predict_within(live, 1).mean() == pytest.approx(-np.expm1(-rate), abs=0.03)
    assert model.forecast(live, 5)["total"].mean() == pytest.approx(5 * rate, rel=0.07)
    bounds = model.forecast(live[:20], 10, [0.1, 0.9], n_samples=300).mean()
    expected = stats.poisson.ppf([0.1, 0.9], 10 * rate)
    if not (isinstance(estimator, MarkovRenewalEstimator) and rate == 3):  # It cannot count ties.
        assert bounds.xs("total", level=1).to_numpy() == pytest.approx(expected, abs=1, rel=0.12)
    # The next timestamp comes 1 / (1 - exp(-rate)) days on, which is later than the event.
    mean_wait = 1 / -np.expm1(-rate) if is_rounded else 1 / rate
    assert model.predict_time(live).mean() - END == pytest.approx(mean_wait, rel=0.08)


@each(BasePointProcess, lambda estimator: estimator._learns_gaps and is_tested(estimator))
def test_a_daily_chance_without_ties(estimator):
    days = np.random.default_rng(0).geometric(0.3, (400, 40)).cumsum(axis=1).ravel()
    log = pd.DataFrame({"sequence": np.repeat(range(400), 40), "time": days})
    model = fit(estimator, log)
    after_a_record = make_x(log[log["time"] <= END], **COLUMNS)
    assert model.predict_within(after_a_record, 0).max() < 0.005
    for live in (after_a_record, make_x(log, **COLUMNS, as_of=END)):
        assert model.predict_within(live, 1).mean() == pytest.approx(0.3, abs=0.03)
        assert model.forecast(live, 10)["total"].mean() == pytest.approx(3, rel=0.07)


@pytest.mark.parametrize("model", [MarkovRenewalEstimator(), GapMixtureEstimator(random_state=0)])
def test_refills_come_on_their_day(model):
    ids = np.repeat(range(112), 15)
    days = ids % 28 + 28 * np.tile(range(15), 112)
    log = pd.DataFrame({"sequence": ids, "time": pd.Timestamp("2024") + pd.to_timedelta(days, "D")})
    model.fit(*make_xy(log, **COLUMNS, end="2024-12-31"))
    live = make_x(log, **COLUMNS, as_of="2024-12-31")
    assert model.resolution_ == 1
    assert model.predict_within(live, "3D").sum() == pytest.approx(12, abs=1)
    due = log[log["time"] > "2024-12-31"].groupby("sequence")["time"].min()
    assert model.predict_time(live, 0.5).tolist() == due.tolist()


def test_a_daily_job_invents_no_ties():
    log = pd.DataFrame({"sequence": np.repeat(range(100), 30), "time": np.tile(range(30), 100)})
    model = MarkovRenewalEstimator().fit(*make_xy(log, **COLUMNS, end="last"))
    assert model.forecast(make_x(log, **COLUMNS), 30)["total"].mean() == pytest.approx(30, abs=0.1)


ROUNDED_HAWKES = pytest.mark.xfail(reason="A Hawkes fit takes rounded times as exact.", strict=True)


@pytest.mark.parametrize(
    ("estimator", "is_rounded"),
    [
        (HawkesExpEstimator(), False),
        pytest.param(HawkesExpEstimator(), True, marks=ROUNDED_HAWKES),
        (GapMixtureEstimator(random_state=0), False),
        (GapMixtureEstimator(random_state=0), True),
    ],
)
def test_a_hawkes_process(estimator, is_rounded):
    log = make_hawkes(0.5, 0.5, 2, END + 1, 200, random_state=0)
    later = make_hawkes(0.5, 0.5, 2, END + 1, 600, random_state=1)
    log, later = (rounded(log), rounded(later)) if is_rounded else (log, later)
    model = fit(estimator, log, start=0)
    windows = {"target": "count", "cutoffs": range(5, END, 2), "horizon": 1}
    X, y = make_xy(later, **COLUMNS, start=0, end=END, **windows)
    chances, counts = model.predict_within(X), model.forecast(X, n_samples=20)["total"]
    for half in (chances < np.median(chances), chances >= np.median(chances)):
        assert chances[half].mean() == pytest.approx((y[0][half] > 0).mean(), abs=0.04)
        assert counts[half].mean() == pytest.approx(y[0][half].mean(), rel=0.12)


@each(BasePointProcess, lambda estimator: not isinstance(estimator, NEURAL))
@pytest.mark.parametrize("rate", [0.3, 3])
def test_the_residual_test_holds_its_level_on_rounded_times(estimator, rate):
    pvalues = []
    for seed in range(20):
        log = rounded(make_hawkes(rate, 0, 1, 1501 / rate, random_state=seed))
        X, y = make_xy(log, time="time", start=0, end=1500 / rate - 1)
        pvalues.append(metrics.residual_test(estimator.fit(X, y), X).pvalue)
    assert np.count_nonzero(np.array(pvalues) < 0.05) <= 3
