"""Working time, against a sum over minutes that asks pandas for each one's place in the week."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sktpp import HawkesExpEstimator, PoissonEstimator, make_x, make_xy
from sktpp.process.calendar.model import Calendar
from tests.calendar.logs import COLUMNS, DAY, dated, pauses, poisson_log, steady

MINUTE = pd.Timedelta(minutes=1)
N_MINUTES = 200 * 1440


def with_calendar(model, seed):
    rng = np.random.default_rng(seed)
    week = rng.lognormal(size=(1, 672)) * np.where(np.arange(672) % 96 < 30, 1e-4, 1)
    model.calendar_ = Calendar(week, year=rng.uniform(0.5, 2, 24))
    return model


def speeds(calendar, first, closed):
    minutes = pd.date_range(first, periods=N_MINUTES, freq="min")
    slots = minutes.day_of_week * 96 + minutes.hour * 4 + minutes.minute // 15
    found = calendar.week[0, slots] * calendar.year[2 * minutes.month - 2 + (minutes.day >= 16)]
    for start, end in closed[["start", "end"]].itertuples(index=False):
        found[(minutes >= start) & (minutes < end)] = 0
    return found


@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "Australia/Lord_Howe", "Asia/Kathmandu"])
@pytest.mark.parametrize("rate", [0.1, 40])
def test_a_poisson_process_on_any_calendar(zone, rate):
    closed = pauses(
        (81, 84.5), (83, 86.25), (99.5, 101), (60, 90), zone=zone, case=[None] * 3 + [1]
    )
    log = pd.DataFrame({"case": [0, 1], "when": dated([50.31, 51.07], zone), "what": "a"})
    model = HawkesExpEstimator.from_parameters(rate, 0, 1, classes=["a"])
    with_calendar(model, 0)
    for day in (55.3, 80.99, 83.7):
        now = dated(day, zone)[0].floor("min")
        live = make_x(log, **COLUMNS, as_of=now, pauses=closed)
        for case, own in enumerate([closed[:3], closed]):
            row = live[case : case + 1]
            speed = rate * speeds(model.calendar_, now, own)
            integrals = np.append(0, speed.cumsum()) / 1440
            some = np.array([0, 1, 17, 700, 5000, 60_001, 150_000])
            assert_allclose(
                model.survival(row, some / 1440)[0], np.exp(-integrals[some]), 1e-6, 1e-99
            )
            assert_allclose(model.intensity(row, (some + 0.5) / 1440)[0, :, 0], speed[some])
            assert_allclose(model.forecast(row, 100)["total"], integrals[144_000])
            mean = np.trapezoid(np.exp(-integrals)) / 1440
            assert (model.predict_time(row).item() - now) / DAY == pytest.approx(mean, rel=0.01)
            median = np.interp(np.log(2), integrals, np.arange(N_MINUTES + 1))
            assert (model.predict_time(row, 0.5).item() - now) / MINUTE == pytest.approx(
                median, 1e-4
            )


def test_hawkes_counts_with_a_horizon_each_are_those_of_one_at_a_time():
    log = poisson_log({"a": steady, "b": steady}, 1, 10, n_cases=40)
    adjacency = [[[0, 0], [0.5, 0]], [[0.3, 0.2], [0, 0.4]]]
    model = HawkesExpEstimator.from_parameters([1, 0.1], adjacency, [0.3, 50], classes=["a", "b"])
    live = make_x(log, **COLUMNS)
    horizons = np.append(0, np.geomspace(1e-3, 300, 39)) + np.tile([0, 0, 9, 9], 10)
    single = [model.forecast(live[i : i + 1], each) for i, each in enumerate(horizons)]
    assert_allclose(model.forecast(live, horizons), pd.concat(single), rtol=1e-7)


def test_a_nanosecond_keeps_its_chance():
    log = poisson_log({"a": steady}, 5, 20)
    log["when"] = log["when"].dt.as_unit("ns") + pd.to_timedelta(np.arange(len(log)), "ns")
    X, y = make_xy(log, **COLUMNS)
    model = with_calendar(PoissonEstimator().fit(X, y), 1)
    assert 0 < model.resolution_ < 2e-14
    assert_allclose(model.score_samples(X), model.score_samples(X, resolution=0), atol=1e-5)
