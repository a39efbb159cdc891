"""The promises that every estimator keeps.

The ninth and tenth, and scikit-learn's own checks, are in files of their own.
"""

import pickle
import random
import struct
import subprocess
import sys
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_validate

from sktpp import SequenceKFold, make_xy, unwrap
from sktpp.base import BasePointProcess
from sktpp.training.members import members_of
from tests.kinds import DAY, KINDS, each_kind
from tests.support import (
    NEURAL,
    ORIGIN,
    answers,
    each,
    event_log,
    fitted,
    is_for_events,
    is_predictor,
    table_for,
)


def scrambled(log, rows, kind):
    """Change all that these records say, and move them later without passing the end."""
    log = log.copy()
    if "what" in log:
        log.loc[rows & (log["what"] != "z"), "what"] = "new"
        log.loc[rows, "size"] *= -50
        when = log["when"].dt.tz_localize(None)
        later = (when + (ORIGIN + 12 * DAY - when) / 2).dt.ceil(kind.tick)
        log["when"] = when.mask(rows, later).dt.tz_localize(kind.zone)
    else:
        log.loc[rows, ["u", "v"]] *= -50
    return log


def n_known(X):
    rows = X["history"].array.rows
    return rows.stop - rows.first


def without_calendar(estimator):
    return (
        estimator.set_params(calendar=False) if "calendar" in estimator.get_params() else estimator
    )


@each()
@each_kind
def test_no_future_in_predictions(estimator, kind):
    log = kind.log(estimator)
    X, y = kind.table(estimator, log)
    model = estimator.fit(X, y)
    X, _ = kind.table(estimator, log, cutoffs=None)
    changed = scrambled(log, log.groupby("case").cumcount() >= 5, kind)
    other, _ = kind.table(estimator, changed, cutoffs=None)
    early = n_known(X) <= 5
    assert_allclose(answers(model, other)[early], answers(model, X)[early], rtol=1e-5, atol=1e-7)
    assert not np.allclose(answers(model, other), answers(model, X)) or "Poisson" in repr(model)


@each()
@each_kind
def test_no_future_in_the_fit(estimator, kind):
    log = kind.log(estimator)
    unreached = (log.groupby("case").cumcount() > 8) | (log["case"] == 0)
    # They move to a finer clock too, unless that would stop its days following the wall clock.
    changed = scrambled(log, unreached, replace(kind, tick="us") if kind.zone is None else kind)
    fits = []
    for X, y in (kind.table(estimator, one) for one in (changed, log)):
        train = (n_known(X) <= 8) & (X["sequence"] != 0)
        fits.append(fitted(estimator, X[train], y[train]))
    assert_allclose(answers(fits[0], X), answers(fits[1], X), rtol=1e-9)
    assert list(getattr(fits[0], "types_", [])) == list(getattr(fits[1], "types_", []))


@each()
@each_kind
def test_rows_are_independent(estimator, kind):
    log = kind.log(estimator)
    X, y = kind.table(estimator, log)
    model = estimator.fit(X, y)
    together = answers(model, X)
    mixed = np.random.default_rng(0).integers(len(X), size=40)
    assert_allclose(answers(model, X.iloc[mixed]), together[mixed], rtol=2e-5, atol=1e-6)
    assert_allclose(answers(model, X.iloc[[17]]), together[[17]], rtol=2e-5, atol=1e-6)
    case = log["case"][log["case"] % 3 > 0].mode()[0]
    alone, _ = kind.table(estimator, log[log["case"] == case])
    assert_allclose(answers(model, alone), together[X["sequence"] == case], rtol=2e-5, atol=1e-6)


@each(BasePointProcess)
def test_likelihood_is_that_of_the_intensity(estimator):
    X, y = table_for(estimator)
    model = estimator.fit(X, y)
    scores, (_, gaps) = model.score_samples(X), table_for(estimator, target="gap")
    for row in [0, 3, int(np.argmax(y.isna()))]:
        one = X.iloc[[row]]
        is_censored = pd.isna(y[row])
        wait = (ORIGIN + 12 * DAY - X["cutoff"][row]) / DAY if is_censored else gaps[row]
        kinks = [edge for edge in getattr(model, "edges_", []) if 0 < edge < wait] or None
        integral = quad(lambda t, one=one: model.intensity(one, t).sum(), 0, wait, points=kinks)[0]
        rates = dict(zip(model.classes_, model.intensity(one, wait)[0, 0], strict=True))
        expected = (0 if is_censored else np.log(rates[y[row]])) - integral
        assert scores[row] == pytest.approx(expected, abs=1e-4)
        assert model.survival(one, wait).item() == pytest.approx(np.exp(-integral), rel=1e-5)
    assert is_classifier(model) or model.score(X, y) == pytest.approx(scores.sum() / y.count())


@each(BasePointProcess)
@each_kind
def test_cutoffs_leave_the_likelihood_alone(estimator, kind):
    X, y = kind.table(estimator, cutoffs=None)
    split, _ = kind.table(estimator, cutoffs=[kind.time(days) for days in (0, 3, 7.25, 12)])
    model = estimator.fit(X, y)
    assert len(split) > len(X)
    totals = [np.bincount(each["sequence"], model.score_samples(each)) for each in (X, split)]
    assert_allclose(*totals, rtol=1e-5)


@each(BasePointProcess, lambda estimator: isinstance(estimator, NEURAL))
def test_each_sequence_is_encoded_once(estimator):
    X, y = table_for(estimator, event_log(1), start=ORIGIN)
    model, sizes = estimator.fit(X, y), []
    members_of(model.module_)[-1].embedding.register_forward_hook(
        lambda _, __, out: sizes.append(out[..., 0].numel())
    )
    model.score_samples(pd.concat([X, X]))
    assert sum(sizes) == len(X)


@each(BasePointProcess)
def test_an_unseen_type_scores_its_time_with_one_warning(estimator):
    log = event_log()
    model = estimator.fit(*table_for(estimator, log))
    log.loc[[2, 30], "what"] = "novel"
    X, y = table_for(estimator, log)
    with pytest.warns(UserWarning, match="'novel'") as caught:
        scores = model.score_samples(X)
    assert len(caught) == 1
    assert np.isfinite(scores).all()
    assert np.isfinite(answers(model, X)).all()
    row = int(np.argmax(y == "novel"))
    each_class = [model.score_samples(X.iloc[[row]], [label]).item() for label in model.classes_]
    assert scores[row] == pytest.approx(np.logaddexp.reduce(each_class), abs=1e-5)


@each()
@each_kind
def test_the_origin_does_not_matter(estimator, kind):
    estimator, shift = without_calendar(estimator), pd.Timedelta(days=40_000, hours=7, minutes=12)
    kind, later = replace(kind, zone=None), replace(kind, zone=None, shift=shift)
    log = kind.log(estimator)
    X, y = kind.table(estimator, log)
    moved, moved_y = later.table(estimator, log.assign(when=log["when"] + shift))
    expected = answers(fitted(estimator, X, y), X)
    assert_allclose(
        answers(fitted(estimator, moved, moved_y), moved), expected, rtol=1e-7, atol=1e-9
    )


@each()
def test_the_zone_of_a_later_table_does_not_matter(estimator):
    for kind in (KINDS["dates"], replace(KINDS["cases"], zone="Asia/Tokyo")):
        log = kind.log(estimator)
        X, y = kind.table(estimator, log)
        model = estimator.fit(X, y)
        elsewhere, _ = kind.table(estimator, log.assign(when=log["when"].dt.tz_convert("UTC")))
        if is_for_events(model):
            assert (unwrap(model).predict_time(elsewhere) == unwrap(model).predict_time(X)).all()
            assert str(unwrap(model).predict_time(elsewhere).dt.tz) == "UTC"
        else:  # In UTC, the same outcome can be 23 hours ahead.
            elsewhere["horizon"] = X["horizon"]
            assert_allclose(answers(model, elsewhere), answers(model, X), rtol=1e-6)


@each(where=lambda estimator: "Featurizer" not in repr(estimator))
@each_kind
def test_the_unit_only_rescales(estimator, kind):
    (X, y), (hourly, hourly_y) = kind.table(estimator), kind.table(estimator, unit="1h")
    in_days = fitted(estimator, X, y)
    if isinstance(estimator.get_params().get("decay"), list):
        estimator.set_params(decay=[decay / 24 for decay in estimator.decay])
    in_hours = estimator.fit(hourly, hourly_y)
    # The search for the effect of marks stops within about a hundredth of its best.
    slack = 1e-2 if hasattr(in_days, "mark_coef_") and kind.has_marks else 2e-3
    for model, table in [(in_hours, hourly), (in_hours, X), (in_days, hourly)]:
        assert_allclose(answers(model, table), answers(in_days, X), rtol=2e-3, atol=1e-5)
    if isinstance(estimator, BasePointProcess):
        expected = in_days.score_samples(X) - np.log(24) * y.notna()
        for model in (in_days, in_hours):
            assert_allclose(model.score_samples(hourly), expected, atol=slack)
            assert_allclose(model.survival(hourly, 12), in_days.survival(X, "12h"), rtol=slack)
            assert_allclose(model.intensity(hourly, 12) * 24, in_days.intensity(X, 0.5), rtol=slack)


@each(BasePointProcess)
def test_ties_and_coarse_clocks_gain_nothing(estimator):
    log = event_log()
    X, y = table_for(estimator, log.assign(when=log["when"].dt.floor("D")))
    if isinstance(estimator, NEURAL):
        estimator.set_params(max_epochs=15, learning_rate=0.03, validation_fraction=0)
    model = estimator.fit(X, y)
    assert model.resolution_ == 1
    assert model.score_samples(X).max() <= 1e-9
    assert_array_equal(model.score_samples(X, resolution="1D"), model.score_samples(X))


@each(BasePointProcess)
def test_the_chances_of_all_ticks_and_types_sum_to_one(estimator):
    log = event_log()
    model = estimator.fit(*table_for(estimator, log.assign(when=log["when"].dt.floor("D"))))
    gaps, types = (grid.ravel() for grid in np.meshgrid(np.arange(60), model.classes_))
    first = pd.DataFrame({"case": range(len(gaps)), "when": ORIGIN, "what": "a"})
    second = first.assign(when=ORIGIN + gaps * DAY, what=types)
    X, _ = make_xy(
        pd.concat([first, second]), sequence="case", time="when", event="what", end="last"
    )
    total = np.exp(model.score_samples(X)).sum()
    assert total + model.survival(X[:1], 59).item() == pytest.approx(1, abs=1e-4)


def random_states():
    return random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().tolist()  # noqa: NPY002


@each()
@each_kind
def test_repeatable_without_global_state(estimator, kind):
    X, y = kind.table(estimator)
    results = []
    for seed in (1, 2):
        np.random.seed(seed)  # noqa: NPY002
        torch.manual_seed(seed)
        before = random_states()
        results.append(answers(fitted(estimator, X, y), X))
        assert random_states() == before
    assert_array_equal(*results)
    assert_array_equal(answers(estimator.fit(X[:50], y[:50]).fit(X, y), X), results[0])
    if "random_state" in estimator.get_params():
        fitted(estimator, X, y, random_state=None)
        assert random_states() == before


@each(where=is_predictor)
def test_threads_do_not_disturb_each_other(estimator):
    X, y = table_for(estimator)
    alone = cross_validate(estimator, X, y, cv=SequenceKFold(2), error_score="raise")
    with joblib.parallel_config("threading"):
        together = cross_validate(estimator, X, y, cv=SequenceKFold(2), n_jobs=2)
    assert_allclose(together["test_score"], alone["test_score"], rtol=1e-9)


@each()
@each_kind
def test_a_pickle_holds_no_records(estimator, kind):
    log = kind.log(estimator)
    log["case"] = pd.Categorical("PATIENT-" + log["case"].astype(str))
    values = [name for name in ("size", "u", "v") if name in log]
    log[values] += np.random.default_rng(0).random((len(log), len(values))) / 1000
    X, y = kind.table(estimator, log)
    model = estimator.fit(X, y)
    stored = pickle.dumps(model)
    assert_array_equal(answers(pickle.loads(stored), X), answers(model, X))
    assert b"Store" not in stored
    assert b"PATIENT" not in stored
    assert X["history"].array.rows.store.times[5:7].tobytes() not in stored
    for value in log[values].stack().dropna():  # Arrays and single floats differ in byte order.
        assert struct.pack("<d", value) not in stored
        assert struct.pack(">d", value) not in stored


@each()
@each_kind
def test_conventions(estimator, kind):
    X, y = kind.table(estimator)
    with pytest.raises(NotFittedError):
        answers(estimator, X)
    params, copies = repr(estimator.get_params()), (X.copy(), y.copy())
    hashes = joblib.hash(X), joblib.hash(y)
    assert estimator.fit(X, y) is estimator
    assert repr(clone(estimator).get_params()) == params
    assert list(estimator.feature_names_in_) == list(X.columns)
    assert X.equals(copies[0])
    assert y.equals(copies[1])
    answers(estimator, X)
    assert (joblib.hash(X), joblib.hash(y)) == hashes
    if hasattr(estimator, "transform"):
        result = estimator.set_output(transform="pandas").transform(X[5:])
        assert list(result.columns) == list(estimator.get_feature_names_out())
        assert result.index.equals(X.index[5:])


@each(where=is_predictor)
@each_kind
def test_sample_weights_are_routed(estimator, kind):
    X, y = kind.table(estimator)
    weights = (X["sequence"] != 1).to_numpy(float)
    folds = [(np.arange(len(X)), np.arange(len(X)))]
    with sklearn.config_context(enable_metadata_routing=True):
        routed = (
            clone(estimator)
            .set_fit_request(sample_weight=True)
            .set_score_request(sample_weight=True)
        )
        result = cross_validate(
            routed, X, y, cv=folds, params={"sample_weight": weights}, error_score="raise"
        )
    kept = weights > 0
    expected = estimator.fit(X[kept], y[kept]).score(X[kept], y[kept])
    assert result["test_score"].item() == pytest.approx(expected, rel=1e-5)


def test_hawkes_and_the_package_do_not_import_torch():
    program = (
        "import sys, sktpp\n"
        "log = sktpp.datasets.make_hawkes(1, 0.5, 2, 50, random_state=0)\n"
        "X, y = sktpp.make_xy(log, time='time')\n"
        "sktpp.HawkesExpEstimator().fit(X, y).predict_time(X)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
