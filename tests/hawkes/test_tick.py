import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from tick import hawkes as tick

from sktpp import HawkesExpEstimator, make_xy
from sktpp.hawkes import from_tick, records_from_tick, to_tick

BASELINE, ADJACENCY = np.array([0.4, 0.2]), np.array([[0.3, 0.05], [0.4, 0.2]])
COLUMNS = {"sequence": "sequence", "time": "time", "event": "event", "start": 0}


def run(process, end, seed=1):
    process.reset()
    process.end_time, process.seed = float(end), seed
    process.simulate()
    return [times.copy() for times in process.timestamps]


def simulator(decays=2.0):
    return tick.SimuHawkesExpKernels(ADJACENCY, decays, BASELINE, verbose=False)


def test_the_likelihood_is_ticks():
    runs = [run(simulator(), 200, seed) for seed in (1, 2, 3)]
    X, y = make_xy(records_from_tick(runs), **COLUMNS, end=200)
    loss = (
        tick.ModelHawkesExpKernLogLik(2.0)
        .fit(runs, np.full(3, 200.0))
        .loss(np.append(BASELINE, ADJACENCY))
    )
    # tick measures each type's likelihood against a Poisson process of rate 1.
    assert from_tick(simulator()).score(X, y) == pytest.approx(
        -loss - 2 * 600 / y.count(), rel=1e-10
    )


def test_ticks_simulations_are_fitted():
    X, y = make_xy(records_from_tick(run(simulator(), 30_000)), **COLUMNS, end=30_000)
    model = HawkesExpEstimator().fit(X, y)
    assert_allclose(model.adjacency_, ADJACENCY, atol=0.025)
    assert model.decay_ == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("decays", [2.0, np.array([[5.0, 1.0], [0.3, 5.0]])])
def test_our_simulations_are_ticks(decays):
    ours = from_tick(simulator(decays)).simulate(20_000, random_state=0)
    for kind, theirs in enumerate(run(simulator(decays), 20_000)):
        gaps = np.diff(ours["time"][ours["event"] == kind])
        assert stats.ks_2samp(gaps[::5], np.diff(theirs)[::5]).pvalue > 0.005


@pytest.mark.parametrize("decay", [2.0, [0.5, 4.0]])
def test_models_travel_both_ways(decay):
    times = run(simulator(), 500)
    X, _ = make_xy(records_from_tick(times), **COLUMNS, end=500)
    model = HawkesExpEstimator(decay).fit(X)
    learner = to_tick(model)
    lags = np.array([0.1, 1.0])
    assert_allclose(learner.baseline, model.baseline_)
    assert_allclose(learner.get_kernel_values(1, 0, lags), model.kernels(lags)[:, 1, 0])
    assert_allclose(from_tick(learner).score_samples(X), model.score_samples(X))


def test_an_empty_realisation_keeps_its_silence():
    records = records_from_tick([[np.array([1.0]), np.array([0.5])], [np.zeros(0), np.zeros(0)]])
    X, y = make_xy(records, **COLUMNS, end=2)
    assert (X["sequence"].tolist(), y.dropna().tolist()) == ([0, 0, 0, 1], [1, 0])
