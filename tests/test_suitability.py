"""A table that was built or edited otherwise than a model's own is read right, or refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline

from sktpp import (
    HawkesExpEstimator,
    HistoryFeaturizer,
    LastValueRegressor,
    MarkovRenewalEstimator,
    PoissonEstimator,
    SequenceKFold,
    WaitingTimeRegressor,
    make_x,
    make_xy,
    metrics,
)
from sktpp.base import BasePointProcess
from sktpp.datasets import make_hawkes, make_tickets
from tests.support import each, event_log, is_predictor, series_log, table_for

LOG, NOW = make_tickets(300, random_state=0), pd.Timestamp("2024-03-01")
COLUMNS = {"sequence": "case", "time": "when", "event": "activity", "terminal": ["Closed"]}
TABLE, LIVE = make_xy(LOG, **COLUMNS, end=NOW), make_x(LOG, **COLUMNS, as_of=NOW)


@pytest.mark.parametrize("columns", [COLUMNS, {"sequence": "case", "time": "when"}])
def test_start_does_not_admit_cases_of_the_future(columns):
    for make, end in [(make_x, "as_of"), (make_xy, "end")]:
        with pytest.raises(ValueError, match=f"every sequence existed.*after {end}.*since"):
            make(LOG, **columns, start="2024-01-01", **{end: NOW})
    whole, cut = (
        make_x(log, **columns, since="2024-01-01", as_of=NOW)
        for log in (LOG, LOG[LOG["when"] <= NOW])
    )
    assert whole["sequence"].tolist() == cut["sequence"].tolist()


def test_start_keeps_customers_who_have_yet_to_buy():
    log = make_hawkes(0.2, 0.5, 2, 40, 500, random_state=0).dropna()
    live = make_x(log, sequence="sequence", time="time", start=0, as_of=2)
    assert len(live) == log["sequence"].nunique()


@each(BasePointProcess)
def test_a_table_built_otherwise_is_refused(estimator):
    model = estimator.fit(*TABLE)
    new = pd.DataFrame({"case": [-1], "when": [pd.NaT], "activity": [None]})
    log = LOG.assign(owner="Ana")
    for records, changes, message in [
        (new, {"start": NOW}, "empty history.*start"),
        (log, {"terminal": None}, r"finished a sequence.*terminal=\['Closed'\]"),
        (log, {"terminal": ["Closed", "Opened"], "as_of": "2023-01-01"}, "same terminal"),
        (log, {"event": None, "terminal": None}, "event=None.*event='activity'"),
        (log, {"event": "owner", "terminal": None}, "event='owner'.*event='activity'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.forecast(make_x(records, **COLUMNS | {"as_of": NOW} | changes), 7)


def test_what_makes_no_difference_is_accepted():
    model = MarkovRenewalEstimator().fit(*TABLE)
    still_open = LOG[LOG["case"].isin(LIVE["sequence"])].rename(columns={"activity": "step"})
    live = make_x(still_open, sequence="case", time="when", event="step", as_of=NOW)
    assert_allclose(model.forecast(live, 7), model.forecast(LIVE, 7))


def test_new_hawkes_sequences_cannot_finish():
    with pytest.raises(ValueError, match="terminal.*sample"):
        HawkesExpEstimator().fit(*TABLE).simulate(30)


def test_samples_keep_the_users_ids_and_are_not_merged():
    live, model = LIVE[-2:], MarkovRenewalEstimator().fit(*TABLE)
    drawn = model.sample(live, 7, 3, random_state=0)
    paths = drawn.drop_duplicates("continuation")
    assert paths["case"].tolist() == live["sequence"].repeat(3).tolist()
    assert paths["continuation"].tolist() == list(range(6))
    with pytest.raises(ValueError, match="simulated paths.*sequence='continuation'"):
        make_xy(drawn, **COLUMNS, start="start", end="end")
    one_each, _ = make_xy(drawn[drawn["sample"] == 0], **COLUMNS, start="start", end="end")
    assert set(one_each["sequence"]) == set(live["sequence"])


def test_a_fit_on_samples_of_days_recovers_the_rate():
    log = pd.DataFrame({"t": [0, 0, 1, 3]})
    model = PoissonEstimator().fit(*make_xy(log, time="t", start=0, end=3))
    drawn = model.sample(make_x(log, time="t", as_of=3), 2, 4000, random_state=0)
    X, y = make_xy(drawn, sequence="continuation", time="t", start="start", end="end", resolution=1)
    assert PoissonEstimator().fit(X, y).rates_ == pytest.approx(1, rel=0.04)


@each(where=is_predictor)
@pytest.mark.parametrize("keeps_index", [True, False])
def test_x_sorted_without_y(estimator, keeps_index):
    X, y = table_for(estimator, **{} if hasattr(estimator, "_find_sources") else {"end": "last"})
    shuffled = X.sort_values("cutoff", ignore_index=not keeps_index)
    with pytest.raises(ValueError, match="another order|contradicts"):
        estimator.fit(shuffled, y)
    with pytest.raises(ValueError, match="another order"):
        estimator.fit(X, y).score(shuffled, y)
    order = X.sort_values("cutoff").index
    assert estimator.score(shuffled, y.loc[order]) == pytest.approx(estimator.score(X, y), rel=1e-4)


def test_a_series_of_horizons_or_weights_is_read_by_its_index():
    model = MarkovRenewalEstimator().fit(*TABLE)
    horizon = pd.Series(np.linspace(0.01, 10, len(LIVE)), LIVE.index)
    assert_allclose(model.predict_within(LIVE, horizon[::-1]), model.predict_within(LIVE, horizon))
    assert_allclose(model.forecast(LIVE[2:], horizon), model.forecast(LIVE, horizon)[2:])
    weights = TABLE[0]["sequence"]
    assert model.score(*TABLE, weights[::-1]) == model.score(*TABLE, weights)


def test_an_edited_sequence_column_sets_the_folds():
    X = TABLE[0]
    customers = X["sequence"] // 10
    for table, groups in [(X.assign(sequence=customers), None), (X, customers)]:
        for train, test in SequenceKFold(3).split(table, groups=groups):
            assert not set(customers[train]) & set(customers[test])
    with pytest.raises(ValueError, match="'sequence'.*varies"):
        next(SequenceKFold(3).split(X.assign(sequence=X.index)))


def test_an_edited_horizon_has_no_outcome():
    series, values = table_for(LastValueRegressor())
    with pytest.raises(ValueError, match="'horizon' or 'cutoff' was changed"):
        LastValueRegressor().fit(series.assign(horizon=30), values)
    X, y = make_xy(LOG, **COLUMNS, target="count", cutoffs=[NOW], horizon=7, end="2024-06-01")
    model = PoissonEstimator().fit(X, y)
    for edited in (X.assign(horizon=14), X.assign(cutoff=X["cutoff"] + pd.Timedelta(days=1))):
        with pytest.raises(ValueError, match="'horizon' or 'cutoff' was changed"):
            metrics.count_rmse(model, edited)


def test_a_users_own_horizon_column_is_a_covariate():
    X, y = table_for(HawkesExpEstimator())
    named, plain = (X.assign(**{name: X["sequence"] % 3}) for name in ("horizon", "size"))
    model = HawkesExpEstimator(2).fit(named, y)
    assert (
        model.covariate_coef_["horizon"] == HawkesExpEstimator(2).fit(plain).covariate_coef_.item()
    )
    with pytest.raises(ValueError, match="Pass horizon"):
        model.forecast(named)


def test_a_regressor_of_gaps_is_not_scored_on_remaining_times():
    gaps, remaining = (make_xy(LOG, **COLUMNS, end=NOW, target=t) for t in ("gap", "remaining"))
    with pytest.raises(ValueError, match="target='remaining'.*target='gap'"):
        WaitingTimeRegressor(PoissonEstimator()).fit(*gaps).score(*remaining)


def test_a_stock_model_learns_silence_or_refuses_it():
    ids = np.repeat(range(200), 10)
    log = pd.DataFrame({"id": ids, "t": ids % 10 + 10 * np.tile(range(10), 200)})
    columns = {"sequence": "id", "time": "t", "target": "gap"}
    live = make_x(log[log["id"] == 0], **columns, as_of=58)
    model = make_pipeline(HistoryFeaturizer(), HistGradientBoostingRegressor())
    with pytest.raises(ValueError, match="ignore that silence.*cutoffs"):
        model.fit(*make_xy(log, **columns, end="last")).predict(live)
    X, y = make_xy(log, **columns, end="last", cutoffs=range(5, 90, 13))
    assert model.fit(X[y.notna()], y.dropna()).predict(live).item() == pytest.approx(2, abs=0.2)


def test_a_silence_lengthens_a_series_horizon_for_a_stock_model():
    log, columns = series_log(1), {"time": "when", "values": ["u", "v"]}
    featurizer = HistoryFeaturizer().fit(make_xy(log, **columns)[0])
    later = make_x(log, **columns, as_of=log["when"].max() + pd.Timedelta(days=2), horizon=1)
    at_once = make_x(log, **columns, horizon=3)
    assert_allclose(featurizer.transform(later), featurizer.transform(at_once))


@pytest.mark.parametrize("role", ["sequence", "event"])
@pytest.mark.parametrize(
    "other", ["Caf\u00e9\u00a0Nord", "Cafe\u0301 Nord", "Caf\u00e9  Nord", "Caf\u00e9 Nord\u200b"]
)
def test_labels_that_look_alike(role, other):
    log = pd.DataFrame({"label": ["Caf\u00e9 Nord", other] * 3, "t": range(6)})
    with pytest.raises(ValueError, match=r"Unicode form.*Caf\\xe9 Nord.*normalize"):
        make_xy(log, time="t", end=6, **{role: "label"})


@pytest.mark.parametrize("role", ["sequence", "event", "static"])
def test_lists_are_named(role):
    log = event_log(2).assign(tags=lambda log: [["new", "vip"]] * len(log))
    with pytest.raises(ValueError, match=r"'tags' holds \['new', 'vip'\].*explode"):
        HawkesExpEstimator().fit(*make_xy(log, time="when", end="last", **{role: "tags"}))


@pytest.mark.parametrize("method", ["sample", "forecast", "predict_within", "predict_remaining"])
def test_a_missing_number_of_samples_is_named(method):
    horizon = [] if method == "predict_remaining" else [7]
    with pytest.raises(ValueError, match="n_samples=None"):
        getattr(PoissonEstimator().fit(*TABLE), method)(LIVE, *horizon, n_samples=None)


@each(where=lambda estimator: "warm_start" in estimator.get_params())
def test_a_refused_warm_start_keeps_the_model(estimator):
    X, y = table_for(estimator)
    model = estimator.set_params(warm_start=True).fit(X, y)
    before = model.score(X, y)
    for other in [(X.assign(stray=1), y), (X, y[1:])]:
        with pytest.raises(ValueError, match="covariates|rows"):
            model.fit(*other)
    if isinstance(model, BasePointProcess):
        with pytest.raises(ValueError, match="cannot add classes"):
            model.fit(*table_for(model, event_log().replace({"what": {"a": "new"}})))
    assert model.score(X, y) == before
