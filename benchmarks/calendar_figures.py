"""The calendar, pauses and schedules: what they gain, and what they cost. Default parameters."""

from functools import partial

import numpy as np
import pandas as pd
from common import EVENTS, read_events, report, run_sections, split_events, spread, timed
from sklearn.base import clone

import sktpp
from sktpp import (
    GapMixtureEstimator,
    HawkesExpEstimator,
    MarkovRenewalEstimator,
    PoissonEstimator,
    make_x,
    make_xy,
)
from sktpp.datasets import fetch_san_jacinto, make_hawkes

MONDAY = pd.Timestamp("2024-01-01")
SEEDS = range(3)


def dated(days):
    return MONDAY + pd.to_timedelta(days, "D").round("us")


def defaults(seed):
    """Return the two recommended processes."""
    return HawkesExpEstimator(), GapMixtureEstimator(random_state=seed)


def name(model):
    return type(model).__name__.removesuffix("Estimator")


def report_by_model(label, figures, is_met, digits=3):
    """Print each model's figures over the seeds. Each seed must meet the floor."""
    for model, values in pd.DataFrame(figures).items():
        report(f"{model}, {label}", spread(values, digits), bool(is_met(values).all()))


def hour_of_week(times):
    return times.dt.day_of_week * 24 + times.dt.hour


def likelihoods(_):
    """Test log-likelihood in days, with every fifth case held out"""
    for data in ("helpdesk", "sepsis"):
        (X, y), test = split_events(read_events(data))
        rivals = {}
        for cls in (MarkovRenewalEstimator, HawkesExpEstimator):
            scores = [cls(calendar=each).fit(X, y).score(*test) for each in (False, True)]
            rivals[cls] = scores[cls().calendar]
            report(f"{data}, {name(cls())}", "{:.3f} plain, {:.3f} on the calendar".format(*scores))
        for model in ("GapMixture", "THP", "SAHP", "VNTPP"):
            cls = getattr(sktpp, f"{model}Estimator")
            scores = [cls(random_state=seed).fit(X, y).score(*test) for seed in SEEDS]
            floor = rivals[MarkovRenewalEstimator]
            floor = 0.15 if (data, model) == ("helpdesk", "GapMixture") else floor
            report(f"{data}, {model}", f"{spread(scores)} (floor {floor:.3f})", min(scores) > floor)


def quiet(_):
    """Helpdesk: share of simulated events in the quietest hours, which hold 1% of the real ones"""
    log = read_events("helpdesk")
    (X, y), (X_test, _) = split_events(log, terminal=True)
    real = np.bincount(hour_of_week(log["time"]), minlength=168) / len(log)
    order = np.argsort(real, kind="stable")
    hours = order[real[order].cumsum() <= 0.01]
    figures = []
    for seed in SEEDS:
        paths = {name(m): m.fit(X, y).sample(X_test, "7D", 5, seed) for m in defaults(seed)}
        times = {model: path["time"].dropna() for model, path in paths.items()}
        figures.append(
            {key: 100 * hour_of_week(each).isin(hours).mean() for key, each in times.items()}
        )
    report_by_model(f"{len(hours)} hours, %", figures, lambda shares: shares < 2, 2)


def cyclic_hawkes(n_days, rate, decay, rng):
    """Draw, generation by generation, a process of adjacency 0.4 whose background is cyclic."""
    days = rng.uniform(0, n_days, rng.poisson(2 * rate * n_days))
    generations = [days[2 * rng.random(len(days)) < 1 + 0.8 * np.sin(2 * np.pi * days)]]
    while len(generations[-1]):
        parents = generations[-1].repeat(rng.poisson(0.4, len(generations[-1])))
        generations.append(parents + rng.exponential(1 / decay, len(parents)))
    days = np.concatenate(generations)
    return pd.DataFrame({"time": dated(np.sort(days[days < n_days]))})


def excitation(_):
    """Fitted adjacency of a Hawkes process of 0.4 with a daily cycle in its background"""
    for decay in (6, 24, 96):
        logs = [cyclic_hawkes(400, 20, decay, np.random.default_rng(seed)) for seed in SEEDS]
        tables = [make_xy(log, time="time") for log in logs]
        plain, found = (
            np.array([HawkesExpEstimator(calendar=each).fit(*t).adjacency_.item() for t in tables])
            for each in (False, True)
        )
        text = f"{spread(found)}; {plain.mean():.3f} without the calendar"
        report(f"excitation that lasts {24 / decay:g} h", text, abs(found - 0.4).max() <= 0.05)


def outage(_):
    """A Poisson log of 20 a day, with a declared outage of a fifth of its 300 days"""
    pauses = pd.DataFrame({"start": dated([120]), "end": dated([180])})
    rates, found, undeclared = [], [], []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        days = rng.uniform(0, 300, rng.poisson(6000))
        log = pd.DataFrame({"time": dated(days[(days < 120) | (days >= 180)])})
        X, y = make_xy(log, time="time", pauses=pauses)
        rates.append(PoissonEstimator().fit(X, y).rates_.item() / 20)
        found.append(HawkesExpEstimator(1).fit(X, y).adjacency_.item())
        undeclared.append(HawkesExpEstimator(1).fit(*make_xy(log, time="time")).adjacency_.item())
    report("rate over the true one", spread(rates), abs(np.array(rates) - 1).max() <= 0.05)
    text = f"{spread(found)}; {np.mean(undeclared):.3f} if it is not declared"
    report("adjacency at a decay of 1 a day", text, max(found) < 0.1)


def promotion(_):
    """200 customers, 40 weeks, and a promotion that doubles the rate: forecast over the truth"""
    weeks = dated(7 * np.arange(41))
    columns = {"sequence": "id", "time": "time", "start": MONDAY}
    figures = {0: [], 1: []}
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        is_on = rng.random(40) < 0.25
        week = np.arange(40).repeat(rng.poisson(200 * (1 + is_on)))
        log = pd.DataFrame({"time": dated(7 * (week + rng.random(len(week))))})
        log["id"] = rng.integers(200, size=len(log))
        plans = [pd.DataFrame({"time": weeks, "promo": np.append(is_on, each)}) for each in (0, 1)]
        X, y = make_xy(log, **columns, end=weeks[-1], schedule=plans[0])
        models = [model.fit(X, y) for model in (PoissonEstimator(), *defaults(seed))]
        for promo, plan in enumerate(plans):
            live = make_x(log, **columns, as_of=weeks[-1], schedule=plan)
            means = {name(each): each.forecast(live, "7D")["total"].mean() for each in models}
            figures[promo].append(pd.Series(means) / (1 + promo))
    for promo, label in enumerate(["a plain week", "a promoted week"]):
        report_by_model(label, figures[promo], lambda ratios: abs(ratios - 1) <= 0.1)


def acyclic_tables(seed):
    """Yield the name, the training table and the test table of logs that have no cycle."""
    quakes = fetch_san_jacinto()
    periods = {"end": "2016-01-01"}, {"start": "2016-01-01", "end": "2018-01-01"}
    yield "San Jacinto", *(make_xy(quakes.records, **quakes.columns, **each) for each in periods)
    for label, baseline, adjacency, n_sequences in [
        ("Poisson", [0.02, 0.01], np.zeros((2, 2)), 200),
        ("bursts", [0.6, 0.3], np.full((2, 2), 0.4), 1),
    ]:
        log = make_hawkes(baseline, adjacency, 3, 1500, n_sequences, seed).dropna()
        log = log.assign(time=dated(log["time"].to_numpy()), type=log["event"])
        split, end = dated([1100, 1500])
        periods = {"start": MONDAY, "end": split}, {"start": split, "end": end}
        yield label, *(make_xy(log, **EVENTS, **each) for each in periods)


def harm(_):
    """Logs with no cycle: test log-likelihood per event lost to calendar=True"""
    figures = {}
    for seed in SEEDS:
        for label, train, test in acyclic_tables(seed):
            lost = {}
            for model in defaults(seed):
                plain = clone(model).set_params(calendar=False).fit(*train).score(*test)
                lost[name(model)] = plain - model.fit(*train).score(*test)
            figures.setdefault(label, []).append(lost)
    for label, lost in figures.items():
        report_by_model(label, lost, lambda values: values <= 0.005, 4)


def office_log(size, rng):
    """Five types of event in office hours, a hundred to a customer, over three years."""
    days = rng.uniform(0, 1092, 6 * size)
    is_open = (days % 7 < 5) & (abs(days % 1 - 0.55) < 0.2)
    season = 1 + 0.5 * np.cos(2 * np.pi * days / 365.25)
    days = days[1.5 * rng.random(len(days)) < season * np.where(is_open, 1, 0.02)][:size]
    log = pd.DataFrame({"time": dated(days).floor("s"), "type": rng.integers(5, size=len(days))})
    return log.assign(sequence=rng.integers(size // 100, size=len(log)))


def speed(options):
    """Time with calendar=True over that with False: Poisson logs with all cycles, and helpdesk"""
    logs = {
        f"{size:,}": office_log(size, np.random.default_rng(0)) for size in (10_000, options.events)
    }
    logs["helpdesk"] = read_events("helpdesk")
    for label, log in logs.items():
        end = log["time"].max()
        for model in defaults(0):
            if "max_epochs" in model.get_params():  # Or the epoch of stopping would decide.
                model.set_params(max_epochs=10 if len(log) < 100_000 else 1, patience=10)
            seconds = pd.DataFrame(0.0, ["fit", "predict_time", "forecast"], [False, True])
            for calendar in seconds:
                model.set_params(calendar=calendar)
                for method in seconds.index:
                    seconds.loc[method, calendar] = time_method(model, method, log, end)
            for method, (plain, cyclic) in seconds.iterrows():
                text = f"{cyclic:8.4f} s, {cyclic / plain:.2f}x"
                report(f"{name(model)}, {label}, {method}", text, cyclic / plain <= 1.5)


def time_method(model, method, log, end):
    """Return a call's median seconds. Each gets a new table, on which nothing is remembered."""
    seconds = []
    while len(seconds) < 2 or (sum(seconds) < 1.5 and len(seconds) < 30):
        if method == "forecast":
            call = partial(model.forecast, make_x(log, **EVENTS, as_of=end)[:1000], "28D")
        else:
            call = partial(getattr(model, method), make_xy(log, **EVENTS, end=end)[0])
        seconds.append(timed(call, most=1)[0])
    return np.median(seconds[1:])  # The first may load compiled code.


def main():
    sections = [likelihoods, quiet, excitation, outage, promotion, harm, speed]
    run_sections(__doc__, sections, events=10**6)
