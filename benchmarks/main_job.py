"""The main job on real data: searched pipelines beside the baselines, and speed beside peers."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow
from common import (
    PUBLISHED,
    mae,
    peer,
    read_events,
    read_inem,
    report,
    run_sections,
    split_events,
    timed,
)
from easytpp_race import race_epoch
from hawkes_race import intensify, race
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from sktpp import (
    AttentionLSTMRegressor,
    HawkesExpEstimator,
    IrregularResampler,
    IsolationForestFilter,
    LastValueRegressor,
    MarkovRenewalEstimator,
    PoissonEstimator,
    SequenceKFold,
    TemporalSplit,
    THPEstimator,
    VNTPPClassifier,
    make_xy,
    unwrap,
)
from sktpp.datasets import make_hawkes


def helpdesk(_):
    """Helpdesk, every fifth case held out: next-activity accuracy, log-likelihood in days"""
    (X, y), (X_test, y_test) = split_events(read_events("helpdesk"))
    latent, hidden = {"model__latent_size": [10, 20]}, {"model__hidden_size": [32, 64]}
    scores = {}
    for name, model, grid in [
        ("Poisson", PoissonEstimator(), {}),
        ("Markov renewal", MarkovRenewalEstimator(), {}),
        ("VNTPP", VNTPPClassifier(random_state=0), latent),
        ("THP", THPEstimator(random_state=0), hidden),
        ("VNTPP as published", VNTPPClassifier(random_state=0, **PUBLISHED), latent),
        ("THP as published", THPEstimator(random_state=0, **PUBLISHED), hidden),
        ("Hawkes", HawkesExpEstimator(), {"model__decay": ["learn", "power-law"]}),
    ]:
        pipeline = Pipeline([("filter", IsolationForestFilter(random_state=0)), ("model", model)])
        search = GridSearchCV(pipeline, grid, cv=SequenceKFold(3), n_jobs=2).fit(X, y)
        accuracy = np.mean(search.predict(X_test) == y_test)
        scores[name] = accuracy, unwrap(search).score_samples(X_test).mean()
        met = None if not grid else scores[name][1] > scores["Poisson"][1]
        met = accuracy >= scores["Markov renewal"][0] if name == "VNTPP" else met
        report(name, "{:.4f}  {:7.3f}  {}".format(*scores[name], search.best_params_), met)


def inem(_):
    """INEM, the last fifth held out: MAE one to three days ahead"""
    log, values = read_inem()
    X, y = make_xy(log, time="Periodo", values=values, horizon=[1, 2, 3])
    train, test = next(TemporalSplit(cutoffs=log["Periodo"].iloc[len(log) * 4 // 5]).split(X))
    errors = []
    for model, grid in [
        (LastValueRegressor(), {}),
        (AttentionLSTMRegressor(random_state=0), {"model__attention": ["additive", "multihead"]}),
    ]:
        steps = [IsolationForestFilter(random_state=0), IrregularResampler(random_state=0), model]
        pipeline = Pipeline(list(zip(["filter", "thin", "model"], steps, strict=True)))
        search = GridSearchCV(pipeline, grid, cv=TemporalSplit(3)).fit(X.iloc[train], y.iloc[train])
        errors.append(mae(search.predict(X.iloc[test]), y.iloc[test]))
        met = errors[-1] < errors[0] if grid else None
        report(type(model).__name__, f"{errors[-1]:.2f}  {search.best_params_}", met)


def speed(_):
    """Speed beside the peers"""
    baseline, adjacency, end = peer("hawkes_peers").problem(10, 1_000_000)
    log = make_hawkes(baseline, adjacency, 2.0, end, random_state=0)
    race("Hawkes fit, 10 x 1,000,000, intensify", log, end, 2.0, [intensify], 2)
    race_epoch(THPEstimator, "THP", read_events("stackoverflow"), 5)


def table(_):
    """make_xy on 10,000,000 records, beside sort_values"""
    rng, size = np.random.default_rng(0), 10_000_000
    numbers = pd.DataFrame(
        {
            "case": rng.integers(200_000, size=size),
            "when": rng.random(size),
            "what": rng.integers(10, size=size),
        }
    )
    texts = pd.DataFrame(
        {
            "case": pd.Series(np.arange(200_000))
            .astype(str)
            .array.take(numbers["case"].to_numpy()),
            "when": pd.to_datetime((numbers["when"] * 3e10).astype(int), unit="ms"),
            "what": pd.Series([f"type {k}" for k in range(10)]).array.take(
                numbers["what"].to_numpy()
            ),
        }
    )
    for label, log in [
        ("numbers, shuffled", numbers),
        ("numbers, sorted", numbers.sort_values(["case", "when"])),
        ("text and dates, by time", texts.sort_values("when", ignore_index=True)),
    ]:

        def build(log=log):
            return make_xy(log, sequence="case", time="when", event="what", end=log["when"].max())

        ours, theirs = timed(build)[0], timed(lambda log=log: log.sort_values(["case", "when"]))[0]
        before = pyarrow.total_allocated_bytes()
        tracemalloc.start()
        kept = build()
        peak = (
            tracemalloc.get_traced_memory()[1] + pyarrow.total_allocated_bytes() - before
        ) / size
        tracemalloc.stop()
        del kept
        text = f"{ours:.2f} s, {ours / theirs:.2f}x the sort; peak {peak:.0f} bytes a record"
        report(label, text, ours <= 3 * theirs and peak < 100)


if __name__ == "__main__":
    run_sections(__doc__, [helpdesk, inem, speed, table])
