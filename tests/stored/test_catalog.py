"""All that a release could store opens, and answers as it did. `catalog.py` wrote the files."""

import io
import json
import pickle
import subprocess
import sys
from copy import deepcopy
from functools import cache
from importlib import import_module
from inspect import signature
from pathlib import Path

import joblib
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, clone
from skorch.callbacks import Callback

import sktpp
from sktpp.history import History
from tests.stored import catalog

HERE = Path(__file__).parent
RELEASED = [0, 1]
STORED_DEFAULTS = {
    sktpp.HawkesExpEstimator: {"calendar": False},
    sktpp.HawkesGaussianEstimator: {"calendar": False},
}
"""Where a stored estimator differs from a new one on purpose: ``{class: {parameter: value}}``."""

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
each_format = pytest.mark.parametrize("version", RELEASED)


def contents(version):
    return catalog.read(HERE / f"format-{version}")


def each(*prefixes):
    """Run a test on the entries of every format whose names start with one of the prefixes."""
    cases = [(v, name) for v in RELEASED for name in contents(v) if name.startswith(prefixes)]
    assert cases
    return pytest.mark.parametrize(("version", "name"), cases)


def load(version, name):
    """Return an entry's object, `X` and `y`."""
    return joblib.load(io.BytesIO(contents(version)[name]))[:3]


def unpack(version, name, folder):
    path = folder / f"{version}-{name}.joblib"
    path.write_bytes(contents(version)[name])
    return path


@cache
def corrected(version):
    return json.loads((HERE / f"format-{version}" / "corrected.json").read_text())


def assert_same(found, expected):
    assert list(found) == list(expected)
    for question, answer in expected.items():
        assert found[question]["labels"] == answer["labels"], question
        numbers = found[question]["numbers"], answer["numbers"]
        assert_allclose(*numbers, rtol=1e-4, atol=1e-6, err_msg=question)


@each("table", "model", "split", "scorers", "cell", "display")
def test_it_answers_as_it_did(version, name, tmp_path):
    path = unpack(version, name, tmp_path)
    *entry, released = joblib.load(path)
    assert released
    expected = {key: corrected(version).get(f"{name}: {key}", released[key]) for key in released}
    assert_same(catalog.ask(name, *entry), expected)
    assert_same(catalog.ask(name, *pickle.loads(pickle.dumps(entry))), expected)
    assert_same(catalog.ask(name, *joblib.load(path, mmap_mode="r")[:3]), expected)


def results(name, X, y):
    """Return what models that are fitted today make of a table."""
    kind = name.removeprefix("table-")
    training = X, y
    if kind.startswith("live"):
        source = {"live-days": "days"}.get(kind, "series-dates" if "series" in kind else "rich")
        training = catalog.table(source)
    if "horizon" in X and kind != "count":
        model = sktpp.HistoryFeaturizer(2).fit(*training)
        return {"transform": catalog.plain(model.transform(X))}
    model = sktpp.HawkesExpEstimator(2.0).fit(*training)
    found = {"survival": model.survival(X, [0, 0.5, 2]), "predict_proba": model.predict_proba(X)}
    found |= {} if y is None else {"score_samples": model.score_samples(X)}
    return {question: catalog.plain(answer) for question, answer in found.items()}


@each("table")
def test_a_stored_table_works_as_a_rebuilt_one(version, name):
    _, X, y = load(version, name)
    new_X, new_y = catalog.table(name.removeprefix("table-"))
    assert_same(catalog.ask(name, None, X, y), catalog.ask(name, None, new_X, new_y))
    assert pd.concat([X, new_X])["history"].dtype == new_X["history"].dtype
    if len(X):
        assert_same(results(name, X, y), results(name, new_X, new_y))


@each("model-gap", "model-thp", "model-sahp", "model-vntpp", "model-lstm", "model-own")
def test_a_stored_network_goes_on_from_its_weights(version, name):
    model, X, y = load(version, name)
    before, n_epochs = deepcopy(model.module_), len(model.history_)
    model.set_params(warm_start=True, max_epochs=1, learning_rate=1e-3, random_state=1).fit(X, y)
    assert len(model.history_) == n_epochs + 1
    pairs = zip(model.module_.parameters(), before.parameters(), strict=True)
    assert 0 < max((new - old).abs().max().item() for new, old in pairs if old.numel()) < 0.05


@each("model-hawkes")
def test_a_warm_start_of_a_stored_hawkes_model_finds_the_optimum(version, name):
    model, X, y = load(version, name)
    X, y = X[: len(X) * 3 // 4], y[: len(X) * 3 // 4]
    cold = clone(model).fit(X, y)
    warm = model.set_params(warm_start=True).fit(X, y)
    assert warm.score(X) == pytest.approx(cold.score(X), abs=2e-3)


def built_today(name):
    """Return a new estimator that should equal the stored one, and the name of its table."""
    estimator, kind = catalog.estimators()[name]
    for part in [estimator, *estimator.get_params().values()]:
        if type(part) in STORED_DEFAULTS:
            part.set_params(**STORED_DEFAULTS[type(part)])
    return estimator, kind


def parameters_to_compare(estimator):
    """Return them all, but of scikit-learn's own only those that were set: its defaults change."""
    parameters = estimator.get_params(deep=False)
    if not type(estimator).__module__.startswith("sklearn."):
        return parameters
    declared = signature(type(estimator)).parameters
    return {key: value for key, value in parameters.items() if value is not declared[key].default}


OLD_DEFAULTS = {"patience": 6}
"""A stored estimator keeps these, where today's default is "auto"."""


def assert_same_parameters(stored, new, path):
    assert type(stored) is type(new), path
    if isinstance(new, BaseEstimator | Callback):
        for key, value in parameters_to_compare(new).items():
            then = OLD_DEFAULTS.get(key) if isinstance(value, str) else None
            assert_same_parameters(getattr(stored, key), then or value, f"{path}.{key}")
    elif isinstance(new, dict):
        assert list(stored) == list(new), path
        assert_same_parameters(list(stored.values()), list(new.values()), path)
    elif isinstance(new, list | tuple):
        for index, pair in enumerate(zip(stored, new, strict=True)):
            assert_same_parameters(*pair, f"{path}[{index}]")
    else:
        assert repr(stored) == repr(new), path


@cache
def fitted_today(name):
    estimator, kind = built_today(name)
    X, y = catalog.table(kind)
    return catalog.ask("model", estimator.fit(X, y), X, y)


@each_format
def test_unfitted_estimators_keep_their_parameters(version):
    stored = load(version, "unfitted")[0]
    assert len(stored) > 30
    for name, estimator in stored.items():
        assert_same_parameters(clone(estimator), built_today(name)[0], name)


@each_format
@pytest.mark.parametrize("name", ["hawkes", "gap-mixture", "lstm-additive", "grid-search"])
def test_an_unfitted_estimator_fits_as_a_new_one(version, name):
    estimator = load(version, "unfitted")[0][name]
    X, y = catalog.table(catalog.estimators()[name][1])
    assert_same(catalog.ask("model", estimator.fit(X, y), X, y), fitted_today(name))


@each_format
def test_a_stored_cell_and_dtype_make_a_column(version):
    cell, dtype = load(version, "cell-events")[0], load(version, "dtype")[0]
    column = load(version, "table-rich")[1]["history"]
    assert isinstance(cell, History)
    assert dtype == pickle.loads(pickle.dumps(dtype)) == catalog.table("rich")[0]["history"].dtype
    assert pd.Series([cell], dtype=dtype)[0] == column.iloc[4] != column.iloc[5]


@each_format
def test_stored_functions_and_classes_are_the_public_ones(version):
    stored = load(version, "public-names")[0]
    assert len(stored) > 50
    for name, found in stored.items():
        module, _, attribute = name.rpartition(".")
        assert found is getattr(import_module(module), attribute), name


@each("display")
def test_a_stored_display_draws(version, name):
    from matplotlib.figure import Figure

    display = load(version, name)[0]
    assert type(display) is getattr(sktpp.plot, name.removeprefix("display-"))
    assert display.plot(Figure().subplots()).ax_.has_data()


def run(script, *paths):
    command = [sys.executable, "-W", "ignore", "-c", script, *paths]
    return subprocess.check_output(command, text=True, cwd=HERE.parents[1]).split()


OPEN_EACH = """
import sys, joblib
for path in sys.argv[1:]:
    print(len(joblib.load(path)))
"""
WITHOUT_TORCH = """
import sys, joblib
for path in sys.argv[1:]:
    model, X, y, _ = joblib.load(path)
    print(model.score(X))
print("torch" in sys.modules)
"""


def test_a_process_that_imported_only_joblib_opens_them(tmp_path):
    paths = [unpack(version, name, tmp_path) for version in RELEASED for name in contents(version)]
    assert run(OPEN_EACH, *paths) == ["4"] * len(paths)


def test_a_hawkes_model_and_its_table_need_no_torch(tmp_path):
    paths = [unpack(version, "model-hawkes", tmp_path) for version in RELEASED]
    *scores, has_torch = run(WITHOUT_TORCH, *paths)
    entries = [load(version, "model-hawkes") for version in RELEASED]
    assert_allclose(list(map(float, scores)), [model.score(X) for model, X, _ in entries])
    assert has_torch == "False"
