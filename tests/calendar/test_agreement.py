"""The ninth promise, with cycles, a type's own calendar, pauses and a schedule all at once."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from sktpp import make_x, make_xy, metrics
from tests.calendar.logs import COLUMNS, DAY, MODELS, dated, night, office, pauses, poisson_log

ZONE = "America/New_York"  # Its clocks change on day 69.
N_PATHS = 1500
CLOSED = pauses((15, 17), (71, 73), (66, 68), zone=ZONE, case=[None, None, 1])
PLAN = pd.DataFrame({"when": dated([0, 21, 28, 74], ZONE), "sale": [0, 1, 0, 1]})
KNOWN = {**COLUMNS, "pauses": CLOSED, "schedule": PLAN, "start": dated(0, ZONE)[0]}

each_case = pytest.mark.parametrize(
    ("name", "tick"), [(name, tick) for name in MODELS for tick in ("min", "D")]
)


@cache
def case(name, tick):
    """Return the fitted model, its table and log, and rows just after a record and in silences."""
    shapes = {"work": lambda days: office(days) * np.where(days // 7 == 3, 1, 0.5), "job": night}
    log = poisson_log(shapes, 7, 65, n_cases=12, zone=ZONE)
    log = log[~log["when"].between(*CLOSED.iloc[0, :2], "left")]
    log["when"] = log["when"].dt.floor(tick)
    X, y = make_xy(log, **KNOWN, end=dated(64.999, ZONE)[0])
    model = clone(MODELS[name]).fit(X, y)
    assert "weekday" in model.calendar_.cycles
    assert model.calendar_.shares is not None
    live = [make_x(log, **KNOWN, as_of=dated(day, ZONE)[0])[:2] for day in (65, 67.625)]
    return model, (X, y), log, pd.concat([make_x(log, **KNOWN)[:1], *live], ignore_index=True)


def step_of(tick):
    return pd.Timedelta(1, tick) / DAY


def waits(times, cutoffs, tick):
    if tick == "D":  # A clock of days follows the wall.
        times, cutoffs = times.dt.tz_localize(None), cutoffs.dt.tz_localize(None)
    return ((times - cutoffs) / DAY).to_numpy()


@each_case
def test_a_score_is_the_fall_in_survival_over_the_tick(name, tick):
    model, (X, y), _, _ = case(name, tick)
    X, y, step = X[y.notna()][::3], y.dropna()[::3], step_of(tick)
    lengths = X["history"].array.rows.waits
    before, after = model.survival(X, np.column_stack([(lengths - step).clip(0), lengths])).T
    before[lengths < step / 2] = 1
    chances = [model.score_samples(X, y.where(y.isna(), label)) for label in model.classes_]
    slack = 2 * getattr(model, "min_rate_", 1e-7)
    assert_allclose(np.exp(chances).sum(axis=0), (before - after) / step, rtol=2e-3, atol=slack)


@each_case
def test_predicted_times_are_those_of_the_survival(name, tick):
    model, _, _, X = case(name, tick)
    step = step_of(tick)
    lags = waits(X["cutoff"], X["cutoff"].dt.floor(tick), tick)
    stamps = np.arange(round(40 / step)) * step - lags[:, None]
    silent, never = model.survival(X, stamps.clip(0)), model.survival(X, np.inf)
    later = (silent - never) / (1 - never)
    assert later[:, -1].max() < 1e-3
    means = waits(model.predict_time(X), X["cutoff"], tick)
    assert_allclose(means, step * later.sum(axis=1) - lags, rtol=0.02)
    for level in (0.1, 0.5, 0.9):
        expected = stamps[np.arange(len(X)), np.argmax(1 - later >= level, axis=1)]
        assert_allclose(waits(model.predict_time(X, level), X["cutoff"], tick), expected, atol=1e-9)


@each_case
def test_samples_follow_the_other_answers(name, tick):
    model, _, _, X = case(name, tick)
    paths = model.sample(X, 12, N_PATHS, random_state=1)
    paths["wait"] = waits(paths["when"], X["cutoff"][paths["row"]].set_axis(paths.index), tick)
    for start, end, own in CLOSED.itertuples(index=False):
        is_inside = paths["when"].between(start, end, "left")
        assert not (is_inside & (pd.isna(own) | (paths["case"] == own))).any()
    first = paths.drop_duplicates("continuation")
    for wait in (0, 0.3, 1, 3, 6):
        share = (first["wait"] <= wait + 1e-9).groupby(first["row"]).mean()
        assert_allclose(share, model.predict_within(X, wait), atol=0.045)
    shares = pd.crosstab(first["row"], first["what"], normalize="index")
    assert_allclose(shares[model.classes_], model.predict_proba(X), atol=0.045)
    counts = pd.crosstab(paths["row"], paths["what"], margins=True, margins_name="total")
    assert_allclose(counts[:-1] / N_PATHS, model.forecast(X, 12, n_samples=400), rtol=0.1)


@each_case
def test_samples_have_the_models_likelihood(name, tick):
    model, _, log, X = case(name, tick)
    paths = model.sample(X[2:3], 21, 150, random_state=0)
    past = log[log["case"] == 1].merge(paths[["continuation"]].drop_duplicates(), how="cross")
    records = pd.concat([past, paths]).dropna(subset="when")
    known = KNOWN | {"sequence": "continuation", "pauses": CLOSED[["start", "end"]]}
    table, _ = make_xy(records, **known, since=paths["start"][0], end=paths["end"][0])
    assert metrics.residual_test(model, table).pvalue > 0.002


@pytest.mark.parametrize("name", MODELS)
def test_a_rows_answers_depend_on_neither_other_rows_nor_the_zone(name):
    model, (X, _), log, _ = case(name, "min")
    shifted = log.assign(when=log["when"].dt.tz_convert("Asia/Tokyo"))
    other, _ = make_xy(shifted[shifted["case"] == 5], **KNOWN, end=dated(64.999, ZONE)[0])
    is_own = (X["sequence"] == 5).to_numpy()
    assert_allclose(model.score_samples(other), model.score_samples(X)[is_own], atol=1e-4)
    assert_allclose(model.predict_proba(other), model.predict_proba(X)[is_own], atol=1e-4)
