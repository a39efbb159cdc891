"""Predicting, drawing and scoring marks, against the processes that made them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sktpp import (
    GapMixtureEstimator,
    HawkesExpEstimator,
    MarkovRenewalEstimator,
    PoissonEstimator,
    last_records,
    make_x,
    make_xy,
    metrics,
)
from sktpp.base import BasePointProcess
from tests.kinds import KINDS
from tests.support import each, has_own_fit, trained

COLUMNS = {"sequence": "id", "time": "t", "target": "event"}


def network(**params):
    settings = {"hidden_size": 16, "max_epochs": 10, "learning_rate": 0.02, "random_state": 0}
    return GapMixtureEstimator(n_members=1, **settings | params)


def customers(n, length, rng):
    times = rng.exponential(5, (n, length)).cumsum(axis=1).ravel()
    return pd.DataFrame({"id": np.repeat(range(n), length), "t": times})


def halves(log, **columns):
    return [
        make_xy(log[log["id"] % 2 == part], **COLUMNS, **columns, end="last")[0] for part in (0, 1)
    ]


@pytest.mark.parametrize("model", [HawkesExpEstimator(), network(max_epochs=3)])
def test_simulated_spend_follows_the_customer(model):
    rng = np.random.default_rng(0)
    log = customers(200, 20, rng)
    log["paid"] = np.where(log["id"] < 100, 10, 1000) * rng.lognormal(0, 0.1, len(log))
    model.fit(*make_xy(log, **COLUMNS, values="paid", end=50))
    drawn = model.sample(make_x(log, **COLUMNS, values="paid", as_of=50), 50, 5, 0)
    assert_allclose(drawn.groupby(drawn["id"] >= 100)["paid"].mean(), [10, 1000], rtol=0.05)


def test_amounts_match_the_model_of_random_effects():
    rng = np.random.default_rng(0)
    log = customers(3000, 6, rng)
    logs = pd.Series(rng.normal(0, 1, 3000).repeat(6) + rng.normal(0, 0.5, len(log)))
    X, X_test = halves(log.assign(paid=np.exp(3 + logs)), values="paid")
    model = PoissonEstimator().fit(X)
    n_earlier = log.groupby("id").cumcount()
    tested = (log["id"] % 2 == 1) & (n_earlier > 0)
    centres = ((logs.groupby(log["id"]).cumsum() - logs) / (n_earlier + 0.25))[tested]
    spreads = 0.5 * np.sqrt(1 + 1 / (n_earlier[tested] + 0.25))
    truth = stats.lognorm(spreads, scale=np.exp(3 + centres))
    assert_allclose(model.predict_marks(X_test)["paid"], truth.mean(), rtol=0.1)
    best = truth.logpdf(np.exp(3 + logs[tested])).mean()
    assert metrics.log_likelihood(model, X_test, part="marks") == pytest.approx(best, abs=0.02)


@pytest.mark.parametrize("model", [MarkovRenewalEstimator(), network(max_epochs=2)])
def test_a_draw_keeps_the_kind_of_value_seen(model):
    rng = np.random.default_rng(0)
    log = customers(150, 12, rng)
    sizes = rng.lognormal(0, 1, 150).repeat(12)
    log["items"] = 1 + rng.poisson(sizes)
    log["price"] = sizes * rng.pareto(1.5, len(log))
    log["net"] = log["price"] * rng.choice([-1, 0, 1, np.nan], len(log), p=[0.1, 0.2, 0.5, 0.2])
    columns = {**COLUMNS, "values": ["items", "price", "net"]}
    model.fit(*make_xy(log, **columns, end="last"))
    drawn = model.sample(make_x(log, **columns), 30, 10, 0).dropna(subset="t")
    assert (drawn["items"] % 1 == 0).all()
    assert drawn["items"].min() == 1
    assert (drawn["price"] > 0).all()
    kinds = np.sign(drawn["net"]).fillna(2).value_counts(normalize=True).sort_index()
    assert_allclose(kinds, [0.1, 0.2, 0.5, 0.2], atol=0.03)


def test_the_chances_of_whole_numbers_sum_to_one():
    rng = np.random.default_rng(0)
    log = customers(200, 10, rng)
    log["n"] = rng.poisson(rng.lognormal(0.5, 0.5, 200).repeat(10)) - 1.0
    model = PoissonEstimator().fit(*make_xy(log, **COLUMNS, values="n", end="last"))
    total = 0
    for value in [np.nan, *range(-3, 25)]:
        X, _ = make_xy(log[:4].assign(n=[2, 1, 3, value]), **COLUMNS, values="n")
        total += np.exp(metrics.log_likelihood(model, X[-1:], part="marks"))
    assert total == pytest.approx(1, abs=2e-3)


def test_a_network_learns_an_amount_that_follows_the_last():
    rng = np.random.default_rng(0)
    log = customers(200, 20, rng)
    is_high = (np.arange(len(log)) + rng.integers(2, size=200).repeat(20)) % 2 == 1
    X, X_test = halves(
        log.assign(paid=np.where(is_high, 50, 5) * rng.lognormal(0, 0.1, 4000)), values="paid"
    )
    expected = np.where(last_records(X_test)["paid"] > 20, 5, 50)
    assert_allclose(network().fit(X).predict_marks(X_test)["paid"], expected, rtol=0.1, atol=3)


def handovers(n_cases, rng):
    """Owners from a pool of 100,000 keep a case four times in five, and "stay" follows a repeat."""
    log = customers(n_cases, 10, rng)
    keeps = (rng.random(len(log)) < 0.8) & log["id"].duplicated()
    log["owner"] = pd.Series(rng.integers(100_000, size=len(log))).mask(keeps).ffill().astype(int)
    return log.assign(step=np.where(keeps.shift(fill_value=False), "stay", "move"))


@pytest.mark.parametrize("model", [PoissonEstimator(), network()])
def test_the_same_as_before_is_learned_for_unseen_values(model):
    log = handovers(400, np.random.default_rng(0))
    X, X_test = halves(log, event="step", attributes="owner")
    model.fit(X)
    last = last_records(X_test)["owner"].to_numpy()
    assert (model.predict_marks(X_test)["owner"] == last).all()
    drawn = model.sample(X_test, 100, 2, 0).drop_duplicates("continuation")
    assert (drawn["owner"] == last[drawn["row"]]).mean() == pytest.approx(0.8, abs=0.04)
    best = 0.8 * np.log(0.8) + 0.2 * np.log(0.2)
    assert metrics.log_likelihood(model, X_test, part="marks") > best - 0.15
    if isinstance(model, GapMixtureEstimator):
        assert metrics.accuracy(model, X_test) > 0.99


def test_a_network_reads_and_predicts_hundreds_of_named_values():
    rng = np.random.default_rng(0)
    log = customers(1500, 8, rng).assign(product=rng.integers(400, size=12_000))
    log["step"] = log["product"].shift(fill_value=0) % 3
    log["team"] = np.where(
        log["step"] == 0, "sales", np.where(log["product"].shift() % 2, "red", "blue")
    )
    X, X_test = halves(log, event="step", attributes=["product", "team"])
    model = network().fit(X)
    assert metrics.accuracy(model, X_test) > 0.97
    truth = log["team"][(log["id"] % 2 == 1) & log["id"].duplicated()]
    assert np.mean(model.predict_marks(X_test)["team"].to_numpy() == truth) > 0.9


def test_a_covariate_may_have_hundreds_of_categories():
    rng = np.random.default_rng(0)
    shops = rng.integers(400, size=6000).repeat(3)
    log = customers(6000, 3, rng).assign(shop=[f"shop {each}" for each in shops], step=shops % 2)
    log["step"] = log["step"].where(log["id"].duplicated(), 2)
    X, X_test = halves(log, event="step", static="shop")
    openings = X_test.drop_duplicates("sequence")
    assert metrics.accuracy(network(max_epochs=5).fit(X), openings) > 0.97
    assert len(HawkesExpEstimator(1).fit(X[:1500]).covariate_coef_) == 200
    with pytest.raises(ValueError, match="'shop' has 3,000 categories.*none of them recurs"):
        network().fit(X.assign(shop=X["sequence"].astype(str)))


def test_a_value_of_one_sequence_is_not_kept():
    log = customers(40, 5, np.random.default_rng(0))
    log["card"] = np.where(log["id"] < 20, "shared", "secret-" + log["id"].astype(str))
    X, _ = make_xy(log, **COLUMNS, attributes="card", end="last")
    model = network(max_epochs=1).fit(X)
    assert b"secret" not in pickle.dumps(model)
    assert model.predict_marks(X)["card"].tolist() == last_records(X)["card"].tolist()


def test_a_respelt_value_is_the_same_value():
    rng = np.random.default_rng(0)
    log = customers(40, 5, rng).assign(owner=rng.choice(["Ann", "Bo"], 200))
    columns = {**COLUMNS, "attributes": "owner"}
    model = network(max_epochs=1).fit(*make_xy(log, **columns, end="last"))
    found = [
        model.survival(make_x(log.assign(owner=owners), **columns), 5)
        for owners in (log["owner"], log["owner"].str.upper(), log["owner"] + " Doe")
    ]
    assert_allclose(found[1], found[0])
    assert not np.allclose(found[2], found[0])


@each(BasePointProcess, has_own_fit)
def test_predicted_marks_are_those_of_the_samples(estimator):
    kind = KINDS["cases"]
    log = kind.log(estimator)
    log["size"] *= np.exp(log["case"] % 3) * (1 + (log["what"] == "b"))
    log["owner"] = log["owner"].where(log.index % 3 == 0, "owner " + (log["case"] % 4).astype(str))
    X, y = kind.table(estimator, log)
    model, rows = trained(estimator, X, y), X.drop_duplicates("sequence", keep="last")[:3]
    firsts = model.sample(rows, 4, 1500, 0).dropna(subset="when").drop_duplicates("continuation")
    predicted = model.predict_marks(rows)
    assert predicted.columns.tolist() == ["size", "owner"]
    assert_allclose(firsts.groupby("row")["size"].mean(), predicted["size"], rtol=0.15)
    shares = firsts.fillna("none").groupby("row")["owner"].value_counts(normalize=True)
    for row, owner in predicted["owner"].fillna("none").items():
        assert shares[row][owner] > shares[row].max() - 0.06


def test_marks_need_a_fit_and_a_table_that_have_them():
    log = customers(5, 5, np.random.default_rng(0)).assign(paid=1.5)
    plain, marked = (make_xy(log, **COLUMNS, values=each, end="last")[0] for each in (None, "paid"))
    with pytest.raises(ValueError, match="fitted without marks"):
        PoissonEstimator().fit(plain).predict_marks(marked)
    with pytest.raises(ValueError, match="lacks the marks.*paid"):
        metrics.log_likelihood(PoissonEstimator().fit(marked), plain, part="marks")
