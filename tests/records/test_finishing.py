"""Finishes, remaining times and paths, against the processes that made them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from sktpp import GapMixtureEstimator, MarkovRenewalEstimator, make_x, make_xy, metrics
from sktpp.process.paths import compare_paths

COLUMNS = {"sequence": "case", "time": "day", "event": "step"}
CASES = {**COLUMNS, "attributes": "queue", "terminal": ["shut"]}
STEPS = {"fast": ("open", "work", "shut"), "slow": ("open", "ask", "work", "check", "shut")}


def network(**params):
    settings = {"hidden_size": 16, "max_epochs": 15, "learning_rate": 0.02, "random_state": 0}
    return GapMixtureEstimator(**settings | params)


def two_queues(n_cases, span=30):
    """Each step takes an exponential time of mean 2, so a remaining time is a gamma variable."""
    rng = np.random.default_rng(0)
    queues = rng.choice(list(STEPS), n_cases)
    records = [(case, step, queue) for case, queue in enumerate(queues) for step in STEPS[queue]]
    log = pd.DataFrame(records, columns=["case", "step", "queue"])
    gaps = np.where(
        log["step"] == "open", rng.uniform(0, span, len(log)), rng.exponential(2, len(log))
    )
    return log.assign(day=pd.Series(gaps).groupby(log["case"]).cumsum())


def opened(queue, as_of=None, **options):
    log = pd.DataFrame({"case": [0], "day": [0.0], "step": ["open"], "queue": [queue]})
    return make_x(log, **CASES, as_of=as_of, **options)


@pytest.fixture(scope="module")
def model():
    return network().fit(*make_xy(two_queues(2000), **CASES, end=30))


@pytest.mark.parametrize("queue", STEPS)
@pytest.mark.parametrize("silence", [None, 3])
def test_the_remaining_time_is_right_though_open_cases_are_censored(model, queue, silence):
    truth, X = stats.gamma(len(STEPS[queue]) - 1, scale=2), opened(queue, silence)
    found = model.predict_remaining(X, [0.1, 0.5, 0.9])[0]
    assert_allclose(truth.cdf(found), [0.1, 0.5, 0.9], atol=0.07)
    assert model.predict_remaining(X) == pytest.approx(truth.mean(), rel=0.15)


def test_the_wait_until_a_type(model):
    found = model.predict_remaining(opened("slow"), event="work", n_samples=2000)
    assert found == pytest.approx(4, rel=0.12)
    found = model.predict_remaining(opened("slow"), event=["ask", "check"], n_samples=2000)
    assert found == pytest.approx(2, rel=0.12)
    with pytest.raises(ValueError, match="event='done'.*Choose from"):
        model.predict_remaining(opened("slow"), event="done")


def test_a_pause_delays_the_finish_by_its_length(model):
    pauses = pd.DataFrame({"start": [1.0], "end": [11.0]})
    plain, paused = (
        model.predict_remaining(opened("slow", **each), 0.5) for each in ({}, {"pauses": pauses})
    )
    assert paused == pytest.approx(plain + 10)


def test_a_silence_tells_how_much_remains():
    rng = np.random.default_rng(0)
    days = np.column_stack(
        [np.zeros(2000), rng.choice([1, 20], 2000) * rng.uniform(0.8, 1.2, 2000)]
    )
    log = pd.DataFrame({"case": np.arange(4000) // 2, "day": days.ravel(), "queue": "fast"})
    model = network().fit(*make_xy(log.assign(step=["open", "shut"] * 2000), **CASES))
    assert model.predict_remaining(opened("fast"), 0.25) == pytest.approx(1, abs=0.15)
    assert model.predict_remaining(opened("fast", 5), 0.25) == pytest.approx(13, abs=3)


def test_the_remaining_time_learns_nothing_from_rows_that_it_is_not_given():
    log = two_queues(100)
    X, y = make_xy(log, **CASES, end=60, cutoffs=[15])
    is_early = X["cutoff"] < 15
    sliced = network(max_epochs=2).fit(X[is_early], y[is_early])
    cut = network(max_epochs=2).fit(*make_xy(log, **CASES, end=15))
    assert_allclose(sliced.predict_remaining(X[:9]), cut.predict_remaining(X[:9]), rtol=1e-4)


def test_a_finish_is_learned_from_the_whole_state():
    log = two_queues(600).assign(step="note")
    log["mood"] = np.where(log["case"].duplicated(keep="last"), "busy", "done")
    for name in ("queue", "mood"):  # What came before, and what the event itself shows.
        columns = {**COLUMNS, "attributes": name}
        model = network().fit(*make_xy(log, **columns, terminal=True))
        firsts = log.drop_duplicates("case")[:40]
        paths = model.sample(make_x(firsts, **columns), 1000, 5, 0)
        if name == "queue":
            lengths = paths.groupby("continuation").size().to_numpy()
            assert np.mean(lengths == np.where(firsts["queue"] == "fast", 2, 4).repeat(5)) > 0.85
        else:
            is_last = ~paths["continuation"].duplicated(keep="last")
            assert np.mean(is_last == (paths["mood"] == "done")) > 0.97


def test_a_path_follows_the_queue(model):
    X = make_xy(two_queues(20), **CASES)[0].rename(lambda row: f"row {row}")
    queues = X["history"].map(lambda history: history.to_frame()["queue"].iloc[0])
    places = X.groupby("sequence").cumcount() + 1
    expected = [STEPS[queue][place:] for queue, place in zip(queues, places, strict=True)]
    assert model.predict_path(X).to_dict() == dict(zip(X.index, expected, strict=True))
    assert metrics.scorer("path_similarity")(model, X) == 1


def test_the_similarity_of_paths_by_hand():
    log = two_queues(400)
    model = MarkovRenewalEstimator().fit(*make_xy(log[log["queue"] == "fast"], **CASES))
    X, _ = make_xy(log[log["queue"] == "slow"][:8], **CASES, end=1000, cutoffs=[5, 15, 25])
    X = X[X["history"].map(lambda history: len(history.to_frame()) == 1)]
    # It says "work, shut" for "ask, work, check, shut". The second case is open.
    assert metrics.path_similarity(model, X) == 0.5
    with pytest.raises(ValueError, match="No sequence of X finishes"):
        metrics.path_similarity(model, X[-1:])


def test_a_model_that_loops_gives_up_a_path_instead_of_raising():
    X, y = make_xy(two_queues(50), **CASES)
    model = MarkovRenewalEstimator().fit(X, y)
    model.rates_[..., list(model.classes_).index("shut")] = 0
    assert model.predict_path(X[:1]).tolist() == [()]
    assert model.predict_remaining(X[:1]) == np.inf


@given(st.text("abc", max_size=6), st.text("abc", max_size=6))
def test_the_edit_distance_is_that_of_the_recursion(one, other):
    @cache
    def distance(a, b):
        if not (a and b):
            return len(a + b)
        ways = [
            distance(a[1:], b) + 1,
            distance(a, b[1:]) + 1,
            distance(a[1:], b[1:]) + (a[0] != b[0]),
        ]
        if len(a) > 1 and a[1::-1] == b[:2]:
            ways.append(distance(a[2:], b[2:]) + 1)
        return min(ways)

    expected = 1 - distance(one, other) / max(len(one), len(other), 1)
    assert compare_paths([one], [other]) == pytest.approx(expected)
