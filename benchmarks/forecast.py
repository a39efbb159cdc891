"""Forecasts of purchases, tickets and quakes, beside the tools that specialists use."""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
import torch
from common import (
    EVENTS,
    mae,
    read_events,
    read_quakes,
    report,
    report_speed,
    run_sections,
    split_events,
    timed,
)
from easytpp_race import Rival
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline

from sktpp import (
    GapMixtureEstimator,
    HawkesExpEstimator,
    HistoryFeaturizer,
    PoissonEstimator,
    THPEstimator,
    last_records,
    make_x,
    make_xy,
    metrics,
    unwrap,
)
from sktpp.datasets import fetch_cdnow


def read_purchases():
    """Return one record per customer and day of purchase."""
    return fetch_cdnow().records[["customer_id", "date"]].drop_duplicates()


def bg_nbd(log, end, days):
    from lifetimes import BetaGeoFitter

    groups = log[log["date"] <= end].groupby("customer_id")["date"]
    week = pd.Timedelta("7D")
    summary = groups.size() - 1, (groups.max() - groups.min()) / week, (end - groups.min()) / week
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return BetaGeoFitter().fit(*summary).predict(days / 7, *summary).to_numpy()


def purchases(options):
    """CDNOW: purchase days in the 39 weeks after 1997-09-30"""
    log, end, days = read_purchases(), pd.Timestamp("1997-09-30"), 273
    columns = {"sequence": "customer_id", "time": "date"}
    truth = make_xy(log, **columns, end="1998-06-30", target="count", cutoffs=[end], horizon=days)[
        1
    ][0]
    X, y = make_xy(log, **columns, end=end)
    live = make_x(log, **columns, as_of=end)

    def judge(name, predicted, rival=None):
        errors = abs(predicted.sum() - truth.sum()), np.sqrt(np.mean((predicted - truth) ** 2))
        met = None if rival is None else all(np.less_equal(errors, rival))
        report(name, f"total {predicted.sum():,.0f} of {truth.sum():,}; RMSE {errors[1]:.4f}", met)
        return errors

    rival = judge("BG/NBD", bg_nbd(log, end, days))
    judge(
        "Hawkes, power law", HawkesExpEstimator("power-law").fit(X, y).forecast(live, days)["total"]
    )
    for seed in range(options.seeds):
        fit, model = timed(
            partial(GapMixtureEstimator(random_state=seed, device="cpu").fit, X, y), most=1
        )
        seconds, found = timed(partial(model.forecast, live, days), most=1)
        judge(f"GapMixture, seed {seed}", found["total"], rival)
        report("  forecast against fit", f"{seconds:.1f} s, {fit:.1f} s", seconds < fit)


def tickets(options):
    """Helpdesk, every fifth case held out: MAE of the remaining time, in days"""
    (X, y), (X_test, y_test) = split_events(
        read_events("helpdesk"), terminal=True, target="remaining"
    )
    medians = y.groupby(last_records(X)["type"].to_numpy()).median()
    simple = mae(last_records(X_test)["type"].map(medians), y_test)
    report("Median by last activity", f"{simple:.3f}")
    boosted = {}
    for loss in ("squared_error", "absolute_error"):
        model = make_pipeline(
            HistoryFeaturizer(), HistGradientBoostingRegressor(loss=loss, random_state=0)
        )
        boosted[loss] = mae(model.fit(X, y).predict(X_test), y_test)
        report(f"Gradient boosting, {loss}", f"{boosted[loss]:.3f}")
    for seed in range(options.seeds):
        model = GapMixtureEstimator(random_state=seed).fit(X, y)
        error, share = metrics.time_mae(model, X_test), metrics.coverage(model, X_test)
        report(
            f"GapMixture, seed {seed}",
            f"{error:.3f}",
            error < simple and error <= min(boosted.values()),
        )
        report("  80% intervals cover", f"{share:.3f}", 0.75 <= share <= 0.85)


def quakes(_):
    """San Jacinto, trained on 2009-2015: mean log score of the daily counts of 2016 and 2017"""
    log, columns = read_quakes(), {"time": "time", "values": "magnitude"}
    train = make_xy(log, **columns, target="event", start="2009-01-01", end="2016-01-01")
    days = pd.date_range("2016-01-01", "2017-12-31")
    X, y = make_xy(log, **columns, target="count", end="2018-01-01", cutoffs=days, horizon=1)
    scores = {}
    for name, model in {
        "Poisson": PoissonEstimator(),
        "Hawkes, power law": HawkesExpEstimator("power-law"),
        "GapMixture": GapMixtureEstimator(random_state=0),
    }.items():
        paths = unwrap(model.fit(*train)).sample(
            X, n_samples=400, random_state=0, max_events=100_000
        )
        counts = paths.groupby(["row", "sample"])["time"].count().unstack().to_numpy()
        # A simulated count cannot give a rare one a chance, so every model's are blurred alike.
        widths, distances = 0.3 + 0.1 * counts, abs(y.to_numpy() - counts)
        fade = np.exp(-1 / widths)
        log_chances = -distances / widths - np.log((1 + fade - fade ** (counts + 1)) / (1 - fade))
        score = np.mean(np.logaddexp.reduce(log_chances, axis=1) - np.log(counts.shape[1]))
        low, high = np.quantile(counts, [0.1, 0.9], axis=1, method="inverted_cdf")
        scores[name] = score
        report(
            name,
            f"{score:.3f}; 80% intervals cover {y[0].between(low, high).mean():.3f}",
            None if name == "Poisson" else score > scores["Poisson"],
        )


def speed(_):
    """Continuations of 20 events for Taxi's test sequences, with THP"""
    log = read_events("taxi")
    model = THPEstimator(max_epochs=5, random_state=0, device="cpu").fit(*split_events(log)[0])
    test = log[log["split"] == "test"]
    prefixes = test[test.groupby("sequence").cumcount(ascending=False) >= 20]

    def continue_all():
        # Ours stops at a time, so it is given long enough for over 20 events on average.
        return model.sample(make_x(prefixes, **EVENTS), 24 * model.mean_gap_, random_state=0)

    ours, paths = timed(continue_all, 3)
    rival = Rival("THP", log)
    for _ in range(5):
        rival.epoch()
    rival.model.eval()
    rival.model.gen_config.num_step_gen = 20
    start = time.perf_counter()
    with torch.no_grad():
        for batch in rival.batches["test"]:
            rival.model.predict_multi_step_since_last_event(**batch)
    note = f"ours {paths['time'].count() / prefixes['sequence'].nunique():.1f} events each"
    report_speed("EasyTPP", ours, time.perf_counter() - start, 20, note)


if __name__ == "__main__":
    run_sections(__doc__, [purchases, tickets, quakes, speed], seeds=3)
