"""Splits and scores that do not flatter a model."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate

from sktpp import (
    AttentionLSTMRegressor,
    HawkesExpEstimator,
    LastValueRegressor,
    MarkovRenewalEstimator,
    NextEventClassifier,
    PoissonEstimator,
    SequenceKFold,
    TemporalSplit,
    WaitingTimeRegressor,
    make_xy,
    metrics,
)
from sktpp.datasets import make_hawkes, make_tickets
from tests.kinds import KINDS
from tests.support import quick, table_for

COLUMNS = {"sequence": "sequence", "time": "time"}
TICKETS = {"sequence": "case", "time": "when", "event": "activity", "terminal": ["Closed"]}
OF_WAITS = ["accuracy", "macro_f1", "top_k_accuracy", "time_rmse", "time_mae", "coverage"]


def test_a_backtest_follows_each_wait_to_its_end():
    log = make_hawkes(1 / 20, 0, 1, 800, 600, random_state=0)
    X, y = make_xy(log, **COLUMNS, start=0, end=800, cutoffs=[300, 330, 360, 390])
    for name, expected in [("time_mae", -20 * np.log(2)), ("time_rmse", -20), ("coverage", 0.8)]:
        options = {"cv": TemporalSplit(), "scoring": metrics.scorer(name)}
        assert_allclose(cross_val_score(PoissonEstimator(), X, y, **options), expected, rtol=0.1)


def test_a_backtest_does_not_keep_only_the_quick_types():
    rng, size = np.random.default_rng(0), 3000
    is_quick, opened = rng.random(size) < 0.6, rng.uniform(0, 40, size)
    first = pd.DataFrame({"sequence": range(size), "time": opened, "what": "open"})
    second = first.assign(
        time=opened + np.where(is_quick, 0.1, 15), what=np.where(is_quick, "quick", "slow")
    )
    options = {"event": "what", "terminal": ["quick", "slow"], "end": 60, "cutoffs": [20, 25]}
    X, y = make_xy(pd.concat([first, second]), **COLUMNS, **options)
    train, test = next(TemporalSplit().split(X))
    test = test[X["cutoff"].iloc[test] > 20]
    assert (y.iloc[test].dropna() == "quick").all()
    model = NextEventClassifier(MarkovRenewalEstimator()).fit(X.iloc[train], y.iloc[train])
    expected = is_quick[X["sequence"].iloc[test]].mean()
    assert model.score(X.iloc[test], y.iloc[test]) == pytest.approx(expected)
    assert metrics.accuracy(model, X.iloc[test]) == pytest.approx(expected)


@pytest.mark.parametrize("kind", [KINDS["dates"], KINDS["cases"]])
def test_cutoffs_change_no_measure_of_a_whole_table(kind):
    model = WaitingTimeRegressor(MarkovRenewalEstimator())
    split, plain = kind.table(model), kind.table(model, cutoffs=None)
    model.fit(*plain)
    assert model.score(*split) == pytest.approx(model.score(*plain))
    for name in [*OF_WAITS, "log_likelihood", "residual_distance"]:
        scorer, slack = metrics.scorer(name), 0.03 if name == "residual_distance" else 1e-9
        assert scorer(model, *split) == pytest.approx(scorer(model, *plain), abs=slack)


def test_folds_on_a_clock_of_days_hold_their_own_days():
    log = make_hawkes(2, 0, 1, 11, 50, random_state=0).assign(time=lambda log: log["time"] // 1)
    X, _ = make_xy(log, **COLUMNS, start=0, end=10, cutoffs=[4, 7])
    folds = list(TemporalSplit().split(X))
    assert sorted(np.concatenate([folds[0][0], folds[0][1], folds[1][1]])) == list(range(len(X)))
    for (train, test), (date, following) in zip(folds, [(4, 7), (7, 10)], strict=True):
        for rows, low, high in [(train, 0, date), (test, date + 1, following)]:
            rate = log["time"].between(low, high).sum() / 50 / (high - low + 1)
            assert PoissonEstimator().fit(X.iloc[rows]).rates_ == pytest.approx(rate)


def test_a_window_past_the_end_has_no_count_even_after_a_finish():
    windows = {
        "target": "count",
        "cutoffs": ["2024-04-01"],
        "horizon": [1, 14],
        "end": "2024-04-03",
    }
    X, y = make_xy(make_tickets(random_state=0), **TICKETS, **windows)
    assert y[X["horizon"] == 14].isna().all(axis=None)
    assert y[X["horizon"] == 1].notna().all(axis=None)
    with pytest.raises(ValueError, match="Every window reaches past"):
        metrics.count_rmse(PoissonEstimator().fit(X, y), X[X["horizon"] == 14])


def test_overlapping_windows_count_an_event_once():
    log, columns = make_hawkes(0.5, 0.4, 2, 500, 2, 0), {**COLUMNS, "start": 0, "end": 500}
    plain = make_xy(log, **columns)
    counted = make_xy(log, **columns, target="count", cutoffs=range(500), horizon=[7, 28])
    first, second = (HawkesExpEstimator(2).fit(*table) for table in (plain, counted))
    assert_allclose(second.adjacency_, first.adjacency_, rtol=1e-4)
    assert_allclose(second.adjacency_se_, first.adjacency_se_, rtol=1e-4)
    assert first.score(*counted) == pytest.approx(first.score(*plain))
    assert_allclose(metrics.residuals(first, counted[0]), metrics.residuals(first, plain[0]))


def test_several_horizons_do_not_repeat_a_row():
    log = pd.DataFrame({"t": [0, 5, 6, 20], "v": 1.0})
    X, _ = make_xy(log, time="t", values="v", horizon=[6, 1, 2, 2])
    rows = sorted(X[["cutoff", "horizon"]].to_numpy().tolist())
    assert rows == [[0, 5], [0, 6], [5, 1], [5, 15], [6, 14]]


def test_type_measures_use_the_classes_of_the_fit():
    X, y = make_xy(make_tickets(random_state=0), **TICKETS, end="2024-06-01")
    merged = y.replace({"Escalated": "Handled", "Answered": "Handled"})
    model = MarkovRenewalEstimator().fit(X, merged)
    assert metrics.accuracy(model, X) == metrics.accuracy(model, X, merged) > 0.8
    owner = pd.Series(np.where(X.index % 5, "first line", "second line")).where(y.notna())
    model.fit(X, owner)
    assert metrics.accuracy(model, X, owner) == pytest.approx(0.8, abs=0.02)
    with pytest.raises(ValueError, match="Pass y"):
        metrics.accuracy(model, X)


def table_and_model(name):
    if name == "series_mae":
        return *table_for(LastValueRegressor()), LastValueRegressor()
    windows = {"target": "count", "cutoffs": ["2024-03-03", "2024-03-08"], "horizon": 2}
    return *table_for(PoissonEstimator(), **windows if "count" in name else {}), PoissonEstimator()


@pytest.mark.parametrize(
    "name", [*OF_WAITS, "log_likelihood", "pinball_loss", "count_rmse", "count_mae", "series_mae"]
)
def test_a_weight_counts_as_that_many_sequences(name):
    X, y, model = table_and_model(name)
    model, scorer = model.fit(X, y), metrics.scorer(name)
    weights = X["sequence"].to_numpy() % 3
    again, again_y, _ = table_and_model(name)
    repeated = (
        pd.concat([first[weights > 0], second[weights > 1]], ignore_index=True)
        for first, second in [(X, again), (y, again_y)]
    )
    assert scorer(model, X, y, sample_weight=weights) == pytest.approx(scorer(model, *repeated))


def test_weights_are_routed_to_scorers():
    X, y = table_for(PoissonEstimator())
    weights = np.random.default_rng(0).exponential(size=len(X))
    options = {"cv": SequenceKFold(3), "params": {"sample_weight": weights}, "error_score": "raise"}
    with sklearn.config_context(enable_metadata_routing=True):
        model = PoissonEstimator().set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=True)
        scorer = metrics.scorer("log_likelihood").set_score_request(sample_weight=True)
        own = cross_validate(model, X, y, **options)["test_score"]
        assert_allclose(cross_validate(model, X, y, scoring=scorer, **options)["test_score"], own)
        scoring = {"ours": scorer}
        search = GridSearchCV(model, {}, scoring=scoring, refit=False, cv=SequenceKFold(3))
        found = search.fit(X, y, sample_weight=weights).cv_results_["mean_test_ours"]
    assert found.item() == pytest.approx(own.mean())


@pytest.mark.parametrize("name", [*OF_WAITS, "log_likelihood", "count_mae", "residual_distance"])
def test_a_measure_of_events_names_a_series(name):
    X, y = table_for(LastValueRegressor())
    with pytest.raises(ValueError, match="series|target='values'"):
        metrics.scorer(name)(LastValueRegressor().fit(X, y), X, y)


def test_other_mismatched_measures_are_named():
    X, y, model = table_and_model("count")
    for measure in (metrics.time_rmse, metrics.accuracy, metrics.series_mae):
        with pytest.raises(ValueError, match="target='count'"):
            measure(model.fit(X, y), X)
    series = quick(AttentionLSTMRegressor).fit(*table_for(LastValueRegressor()))
    with pytest.raises(ValueError, match="AttentionLSTMRegressor.*series_errors"):
        metrics.time_mae(series, table_for(model)[0])


@pytest.mark.parametrize("options", [{}, {"cv": SequenceKFold(2), "scoring": "accuracy"}])
def test_a_stock_tool_is_told_why_it_cannot_take_censored_text(options):
    X, y = table_for(PoissonEstimator())
    with pytest.raises(ValueError, match="censored rows.*SequenceKFold"):
        cross_val_score(
            NextEventClassifier(PoissonEstimator()), X, y, error_score="raise", **options
        )
