import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sktpp import HawkesExpEstimator, make_xy
from sktpp.datasets import make_hawkes


def test_poisson_events_do_not_bunch():
    fifth = make_hawkes(0.5, 0, 1, 80, 20_000, random_state=0).groupby("sequence")["time"].nth(4)
    assert_allclose([fifth.mean(), fifth.var()], [10, 20], rtol=0.03)


def test_counts_from_an_empty_history():
    assert make_hawkes(0.5, 0.4, 2, 2, 200_000, 0)["time"].count() / 200_000 == pytest.approx(
        1.414088, rel=0.01
    )


@pytest.mark.parametrize("children", [0.2, 3, 40])
def test_rescaled_gaps_are_exponential(children):
    parameters = [0.3, 0.01], [[[0.4, 0], [children, 0.1]], [[0.2, 0], [0, 0.3]]], [5, 0.2]
    log = make_hawkes(*parameters, 4000, random_state=0)
    X, y = make_xy(log, time="time", event="event", start=0, target="gap")
    model = HawkesExpEstimator.from_parameters(*parameters)
    some = np.arange(2000)
    chances = np.diag(model.survival(X.iloc[some], y[some]))
    assert stats.kstest(chances, "uniform").pvalue > 0.005
    shares = np.bincount(log["event"]) / len(log)
    assert_allclose(model.predict_proba(X[:20_000]).mean(axis=0), shares, atol=0.015)


def test_an_explosive_process_stops_at_its_limit():
    model = HawkesExpEstimator.from_parameters([1, 1], [[0.6, 0.5], [0.5, 0.6]], 2)
    assert model.spectral_radius_ == pytest.approx(1.1)
    with pytest.raises(RuntimeError, match=r"10,000,000.*radius is 1\.1.*explodes"):
        model.simulate(1000)
    assert len(model.simulate(3, random_state=0)) > 0


def test_a_stable_process_with_a_large_entry_is_left_alone():
    adjacency = np.array([[0.1, 1.5], [0, 0.1]])
    model = HawkesExpEstimator.from_parameters([1, 1], adjacency, 2, classes=["x", "y"])
    log = model.simulate(20_000, random_state=0)
    rates = np.linalg.solve(np.eye(2) - adjacency, [1, 1])
    assert_allclose(log["event"].value_counts()[["x", "y"]] / 20_000, rates, rtol=0.03)
    refitted = HawkesExpEstimator(2).fit(*make_xy(log, time="time", event="event"))
    assert_allclose(refitted.adjacency_, adjacency, atol=0.05)


def test_a_seed_repeats_and_the_limit_changes_nothing():
    first = make_hawkes(1, 1.2, 1, 36, random_state=3)
    assert len(first) > 4100
    assert first.equals(make_hawkes(1, 1.2, 1, 36, random_state=3, max_events=len(first)))
    with pytest.raises(RuntimeError, match="max_events"):
        make_hawkes(1, 1.2, 1, 36, random_state=3, max_events=len(first) - 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((-1, 0.5, 1, 5), "baseline holds -1"),
        (([1, 1], 0.5, 1, 5), r"shape \(2, 2\)"),
        ((1, 0.5, 1, -5), "end=-5"),
    ],
)
def test_bad_parameters_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        make_hawkes(*arguments)
