"""Pauses, schedules, and dates as horizons."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from sktpp import (
    HawkesExpEstimator,
    IsolationForestFilter,
    PoissonEstimator,
    SequenceKFold,
    make_x,
    make_xy,
)
from sktpp.base import BasePointProcess
from tests.calendar.logs import COLUMNS, DAY, MODELS, MONDAY, dated, pauses, poisson_log, steady
from tests.support import each, event_log

LOG = poisson_log({"a": steady}, 2, 20, n_cases=3)
END = dated(20)[0]


@each(BasePointProcess)
@pytest.mark.parametrize("tick", [0, 1])
def test_a_pause_is_as_if_its_time_were_cut_out(estimator, tick):
    cut = event_log()
    cut["when"] = (cut["when"] - cut["when"].min()) / DAY * 3
    cut["when"] = cut["when"] // 1 if tick else cut["when"]
    starts = np.where(cut["case"] % 2, 10, 20)
    log = cut.assign(when=cut["when"] + 50 * (cut["when"] >= starts))
    closed = pd.DataFrame({"case": cut["case"], "start": starts, "end": starts + 50})
    options = {**COLUMNS, "start": 0, "resolution": tick}
    X, y = make_xy(log, **options, end=86, pauses=closed)
    X_cut, _ = make_xy(cut, **options, end=36)
    model, expected = clone(estimator).fit(X, y), estimator.fit(X_cut, y)
    assert model.mean_gap_ == pytest.approx(expected.mean_gap_)
    assert_allclose(model.score_samples(X), expected.score_samples(X_cut), atol=2e-3)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X_cut), atol=2e-3)

    live = make_x(log, **options, as_of=8, pauses=closed)
    counts = expected.forecast(make_x(cut, **options, as_of=8), 15)
    assert_allclose(expected.forecast(live, 65), counts, rtol=0.02)
    is_paused = live["sequence"] % 2 == 1
    assert_allclose(*(model.predict_within(live[is_paused], wait) for wait in (2 - tick, 51)))


def test_overlapping_and_untidy_pauses_merge():
    def rate(closed):
        log = LOG[~LOG["when"].between(*dated([5, 9]))]
        return PoissonEstimator().fit(*make_xy(log, **COLUMNS, end=END, pauses=closed)).rates_

    expected = rate(pauses((5, 9)))
    assert expected > 1.2 * rate(None)
    assert_array_equal(rate(pauses((5, 9))[:0]), rate(None))
    for closed in [
        pauses((7, 9), (5, 8), (6, 7), (5, 8)),
        pauses((5, 7), (7, 9), (300, 400)).set_axis([3, 3, 1]),
        pauses((5, 9), (5, 9), (5, 9), (1, 30), case=[0.0, 1, 2, 77]),
        pauses((5, 7), (6, 9), (6, 9), (6, 9), case=[None, 0, 1, 2]),
        pd.DataFrame({"start": ["2024-01-06"], "end": [datetime.date(2024, 1, 10)], "why": "fair"}),
        pl.from_pandas(pauses((5, 9))),
    ]:
        assert_allclose(rate(closed), expected)


def test_on_a_clock_of_days_a_pause_takes_the_dates_within_it():
    log = LOG.assign(when=LOG["when"].dt.floor("D"))
    model = PoissonEstimator().fit(*make_xy(log, **COLUMNS, end=END))
    live = make_x(log, **COLUMNS, as_of=END, pauses=pauses((20.9, 22.999)))
    assert_allclose(model.predict_within(live, 2), 0, atol=1e-9)
    assert_allclose(model.forecast(live, 3)["total"], model.rates_.item())


def test_a_record_that_rounding_moves_into_a_pause_stays_possible():
    log = LOG[~LOG["when"].between(*dated([5, 8.25]))]
    X, y = make_xy(log, **COLUMNS, end=END, pauses=pauses((5, 8.25)), resolution="1D")
    assert (X["cutoff"] == dated(8)[0]).any()
    assert PoissonEstimator().fit(X, y).score_samples(X).min() > -15


def sale_log(n_cases=40):
    """A sale doubles the rate in every third week, and a price of 1 more takes off a fifth."""
    weeks = np.arange(24)
    plan = pd.DataFrame({"when": dated(7 * weeks), "sale": weeks % 3 == 0, "price": weeks % 4})
    factors = np.where(plan["sale"], 1, 0.5) * 0.8 ** plan["price"].to_numpy()
    log = poisson_log({"a": lambda days: factors[(days // 7).astype(int)]}, 1, 168, n_cases)
    return log, plan


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_schedule_is_learned_and_acts_from_the_moment_it_changes(model):
    log, plan = sale_log()
    end = dated(168)[0]
    model = clone(model).fit(*make_xy(log, **COLUMNS, start=MONDAY, end=end, schedule=plan))
    assert_allclose(np.exp(model.schedule_coef_[["sale", "price"]]), [2, 0.8], rtol=0.07)
    later = pd.DataFrame({"when": dated([168, 172.5]), "sale": [False, True], "price": 0})
    live = make_x(log, **COLUMNS, as_of=end, schedule=pd.concat([plan, later]))
    counts = [model.forecast(live, days)["total"].mean() for days in (4.5, 9)]
    assert_allclose(counts, [2.25, 6.75], rtol=0.12)
    before, after = model.intensity(live, [4.5 - 1e-6, 4.5 + 1e-6])[:, :, 0].T
    assert_allclose(after / before, np.exp(model.schedule_coef_["sale"]), rtol=1e-3)


def test_two_schedules_in_one_table_give_a_what_if():
    log, plan = sale_log()
    end = dated(168)[0]
    model = PoissonEstimator().fit(*make_xy(log, **COLUMNS, end=end, schedule=plan))
    plans = [pd.DataFrame({"price": 0, "sale": [each], "when": end}) for each in (0, 1)]
    tables = [make_x(log, **COLUMNS, as_of=end, schedule=each)[:3] for each in plans]
    closed = make_x(log, **COLUMNS, as_of=end, schedule=plans[1], pauses=pauses((168, 171)))[:3]
    joined = pickle.loads(pickle.dumps(pd.concat([*tables, closed])))
    assert_allclose(model.forecast(joined, 6)["total"], np.repeat([3, 6, 3], 3), rtol=0.08)


def test_a_sale_on_some_fridays_is_no_weekday():
    is_sale = np.arange(350) % 14 == 4
    plan = pd.DataFrame({"when": dated(np.arange(350)), "offer": np.where(is_sale, "sale", "none")})
    log = poisson_log({"a": lambda days: np.where(is_sale[days.astype(int)], 1, 0.25)}, 60, 350)
    model = PoissonEstimator(calendar=True).fit(*make_xy(log, **COLUMNS, schedule=plan))
    assert model.calendar_.cycles == ()
    effect = model.schedule_coef_["offer=sale"] - model.schedule_coef_["offer=none"]
    assert np.exp(effect) == pytest.approx(4, rel=0.08)


def test_a_coupon_for_the_keenest_gets_no_credit_for_their_keenness():
    log = poisson_log({"a": lambda days: np.where(days < 50, 0.5, 1)}, 1, 100, 40)
    others = poisson_log({"a": steady}, 0.1, 100, 160, seed=1)
    log = pd.concat([log, others.assign(case=others["case"] + 40)])
    plan = pd.DataFrame({"case": [*range(200), *range(40)], "coupon": [0] * 200 + [1] * 40})
    plan["when"] = dated(50 * plan["coupon"])
    X, y = make_xy(log, **COLUMNS, start=MONDAY, end=dated(100)[0], schedule=plan)
    assert np.exp(PoissonEstimator().fit(X, y).schedule_coef_.item()) == pytest.approx(2, rel=0.15)


def test_the_time_before_a_schedule_has_a_rate_of_its_own():
    log = poisson_log({"a": lambda days: np.where((days > 60) & (days < 80), 1, 0.5)}, 40, 100)
    plan = pd.DataFrame({"when": dated([60, 80]), "sale": [1, 0]})
    model = PoissonEstimator().fit(*make_xy(log, **COLUMNS, schedule=plan))
    live = make_x(log, **COLUMNS, as_of=dated(50)[0], schedule=plan)
    assert_allclose(model.intensity(live, [1, 15, 40]).ravel(), [20, 40, 20], rtol=0.12)


def test_a_search_takes_both_through_a_pipeline():
    log, plan = sale_log(12)
    log = log[~log["when"].between(*dated([30, 60]))]
    model = make_pipeline(IsolationForestFilter(), HawkesExpEstimator(1))
    tables = [
        make_xy(log, **COLUMNS, end=dated(168)[0], **known)
        for known in (
            {},
            {"pauses": pauses((30, 60))},
            {"pauses": pauses((30, 60)), "schedule": plan},
        )
    ]
    scores = [cross_val_score(model, *each, cv=SequenceKFold(2)).mean() for each in tables]
    assert np.all(np.diff(scores) > 0.03)


BAD = {
    "ends at .* not after its start": {"pauses": pauses((31, 30))},
    "for a holiday, the next day": {"pauses": pauses((30, 30))},
    "lies inside one of the pauses.* rows": {"pauses": pauses((3, 9))},
    "record at .* inside": {"pauses": pauses((30, 31), (3, 9), case=[0, 2])},
    "'end' of pauses is missing in rows 1": {"pauses": pauses((30, 31), (40, np.nan))},
    "needs \\['start', 'end'\\]": {"pauses": pd.DataFrame({"from": [END], "to": [END]})},
    "Got a list as pauses": {"pauses": ["2024-12-25"]},
    "'start' of pauses is 30, a number": {"pauses": pd.DataFrame({"start": [30], "end": [31]})},
    "a date with a time zone": {"pauses": pauses((30, 31), zone="UTC")},
    "holds '1', which the log writes as 1": {"pauses": pauses((30, 31), case=["1"])},
    "has the column 'Case'": {"pauses": pauses((30, 31), Case=[1])},
    "'when' of schedule is 0, a number": {"schedule": pd.DataFrame({"when": [0], "sale": 1})},
    "needs \\['when'\\]": {"schedule": pd.DataFrame({"date": [END], "sale": 1})},
    "holds no covariate": {"schedule": pd.DataFrame({"when": [END]})},
    "different lines for the time": {"schedule": pd.DataFrame({"when": END, "sale": [0, 1]})},
    "Give each line its": {"schedule": pd.DataFrame({"when": END, "case": [1, None], "sale": 1})},
}


@pytest.mark.parametrize("message", BAD)
def test_bad_timetables_are_refused(message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_xy(LOG, **COLUMNS, end=END, **BAD[message])
    with pytest.raises((ValueError, TypeError), match=message):
        make_x(LOG, **COLUMNS, **BAD[message])


def test_a_series_has_no_pauses():
    with pytest.raises(ValueError, match="the table is a series"):
        make_xy(LOG.assign(v=1), time="when", values="v", pauses=pauses((30, 31)))


def test_a_later_schedule_must_suit_the_model():
    log, plan = sale_log(3)
    end = dated(168)[0]
    model = PoissonEstimator().fit(*make_xy(log, **COLUMNS, end=end, schedule=plan))
    for message, schedule in {
        "lacks 'price'": plan.drop(columns="price"),
        "lacks 'sale', 'price'": None,
        "has 'rain', whose effect": plan.assign(rain=1),
        "no line at or before 2024-06-17": plan.assign(when=plan["when"] + 200 * DAY),
    }.items():
        with pytest.raises(ValueError, match=message):
            model.forecast(make_x(log, **COLUMNS, as_of=end, schedule=schedule), 7)
    with pytest.warns(UserWarning, match="'rain' took fewer than two values"):
        model.fit(*make_xy(log, **COLUMNS, end=end, schedule=plan.assign(rain=1)))


@pytest.mark.parametrize("zone", [None, "America/New_York"])
@pytest.mark.parametrize("tick", ["us", "D"])
def test_a_date_as_horizon_is_the_wait_until_it(zone, tick):
    log = poisson_log({"a": steady, "b": steady}, 0.1, 60, n_cases=3, zone=zone)
    log["when"] = log["when"].dt.floor(tick)
    model = HawkesExpEstimator(1).fit(*make_xy(log, **COLUMNS, end=dated(60, zone)[0]))
    live = make_x(log, **COLUMNS, as_of=dated(66.5, zone)[0])
    hour = 1 / 24 if zone and tick == "us" else 0  # The clocks change on day 69.
    dates = pd.Series(dated([50, 68, 72], zone))
    waits = [0, 1.5, 5.5 - hour]
    expected = model.forecast(live, waits)
    assert expected["total"].is_monotonic_increasing
    for given in (dates, dates[::-1], dates.tolist(), dates.astype(str), pd.DatetimeIndex(dates)):
        assert_allclose(model.forecast(live, given), expected)
    for given in (dates[2], str(dates[2]), dates[2].to_pydatetime()):
        assert_allclose(model.predict_within(live, given), model.predict_within(live, waits[2]))
    assert model.sample(live, dates[2], 50, random_state=0)["when"].max() <= dates[2]
    for message, given in {
        "missing date": dates.where(dates > dates[0]),
        "Got 2 horizons": dates[:2].tolist(),
        "time zone": dated(72, None if zone else "UTC")[0],
    }.items():
        with pytest.raises(ValueError, match=message):
            model.forecast(live, given)


def test_markov_renewal_follows_a_schedule_through_many_ties():
    is_sale = np.arange(300) % 10 < 3
    plan = pd.DataFrame({"when": dated(np.arange(300)), "sale": is_sale})
    log = poisson_log({"a": lambda days: np.where(is_sale[days.astype(int)], 1, 0.25)}, 4, 300)
    log["when"] = log["when"].dt.floor("D")
    model = clone(MODELS["Markov"]).fit(*make_xy(log, **COLUMNS, schedule=plan))
    live = make_x(log, **COLUMNS, as_of=dated(279)[0], schedule=plan)
    assert_allclose([model.forecast(live, days).iloc[0, 0] for days in (3, 10)], [12, 19], rtol=0.2)


def test_a_schedule_that_is_finer_than_the_clock_is_refused():
    log = LOG.assign(when=LOG["when"].dt.floor("D"))
    plan = pd.DataFrame({"when": dated(np.arange(20) + 0.25), "sale": np.arange(20) % 2})
    with pytest.raises(ValueError, match="changes at 2024-01-01 06:00:00, inside one of the log's"):
        PoissonEstimator().fit(*make_xy(log, **COLUMNS, end=END, schedule=plan))


def test_a_new_category_in_a_schedule_is_named():
    plan = pd.DataFrame({"when": dated([0, 10]), "offer": ["none", "sale"]})
    model = PoissonEstimator().fit(*make_xy(LOG, **COLUMNS, end=END, schedule=plan))
    with pytest.warns(UserWarning, match="holds 'gift', which training did not have"):
        model.predict(make_x(LOG, **COLUMNS, schedule=plan.replace("sale", "gift")))
