"""The ninth promise: all of a model's answers describe one process, on any clock."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sktpp import make_xy, metrics
from sktpp.base import BasePointProcess
from tests.kinds import DAY, KINDS, each_kind
from tests.support import each, has_own_fit, trained

N_PATHS = 3000
TICKING = pytest.mark.parametrize("kind", [KINDS["dates"], KINDS["cases"]], ids=["dates", "cases"])


def on_wall(times):
    return times.dt.tz_localize(None)


def days_after(times, cutoffs):
    return (on_wall(times) - on_wall(cutoffs)).to_numpy() / DAY.to_numpy()


def some_rows(estimator, kind, X):
    """Rows just after a record, with and without a tie, at the start, and in a silence."""
    rows = X["history"].array.rows
    sorts = [rows.n_tied == 1, rows.n_tied > 1, rows.is_start]
    own = [X[sort & ~rows.knows_tick][:1] for sort in sorts]
    live = [kind.live(estimator, days)[:1] for days in (6, 8.6)]
    return pd.concat(own + live, ignore_index=True)


@each(BasePointProcess, has_own_fit)
@TICKING
def test_a_score_is_the_fall_in_survival_over_the_tick(estimator, kind):
    X, y = kind.table(estimator)
    model, rows = trained(estimator, X, y), X["history"].array.rows
    waits = rows.store.clock.between(rows.cutoff, rows.until)
    before, after = model.survival(X, np.column_stack([(waits - kind.step).clip(0), waits])).T
    before[waits < kind.step / 2] = 1
    chances = [model.score_samples(X, y.where(y.isna(), label)) for label in model.classes_]
    events, censored = y.notna(), y.isna()
    expected = (before - after) / kind.step
    # A Hawkes process scores no class below its least rate.
    slack = len(model.classes_) * getattr(model, "min_rate_", 1e-7)
    assert_allclose(np.exp(chances).sum(axis=0)[events], expected[events], rtol=1e-4, atol=slack)
    assert_allclose(np.exp(chances[0])[censored], after[censored], rtol=1e-6)


@each(BasePointProcess, has_own_fit)
@TICKING
def test_predicted_times_are_those_of_the_survival(estimator, kind):
    X, y = kind.table(estimator)
    model, X = trained(estimator, X, y), some_rows(estimator, kind, X)
    first = on_wall(X["cutoff"]).dt.floor(kind.tick)
    lags = ((on_wall(X["cutoff"]) - first) / DAY).to_numpy()
    stamps = np.arange(round(400 / kind.step)) * kind.step - lags[:, None]
    silent, never = model.survival(X, stamps.clip(0)), model.survival(X, np.inf)
    later = (silent - never) / (1 - never)
    means = days_after(model.predict_time(X), X["cutoff"])
    is_summed = later[:, -1] < 1e-5  # Omori's tail goes on for too long.
    assert is_summed.any() or "Omori" in repr(model)
    assert_allclose(means[is_summed], (kind.step * later.sum(axis=1) - lags)[is_summed], rtol=0.01)
    for level in (0.1, 0.5, 0.8):
        expected = stamps[np.arange(len(X)), np.argmax(1 - later >= level, axis=1)]
        found = days_after(model.predict_time(X, level), X["cutoff"])
        assert_allclose(found, expected, atol=1e-9)


@each(BasePointProcess, has_own_fit)
@each_kind
def test_samples_follow_the_other_answers(estimator, kind):
    X, y = kind.table(estimator)
    model, X = trained(estimator, X, y), some_rows(estimator, kind, X)
    paths = model.sample(X, 2, N_PATHS, random_state=1)
    paths["wait"] = days_after(paths["when"], X["cutoff"].loc[paths["row"]].set_axis(paths.index))
    events = paths.dropna(subset="when")
    assert events["wait"].between(0, 2).all()
    assert (on_wall(events["when"]).dt.floor(kind.tick) == on_wall(events["when"])).all()

    def per_row(values):
        return values.groupby(paths["row"]).sum() / N_PATHS

    is_first = ~paths["continuation"].duplicated()
    for wait in (0, 0.3, 1, 2):
        share = per_row(is_first & (paths["wait"] <= wait + 1e-9))
        assert_allclose(share, model.predict_within(X, wait), atol=0.035)
        assert_allclose(model.predict_within(X, wait), 1 - model.survival(X, wait)[:, 0])
    forecast = model.forecast(X, 2, n_samples=2 * N_PATHS)
    assert_allclose(per_row(paths["when"].notna()), forecast["total"], rtol=0.08, atol=0.02)
    assert_allclose(per_row(paths["what"] == "b"), forecast["b"], rtol=0.1, atol=0.04)
    has_c = (paths["what"] == "c") & ~paths.duplicated(["continuation", "what"])
    assert_allclose(per_row(has_c), model.predict_within(X, 2, "c", n_samples=N_PATHS), atol=0.05)


@each(BasePointProcess, has_own_fit)
@each_kind
def test_the_first_sampled_type_follows_predict_proba(estimator, kind):
    X, y = kind.table(estimator)
    model, X = trained(estimator, X, y), some_rows(estimator, kind, X)
    first = model.sample(X, 9, 1000, random_state=0).drop_duplicates("continuation")
    shares = pd.crosstab(first["row"], first["what"], normalize="index")
    assert_allclose(
        shares.reindex(columns=model.classes_).fillna(0), model.predict_proba(X), atol=0.06
    )


@each(BasePointProcess, has_own_fit)
@each_kind
def test_samples_have_the_models_likelihood(estimator, kind):
    log = kind.log(estimator)
    model = trained(estimator, *kind.table(estimator, log))
    live = kind.live(estimator, 4)[:1]
    paths = model.sample(live, 8, 400, random_state=0)
    past = log.loc[live["history"][0].to_frame().index]
    records = pd.concat([past.merge(paths[["continuation"]].drop_duplicates(), how="cross"), paths])
    records = records.dropna(subset="when").assign(plan=past["plan"].iloc[0])
    columns = {"sequence": "continuation", "time": "when", "event": "what"}
    window = {"since": paths["start"][0], "end": kind.time(12)}
    X, _ = make_xy(records, **columns, **kind.columns(estimator), **window)
    assert metrics.residual_test(model, X).pvalue > 0.002
