"""Known answers, each for a kind of fault that point-process libraries have had."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sktpp import (
    HawkesExpEstimator,
    MarkovRenewalEstimator,
    PoissonEstimator,
    WaitingTimeRegressor,
    make_x,
    make_xy,
)
from sktpp.base import BasePointProcess
from sktpp.datasets import make_hawkes
from tests.support import NEURAL, each

hawkes = HawkesExpEstimator.from_parameters
H = hawkes(0.5, 0.4, 2)


def events(*times):
    return pd.DataFrame({"t": times})


@pytest.mark.parametrize(
    ("model", "log", "end", "expected"),
    [
        (H, events(1.0, 2.0, 4.0), 5, -5.495444),
        (H, events(1, 2, 4), 5, -5.495444),
        (H, events(1, 2, 4), 4, -4.642386),
        (H, events(1, 2, 4), "last", -4.642386),
        (hawkes(0.5, 0, 2), events(1, 2, 4), 5, -4.579442),
        (H, events(1, 1, 2), 3, -4.350834),
        (hawkes(0.5 / 60, 0.4, 2 / 60), events(60, 120, 240), 300, -17.778478),
    ],
)
def test_log_likelihood(model, log, end, expected):
    X, _ = make_xy(log, time="t", start=0, end=end)
    assert model.score_samples(X).sum() == pytest.approx(expected, abs=1e-6)


def test_all_types_are_integrated():
    X, y = make_xy(events(1, 2, 4).assign(k=list("aba")), time="t", event="k", start=0, end=5)
    model = hawkes([0.25, 0.5], np.zeros((2, 2)), 1, classes=["b", "a"])
    assert model.score_samples(X, y).sum() == pytest.approx(-6.522589, abs=1e-6)


def test_intensity_without_a_fit():
    tables = [make_x(events(1, 2, 4), time="t", start=0, as_of=t) for t in (0.5, 2, 2.5, 4.5)]
    found = H.intensity(pd.concat(tables), 0).ravel()
    assert_allclose(found, [0.5, 0.608268, 0.834133, 0.800423], atol=1e-6)


def test_prediction_uses_the_history():
    X = make_x(events(1, 2, 4), time="t")
    assert H.predict_time(X).item() - 4 == pytest.approx(1.451682, abs=1e-6)
    assert H.predict_time(X, quantile=0.5).item() - 4 == pytest.approx(0.751375, abs=1e-6)


def test_a_process_that_can_die_out_is_conditional_on_an_event():
    model, X = hawkes(0, 0.4, 2), make_x(events(0), time="t")
    assert model.survival(X, np.inf).item() == pytest.approx(np.exp(-0.4))
    waits = np.linspace(0, 20, 200_001)
    given = (np.exp(-0.4 * -np.expm1(-2 * waits)) - np.exp(-0.4)) / -np.expm1(-0.4)
    assert model.predict_time(X).item() == pytest.approx(np.trapezoid(given, waits), rel=1e-5)
    assert model.predict_time(X, 0.5).item() == pytest.approx(waits[given > 0.5][-1], abs=2e-4)
    assert model.predict_proba(X).item() == 1


@each(BasePointProcess)
def test_predictions_are_in_the_users_unit(estimator):
    log = make_hawkes(1 / 3000, 0, 1, 3000 * 30, 100, random_state=0)
    X, y = make_xy(log, sequence="sequence", time="time", start=0, end=3000 * 30, target="gap")
    if isinstance(estimator, NEURAL):
        estimator.set_params(max_epochs=8)
    mean, median = (
        WaitingTimeRegressor(estimator, quantile=q).fit(X, y).predict(X) for q in (None, 0.5)
    )
    assert mean.mean() == pytest.approx(3000, rel=0.1)
    assert median.mean() == pytest.approx(2079.44, rel=0.1)
    assert mean.max() < 6000


@each(BasePointProcess)
def test_predictions_agree_with_a_fine_grid(estimator):
    log = make_hawkes([0.2, 0.1], [[0.5, 0], [0.3, 0.2]], 3, 30, 20, random_state=0)
    columns = {"sequence": "sequence", "time": "time", "event": "event"}
    model = estimator.fit(*make_xy(log, **columns, start=0, end=30))
    X = pd.concat([make_x(log, **columns)[:2], make_x(log, **columns, as_of=31)[:2]])
    waits = np.geomspace(1e-9, 1e5, 40_000)
    survival = model.survival(X, waits)
    density = model.intensity(X, waits) * survival[..., None]
    chances, mass = np.trapezoid(density, waits, axis=1), 1 - survival[:, -1]
    assert_allclose(model.predict_proba(X), chances / mass[:, None], atol=3e-4)
    mean = np.trapezoid(density.sum(axis=2) * waits, waits) / mass
    assert_allclose(model.predict_time(X) - X["cutoff"], mean, rtol=1e-3)
    quantile = (model.predict_time(X, 0.9) - X["cutoff"]).to_numpy()
    assert_allclose(1 - np.diag(model.survival(X, quantile)), 0.9 * mass, rtol=1e-5)


@each(BasePointProcess)
def test_sequences_may_lack_types(estimator):
    log = pd.DataFrame({"s": [0, 0, 0, 1, 1, 1], "t": [1, 2, 4, 1, 3, 4.5], "k": list("aaabbb")})
    X, y = make_xy(log, sequence="s", time="t", event="k", end=5)
    model = estimator.fit(X, y)
    assert model.classes_.tolist() == ["a", "b"]
    assert np.isfinite(model.score_samples(X)).all()


def test_quiet_customers_count():
    log = make_hawkes(0.1, 0, 1, 10, 10_000, random_state=0)
    assert log["time"].isna().sum() == pytest.approx(3700, abs=150)
    with pytest.raises(ValueError, match="end='last'"):
        make_xy(log, sequence="sequence", time="time", start=0)
    with pytest.raises(ValueError, match="missing time.*both start and end"):
        make_xy(log, sequence="sequence", time="time", end=10)
    X, y = make_xy(log, sequence="sequence", time="time", event="event", start=0, end=10)
    assert PoissonEstimator().fit(X, y).rates_.item() == pytest.approx(0.1, rel=0.03)
    assert HawkesExpEstimator().fit(X, y).baseline_.item() == pytest.approx(0.1, rel=0.03)


def test_the_renewal_model_recovers_its_own_kind():
    rng = np.random.default_rng(0)
    kinds = np.cumsum(rng.random(20_000) < 0.8) % 2
    gaps = rng.gamma(3, np.where(np.roll(kinds, 1), 5, 1))
    X, y = make_xy(pd.DataFrame({"t": gaps.cumsum(), "k": kinds}), time="t", event="k")
    model, rows = MarkovRenewalEstimator().fit(X, y), X.iloc[[np.argmin(kinds), np.argmax(kinds)]]
    assert_allclose(model.predict_proba(rows), [[0.2, 0.8], [0.8, 0.2]], atol=0.015)
    assert_allclose(model.predict_time(rows) - rows["cutoff"], [3, 15], rtol=0.03)


@pytest.mark.parametrize("step", [1, 1 / 52, 1 / 86400, 7.0])
def test_the_resolution_is_found_through_rounding(step):
    ticks = np.random.default_rng(0).geometric(0.02, 3000).cumsum()
    X, _ = make_xy(pd.DataFrame({"t": np.round(1000 + ticks * step, 10)}), time="t")
    assert MarkovRenewalEstimator().fit(X).resolution_ == pytest.approx(step, rel=1e-4)
