import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.integrate import cumulative_trapezoid, quad_vec
from scipy.stats import lognorm

from sktpp import (
    GapMixtureEstimator,
    HawkesExpEstimator,
    PoissonEstimator,
    SAHPEstimator,
    THPEstimator,
    VNTPPEstimator,
    make_xy,
)
from sktpp.datasets import make_hawkes
from sktpp.neural import BaseNeuralProcess, inference
from sktpp.neural.intensities import DecayHazard, LinearHazard, Tapered
from tests.support import ORIGIN, each, quick, table_for


def learner(estimator, **params):
    return estimator.set_params(
        **{"hidden_size": 16, "max_epochs": 12, "learning_rate": 0.01, **params}
    )


@pytest.mark.parametrize("kind", ["linear", "decay", "tapered"])
def test_integrals_are_exact(kind):
    generator = torch.Generator().manual_seed(0)
    level, shape, size = torch.randn(3, 40, 1, dtype=torch.float64, generator=generator)
    hazard = LinearHazard(4 * level, shape * (3 * size).exp(), torch.ones(1))
    if kind == "decay":
        hazard = DecayHazard(3 * level, (4 * shape).clamp(-8, 8), (3 * size).exp())
    if kind == "tapered":
        hazard = Tapered(hazard, 1.0)
    start = torch.full((40, 1), 0.01, dtype=torch.float64)
    for width in (1e-9, 1e-3, 2.0):
        expected = quad_vec(
            lambda t: hazard.rates(start + t).numpy(), 0, width, epsabs=0, epsrel=1e-12
        )[0]
        assert_allclose(
            hazard.integrals(start, torch.full_like(start, width)), expected, rtol=2e-4, atol=1e-15
        )


def test_the_linear_integrals_gradient_is_right():
    level, slope = torch.randn(
        2, 6, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    )
    width = torch.tensor([[1e-4, 0.5, 9.0]] * 6, dtype=torch.float64)
    assert torch.autograd.gradcheck(
        lambda level, slope: LinearHazard(level, slope, torch.ones(1)).integrals(width, width),
        (level.requires_grad_(), slope.requires_grad_()),
    )


@each(BaseNeuralProcess, lambda estimator: "Classifier" not in repr(estimator))
def test_a_hawkes_process_is_learned(estimator):
    parameters = [0.2, 0.2], [[0.1, 0.6], [0.6, 0.1]], 2
    train, test = (
        make_xy(
            make_hawkes(*parameters, 30, 150, seed),
            sequence="sequence",
            time="time",
            event="event",
            start=0,
            end=30,
        )[0]
        for seed in (0, 1)
    )
    worst, best = (
        PoissonEstimator().fit(train).score(test),
        HawkesExpEstimator.from_parameters(*parameters).score(test),
    )
    found = learner(estimator).fit(train).score(test)
    assert worst + 0.6 * (best - worst) < found < best + 0.01


@pytest.mark.parametrize("cls", [GapMixtureEstimator, THPEstimator, VNTPPEstimator])
@pytest.mark.parametrize("signal", ["mark", "number", "category", "missing", "calendar"])
def test_each_kind_of_input_is_read(cls, signal):
    rng = np.random.default_rng(0)
    flag = rng.random(600) < 0.5
    first = pd.DataFrame(
        {
            "case": range(600),
            "when": ORIGIN + pd.to_timedelta(rng.integers(0, 99, 600), "D"),
            "what": "open",
        }
    )
    first["when"] += pd.to_timedelta(np.where(flag & (signal == "calendar"), 12, 0), "h")
    first["x"] = {"category": np.where(flag, "p", "q"), "missing": np.where(flag, np.nan, 1)}.get(
        signal, 1e6 + 1e3 * flag
    )
    second = first.assign(when=first["when"] + pd.Timedelta("1h"), what=np.where(flag, "yes", "no"))
    options = {"mark": {"values": "x"}, "calendar": {}}.get(signal, {"static": "x"})
    X, y = make_xy(
        pd.concat([first, second]),
        sequence="case",
        time="when",
        event="what",
        end="last",
        **options,
    )
    assert (learner(quick(cls)).fit(X, y).predict(X) == y).all()


@each(BaseNeuralProcess)
def test_a_long_sequence_in_pieces_is_the_sequence_whole(estimator):
    X, y = make_xy(
        make_hawkes([1, 1], np.eye(2) / 2, 1, 350, random_state=0), time="time", event="event"
    )
    model = estimator.fit(X, y)
    networks, table = model._networks, model.process_.read(X)
    tokens, _, lasts = model._read_tokens(table, torch.device("cpu"))
    with torch.no_grad():
        whole = networks.encode(tokens.at(np.arange(len(tokens.types))[None]), None, None)[0][0]
        for chosen in (lasts, lasts[[3, 700, 1200]]):
            parts = list(inference.row_states(networks, tokens, 0 * chosen, chosen))
            assert sorted(np.concatenate([rows for rows, _ in parts])) == list(range(len(chosen)))
            for rows, states in parts:
                assert_allclose(states, whole[chosen[rows]], atol=2e-5)
        chosen = lasts[[3, 4, 4, 9, 700, 1200]]
        states, _ = inference.row_memories(networks, tokens, 0 * chosen, chosen)
        assert_allclose(states, whole[chosen], atol=2e-5)


@each(BaseNeuralProcess)
def test_many_types(estimator):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"t": rng.exponential(size=1600).cumsum(), "k": np.arange(1600) % 1500})
    X, y = make_xy(log, time="t", event="k")
    assert_allclose(
        estimator.set_params(max_epochs=1).fit(X, y).predict_proba(X[-5:]).sum(axis=1), 1
    )


def test_a_mixtures_mean_stays_on_the_datas_scale():
    gaps = np.random.default_rng(0).lognormal(0, 4, 2000)
    X, _ = make_xy(pd.DataFrame({"t": gaps.cumsum()}), time="t")
    waits = learner(quick(GapMixtureEstimator)).fit(X).predict_time(X) - X["cutoff"]
    assert gaps.mean() / 10 < waits.mean() < waits.max() < gaps.max()


def test_a_mixture_learns_that_some_never_return():
    rng = np.random.default_rng(0)
    first = pd.DataFrame({"s": range(1500), "t": 0.0})
    log = pd.concat([first, first[:600].assign(t=rng.lognormal(0, 0.3, 600))])
    X, _ = make_xy(log, sequence="s", time="t", end=100)
    model = learner(quick(GapMixtureEstimator), max_epochs=30).fit(X)
    assert model.survival(X[:1], 50).item() == pytest.approx(0.6, abs=0.05)


@pytest.mark.parametrize("decay", ["linear", "exponential"])
def test_without_shortcuts_vntpp_is_the_papers_formula(decay):
    model = quick(VNTPPEstimator, decay=decay, shortcuts=False, latent_size=3)
    X, y = table_for(model)
    latent, scale = model.fit(X, y).transform(X), model.tokenizer_.scale
    assert latent.shape == (len(X), 3)
    waits = np.array([0, 0.5, 1])
    inside = np.log(np.expm1(model.intensity(X, waits) * scale))
    residuals = np.linalg.lstsq(np.column_stack([latent, np.ones(len(X))]), inside[:, 0])[1]
    assert residuals.max() < 1e-8
    first, second = (inside[:, 1:] - inside[:, :1]).swapaxes(0, 1)
    assert_allclose(first, np.broadcast_to(first[0], first.shape), atol=1e-9)
    assert_allclose(second, 2 * first if decay == "linear" else (1 + first) ** 2 - 1, atol=1e-9)


def test_the_kl_term_pulls_the_latent_to_its_prior():
    X, y = table_for(PoissonEstimator())
    free, pulled = (
        learner(quick(VNTPPEstimator, kl_weight=w), validation_fraction=0).fit(X, y)
        for w in (0, 10)
    )
    assert abs(pulled.transform(X)).mean() < 0.2 * abs(free.transform(X)).mean()


def test_the_band_surrounds_the_intensity():
    model = quick(VNTPPEstimator)
    X, y = table_for(model)
    mean, spread = model.fit(X, y).intensity_band(X[:30], [0.1, 1])
    assert (spread > 0).all()
    assert (abs(mean - model.intensity(X[:30], [0.1, 1])) < spread).all()
    assert_allclose(model.intensity_band(X[7:8], [0.1, 1])[1], spread[7:8], rtol=1e-3)


@pytest.mark.parametrize("cls", [THPEstimator, SAHPEstimator, VNTPPEstimator])
def test_a_warp_spans_gaps_from_seconds_to_weeks(cls):
    rng = np.random.default_rng(0)
    centres = rng.choice([-9.0, -3.0, 2.0], 2000)
    gaps = rng.lognormal(centres, 0.7)
    X, y = make_xy(pd.DataFrame({"t": gaps.cumsum()}), time="t")
    truth = np.log(np.mean([lognorm.pdf(gaps, 0.7, 0, np.exp(at)) for at in (-9, -3, 2)], 0)).mean()
    model = quick(cls, max_history=8).fit(X, y)
    assert model.score(X) == pytest.approx(truth, abs=0.2)
    assert quick(cls, max_history=8, shortcuts=False).fit(X, y).score(X) < truth - 2

    # The integrals are those of the rates, and the other answers follow from them.
    waits = np.geomspace(1e-8, 1e4, 40_000)
    survival = model.survival(X[50:52], waits)
    integrals = cumulative_trapezoid(model.intensity(X[50:52], waits)[..., 0], waits, initial=0)
    assert_allclose(survival, np.exp(-integrals), atol=6e-3)  # A wait includes a tiny tick.
    later = (survival - survival[:, -1:]) / (1 - survival[:, -1:])
    assert_allclose(
        model.predict_time(X[50:52]) - X["cutoff"][50:52], np.trapezoid(later, waits), 0.01
    )
    drawn = model.sample(X[50:51], 0.01, 2000, random_state=0).drop_duplicates("continuation")
    assert drawn["t"].notna().mean() == pytest.approx(
        model.predict_within(X[50:51], 0.01), abs=0.04
    )
