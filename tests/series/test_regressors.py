import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from sktpp import (
    AttentionLSTMRegressor,
    LastValueRegressor,
    TimeAwareLSTMRegressor,
    make_x,
    make_xy,
)
from sktpp.base import BaseSeriesRegressor
from sktpp.series import BaseNeuralRegressor
from tests.support import ORIGIN, each, quick, series_log, table_for

PUBLISHED = {"normalize": "global", "shortcuts": False, "calendar": False, "loss": "squared_error"}


def weekly(n_days=900, keep=0.7, seed=0):
    """A trend, a weekly pattern and noise of deviation 1, in two columns a millionfold apart."""
    rng = np.random.default_rng(seed)
    days = np.flatnonzero(rng.random(n_days) < keep)
    signal = 0.05 * days + np.array([0, 1, 2, 1, 6, -5, -5])[days % 7]
    small, large = (signal + rng.normal(size=(2, len(days)))) * [[1e-3], [1e3]]
    return pd.DataFrame(
        {"when": ORIGIN + pd.to_timedelta(days, "D"), "small": small, "large": large}
    )


def errors(model, X, y):
    split = int(0.75 * len(X))
    return abs(model.fit(X[:split], y[:split]).predict(X[split:]) - y[split:]).mean()


def test_the_last_value_skips_missing_cells():
    log = pd.DataFrame(
        {"s": [0, 0, 0, 0, 1, 1], "t": [0, 1, 2, 3, 0, 1], "u": [1, np.nan, 3, 5, np.nan, 10]}
    )
    X, y = make_xy(log, sequence="s", time="t", values="u")
    assert LastValueRegressor().fit(X, y).predict(X)["u"].tolist() == [1, 1, 3, 6]


@each(BaseNeuralRegressor)
def test_forecasts_come_near_the_noise_at_every_scale_and_horizon(estimator):
    X, y = make_xy(weekly(), time="when", values=["small", "large"], horizon=[1, 4])
    assert (errors(estimator.set_params(window=32), X, y) / [1e-3, 1e3] < 1.0).all()


@each(BaseNeuralRegressor)
def test_the_network_alone_learns(estimator):
    X, y = table_for(estimator, series_log(8, 60))
    estimator.set_params(**PUBLISHED, hidden_size=16, max_epochs=40, learning_rate=0.02, dropout=0)
    assert (errors(estimator, X, y) < 0.85 * errors(LastValueRegressor(), X, y)).all()


@each(BaseSeriesRegressor)
def test_real_series(estimator):
    rng, log = np.random.default_rng(0), series_log()
    log = log[(log["case"] > 0) | (log.index < 2)].assign(flat=7.5, never=np.nan)
    log[["u", "v"]] = log[["u", "v"]].mask(rng.random((len(log), 2)) < 0.2)
    X, y = make_xy(
        log, sequence="case", time="when", values=["u", "never", "flat", "v"], start=ORIGIN
    )
    result = estimator.fit(X, y[["v", "flat"]]).predict(X[3:])
    assert (result.columns.tolist(), result.index[0]) == (["v", "flat"], 3)
    assert_allclose(result["flat"], 7.5)
    assert estimator.score(X, y) > 0.7
    assert estimator.fit(X, y["v"]).predict(X).shape == (len(X),)
    with pytest.raises(ValueError, match="no value in its columns 'never'"):
        estimator.fit(X, y)


@each(BaseSeriesRegressor)
def test_values_may_come_in_another_order(estimator):
    X, y = table_for(estimator)
    model = estimator.fit(X, y)
    assert_allclose(model.predict(table_for(estimator, values=["v", "u"])[0]), model.predict(X))


def test_a_covariate_known_ahead_and_a_leading_column_are_used():
    rng = np.random.default_rng(0)
    lead, offer = rng.normal(size=600), rng.random(600) < 0.3
    log = pd.DataFrame({"t": range(600), "lead": lead, "sales": 3 * np.roll(lead, 1) + 8 * offer})
    X, y = make_xy(log, time="t", values=["lead", "sales"])
    assert (
        errors(AttentionLSTMRegressor(random_state=0), X.assign(offer=offer[1:]), y["sales"]) < 1.0
    )


def test_sequences_of_very_different_scales_share_a_model():
    log = series_log(12, 50).assign(u=lambda log: log["u"] * 10.0 ** (log["case"] % 4))
    X, y = make_xy(log, sequence="case", time="when", values="u")
    ours, last = (
        abs(m.fit(X, y).predict(X) - y)["u"].groupby(X["sequence"] % 4).mean()
        for m in (AttentionLSTMRegressor(random_state=0), LastValueRegressor())
    )
    assert (ours < last).all()


def test_quantiles_cover_and_never_cross():
    X, y = make_xy(weekly(2500), time="when", values=["small", "large"])
    model = quick(AttentionLSTMRegressor, window=32, quantiles=[0.9, 0.1, 0.5, 0.501]).fit(
        X[:1200], y[:1200]
    )
    found, y = model.predict_quantiles(X[1200:]), y[1200:]
    assert 0.75 < ((found[0.1] < y) & (y < found[0.9])).to_numpy().mean() < 0.85
    assert (np.diff(found.to_numpy().reshape(len(y), 4, 2), axis=1) >= 0).all()


@each(BaseNeuralRegressor, lambda estimator: estimator.attention)
def test_attention_is_labelled_with_the_records(estimator):
    log = series_log()
    X, y = table_for(estimator, log)
    weights = estimator.fit(X, y).attention_weights(X.iloc[[2, 50]])
    assert_allclose(weights.groupby("row")["weight"].sum(), 1, rtol=1e-5)
    assert weights["record"].tolist() == [0, 1, 2, *range(46, 52)]
    assert weights["time"].tolist() == log["when"][weights["record"]].tolist()


def test_a_far_horizon_warns():
    model = quick(TimeAwareLSTMRegressor)
    model.fit(*table_for(model))
    with pytest.warns(UserWarning, match="horizon=30, far beyond"):
        model.predict(
            make_x(series_log(), sequence="case", time="when", values=["u", "v"], horizon=30)
        )


class LastStep(torch.nn.Linear):
    """An encoder that checks what `_build_encoder` promises."""

    def forward(self, steps, gaps, real):
        assert (steps.dtype, gaps.dtype, real.dtype) == (torch.float32, torch.float32, torch.bool)
        assert steps.shape[:2] == gaps.shape == real.shape
        assert steps.isfinite().all()
        assert not gaps[real.cumsum(1) <= 1].any()
        last = super().forward(steps[:, -1])
        return last, last, None


class LastStepRegressor(BaseNeuralRegressor):
    def _build_encoder(self, n_inputs):
        return LastStep(n_inputs, self.hidden_size)


def test_a_model_needs_only_an_encoder():
    X, y = make_xy(series_log(), sequence="case", time="when", values=["u", "v"], start=ORIGIN)
    assert LastStepRegressor(max_epochs=2, random_state=0).fit(X, y).score(X, y) > 0.7
