"""Finding a clock's step, and time zones, long spans and tables on another clock."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sktpp import (
    GapMixtureEstimator,
    GridResampler,
    HawkesExpEstimator,
    MarkovRenewalEstimator,
    PoissonEstimator,
    make_x,
    make_xy,
)
from sktpp.base import BasePointProcess
from tests.support import ORIGIN, each, quick

COLUMNS = {"sequence": "id", "time": "t"}
RNG = np.random.default_rng(0)
STEPS = RNG.geometric(0.2, 2000).cumsum()
DAY = pd.Timedelta(days=1)


def one_sequence(times, **options):
    return make_xy(pd.DataFrame({"t": times}), time="t", **options)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (STEPS, 1),
        (STEPS * 3600 + 1_700_000_017, 3600),
        (STEPS * 0.1, 0.1),
        (np.cumsum(np.diff(STEPS) * 0.1), 0.1),
        (np.arange(50) * 28, 1),
        (RNG.exponential(size=2000).cumsum(), 0),
        (ORIGIN + STEPS * DAY, 1),
        (ORIGIN + STEPS * DAY + pd.Timedelta(hours=9), 1),
        (ORIGIN + STEPS * DAY + pd.to_timedelta((STEPS % 97 == 0) * 437, "min"), 1),
        (ORIGIN + STEPS[:300] * 7 * DAY, 7),
        (ORIGIN + STEPS[:300] * 28 * DAY, 1),
        (ORIGIN + STEPS * pd.Timedelta(minutes=15), 1 / 96),
        (pd.DatetimeIndex(ORIGIN + STEPS * DAY).tz_localize("Europe/Berlin"), 1),
        (pd.DatetimeIndex(ORIGIN + (STEPS + 0.375) * DAY).tz_localize("Europe/Berlin"), 1),
        (pd.to_timedelta(STEPS, "h"), 1 / 24),
    ],
)
def test_the_step_is_read_from_the_timestamps(times, expected):
    assert PoissonEstimator().fit(*one_sequence(times)).resolution_ == pytest.approx(expected)


def test_a_given_resolution_rounds_finer_times_down_in_their_order():
    when = ORIGIN + pd.to_timedelta([30, 3, 27, 80], "h")
    log = pd.DataFrame({"t": when, "what": list("cabd")})
    X, y = make_xy(log, time="t", event="what", resolution="1D")
    assert y.tolist() == ["b", "c", "d"]
    assert X["cutoff"].tolist() == [ORIGIN, ORIGIN + DAY, ORIGIN + DAY]
    assert PoissonEstimator().fit(X, y).resolution_ == 1


@pytest.mark.parametrize("resolution", [-1, np.inf, [1, 2], "1D"])
def test_a_senseless_resolution_is_named(resolution):
    with pytest.raises(ValueError, match="resolution"):
        one_sequence([1, 2, 4], resolution=resolution)


def test_a_row_stands_after_its_record_or_its_whole_tick():
    model = PoissonEstimator().fit(*one_sequence([0, 0, 1, 3], start=0, end=3))
    assert model.rates_ == pytest.approx(1)
    log, one, two = pd.DataFrame({"t": [5]}), np.exp(-1), np.exp(-2)
    only_one = one / (1 - one)  # The chance that a tick with an event has no other.
    for options, expected in [
        ({}, [only_one, only_one, only_one * one, only_one * one]),
        ({"as_of": 5}, [1, 1, one, one]),
        ({"as_of": 7.5}, [1, one, one, two]),
        ({"start": 7}, [one, one, two, two]),
        ({"start": 6.5}, [1, one, one, two]),
    ]:
        X = make_x(log, time="t", **options)
        assert_allclose(model.survival(X, [0, 0.5, 1, 1.5])[0], expected)
    assert model.forecast(make_x(log, time="t"), 2)["total"].item() == pytest.approx(2 + only_one)
    assert model.predict_time(make_x(log, time="t", as_of=7.5), 0.5).item() == 8


def test_a_model_from_parameters_takes_a_given_resolution():
    model, log = HawkesExpEstimator.from_parameters(1, 0, 1), pd.DataFrame({"t": [1, 2, 4]})
    assert model.predict_within(make_x(log, time="t"), 0).item() == 0
    ticking = make_x(log, time="t", resolution=1)
    assert model.predict_within(ticking, 0).item() == pytest.approx(1 - 1 / np.expm1(1))


def three_a_day(floor):
    rng = np.random.default_rng(0)
    ids = np.repeat(range(20), rng.poisson(90, 20))
    times = pd.DatetimeIndex(ORIGIN + pd.to_timedelta(rng.uniform(0, 30, len(ids)), "D"))
    return pd.DataFrame({"id": ids, "t": times.floor(floor)})


@each(BasePointProcess)
@pytest.mark.parametrize(("trained", "later"), [("D", "s"), ("s", "D")])
def test_a_table_on_another_clock_is_right_or_refused(estimator, trained, later):
    model = estimator.fit(*make_xy(three_a_day(trained), **COLUMNS, end="last"))
    live = make_x(three_a_day(later), **COLUMNS, as_of=ORIGIN + 20 * DAY)
    if model._learns_gaps:
        with pytest.raises(ValueError, match=f"resolution='1{trained}'.*resolution='1{later}'"):
            model.forecast(live, 1)
        told = make_x(three_a_day(later), **COLUMNS, resolution=f"1{trained}")
        if trained == "D":
            rounded = make_x(three_a_day("D"), **COLUMNS)
            assert_allclose(model.survival(told, 1), model.survival(rounded, 1))
    else:
        assert model.forecast(live, 1)["total"].mean() == pytest.approx(3, rel=0.1)
        assert (model.predict_time(live, 0.1).dt.floor(later) > ORIGIN + 20 * DAY).all()


def test_a_model_remembers_a_given_resolution():
    log = three_a_day("D")
    model = MarkovRenewalEstimator().fit(*make_xy(log, **COLUMNS, end="last", resolution="1h"))
    told, untold = make_x(log, **COLUMNS, resolution="1h"), make_x(log, **COLUMNS)
    assert_allclose(model.survival(untold, [0, 1]), model.survival(told, [0, 1]))
    with pytest.raises(ValueError, match="resolution='1h'.*resolution='1D'"):
        model.predict(make_x(log, **COLUMNS, resolution="1D"))


def test_days_follow_the_wall_clock():
    days = pd.date_range("2024-03-20", "2024-11-05", tz="Europe/Berlin")
    log, spring, autumn = pd.DataFrame({"t": days, "v": 1.0}), days[10], days[-12]
    assert (one_sequence(days, target="gap")[1] == 1).all()
    assert (make_xy(log, time="t", values="v", horizon=1)[0]["horizon"] == 1).all()
    counts = one_sequence(days, target="count", cutoffs=[spring, autumn], horizon=7)[1]
    assert counts[0].tolist() == [7, 7]
    model = MarkovRenewalEstimator().fit(*one_sequence(days[:9].append(days[:9] + 2 * DAY)))
    drawn = model.sample(make_x(log, time="t", as_of=spring), 300, random_state=0)["t"]
    assert (drawn == drawn.dt.normalize()).all()


@pytest.mark.parametrize("zone", ["Europe/Berlin", "UTC"])
@pytest.mark.parametrize("first", ["2024-03-29", "2024-10-25"])
def test_a_grid_of_days_follows_the_training_zone(first, zone):
    dates = pd.date_range(first, periods=6, tz="Europe/Berlin")
    log = pd.DataFrame({"t": pd.date_range(dates[0], dates[-1], freq="30min")[:-1], "v": 0.5})
    columns = {"time": "t", "values": "v", "horizon": 1}
    grid = GridResampler("1D", aggregate="sum").fit(make_x(log, **columns))
    found = grid.transform(make_x(log.assign(t=log["t"].dt.tz_convert(zone)), **columns))
    frame = found["history"][0].to_frame()
    assert frame["t"].tolist() == dates[:-1].tolist()
    assert frame["v"].tolist() == [24, 24, 23 if "-03-" in first else 25, 24, 24]


def test_a_model_of_the_calendar_needs_to_know_the_zone():
    naive = three_a_day("s")
    zoned = naive.assign(t=naive["t"].dt.tz_localize("Asia/Tokyo"))
    for trained, later in [(naive, zoned), (zoned, naive)]:
        model = quick(GapMixtureEstimator).fit(*make_xy(trained, **COLUMNS, end="last"))
        with pytest.raises(ValueError, match="zone.*Asia/Tokyo.*tz_localize"):
            model.predict(make_x(later, **COLUMNS))


def test_three_centuries_in_nanoseconds():
    years = pd.date_range("1700", "2020", freq="YS", unit="ns")
    model = PoissonEstimator().fit(*one_sequence(years[-1:], start=years[0], end=years[-1]))
    assert model.rates_.item() == pytest.approx(1 / (320 * 365.24), rel=1e-3)
    joined = pd.concat([one_sequence(part)[0] for part in (years[:100], years[200:])])
    assert PoissonEstimator().fit(joined).mean_gap_ == pytest.approx(365.24, rel=1e-3)
    with pytest.raises(ValueError, match="292 years.*floor"):
        one_sequence(years + pd.Timedelta(1, "ns"))


@pytest.mark.parametrize("cutoffs", [None, [4]])
def test_since_keeps_the_history_and_each_sequences_beginning(cutoffs):
    log = pd.DataFrame(
        {"id": [1, 1, 1, 2, 2, 3, 3], "t": [0, 2, 6, 5, 7, 0, 1], "k": list("abbabaz")}
    )
    options = {**COLUMNS, "event": "k", "terminal": ["z"], "since": 4}
    X, y = make_xy(log, **options, end=9, cutoffs=cutoffs)
    assert X[["sequence", "cutoff"]].to_numpy().tolist() == [[1, 4], [1, 6], [2, 5], [2, 7]]
    assert y.fillna("-").tolist() == ["b", "-", "b", "-"]
    assert X["history"][0].to_frame()["t"].tolist() == [0, 2]
    assert make_x(log, **options, as_of=4)["sequence"].tolist() == [1]
    counted, _ = make_xy(log, **options, end=9, target="count", cutoffs=[3, 4, 5], horizon=1)
    assert counted[["sequence", "cutoff"]].to_numpy().tolist() == [[1, 4], [1, 5], [2, 5]]
    series, _ = make_xy(log.assign(v=1), **COLUMNS, values="v", since=2)
    assert series["cutoff"].tolist() == [2, 5]
    with pytest.raises(ValueError, match="before since"):
        make_x(log, **options, as_of=3)
