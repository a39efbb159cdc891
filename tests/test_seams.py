"""A fitted process can be wrapped once, and every answer follows. So can a user's own model."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sktpp import HawkesExpEstimator, PoissonEstimator, make_x, make_xy, metrics
from sktpp.base import BasePointProcess, Hazard, State
from sktpp.process.row_hazard import RowHazard
from tests.support import ORIGIN, each, event_log, table_for

COLUMNS = {"sequence": "case", "time": "when", "event": "what"}


@dataclass
class Constant(Hazard, State):
    per_row = ("level",)
    level: np.ndarray

    def hazard(self):
        return self

    def after(self, which, gaps, types, marks):
        return self[which]

    def rates(self, times):
        return self.integrals(times, np.ones(times.shape))

    def integrals(self, start, width):
        return width[..., None] * self.level[:, None]


class OwnPoisson(BasePointProcess):
    def _fit(self, table, classes, weights):
        self.rates_ = np.bincount(classes[classes >= 0]) / table.rows.waits.sum()

    def _start(self, table):
        return Constant(np.tile(self.rates_, (len(table), 1)))


def test_two_hooks_make_a_process():
    X, y = table_for(PoissonEstimator())
    own, known = OwnPoisson().fit(X, y), PoissonEstimator().fit(X, y)
    assert own.score(X) == pytest.approx(known.score(X))
    assert_allclose(own.forecast(X[:3], 20, n_samples=2000), known.forecast(X[:3], 20), rtol=0.05)


@dataclass
class Doubled(Hazard, State):
    """Twice the rates of a hazard, or of a state's."""

    per_row = ("inner",)
    inner: Hazard | State

    def hazard(self):
        return Doubled(self.inner.hazard())

    def after(self, *event):
        return Doubled(self.inner.after(*event))

    def rates(self, times):
        return 2 * self.inner.rates(times)

    def integrals(self, start, width):
        return 2 * self.inner.integrals(start, width)


class DoubledHawkes(HawkesExpEstimator):
    @property
    def process_(self):
        process = super().process_
        inner = process.dynamics
        dynamics = replace(
            inner,
            hazards=lambda table: ((rows, Doubled(own)) for rows, own in inner.hazards(table)),
            start=lambda table: Doubled(inner.start(table)),
            expected_counts=lambda table, horizon: None,
        )
        return replace(process, dynamics=dynamics)


def test_every_answer_follows_a_wrapped_process():
    X, _ = make_xy(event_log(3), **COLUMNS, end="last")
    baseline, adjacency = np.array([0.3, 0.2, 0.1]), np.full((3, 3), 0.1)
    wrapped = DoubledHawkes.from_parameters(baseline, adjacency, 2, classes=list("abc"))
    known = HawkesExpEstimator.from_parameters(2 * baseline, 2 * adjacency, 2, classes=list("abc"))
    for ask in (
        lambda model: model.predict_proba(X),
        lambda model: model.survival(X, [0.5, 2]),
        lambda model: model.score_samples(X),
        lambda model: model.forecast(X, 2, [0.5]),
        lambda model: model.predict_within(X, 1, "b", n_samples=50),
        lambda model: metrics.residuals(model, X),
        lambda model: metrics.time_mae(model, X),
    ):
        assert_allclose(ask(wrapped), ask(known), rtol=1e-4)


@each(BasePointProcess)
def test_a_process_outlives_its_estimators_next_fit(estimator):
    X, y = table_for(estimator)
    if "warm_start" in estimator.get_params():
        estimator.set_params(warm_start=True)
    process = estimator.fit(X, y).process_
    before = process.predict_wait(X, 0.5)
    estimator.fit(X[:60], y[:60])
    assert_array_equal(process.predict_wait(X, 0.5), before)
    assert not np.allclose(estimator.process_.predict_wait(X, 0.5), before)


@each(BasePointProcess)
def test_each_hazard_knows_the_time_of_its_last_record(estimator, monkeypatch):
    log = event_log()
    model = estimator.fit(*table_for(estimator, log))
    live = make_x(log, **COLUMNS, as_of=ORIGIN + pd.Timedelta(days=12))[:1]
    origins = []
    join = RowHazard.of

    def noting(hazard, times, n_tied):
        origins.extend(times.origins)
        return join(hazard, times, n_tied)

    monkeypatch.setattr(RowHazard, "of", noting)
    model.predict(live)
    path = model.sample(live, 30, random_state=0)["when"].dropna()
    last = live["history"].iloc[0].to_frame()["when"].iloc[-1]
    assert len(path)
    errors = pd.DatetimeIndex(origins) - pd.DatetimeIndex([last, last, *path])
    assert abs(errors).max() < pd.Timedelta("1ms")
