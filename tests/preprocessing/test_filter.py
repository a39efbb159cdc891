import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

from sktpp import (
    AttentionLSTMRegressor,
    HawkesExpEstimator,
    IsolationForestFilter,
    LastValueRegressor,
    PoissonEstimator,
    make_xy,
)
from sktpp.datasets import make_hawkes
from sktpp.history.table import read_rows
from tests.support import quick

DAYS = np.arange(1500)
SHAPES = {
    "flat": 0 * DAYS,
    "trend": 2.0 * DAYS,
    "curve": (DAYS / 50) ** 2,
    "smooth week": 8 * np.sin(2 * np.pi * DAYS / 7),
    "weekends": 30.0 * (DAYS % 7 < 5),
    "levels": 40.0 * (DAYS > 500) - 100.0 * (DAYS > 1200),
    "walk": np.random.default_rng(9).normal(0, 0.3, 1500).cumsum(),
}


def series(values, **options):
    return make_xy(
        pd.DataFrame({"t": np.arange(len(values)), "u": values}), time="t", values="u", **options
    )


def removed(values, n_train=1000):
    X, _ = series(values)
    return set(IsolationForestFilter(random_state=0).fit(X[:n_train]).outliers(X)["record"])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("noise", [0, 1])
def test_a_clean_series_keeps_its_values(shape, noise):
    assert len(removed(SHAPES[shape] + np.random.default_rng(0).normal(0, noise, 1500))) < 15


@pytest.mark.parametrize("shape", SHAPES)
def test_ten_sigma_spikes_are_found(shape):
    hits = false = 0
    for seed in range(4):
        rng = np.random.default_rng(seed)
        values, spikes = SHAPES[shape] + rng.normal(size=1500), rng.choice(1500, 30, replace=False)
        values[spikes] += rng.choice([-10, 10], 30)
        found = removed(values)
        hits, false = hits + len(found & set(spikes)), false + len(found - set(spikes))
    assert hits >= 0.95 * 120
    assert false < 0.005 * 6000


@pytest.mark.parametrize("rate", [0.03, 0.1, 0.5, 3])
def test_sparse_counts_are_not_outliers(rate):
    assert len(removed(np.random.default_rng(0).poisson(rate, 1500))) < 15


def test_a_long_wait_in_a_trend_is_no_outlier():
    times = np.r_[0:300, 500:600]
    log = pd.DataFrame({"t": times, "u": times + np.random.default_rng(0).normal(size=400)})
    X, _ = make_xy(log, time="t", values="u")
    assert IsolationForestFilter(random_state=0).fit(X[:250]).outliers(X).empty


@pytest.mark.parametrize("noise", [0, 1])
def test_fit_ignores_a_spike_and_predict_returns_every_row(noise):
    results = []
    for spike in (1e3, -1e7):
        values = 5 + np.random.default_rng(0).normal(0, noise, 200)
        values[120] = spike
        X, y = series(values)
        model = make_pipeline(IsolationForestFilter(random_state=0), quick(AttentionLSTMRegressor))
        results.append(model.fit(X, y).predict(X))
        assert model[0].outliers(X).to_numpy().tolist() == [[120, 0, 120, "u", spike]]
    assert len(results[0]) == len(X)
    assert_allclose(*results)
    assert abs(results[0] - 5).max().item() < 3


def test_transform_marks_no_row():
    values = np.random.default_rng(0).normal(size=200)
    values[120] = 1e4
    X, y = series(values)
    step = IsolationForestFilter(random_state=0)
    marked, unmarked = (
        LastValueRegressor().fit(table, y).means_
        for table in (step.fit_transform(X), step.transform(X))
    )
    assert_allclose([marked, unmarked], [[np.delete(values, [0, 120]).mean()], [values[1:].mean()]])


def test_the_papers_step_removes_its_share_of_whole_records():
    log = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["u", "v"])
    X, _ = make_xy(log.reset_index(), time="index", values=["u", "v"])
    found = IsolationForestFilter(0.1, detrend=False, random_state=0).fit(X).outliers(X)
    assert found["record"].value_counts().tolist() == [2] * 50


@pytest.mark.parametrize(
    ("adjacency", "end"), [(0.4, 3), (0.4, 20), (0.4, 200), (0.9, 5), (0.9, 40)]
)
def test_clean_events_pass_unchanged(adjacency, end):
    log = make_hawkes(0.5, adjacency, 2, end, 1000, random_state=0)
    X, y = make_xy(log, sequence="sequence", time="time", start=0, end=end)
    plain, filtered = (
        HawkesExpEstimator(2).fit(X, y),
        make_pipeline(IsolationForestFilter(), HawkesExpEstimator(2)).fit(X, y)[-1],
    )
    assert_allclose(
        [filtered.baseline_, filtered.adjacency_[0]],
        [plain.baseline_, plain.adjacency_[0]],
        rtol=0.02,
    )


@pytest.mark.parametrize("n_bots", [1, 10])
def test_bots_get_no_weight(n_bots):
    bots = make_hawkes(20, 0, 1, 20, n_bots, 1).assign(sequence=lambda log: log["sequence"] + 200)
    log = pd.concat([make_hawkes(0.5, 0, 1, 20, 200, 0), bots])
    X, y = make_xy(log, sequence="sequence", time="time", start=0, end=20)
    model = make_pipeline(IsolationForestFilter(random_state=0), PoissonEstimator()).fit(X, y)
    assert model[0].outlying_sequences_.tolist() == list(range(200, 200 + n_bots))
    assert model[-1].rates_.item() == pytest.approx(0.5, rel=0.05)


TABLES = {
    "event": {},
    "event with cutoffs": {"cutoffs": [3, 7, 11]},
    "gap": {"target": "gap"},
    "remaining": {"target": "remaining", "terminal": ["quit"]},
    "remaining with cutoffs": {"target": "remaining", "terminal": ["quit"], "cutoffs": [3, 7]},
    "one window": {"target": "count", "cutoffs": [0], "horizon": 20},
    "overlapping windows": {"target": "count", "cutoffs": range(20), "horizon": [1, 5, 20]},
}


@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table_shows_the_same_bots(kind):
    log = make_hawkes(0.5, 0, 1, 20, 100, 0)[["sequence", "time"]].dropna().assign(what="click")
    bot = pd.DataFrame({"sequence": 100, "time": np.linspace(0.1, 19.9, 400), "what": "click"})
    # As quick as the bot, but too brief to be one, unless its events are counted twice.
    brief = pd.DataFrame({"sequence": 101, "time": np.linspace(0.05, 0.6, 12), "what": "click"})
    brief.loc[11, "what"] = "quit"
    columns = {"sequence": "sequence", "time": "time", "event": "what", "terminal": ["quit"]}
    X, _ = make_xy(pd.concat([log, bot, brief]), **columns | TABLES[kind], start=0, end=20)
    step = IsolationForestFilter(random_state=0)
    ignored = read_rows(step.fit_transform(X)).ignored
    assert step.outlying_sequences_.tolist() == [100]
    assert ignored.tolist() == (X["sequence"] == 100).tolist()
