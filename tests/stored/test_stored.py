"""Stored models and tables open in another process, and in later releases."""

import importlib
import io
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import sktpp
from sktpp import IsolationForestFilter, PoissonEstimator, SequenceKFold, TemporalSplit, unwrap
from sktpp._utils import storage
from sktpp.base import BasePointProcess
from tests.stored.write import cases
from tests.stored.write_days import tables
from tests.support import ESTIMATORS, answers, is_predictor, log_for, quick, table_for

HERE = Path(__file__).parent
NAMES = [name for name, *_ in cases()]
RELEASED = [0, 1]
REOPEN = """
import pickle, sys, joblib, numpy
from tests.support import answers
for found in (pickle.load(open(sys.argv[1], "rb")), joblib.load(sys.argv[2], mmap_mode="r")):
    for model, X, expected in found:
        numpy.testing.assert_allclose(answers(model, X), expected, rtol=1e-5)
    print(len(found))
"""


def test_everything_opens_in_a_new_process(tmp_path):
    stored = []
    for estimator in ESTIMATORS.values():
        X, y = table_for(estimator)
        models = [clone(estimator)]
        if is_predictor(estimator):
            pipeline = make_pipeline(quick(IsolationForestFilter), clone(estimator))
            models.append(GridSearchCV(pipeline, {}, cv=SequenceKFold(2)))
        stored += [(model.fit(X, y), X[:20], answers(model, X[:20])) for model in models]
    paths = tmp_path / "pickle", tmp_path / "joblib"
    paths[0].write_bytes(pickle.dumps(stored))
    joblib.dump(stored, paths[1])
    printed = subprocess.check_output([sys.executable, "-c", REOPEN, *paths], text=True)
    assert printed.split() == [str(len(stored))] * 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("version", RELEASED)
@pytest.mark.parametrize("name", NAMES)
def test_every_format_opens_and_predicts_the_same(version, name):
    model, X, expected = joblib.load(HERE / f"format-{version}" / f"{name}.joblib")
    assert_allclose(answers(model, X), expected, rtol=1e-4, atol=1e-6)
    assert repr(clone(model)) == repr(model)
    assert_allclose(answers(pickle.loads(pickle.dumps(model)), X), expected, rtol=1e-4, atol=1e-6)
    if isinstance(model, BasePointProcess):
        assert np.isfinite(model.predict_remaining(X, n_samples=5)).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_format_1_on_a_clock_of_days_gains_the_rule_for_ticks():
    models, scores, histories = joblib.load(HERE / "format-1" / "days.joblib")
    new = tables()
    old = [X.assign(history=history) for X, history in zip(new, histories, strict=True)]
    assert [model.resolution_ for model in models] == [0, pytest.approx(1), pytest.approx(1)]
    for model, stored in zip(models, scores, strict=True):
        # A record at the very end of watching is now followed by the silent rest of its tick.
        later = old[0][old[0]["cutoff"] > 0]
        is_kept = later["cutoff"] < 15
        assert_allclose(model.score_samples(later)[is_kept], stored[is_kept], rtol=1e-5)
        assert model.score(old[1]) == pytest.approx(model.score(new[1]))
        for stored_table, rebuilt in zip(old, new, strict=True):
            assert_allclose(model.survival(stored_table, [0, 1]), model.survival(rebuilt, [0, 1]))
    assert (models[1].predict_time(old[2], 0.5) % 1 == 0).all()
    assert len(pd.concat([old[0], new[0]])) == 2 * len(new[0])


class Novelty:
    def __reduce__(self):
        return getattr, (PoissonEstimator, "a class of the future")


def test_a_newer_format_is_refused_before_its_content_is_read(monkeypatch):
    X, y = table_for(PoissonEstimator())
    model = PoissonEstimator().fit(X, y)
    model.novelty_ = Novelty()
    with monkeypatch.context() as future:
        future.setattr(storage, "FORMAT", storage.FORMAT + 1)
        stored = [pickle.dumps(each) for each in (model, make_pipeline(model), X, SequenceKFold())]
    for content in stored:
        with pytest.raises(ValueError, match=f"format {storage.FORMAT + 1}.*Upgrade sktpp"):
            pickle.loads(content)


class Recorder(pickle.Unpickler):
    """Notes which of our globals a pickle names."""

    def __init__(self, content):
        super().__init__(io.BytesIO(content))
        self.names = set()

    def find_class(self, module, name):
        if module.startswith("sktpp"):
            self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name != "OmoriEstimator"])
def test_a_file_names_no_module_that_could_move(name):
    log = log_for(ESTIMATORS[name]).assign(age=1.0, plan="free")
    static = ["age", "plan"] if ESTIMATORS[name]._uses_covariates else None
    X, y = table_for(ESTIMATORS[name], log, static=static)
    model = clone(ESTIMATORS[name]).fit(X, y)
    others = X.dtypes, X["history"].iloc[0], SequenceKFold(), TemporalSplit(), unwrap(model)
    recorder = Recorder(pickle.dumps((model, X, y, others)))
    recorder.load()
    assert recorder.names == {"sktpp.storage.reopen"}


def test_stored_names_are_distinct_and_found_in_a_new_process():
    for module in pkgutil.walk_packages(sktpp.__path__, "sktpp."):
        importlib.import_module(module.name)
    classes = set()
    bases = [storage.Stored]
    while bases:
        bases = [cls for base in bases for cls in base.__subclasses__()]
        classes |= {cls for cls in bases if cls.__module__.startswith("sktpp.")}
    names = [cls.__name__ for cls in classes]
    assert len(set(names)) == len(names)
    program = f"import sktpp._utils.stored_names as s; print(len([*map(s.find_class, {names})]))"
    assert int(subprocess.check_output([sys.executable, "-c", program])) == len(names)
