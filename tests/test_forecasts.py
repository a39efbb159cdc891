"""Simulation, and the questions that it answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.model_selection import cross_validate

from sktpp import (
    HawkesExpEstimator,
    MarkovRenewalEstimator,
    PoissonEstimator,
    TemporalSplit,
    THPEstimator,
    WaitingTimeRegressor,
    last_records,
    make_x,
    make_xy,
    metrics,
)
from sktpp.base import BasePointProcess
from sktpp.datasets import make_hawkes, make_tickets
from sktpp.process.endings import Endings
from tests.support import NEURAL, ORIGIN, each, event_log, has_own_fit, quick, table_for, trained

COLUMNS = {"sequence": "case", "time": "when", "event": "what"}
PATHS = {**COLUMNS, "sequence": "continuation"}
DAY = pd.Timedelta(days=1)
H = HawkesExpEstimator.from_parameters(0.5, 0.4, 2)
S = pd.DataFrame({"t": [1, 2, 4]})


def test_forecasts_use_the_history():
    X = pd.concat([make_x(S, time="t"), make_x(S, time="t", start=0, as_of=0)], ignore_index=True)
    assert_allclose(H.forecast(X, 2), [[2.032882] * 2, [1.414088] * 2], atol=1e-6)
    counts = H.sample(X, 2, 50_000, random_state=0).groupby("row")["t"].count() / 50_000
    assert_allclose(counts, [2.032882, 1.414088], rtol=0.015)


def test_the_closed_form_agrees_with_simulation():
    parts = [[[0.3, 0], [0.4, 0.1]], [[0.1, 0.2], [0, 0.3]]]
    model = HawkesExpEstimator.from_parameters([0.3, 0.1], parts, [5, 0.5])
    X = make_x(
        model.simulate(9, 2, random_state=1),
        sequence="sequence",
        time="time",
        event="event",
        start=0,
        as_of=9,
    )
    counts = (
        model.sample(X, [3, 6], 20_000, random_state=0).groupby(["row", "event"]).size() / 20_000
    )
    assert_allclose(counts.unstack(), model.forecast(X, [3, 6])[[0, 1]], rtol=0.025)


def test_simulated_events_do_not_bunch():
    model = PoissonEstimator().fit(make_xy(S, time="t", start=0, end=6, resolution=0)[0])
    fifth = model.sample(make_x(S, time="t"), 80, 10_000, 0).groupby("sample")["t"].nth(4) - 4
    assert_allclose([fifth.mean(), fifth.var()], [10, 20], rtol=0.05)
    found = model.forecast(make_x(S, time="t"), 20, [0.1, 0.9], n_samples=5000)
    assert found.xs("total", axis=1, level=1).to_numpy().ravel().tolist() == list(
        stats.poisson.ppf([0.1, 0.9], 10)
    )


def test_rescaled_gaps():
    X, _ = make_xy(S, time="t", start=0, end=5, cutoffs=[2.5])
    assert_allclose(metrics.residuals(H, X), [0.5, 0.845866, 1.445816], atol=1e-6)


@each(BasePointProcess, has_own_fit)
@pytest.mark.parametrize("tick", ["us", "6h"])
def test_simulations_pass_their_own_residual_test(estimator, tick):
    log = event_log(40)
    log = log.assign(
        when=log["when"].dt.floor(tick), size=np.random.default_rng(0).normal(size=len(log))
    )
    model = trained(estimator, *table_for(estimator, log, values="size", start=ORIGIN))
    first = log.groupby("case").head(1)[:1]
    paths = model.sample(make_x(first, **COLUMNS, values="size"), 10, 300, random_state=0)
    whole = pd.concat([first.loc[[0] * 300].assign(continuation=range(300)), paths.dropna()])
    X, y = make_xy(whole, **PATHS, values="size", end=paths["end"][0])
    assert metrics.residual_test(model, X).pvalue > 0.002
    events = X[y.notna()]
    chances = model.intensity(
        events, np.maximum(table_gaps(events), 1e-9 if tick == "us" else 0.06)[:, None]
    )[:, 0]
    shares = y.value_counts(normalize=True)[model.classes_]
    assert_allclose(
        (chances / chances.sum(axis=1, keepdims=True)).mean(axis=0),
        shares,
        atol=0.03 if tick == "us" else 0.06,
    )
    assert_allclose([paths["size"].mean(), paths["size"].std()], [0, 1], atol=0.15)


def table_gaps(X):
    rows = X["history"].array.rows
    return rows.store.clock.between(rows.cutoff, rows.until)


@each(BasePointProcess, has_own_fit)
def test_the_carried_state_is_that_of_reading_the_history_again(estimator):
    log = event_log(6).assign(size=lambda log: np.sin(log.index))
    X, y = table_for(estimator, log, values="size", start=ORIGIN, static="case")
    X = X if estimator._uses_covariates else X.drop(columns="case")
    model, waits = trained(estimator, X, y), np.array([[0.01, 0.5]])
    rows = np.flatnonzero(y.notna() & y.shift(-1).notna() & (X["sequence"] > 0))[1::3]
    rows = rows[X["history"].array.rows.latest[rows] >= 0]
    state = model._start(model.process_.read(X.iloc[rows]))
    for step in (0, 1):
        now = X.iloc[rows + step]
        marks = last_records(X.iloc[rows + step + 1])[["size"]].to_numpy()
        types = np.searchsorted(model.classes_, y.iloc[rows + step])
        state = state.after(np.arange(len(rows)), table_gaps(now), types, marks)
    found = state.hazard().rates(waits.repeat(len(rows), axis=0))
    assert_allclose(found, model.intensity(X.iloc[rows + 2], waits[0]), rtol=2e-4)


@pytest.mark.parametrize("max_history", [4, 256])
def test_branching_and_ending_paths_keep_their_own_attention(max_history):
    log, rng = event_log(3), np.random.default_rng(0)
    columns = {"sequence": "case", "time": "when", "event": "what"}
    model = quick(THPEstimator, max_history=max_history, learning_rate=0.05)
    state = model.fit(*table_for(model, log))._start(model.process_.read(make_x(log, **columns)))
    paths = [records[["when", "what"]].to_numpy().tolist() for _, records in log.groupby("case")]
    for step in range(20):
        which = np.flatnonzero(rng.random(len(paths)) < 0.88)
        which = {0: np.repeat([0, 1, 2], [30, 1, 9]), 12: np.repeat(which, 2)}.get(step, which)
        minutes, types = rng.integers(1, 900, len(which)), rng.integers(3, size=len(which))
        state = state.after(which, minutes / 1440, types, np.zeros((len(which), 0)))
        paths = [
            [*paths[old], [paths[old][-1][0] + pd.Timedelta(minutes=wait), "abc"[kind]]]
            for old, wait, kind in zip(which, minutes, types, strict=True)
        ]
    records = [(case, *record) for case, path in enumerate(paths) for record in path]
    X = make_x(pd.DataFrame(records, columns=["case", "when", "what"]), **columns)
    found = state.hazard().rates(np.full((len(X), 1), 0.1))
    assert len(X) > 3
    assert_allclose(found, model.intensity(X, 0.1), rtol=2e-4)


def test_a_wrong_model_fails_the_residual_test():
    X, _ = make_xy(
        make_hawkes(0.5, 0.6, 2, 20, 100, 0), sequence="sequence", time="time", start=0, end=20
    )
    assert metrics.residual_test(PoissonEstimator().fit(X), X).pvalue < 1e-6
    assert metrics.residual_test(HawkesExpEstimator().fit(X), X).pvalue > 0.05


@each(BasePointProcess, has_own_fit)
def test_a_rows_forecast_is_its_own(estimator):
    X, y = table_for(estimator)
    model = estimator.fit(X, y)
    together = model.forecast(X[:30], 1, [0.5, 0.9], n_samples=20)
    assert_array_equal(
        model.forecast(X.iloc[[25, 3]], 1, [0.5, 0.9], n_samples=20), together.iloc[[25, 3]]
    )
    assert model.forecast(X[:0], 1).shape == (0, 4)
    assert len(model.sample(X[:0], 1)) == 0


def test_a_run_away_simulation_names_its_rows():
    model = HawkesExpEstimator.from_parameters([1, 1], [[0.6, 0.5], [0.5, 0.6]], 2)
    X = make_x(S.assign(k=0), time="t", event="k").set_axis(["first"])
    with pytest.raises(RuntimeError, match="max_events=1,000.*rows 'first'"):
        model.sample(X, 100, 50, max_events=1000)
    with pytest.raises(RuntimeError, match="overflow.*1.1"):
        model.forecast(X, 1e5)


def test_merged_classes_cannot_be_simulated():
    X, y = table_for(PoissonEstimator())
    with pytest.raises(ValueError, match="merged"):
        MarkovRenewalEstimator().fit(X, y.replace({"a": "b"})).sample(X, 1)


def tickets(n_cases=1500, seed=0):
    """Open, any number of replies, then closed; each step takes an exponential time of mean 2."""
    rng = np.random.default_rng(seed)
    lengths = 1 + rng.geometric(0.4, n_cases)
    log = pd.DataFrame(
        {"case": np.repeat(np.arange(n_cases), lengths), "when": rng.exponential(2, lengths.sum())}
    )
    groups = log.groupby("case")
    what = np.select(
        [groups.cumcount() == 0, groups.cumcount(ascending=False) == 0], ["open", "closed"], "reply"
    )
    return log.assign(when=groups["when"].cumsum(), what=what)


@each(BasePointProcess, has_own_fit)
@pytest.mark.parametrize("terminal", [["closed"], True])
def test_remaining_time_is_learned_from_censored_cases(estimator, terminal):
    log = tickets() if terminal is not True else tickets().replace({"what": {"closed": "reply"}})
    X, y = make_xy(log, **COLUMNS, terminal=terminal, end=8, target="remaining")
    assert y.mean() < 3
    if isinstance(estimator, NEURAL):
        estimator.set_params(max_epochs=8, learning_rate=0.01)
    model, rows = WaitingTimeRegressor(estimator).fit(X, y), X.drop_duplicates("sequence")[:30]
    assert model.predict(rows).mean() == pytest.approx(5, rel=0.22)
    assert model.estimator_.predict_remaining(rows, 0.5).mean() == pytest.approx(
        5 * np.log(2), rel=0.2
    )
    paths = model.estimator_.sample(rows, 50, 5, random_state=0)
    assert not (paths.groupby("continuation")["what"].shift() == "closed").any()


def test_finishing_can_depend_on_the_number_of_events():
    log = pd.DataFrame(
        {"s": np.arange(900) // 3, "t": np.random.default_rng(0).exponential(size=900).cumsum()}
    )
    model = PoissonEstimator().fit(*make_xy(log, sequence="s", time="t", terminal=True))
    live = make_x(log[:5], sequence="s", time="t", terminal=True, as_of=log["t"][3])
    assert live["sequence"].tolist() == [1]
    assert model.forecast(live, 1000)["total"].item() == pytest.approx(2, abs=0.02)


LOG = pd.DataFrame(
    {"case": [1, 1, 1, 1, 2, 2], "when": [0, 2, 3, 7, 1, 3], "what": list("ababaz")},
    index=list("pqrstu"),
)


def test_remaining_and_count_targets_by_hand():
    options = {**COLUMNS, "terminal": ["z"], "end": 8}
    assert_allclose(make_xy(LOG, **options, target="remaining")[1], [np.nan] * 4 + [2])
    X, y = make_xy(LOG, **options, target="count", cutoffs=[0, 2, 6], horizon=3)
    assert X[["sequence", "cutoff", "horizon"]].to_numpy().tolist() == [
        [1, 0, 3],
        [1, 2, 3],
        [1, 6, 3],
        [2, 2, 3],
    ]
    assert y.columns.tolist() == ["a", "b", "z"]
    assert_allclose(y, [[1, 1, 0], [1, 0, 0], [np.nan] * 3, [0, 0, 1]])


def test_last_records():
    X, _ = make_xy(LOG, **COLUMNS, end=8)
    pd.testing.assert_frame_equal(last_records(X[::-1]), LOG[::-1])
    assert last_records(make_xy(LOG, **COLUMNS, start=0, end=8)[0]).iloc[0].isna().tolist() == [
        False,
        True,
        True,
    ]


@each(BasePointProcess, has_own_fit)
def test_adjoining_windows_have_the_likelihood_of_their_waits(estimator):
    options = {"start": ORIGIN, "cutoffs": ORIGIN + DAY * np.array([0, 4, 8])}
    waits, windows = (
        table_for(estimator, **options),
        table_for(estimator, **options, target="count", horizon=4),
    )
    model = estimator.fit(*windows)
    assert model.score_samples(*windows).sum() == pytest.approx(
        model.score_samples(*waits).sum(), rel=1e-5
    )
    with pytest.raises(ValueError, match="contradicts"):
        estimator.fit(windows[0], windows[1] + 1)


def test_a_backtest_trains_on_no_window_past_its_split():
    log = make_hawkes(0.5, 0.6, 0.3, 40, 150, random_state=0)
    X, y = make_xy(
        log,
        sequence="sequence",
        time="time",
        start=0,
        end=40,
        target="count",
        cutoffs=range(0, 31, 5),
        horizon=7,
    )
    for train, test in TemporalSplit(2).split(X):
        assert (X["cutoff"] + X["horizon"]).iloc[train].max() <= X["cutoff"].iloc[test].min()
    flat, hawkes = (
        cross_validate(
            model,
            X,
            y,
            cv=TemporalSplit(3),
            scoring=metrics.scorer("count_rmse"),
            error_score="raise",
        )["test_score"]
        for model in (PoissonEstimator(), HawkesExpEstimator())
    )
    assert (flat < hawkes).all()
    assert (hawkes < 0).all()


@each(BasePointProcess, has_own_fit)
def test_the_remaining_time_of_a_long_silent_case(estimator):
    columns = {"sequence": "case", "time": "when", "event": "activity", "terminal": ["Closed"]}
    log = make_tickets(300, random_state=0)
    # Some tickets are abandoned, so a long silence mostly means that nothing more will come.
    log = log[(log["case"] % 5 > 0) | (log.groupby("case").cumcount() < 2)]
    model = trained(estimator, *make_xy(log, **columns, end="2024-06-01"))
    ticket = log[log["case"] == 5]
    live = make_x(ticket, **columns, as_of=ticket["when"].max() + 30 * DAY)
    found = model.predict_remaining(live, [0.1, 0.5, 0.9])[0]
    assert np.isfinite(found).all()
    assert (np.diff(found) > 0).all()
    assert found[1] >= 0.8 * (model.predict_time(live, 0.5) - live["cutoff"]).item() / DAY


def test_the_remaining_time_is_that_of_the_paths_that_finish():
    # An event has half a child on average, and one child in five finishes the sequence.
    model = HawkesExpEstimator.from_parameters([0, 0], [[0.4, 0], [0.1, 0]], 1)
    model.endings_ = Endings(np.array([0.0, 1.0, 0.0]), [])
    X = make_x(pd.DataFrame({"t": [0.0], "k": [0]}), time="t", event="k", as_of=1)
    paths = model.sample(X, 100, 600_000, random_state=0)
    ends = paths.loc[paths["k"] == 1, "t"] - 1
    assert model.predict_remaining(X, n_samples=20_000) == pytest.approx(ends.mean(), rel=0.04)
    found = model.predict_remaining(X, [0.25, 0.75], n_samples=60_000)[0]
    assert_allclose(found, ends.quantile([0.25, 0.75]), rtol=0.05)


def test_drawn_marks_keep_their_mean_and_stay_whole():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"t": rng.exponential(size=503).cumsum(), "n": rng.geometric(0.01, 503)})
    columns = {"time": "t", "values": "n", "target": "event"}
    model = PoissonEstimator().fit(*make_xy(log, **columns, start=0))
    drawn = model.sample(make_x(log, **columns), 100, 300, random_state=0)["n"]
    assert drawn.mean() == pytest.approx(log["n"].mean(), rel=0.02)
    assert (drawn % 1 == 0).all()
    assert drawn.max() < log["n"].max()
