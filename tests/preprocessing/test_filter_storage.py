"""A pickled filter holds no id and no record's value."""

import copy
import pickle
import struct

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.exceptions import NotFittedError

from sktpp import IsolationForestFilter, make_xy
from sktpp.datasets import make_hawkes


@pytest.fixture(scope="module")
def visits():
    """Fifty patients, of whom the last is a bot."""
    log = pd.concat(
        [make_hawkes(0.5, 0, 1, 20, 49, 0), make_hawkes(20, 0, 1, 20, 1, 1).assign(sequence=49)]
    )
    log["sequence"] = pd.Categorical("PATIENT-" + log["sequence"].astype(str))
    return make_xy(log, sequence="sequence", time="time", start=0, end=20)[0]


def test_a_pickle_holds_no_ids_and_says_how_to_get_them(visits):
    step = IsolationForestFilter(random_state=0).fit(visits)
    stored = pickle.dumps(step)
    assert b"PATIENT" not in stored
    assert step.outlying_sequences_.tolist() == ["PATIENT-49"]
    loaded = pickle.loads(stored)
    with pytest.raises(AttributeError, match=r"outlying_sequences\(X\)"):
        _ = loaded.outlying_sequences_
    assert loaded.outlying_sequences(visits).tolist() == ["PATIENT-49"]
    assert loaded.fit(visits).outlying_sequences_.tolist() == ["PATIENT-49"]


def test_a_loaded_filter_finds_the_sequences_that_its_fit_did(visits):
    step = IsolationForestFilter(0.3, n_estimators=3).fit(visits)
    found = pickle.loads(pickle.dumps(step)).outlying_sequences(visits)
    assert len(found)
    assert found.equals(step.outlying_sequences_)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_the_ids(visits, duplicate):
    step = IsolationForestFilter(random_state=0).fit(visits)
    assert duplicate(step).outlying_sequences_.tolist() == ["PATIENT-49"]


def test_an_unfitted_filter_finds_no_sequences(visits):
    with pytest.raises(NotFittedError):
        IsolationForestFilter().outlying_sequences(visits)


@pytest.mark.parametrize("detrend", [True, False])
@pytest.mark.parametrize("n_records", [3, 101])
def test_a_pickle_holds_no_values(detrend, n_records):
    amounts = np.random.default_rng(0).lognormal(8, 1, n_records).round(2)
    log = pd.DataFrame({"t": range(n_records), "amount": amounts, "rare": np.nan})
    log.loc[1, "rare"] = 1234.56
    X, _ = make_xy(log, time="t", values=["amount", "rare"])
    stored = pickle.dumps(IsolationForestFilter(detrend=detrend, random_state=0).fit(X))
    for amount in [*amounts, 1234.56]:
        assert struct.pack("<d", amount) not in stored
        assert struct.pack(">d", amount) not in stored


@pytest.mark.parametrize("detrend", [True, False])
def test_a_pickle_holds_nothing_of_scikit_learn(detrend):
    log = pd.DataFrame({"t": range(50), "v": np.random.default_rng(0).normal(size=50)})
    step = IsolationForestFilter(detrend=detrend).fit(make_xy(log, time="t", values="v")[0])
    assert step.forests_
    assert b"sklearn" not in pickle.dumps(step)


def test_the_size_of_a_spike_cannot_be_worked_out():
    stored = set()
    for spike in (1000, 1001):
        log = pd.DataFrame({"t": range(200), "v": np.random.default_rng(0).normal(size=200)})
        log.loc[199, "v"] = spike
        step = IsolationForestFilter(random_state=0).fit(make_xy(log, time="t", values="v")[0])
        step.forests_ = []  # Their splits are drawn at random between the surprises.
        stored.add(pickle.dumps(step))
    assert len(stored) == 1


def test_a_filter_of_whole_records_from_release_0_2_fills_with_its_medians():
    log = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["u", "v"])
    log.loc[10, "u"] = np.nan
    X, _ = make_xy(log.reset_index(), time="index", values=["u", "v"])
    step = IsolationForestFilter(0.05, detrend=False, random_state=0).fit(X)
    added = ("_seed_", "_placeholders_", "_centres_")
    state = {name: value for name, value in step.__getstate__().items() if name not in added}
    forest = IsolationForest(n_estimators=50, contamination=0.05, random_state=step._seed_)
    state["forests_"] = [forest.fit(log.fillna(0).to_numpy())]
    old = IsolationForestFilter()
    old.__setstate__({**state, "_medians_": np.array([50.0, 0.0])})
    assert set(old.outliers(X)["record"]) - set(step.outliers(X)["record"]) == {10}
