import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import sktpp
from sktpp import HawkesExpEstimator, HawkesGaussianEstimator, make_xy
from sktpp.datasets import make_hawkes
from sktpp.hawkes import fitting
from tests.support import hawkes_log_likelihood

BASELINE, ADJACENCY = (
    np.array([0.4, 0.2, 0.1]),
    np.array([[0.3, 0.1, 0], [0.3, 0.2, 0], [0, 0.3, 0.1]]),
)


def table(log, end, **options):
    return make_xy(
        log, sequence="sequence", time="time", event="event", start=0, end=end, **options
    )[0]


def simulated(end, seed=0):
    return table(make_hawkes(BASELINE, ADJACENCY, 2, end, random_state=seed), end)


def cascade(rng, end, background, children, delay):
    """Simulate one type generation by generation; each event has a standard normal mark."""
    times, found = background, []
    while len(times):
        marks = rng.normal(size=len(times))
        found.append(pd.DataFrame({"time": times, "mark": marks}))
        times = np.repeat(times, rng.poisson(children(marks)))
        times = times + delay(len(times))
        times = times[times < end]
    return pd.concat(found, ignore_index=True).assign(sequence=0, event=0)


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (8, 0), (2, 30)])
def test_the_fit_is_the_brute_force_optimum(l1, l2):
    log = make_hawkes(BASELINE, ADJACENCY, 2, 150, random_state=1).round({"time": 1})

    def loss(point):
        adjacency = point[3:].reshape(3, 3)
        value = hawkes_log_likelihood(log["time"], log["event"], 10, 150, point[:3], adjacency, 2)
        return l1 * adjacency.sum() + l2 / 2 * (adjacency**2).sum() - value

    best = minimize(loss, np.full(12, 0.2), bounds=[(1e-12, None)] * 12, tol=1e-13)
    X, _ = make_xy(log, time="time", event="event", start=10, end=150, cutoffs=40.05, resolution=0)
    model = HawkesExpEstimator(2, l1=l1, l2=l2).fit(X.sample(frac=1, random_state=0))
    found = np.append(model.baseline_, model.adjacency_)
    assert loss(found) <= best.fun + 1e-8
    assert_allclose(found, best.x, atol=1e-4)
    assert_array_equal(found == 0, best.x < 1e-9)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("unit", [1, 1e-6, 6e4])
def test_the_decay_is_learned_in_any_unit(seed, unit):
    log = make_hawkes(0.5, 0.4, 2, 5000, random_state=seed)
    model, plain = (
        HawkesExpEstimator().fit(table(log.assign(time=log["time"] * u), 5000 * u))
        for u in (unit, 1)
    )
    found = [model.baseline_.item() * unit, model.adjacency_.item(), model.decay_ * unit]
    assert_allclose(found, [0.5, 0.4, 2], rtol=0.2)
    assert_allclose(
        found, [plain.baseline_.item(), plain.adjacency_.item(), plain.decay_], rtol=1e-4
    )


@pytest.mark.parametrize("fast", [0.03, 0.1, 0.2])
def test_the_learned_decay_is_the_highest_of_two_peaks(fast):
    log = make_hawkes(0.2, [[[fast]], [[0.7]]], [3000, 0.3], 8000, random_state=0)
    X = table(log, 8000)
    scores = [HawkesExpEstimator(decay).fit(X).score(X) for decay in np.geomspace(1e-3, 1e5, 60)]
    assert np.count_nonzero(np.diff(np.sign(np.diff(scores))) < 0) >= 2
    assert HawkesExpEstimator().fit(X).score(X) >= max(scores) - 1e-9


@pytest.mark.parametrize("seed", range(30))
def test_random_problems_reach_the_truths_likelihood(seed):
    from benchmarks.hawkes_problems import check_random_problem

    assert check_random_problem(seed, most_events=3000) > -1e-6


def test_a_sum_of_exponentials_is_recovered():
    parts = np.array([[[0.3, 0], [0.1, 0.1]], [[0.1, 0.2], [0, 0.3]]])
    X = table(make_hawkes([0.3, 0.2], parts, [20, 0.5], 40_000, random_state=0), 40_000)
    model = HawkesExpEstimator([20, 0.5]).fit(X)
    assert_allclose(model.components_, parts, atol=0.03)
    assert model.spectral_radius_ == pytest.approx(
        max(abs(np.linalg.eigvals(parts.sum(0)))), abs=0.03
    )


def test_the_preset_follows_a_power_law():
    rng = np.random.default_rng(0)
    log = cascade(
        rng,
        5e4,
        rng.uniform(0, 5e4, 6000),
        lambda m: 0.6 + 0 * m,
        lambda n: 0.01 * rng.pareto(0.5, n),
    )
    model, lags = HawkesExpEstimator("power-law").fit(table(log, 5e4)), np.array([0.01, 0.1, 1])
    assert_allclose(model.kernels(lags).ravel(), 0.6 * 0.5 * 0.1 / (lags + 0.01) ** 1.5, rtol=0.25)


def test_gaussian_kernels_find_a_late_peak():
    rng = np.random.default_rng(0)
    log = cascade(
        rng, 3e4, rng.uniform(0, 3e4, 3000), lambda m: 0.5 + 0 * m, lambda n: rng.normal(3, 0.5, n)
    )
    model = HawkesGaussianEstimator(5, max_lag=4).fit(table(log, 3e4))
    assert_allclose(model.components_.ravel(), [0, 0, 0, 0.5, 0], atol=0.03)
    assert model.baseline_.item() == pytest.approx(0.1, rel=0.06)


@pytest.mark.parametrize("decay", ["learn", 2.0])
def test_marks_scale_the_excitation(decay):
    rng = np.random.default_rng(0)
    log = cascade(
        rng,
        2e4,
        rng.uniform(0, 2e4, 6000),
        lambda m: 0.5 * np.exp(0.8 * m - 0.32),
        lambda n: rng.exponential(0.5, n),
    )
    log["mark"] = 100 + 10 * log["mark"]
    model = HawkesExpEstimator(decay).fit(table(log, 2e4, values="mark"))
    assert_allclose(
        [model.mark_coef_[0], model.adjacency_.item(), model.decay_], [0.08, 0.5, 2], rtol=0.06
    )
    few = log[log["time"] < 200]
    strengths = np.exp(few["mark"] * model.mark_coef_[0] - model.mark_offset_)
    parameters = model.baseline_, model.adjacency_, model.decay_
    expected = hawkes_log_likelihood(few["time"], few["event"], 0, 200, *parameters, strengths)
    assert model.score_samples(table(few, 200, values="mark")).sum() == pytest.approx(expected)


def test_covariates_scale_the_baseline():
    logs = [make_hawkes(0.2 * np.exp(0.5 * x), 0.4, 2, 20, 500, x) for x in range(3)]
    X = table(
        pd.concat(log.assign(sequence=log["sequence"] + 500 * x) for x, log in enumerate(logs)), 20
    )
    model = HawkesExpEstimator().fit(X.assign(x=X["sequence"] // 500))
    assert_allclose([model.covariate_coef_["x"], model.adjacency_.item()], [0.5, 0.4], rtol=0.06)


def test_standard_errors_match_the_spread_over_samples():
    models = [
        HawkesExpEstimator().fit(table(make_hawkes(0.5, 0.6, 2, 1000, random_state=s), 1000))
        for s in range(150)
    ]
    for name in ("baseline", "adjacency", "decay"):
        estimates, errors = (
            [getattr(model, name + end) for model in models] for end in ("_", "_se_")
        )
        assert np.mean(errors) == pytest.approx(np.std(estimates), rel=0.15)


def test_a_type_that_was_only_ever_caused_still_scores():
    log = pd.DataFrame({"sequence": 0, "time": [1, 1.1, 50, 50.1, 90], "event": list("ababb")})
    model = HawkesExpEstimator(10).fit(table(log, 60))
    assert model.baseline_[1] == 0
    assert -20 < model.score_samples(table(log, 100)).min() < -4


def test_types_seen_only_in_histories_come_last():
    log = pd.DataFrame({"s": [0, 0, 0, 1, 1], "t": [0, 1, 2, 0, 1.5], "k": list("abcab")})
    model = HawkesExpEstimator(1).fit(*make_xy(log, sequence="s", time="t", event="k", end=9))
    assert (model.classes_.tolist(), model.types_.tolist()) == (["b", "c"], ["b", "c", "a"])
    assert model.adjacency_[0].argmax() == 2


def test_weights_are_repeats():
    X = simulated(300)
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    weighted, repeated = (
        HawkesExpEstimator().fit(X, None, weights),
        HawkesExpEstimator().fit(X.loc[X.index.repeat(weights)]),
    )
    assert_allclose(weighted.adjacency_, repeated.adjacency_, atol=1e-3)


def test_a_warm_start_reaches_the_same_fit_sooner():
    X = simulated(5000)
    warm = HawkesExpEstimator(2, warm_start=True).fit(X).set_params(l1=1).fit(X)
    cold = HawkesExpEstimator(2, l1=1).fit(X)
    assert_allclose(warm.adjacency_, cold.adjacency_, atol=1e-5)
    assert warm.n_iter_ < cold.n_iter_


def test_threads_and_memory_do_not_change_the_fit(monkeypatch):
    X = simulated(90_000)
    one, two = (HawkesExpEstimator(2, n_jobs=n).fit(X) for n in (1, 2))
    monkeypatch.setattr(fitting, "_BUDGET", 1000)
    for other in (two, HawkesExpEstimator(2).fit(X)):
        assert_array_equal(one.adjacency_, other.adjacency_)
        assert_array_equal(one.adjacency_se_, other.adjacency_se_)


@pytest.mark.parametrize("device", ["cpu:0", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("decay", [2, "learn"])
def test_torch_gives_the_compiled_fit(device, decay):
    X = simulated(8000)
    ours, theirs = (HawkesExpEstimator(decay, device=each).fit(X) for each in ("cpu", device))
    assert_allclose(theirs.adjacency_, ours.adjacency_, atol=1e-4)
    assert theirs.score(X) == pytest.approx(ours.score(X), abs=1e-9)


@pytest.mark.parametrize("model", [HawkesExpEstimator([0.3, 4]), HawkesGaussianEstimator(3)])
def test_causes_match_brute_force(model):
    log = make_hawkes(BASELINE, ADJACENCY, 2, 200, random_state=0).round({"time": 2})
    log = log.assign(mark=np.random.default_rng(0).normal(size=len(log))).set_axis(log.index + 1000)
    X = table(log, 200, values="mark")
    model.fit(X).mark_coef_[:] = 0.8
    times, types = log["time"].to_numpy(), log["event"].to_numpy()
    lags = times[:, None] - times
    excitations = model.kernels(np.maximum(lags, 0))[
        (*np.indices(lags.shape), types[:, None], types)
    ]
    excitations *= (lags > 0) * np.exp(0.8 * log["mark"].to_numpy() - model.mark_offset_)
    rates = model.baseline_[types] + excitations.sum(axis=1)
    causes = model.causes(X)
    assert causes.iloc[-1].isna().all()
    causes, clear = causes[:-1], excitations.max(axis=1) > 1e-6
    assert causes["event"].tolist() == log.index.tolist()
    assert_allclose(causes["background"], model.baseline_[types] / rates, atol=1e-6)
    assert_allclose(causes["parent_probability"], excitations.max(axis=1) / rates, atol=1e-6)
    assert causes["parent"][clear].tolist() == log.index[excitations.argmax(axis=1)][clear].tolist()


@pytest.mark.parametrize("decay", [-1, 0, np.nan, [], [1, -2], "fast"])
def test_a_senseless_decay_is_named(decay):
    with pytest.raises(ValueError, match="decay="):
        HawkesExpEstimator(decay).fit(simulated(10))
    with pytest.raises(ValueError, match="decay="):
        HawkesExpEstimator.from_parameters(1, 0.5, decay)


def test_an_install_with_nowhere_to_cache_works(tmp_path):
    package = shutil.copytree(
        Path(sktpp.__file__).parent,
        tmp_path / "sktpp",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    blocked = package / "hawkes" / "__pycache__"
    blocked.touch()  # A file in the folder's place stops even root.
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    program = (
        "import sktpp; print(sktpp.__file__, len(sktpp.datasets.make_hawkes(1, 0.5, 2, 50)) > 9)"
    )
    result = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=os.environ | places,
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout.split() == [str(package / "__init__.py"), "True"]
