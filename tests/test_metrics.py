import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, top_k_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sktpp import (
    AttentionLSTMRegressor,
    HawkesExpEstimator,
    IsolationForestFilter,
    LastValueRegressor,
    NextEventClassifier,
    PoissonEstimator,
    SequenceKFold,
    make_xy,
    metrics,
)
from sktpp.datasets import make_hawkes, make_synthetic
from tests.support import quick, table_for

X, y = table_for(PoissonEstimator())
hawkes = HawkesExpEstimator.from_parameters


def test_the_likelihood_splits_into_time_and_type():
    log = pd.DataFrame({"t": [1, 2, 4], "k": [0, 1, 0]})
    table, model = (
        make_xy(log, time="t", event="k", start=0, end=5)[0],
        hawkes([0.5, 0.25], np.zeros((2, 2)), 1),
    )
    found = [metrics.log_likelihood(model, table, part=part) for part in ("both", "time", "type")]
    assert found == pytest.approx([-6.522589 / 3, np.log(0.75) - 1.25, np.log(4 / 27) / 3])


def test_type_measures_skip_censored_rows():
    model, known = HawkesExpEstimator().fit(X, y), y.notna()
    predicted, chances = model.predict(X[known]), model.predict_proba(X[known])
    assert metrics.accuracy(model, X) == np.mean(predicted == y[known])
    assert metrics.macro_f1(model, X, y) == f1_score(y[known], predicted, average="macro")
    assert metrics.top_k_accuracy(model, X, y, k=2) == top_k_accuracy_score(y[known], chances, k=2)
    assert metrics.type_diversity(PoissonEstimator().fit(X), X) == 1


def test_time_measures_are_unbiased_under_censoring():
    rng = np.random.default_rng(0)
    first = pd.DataFrame({"s": range(40_000), "t": 0.0, "stop": rng.exponential(4, 40_000)})
    log = pd.concat([first.assign(k=0), first.assign(t=rng.exponential(size=40_000), k=1)])
    table, gaps = make_xy(
        log, sequence="s", time="t", event="k", terminal=[1], end="stop", target="gap"
    )
    model = hawkes([0, 1], np.zeros((2, 2)), 1)
    assert ((gaps - 1) ** 2).mean() ** 0.5 < 0.85
    assert metrics.time_rmse(model, table) == pytest.approx(1, rel=0.04)
    assert metrics.time_mae(model, table) == pytest.approx(np.log(2), rel=0.02)
    assert metrics.pinball_loss(model, table, quantile=0.9) == pytest.approx(
        0.1 * np.log(10), rel=0.03
    )
    assert metrics.coverage(model, table, level=0.5) == pytest.approx(0.5, abs=0.01)


def test_count_measures_use_whole_windows():
    log = make_hawkes(2, 0, 1, 10, 2000, random_state=0)
    table, counts = make_xy(
        log,
        sequence="sequence",
        time="time",
        end=10,
        start=0,
        target="count",
        cutoffs=[1, 9],
        horizon=8,
    )
    model, errors = hawkes(2, 0, 1), counts[0].dropna() - 16
    assert metrics.count_rmse(model, table) == pytest.approx((errors**2).mean() ** 0.5)
    assert metrics.count_mae(model, table, event=0) == pytest.approx(abs(errors).mean())
    assert 0.78 < metrics.coverage(model, table[:300]) < 0.92


def test_intensity_rmse():
    table, _ = make_xy(pd.DataFrame({"t": [0.0]}), time="t", end=3)
    expected = (0.8**2 * -np.expm1(-12) / 4 / 3) ** 0.5
    assert metrics.intensity_rmse(
        hawkes(0.5, 0, 2), table, truth=hawkes(0.5, 0.4, 2)
    ) == pytest.approx(expected, rel=1e-4)


def test_series_measures():
    series, values = table_for(LastValueRegressor())
    model = quick(AttentionLSTMRegressor, quantiles=[0.1, 0.9]).fit(series, values)
    errors, bounds = model.predict(series) - values, model.predict_quantiles(series)
    found = metrics.series_errors(model, series, values[["v", "u"]])
    assert found["mae"] == pytest.approx(abs(errors).to_numpy().mean())
    assert found["r2"] == pytest.approx(
        1 - (errors**2).sum().sum() / ((values - values.mean()) ** 2).sum().sum()
    )
    inside = (bounds[0.1] <= values) & (values <= bounds[0.9])
    assert metrics.coverage(model, series) == pytest.approx(inside.to_numpy().mean())


def test_scorers_reach_through_a_search():
    names = ["log_likelihood", "macro_f1", "time_rmse", "pinball_loss", "residual_distance"]
    scoring = pickle.loads(pickle.dumps({name: metrics.scorer(name) for name in names}))
    model = make_pipeline(IsolationForestFilter(), NextEventClassifier(PoissonEstimator()))
    grid = {"nexteventclassifier__estimator": [PoissonEstimator(), HawkesExpEstimator()]}
    search = GridSearchCV(
        model, grid, scoring=scoring, refit=names[0], cv=SequenceKFold(2), error_score="raise"
    ).fit(X, y)
    assert search.best_index_ == 1
    assert (search.cv_results_["mean_test_time_rmse"] < 0).all()
    assert metrics.log_likelihood(search, X) == pytest.approx(HawkesExpEstimator().fit(X).score(X))


@pytest.mark.parametrize(("number", "n_types", "length"), [(1, 2, 58.47), (2, 3, 65.71)])
def test_the_synthetic_sets_have_the_papers_shape(number, n_types, length):
    data = make_synthetic(number, 1000, random_state=0)
    assert data.records["event"].nunique() == n_types
    assert len(data.records) / 1000 == pytest.approx(length, rel=0.03)
    table, _ = make_xy(
        data.records, sequence="sequence", time="time", event="event", start=0, end=data.end
    )
    assert metrics.residual_test(data.process, table).pvalue > 0.01
