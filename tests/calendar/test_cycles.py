"""Cycles are found where they are, and only there."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sktpp import (
    HawkesExpEstimator,
    MarkovRenewalEstimator,
    PoissonEstimator,
    make_x,
    make_xy,
)
from sktpp.datasets import make_hawkes
from tests.calendar.logs import (
    COLUMNS,
    MODELS,
    MONDAY,
    dated,
    night,
    office,
    poisson_log,
    steady,
)

each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def table(log, n_days, zone=None, **options):
    return make_xy(log, **COLUMNS, start=dated(0, zone)[0], end=dated(n_days, zone)[0], **options)


def cycles(X, y):
    return PoissonEstimator(calendar=True).fit(X, y).calendar_.cycles


@each_model
def test_an_office_is_shut_at_night_and_at_the_weekend(model):
    log = poisson_log({"work": office}, 30, 81.75, n_cases=3)
    model = clone(model).fit(*table(log, 81.75))
    assert model.calendar_.cycles == ("hour", "weekday")
    live = make_x(log, **COLUMNS, as_of=dated(81.75)[0])  # Friday evening.
    assert model.predict_within(live, dated(84.375)[0]).max() < 0.05
    assert model.forecast(live, 7)["total"].mean() == pytest.approx(50, rel=0.15)
    due = model.predict_time(live, 0.5)
    assert due.between(*dated([84.375, 84.5])).all()
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_time(live, 0.5), due)

    stray = pd.concat([log, pd.DataFrame({"case": 0, "when": dated(83.1), "what": "work"})])
    assert -25 < model.score_samples(table(stray, 84)[0]).min() < -5


@each_model
def test_without_a_cycle_the_model_is_the_plain_one(model):
    X, y = table(poisson_log({"a": steady, "b": steady}, 0.1, 800, n_cases=5), 800)
    plain = clone(model).set_params(calendar=False).fit(X, y)
    assert_array_equal(clone(model).fit(X, y).score_samples(X), plain.score_samples(X))


def test_bursts_are_no_cycle():
    found = []
    for seed in range(30):
        log = make_hawkes([0.3, 0.1], np.full((2, 2), 0.45), 2.0 ** (seed % 8 - 3), 1100, 1, seed)
        found += cycles(*make_xy(log.assign(time=dated(log["time"])), time="time", event="event"))
    assert len(found) <= 1


def test_a_daily_cycle_is_not_excitation_even_if_each_type_has_its_own():
    shapes = {"day": lambda days: np.sin(np.pi * days) ** 2, "job": night, "work": office}
    X, y = table(poisson_log(shapes, 60, 100), 100)
    assert HawkesExpEstimator(12, calendar=False).fit(X, y).spectral_radius_ > 0.5
    assert HawkesExpEstimator(12).fit(X, y).spectral_radius_ < 0.1


@each_model
def test_a_nightly_job_beside_office_work(model):
    log = poisson_log({"work": office, "job": night}, 12, 70, n_cases=6)
    model = clone(model).fit(*table(log, 70))
    for day, label in [(70.1, "job"), (70.3, "work"), (74.8, "job")]:
        live = make_x(log, **COLUMNS, as_of=dated(day)[0])
        assert model.forecast(live, "4h" if day < 74 else "36h").sum()[:2].idxmax() == label
    paths = model.sample(live, 14, 10, random_state=0)
    at_night = (paths["when"].dt.hour == 3).groupby(paths["what"]).mean()
    assert at_night["job"] > 0.95
    assert at_night["work"] < 0.02


@pytest.mark.parametrize("name", ["Markov", "mixture"])
def test_a_step_that_waits_for_the_night_and_one_that_runs_on_a_timer(name):
    rng = np.random.default_rng(0)
    opened = rng.uniform(0, 140, 4000)
    opened = opened[office(opened) > 0]
    checked = opened + rng.lognormal(np.log(0.3), 0.03, len(opened))
    archived = (
        np.ceil(checked) + rng.integers(0, 4, len(opened)) + rng.uniform(3, 4, len(opened)) / 24
    )
    steps = {"opened": opened, "checked": checked, "archived": archived}
    log = pd.concat(
        pd.DataFrame({"case": range(len(opened)), "when": dated(days), "what": what})
        for what, days in steps.items()
    )
    X, y = make_xy(log, **COLUMNS, terminal=["archived"])
    model = clone(MODELS[name]).fit(X, y)
    paths = model.sample(X[y == "checked"], 30, random_state=0)
    assert (paths["when"][paths["what"] == "archived"].dt.hour == 3).mean() > 0.9
    timers = (model.predict_time(X[y == "checked"], 0.5) - X["cutoff"]).dropna()
    assert timers.between(pd.Timedelta("6.5h"), pd.Timedelta("8h")).mean() > 0.95


def seasonal(days):
    return np.where(np.isin(dated(days).month, [6, 7]), 1, 0.4)


def test_a_season_is_told_from_growth():
    log = poisson_log({"a": lambda days: seasonal(days) * (days + 300) / 1400}, 0.1, 1096, 150)
    model = PoissonEstimator(calendar=True).fit(*table(log, 1096))
    assert model.calendar_.cycles == ("season",)
    assert_allclose(model.calendar_.yearly(), seasonal(np.arange(24) * 15.25 + 7) / 0.5, rtol=0.12)


@pytest.mark.parametrize("n_days", [365, 550, 731, 1200])
def test_neither_new_customers_nor_a_fading_cohort_are_a_season(n_days):
    fading = poisson_log({"a": lambda days: (1 + days / 40) ** -0.8}, 0.2, n_days, 500)
    assert cycles(*table(fading, n_days)) == ()
    log = poisson_log({"a": steady}, 0.03, n_days, 600)
    joined = dated(np.arange(600) / 600 * n_days // 365 * 365 + np.arange(600) % 60)  # Each winter.
    log["joined"] = joined[log["case"]]
    log = log[log["when"] >= log["joined"]]
    assert cycles(*make_xy(log, **COLUMNS, start="joined", end=dated(n_days + 0.1)[0])) == ()


@each_model
def test_a_clock_of_days_has_weekdays_and_no_hours(model):
    log = poisson_log({"a": lambda days: np.where(days % 7 < 5, 1, 0.1)}, 0.4, 140, 30)
    log["when"] = log["when"].dt.floor("D")
    model = clone(model).fit(*table(log, 139))
    assert model.calendar_.cycles == ("weekday",)
    live = make_x(log, **COLUMNS, as_of=dated(137)[0])  # Friday.
    counts = [model.forecast(live, days, n_samples=300)["total"].mean() for days in (2, 7)]
    assert_allclose(counts, [0.08, 2.08], rtol=0.25)


def test_hours_follow_the_wall_across_a_change_of_the_clocks():
    zone = "Europe/Berlin"  # Its clocks change on day 90.
    log = poisson_log({"work": office}, 60, 84, zone=zone)
    model = HawkesExpEstimator().fit(*table(log, 84, zone))
    paths = model.sample(make_x(log, **COLUMNS, as_of=dated(91, zone)[0]), 14, 10, random_state=0)
    assert paths["when"].dt.hour.between(9, 16).mean() > 0.99


@pytest.mark.parametrize("zone", ["Europe/London", "America/Chicago", "Australia/Sydney", "UTC"])
def test_summer_time_is_found_in_a_log_that_is_kept_in_utc(zone):
    log = poisson_log({"work": office}, 30, 500, zone=zone)
    log["when"] = log["when"].dt.tz_convert("UTC")
    model = PoissonEstimator(calendar=True).fit(*make_xy(log, **COLUMNS))
    assert (model.calendar_.summer is None) == (zone == "UTC")
    paths = model.sample(make_x(log, **COLUMNS), 365, random_state=0)
    assert paths["when"].dt.tz_convert(zone).dt.hour.between(9, 16).mean() > 0.995


def test_the_scale_of_the_weights_and_the_unit_do_not_matter():
    log = poisson_log({"work": office, "job": night}, 10, 56)
    X, y = table(log, 56)
    model = MarkovRenewalEstimator(calendar=True)
    expected = clone(model).fit(X, y).calendar_.week
    assert_allclose(clone(model).fit(X, y, np.full(len(X), 1e-3)).calendar_.week, expected, 1e-6)
    assert_allclose(model.fit(*table(log, 56, unit="1h")).calendar_.week, expected, 1e-6)


def test_a_model_of_the_calendar_needs_dates_in_a_like_zone():
    log = poisson_log({"work": office}, 10, 56)
    model = HawkesExpEstimator().fit(*table(log, 56))
    with pytest.raises(ValueError, match="reads the calendar"):
        model.predict(make_x(log.assign(when=log["when"] - MONDAY), **COLUMNS))
    with pytest.raises(ValueError, match="zone"):
        model.predict(make_x(log.assign(when=log["when"].dt.tz_localize("UTC")), **COLUMNS))


def test_a_warm_start_keeps_a_networks_calendar():
    log = poisson_log({"work": office}, 10, 56)
    model = clone(MODELS["mixture"]).set_params(warm_start=True, max_epochs=1).fit(*table(log, 56))
    calendar = model.calendar_
    assert model.fit(*table(log, 5)).calendar_ is calendar
    assert calendar.cycles == ("hour", "weekday")


def test_quick_growth_is_no_weekday():
    for n_days in (14, 28, 42):
        shapes = {"a": lambda days, n_days=n_days: 20 ** (days / n_days - 1)}
        assert cycles(*table(poisson_log(shapes, 3000, n_days), n_days)) == ()


def test_a_busy_log_that_ends_on_a_friday_has_a_silent_weekend():
    log = poisson_log({"work": office}, 10_000, 19)
    model = PoissonEstimator(calendar=True).fit(*make_xy(log, **COLUMNS))
    assert model.forecast(make_x(log, **COLUMNS, as_of=dated(19)[0]), 2)["total"].item() < 1


def test_a_job_at_a_round_time_is_not_caused_by_the_last_office_event():
    jobs = pd.DataFrame({"case": 0, "when": dated(np.arange(196) + 2 / 24), "what": "job"})
    log = pd.concat([jobs, poisson_log({"work": office}, 15, 196)])
    model = HawkesExpEstimator().fit(*table(log, 196))
    assert model.adjacency_.max() < 0.1
    counts = model.forecast(make_x(log, **COLUMNS, as_of=dated(196)[0]), 28, n_samples=300)
    assert_allclose(counts[["job", "work"]].iloc[0], [28, 100], rtol=0.1)


def test_types_with_hours_of_their_own_keep_their_true_excitation():
    rng = np.random.default_rng(0)
    shapes = {"am": lambda days: 1.0 * (days % 1 < 0.5), "pm": lambda days: 1.0 * (days % 1 >= 0.5)}
    generations = [poisson_log(shapes, 20, 200)]
    while len(parents := generations[-1]):
        children = parents.loc[parents.index.repeat(rng.poisson(0.5, len(parents)))]
        lags = pd.to_timedelta(rng.exponential(3, len(children)), "min").round("us")
        generations.append(children.assign(when=children["when"] + lags).reset_index(drop=True))
    log = pd.concat(generations)
    model = HawkesExpEstimator().fit(*table(log, 200))
    assert model.calendar_.shares is not None
    assert_allclose(model.adjacency_, np.eye(2) / 2, atol=0.07)
    counts = model.forecast(make_x(log, **COLUMNS, as_of=dated(200)[0]), 10, n_samples=30)
    assert_allclose(counts.iloc[0], [200, 200, 400], rtol=0.1)


def test_a_model_of_the_hours_answers_on_a_clock_of_days():
    log = poisson_log({"work": office}, 15, 140)
    X, y = table(log.assign(when=log["when"].dt.floor("D")), 139)
    by_day = PoissonEstimator(calendar=True).fit(X, y)
    by_hour = PoissonEstimator(calendar=True).fit(*table(log, 140))
    assert by_hour.score(X) == pytest.approx(by_day.score(X), abs=0.005)
    assert_allclose(by_hour.predict_within(X, 0), by_day.predict_within(X, 0), atol=0.02)
    assert_allclose(by_hour.forecast(X[5:50], 0), by_day.forecast(X[5:50], 0), rtol=0.03)
