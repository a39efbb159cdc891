"""The estimators inside stock scikit-learn tools."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import (
    BaggingClassifier,
    StackingClassifier,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktpp import (
    AttentionLSTMRegressor,
    HawkesExpEstimator,
    HistoryFeaturizer,
    IrregularResampler,
    IsolationForestFilter,
    LastValueRegressor,
    MarkovRenewalEstimator,
    NextEventClassifier,
    PoissonEstimator,
    SequenceKFold,
    TemporalSplit,
    VNTPPClassifier,
    VNTPPEstimator,
    WaitingTimeRegressor,
    make_x,
    make_xy,
    unwrap,
)
from sktpp.base import BasePointProcess
from tests.support import ORIGIN, each, event_log, is_predictor, quick, series_log, table_for

COLUMNS = {"sequence": "case", "time": "when", "event": "what"}
X, y = table_for(PoissonEstimator())
KNOWN = X[y.notna()], y[y.notna()]


def classifiers():
    return [
        ("hawkes", NextEventClassifier(HawkesExpEstimator(2))),
        ("vntpp", quick(VNTPPClassifier)),
    ]


def test_the_event_program():
    log, end = event_log(), "2024-03-11"
    last = log.groupby("case").tail(1)
    log = pd.concat([log, last.assign(what="Closed", when=last["when"] + pd.Timedelta("1h"))])
    columns = {**COLUMNS, "terminal": ["Closed"]}
    search = GridSearchCV(quick(VNTPPClassifier), {"latent_size": [10, 20]}, cv=SequenceKFold(3))
    search.fit(*make_xy(log, **columns, end=end))
    live = make_x(log, **columns, as_of=end)
    assert set(live["sequence"]) == set(last["case"][last["when"] + pd.Timedelta("1h") > end])
    assert set(search.predict(live)) <= {"a", "b", "c", "Closed"}
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


def test_the_series_program():
    readings, columns = series_log(1, 80), {"time": "when", "values": ["u", "v"]}
    model = make_pipeline(
        IsolationForestFilter(), IrregularResampler(), quick(AttentionLSTMRegressor)
    )
    search = GridSearchCV(model, {"irregularresampler__keep": [0.6, 1]}, cv=TemporalSplit(2))
    search.fit(*make_xy(readings, **columns, horizon=[1, 2, 3]))
    result = search.predict(make_x(readings, **columns, horizon=3))
    assert result.columns.tolist() == ["u", "v"]
    assert result["v"].item() == pytest.approx(readings["v"].iloc[-1], abs=100)


def test_worker_processes_give_the_same_search():
    grid = {"vntppestimator": [quick(VNTPPEstimator), HawkesExpEstimator()]}
    model = make_pipeline(IsolationForestFilter(random_state=0), VNTPPEstimator())
    scores = [
        GridSearchCV(model, grid, cv=SequenceKFold(2), n_jobs=n_jobs, error_score="raise")
        .fit(X, y)
        .cv_results_["mean_test_score"]
        for n_jobs in (1, 2)
    ]
    assert_allclose(*scores, rtol=1e-6)


def test_the_named_classifier_is_the_wrapped_estimator():
    named, wrapped = (
        quick(VNTPPClassifier).fit(X, y),
        NextEventClassifier(quick(VNTPPEstimator)).fit(X, y),
    )
    assert_array_equal(named.predict_proba(X), wrapped.predict_proba(X))
    assert (
        named.score(X, y)
        == wrapped.score(X, y)
        == accuracy_score(KNOWN[1], named.predict(KNOWN[0]))
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: VotingClassifier(classifiers(), voting="soft"),
        lambda: StackingClassifier(classifiers(), cv=SequenceKFold(2)),
        lambda: CalibratedClassifierCV(classifiers()[0][1], cv=SequenceKFold(2)),
        lambda: make_pipeline(HistoryFeaturizer(2), StandardScaler(), LogisticRegression(C=0.01)),
    ],
)
def test_stock_ensembles(build):
    model = build().fit(*KNOWN)
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert log_loss(KNOWN[1], model.predict_proba(KNOWN[0])) < np.log(3)


def test_stock_cross_validation_and_metrics():
    model, folds = classifiers()[0][1], SequenceKFold(3)
    chances = cross_val_predict(model, *KNOWN, cv=folds, method="predict_proba")
    scores = cross_val_score(model, *KNOWN, cv=folds, scoring="neg_log_loss")
    assert -scores.mean() == pytest.approx(log_loss(KNOWN[1], chances), abs=0.01)


def test_stock_regressor_tools():
    series, values = table_for(LastValueRegressor())
    members = [("last", LastValueRegressor()), ("lstm", quick(AttentionLSTMRegressor))]
    assert VotingRegressor(members).fit(series, values["v"]).score(series, values["v"]) > 0.7
    logged = TransformedTargetRegressor(members[1][1], func=np.log, inverse_func=np.exp)
    assert logged.fit(series, values["v"]).score(series, values["v"]) > 0.7


def test_a_column_transformer_passes_the_table_through():
    table = X.assign(age=X["sequence"] * 2.0)
    columns = ColumnTransformer([("scale", StandardScaler(), ["age"])], remainder="passthrough")
    model = make_pipeline(columns, HawkesExpEstimator(2))
    columns.set_output(transform="pandas")
    with pytest.raises(ValueError, match="verbose_feature_names_out=False"):
        model.fit(table, y)
    columns.set_params(verbose_feature_names_out=False)
    assert model.fit(table, y).score(table) == pytest.approx(
        HawkesExpEstimator(2).fit(table).score(table)
    )


def test_unwrap_applies_the_transformers():
    table = X.assign(age=X["sequence"] * 2.0)
    scale = ColumnTransformer(
        [("scale", StandardScaler(), ["age"])],
        remainder="passthrough",
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    model = make_pipeline(
        make_pipeline(scale), "passthrough", NextEventClassifier(HawkesExpEstimator(2))
    )
    search = GridSearchCV(model, {"nexteventclassifier__estimator__l2": [0]}, cv=SequenceKFold(2))
    inner, direct = unwrap(search.fit(table, y)), HawkesExpEstimator(2).fit(table)
    assert_allclose(inner.survival(table, [1, 2]), direct.survival(table, [1, 2]), rtol=1e-4)
    assert_allclose(inner.adjacency_, direct.adjacency_, atol=1e-4)
    assert inner.score(table, y) == search.score(table, y)


@each(BasePointProcess)
def test_y_decides_the_classes(estimator):
    model = estimator.fit(X, y.replace({"a": "x", "b": "x"}))
    assert model.classes_.tolist() == ["c", "x"]
    assert sorted(model.types_) == ["a", "b", "c"]
    assert model.predict_proba(X).mean(axis=0) == pytest.approx([0.2, 0.8], abs=0.1)


@each(BasePointProcess)
def test_waits_in_y_must_be_the_tables(estimator):
    table, gaps = table_for(estimator, target="gap")
    assert estimator.fit(table, gaps).classes_.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match="y contradicts the table"):
        estimator.fit(table, np.log(gaps))


@each(where=is_predictor)
def test_a_covariate_is_used_or_refused(estimator):
    table, target = table_for(estimator)
    table["kind"] = pd.Series(["p", "q", None])[table["sequence"] % 3].to_numpy()
    if not getattr(estimator, "estimator", estimator)._uses_covariates:
        with pytest.raises(ValueError, match="cannot use covariates.*'kind'"):
            estimator.fit(table, target)
        return
    model = estimator.fit(table, target)
    answer = getattr(model, "predict_proba", model.predict)
    assert not np.allclose(answer(table), answer(table.assign(kind="unseen")), atol=1e-7, rtol=0)
    with pytest.raises(ValueError, match="fitted with \\['kind'\\]"):
        answer(table.drop(columns="kind"))


@each()
def test_a_plain_array_or_raw_log_is_refused(estimator):
    with pytest.raises(TypeError, match="make_xy"):
        estimator.fit(np.ones((5, 2)), np.ones(5))
    with pytest.raises(ValueError, match="no 'history' column"):
        estimator.fit(event_log(), None)


@each(where=lambda estimator: estimator.get_params())
def test_every_senseless_parameter_is_named(estimator):
    table, target = table_for(estimator)
    for name, value in estimator.get_params(deep=False).items():
        with pytest.raises(ValueError, match=name):
            estimator.set_params(**{name: 5 if name == "checkpoint" else "nonsense"}).fit(
                table, target
            )
        assert not hasattr(estimator, "n_features_in_")
        estimator.set_params(**{name: value})


@each(where=is_predictor)
def test_an_empty_table_gets_empty_answers(estimator):
    table, target = table_for(estimator)
    assert len(estimator.fit(table, target).predict(table[:0])) == 0


def test_misuse_is_explained():
    model = MarkovRenewalEstimator().fit(X, y)
    with pytest.raises(ValueError, match="make_x"):
        model.score(make_x(event_log(), **COLUMNS))
    with pytest.raises(ValueError, match="is censored"):
        model.fit(X, y.fillna("none"))
    with pytest.raises(TypeError, match="Bagging"):
        BaggingClassifier(NextEventClassifier(model)).fit(*KNOWN)
    with pytest.raises(ValueError, match="before the last known record"):
        PoissonEstimator().fit(X).predict(X.assign(cutoff=ORIGIN))
    with pytest.raises(ValueError, match="y contradicts"):
        WaitingTimeRegressor(model).fit(X, np.ones(len(X)))
    with pytest.raises(ValueError, match="would take .* GB"):
        PoissonEstimator().fit(X).intensity(X, np.arange(2e6))


def test_a_moved_cutoff_is_obeyed():
    model, log, later = HawkesExpEstimator(2).fit(X), event_log(), ORIGIN + pd.Timedelta("13D")
    moved = make_x(log, **COLUMNS).assign(cutoff=later)
    assert_array_equal(
        model.predict_proba(moved), model.predict_proba(make_x(log, **COLUMNS, as_of=later))
    )


def test_a_pipelines_memory_recognises_the_table(tmp_path):
    X, y = table_for(LastValueRegressor())
    steps = IrregularResampler(random_state=0), LastValueRegressor()
    for _ in range(2):
        make_pipeline(*steps, memory=str(tmp_path)).fit(X, y).predict(X)
    assert len(list(tmp_path.rglob("output.pkl"))) == 1


def test_unwrap_takes_a_transformer_that_searches_for_one_step():
    steps = HistoryFeaturizer(1), RFECV(Ridge(), step=0.5, cv=2), Ridge()
    waits = np.arange(len(X)) % 3
    model = make_pipeline(*steps).fit(X, waits)
    assert_array_equal(unwrap(model).predict(X), model.predict(X))
