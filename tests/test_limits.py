"""Requests that cannot fit in memory are refused before the work starts, with their size."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sktpp import HawkesExpEstimator, HawkesGaussianEstimator, PoissonEstimator, make_xy
from sktpp.hawkes import fitting
from tests.support import each, event_log, is_for_events, table_for

IDS = pd.DataFrame({"t": np.arange(20_000.0), "id": [f"order {n}" for n in range(20_000)]})


@each(where=lambda estimator: is_for_events(estimator))
def test_an_id_is_no_event_type(estimator):
    with pytest.raises(ValueError, match="'id' has 19,999 event types.*pass it as sequence"):
        estimator.fit(make_xy(IDS, time="t", event="id")[0])


def test_counts_of_ids():
    with pytest.raises(ValueError, match="20,000 event types"):
        make_xy(IDS, time="t", event="id", target="count", cutoffs=[5], horizon=1)


@pytest.mark.parametrize("target", [{}, {"target": "count", "horizon": 1}])
def test_too_many_cutoffs(target):
    with pytest.raises(ValueError, match=r"The table would take .* GB.*fewer cutoffs"):
        make_xy(IDS, time="t", sequence="id", end=60_000, cutoffs=range(60_000), **target)


@pytest.mark.parametrize(
    ("ask", "size"),
    [
        (
            lambda model, X: model.intensity(X, np.ones(100)),
            "19,999 x 100 x 1,500 numbers, or 22 GB",
        ),
        (lambda model, X: model.survival(X, np.ones(100_000)), "19,999 x 100,000"),
        (lambda model, X: model.sample(X, 1, 100_000), "19,999 x 100,000"),
        (lambda model, X: model.forecast(X[:1], 1, [0.5], n_samples=10**9), "Lower n_samples"),
    ],
)
def test_a_result_too_large(ask, size):
    X, y = make_xy(IDS.assign(kind=IDS.index % 1500), time="t", event="kind")
    with pytest.raises(ValueError, match=size):
        ask(PoissonEstimator().fit(X, y), X)


def test_kernel_sums_too_large():
    log = pd.DataFrame({"t": np.arange(200_000.0), "kind": (np.arange(200_000) - 197_000).clip(0)})
    with pytest.raises(ValueError, match=r"commonest type.* GB.*Merge rare types"):
        HawkesGaussianEstimator().fit(*make_xy(log, time="t", event="kind"))


@pytest.mark.parametrize("model", [HawkesExpEstimator(), HawkesGaussianEstimator()])
def test_a_hawkes_fit_in_groups_of_classes_is_the_fit_in_one(model, monkeypatch):
    log = event_log(60).assign(size=lambda log: np.sin(log.index), plan=lambda log: log["case"] % 2)
    X, y = table_for(model, log, values="size", static="plan")

    def summary():
        model.fit(X, y)
        parts = model.adjacency_, model.adjacency_se_, model.mark_coef_, model.covariate_coef_
        return np.concatenate([np.ravel(part) for part in parts])

    whole = summary()
    monkeypatch.setattr(fitting, "_BUDGET", 10)
    assert_allclose(summary(), whole, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("decay", [[0.001, 3.0], 500.0])
def test_hawkes_answers_in_chunks_are_each_rows_own(decay):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"t": rng.integers(20_000, size=40_000), "k": rng.integers(2, size=40_000)})
    X, _ = make_xy(log.assign(t=log["t"] / 100), time="t", event="k")
    adjacency = np.broadcast_to([[0.1, 0.2], [0.05, 0.1]], (*np.shape(decay), 2, 2))
    model = HawkesExpEstimator.from_parameters([1, 2], adjacency, decay)
    rows = [16_383, 16_384, 32_768, 39_998]
    alone = [model.intensity(X.iloc[[row]], [0, 0.001])[0] for row in rows]
    assert_allclose(model.intensity(X, [0, 0.001])[rows], alone, rtol=1e-9)
