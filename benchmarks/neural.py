"""Neural point processes at their defaults and as published, beside the papers and EasyTPP."""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
import torch
from common import (
    EVENTS,
    PUBLISHED,
    read_events,
    report,
    report_speed,
    run_sections,
    split_events,
    spread,
    timed,
)
from easytpp_race import Rival, race_epoch
from joblib import Parallel, delayed
from sklearn.base import clone

from sktpp import (
    GapMixtureEstimator,
    HawkesExpEstimator,
    HawkesGaussianEstimator,
    MarkovRenewalEstimator,
    PoissonEstimator,
    SAHPEstimator,
    THPEstimator,
    VNTPPEstimator,
    make_x,
    make_xy,
    metrics,
)
from sktpp.datasets import make_hawkes, make_synthetic
from sktpp.neural.ensemble import Ensemble
from sktpp.training.members import members_of

MODELS = {
    "Poisson": PoissonEstimator(),
    "Markov renewal": MarkovRenewalEstimator(),
    "Hawkes": HawkesExpEstimator(),
    "Hawkes, power law": HawkesExpEstimator("power-law"),
    "Hawkes, Gaussian": HawkesGaussianEstimator(),
    "GapMixture": GapMixtureEstimator(),
    "THP": THPEstimator(),
    "SAHP": SAHPEstimator(),
    "VNTPP": VNTPPEstimator(),
    "VNTPP, linear": VNTPPEstimator(decay="linear"),
    "THP as published": THPEstimator(**PUBLISHED),
    "SAHP as published": SAHPEstimator(**PUBLISHED),
    "VNTPP as published": VNTPPEstimator(**PUBLISHED),
}
BASELINES = ["Poisson", "Markov renewal", "Hawkes", "Hawkes, Gaussian"]


def fine_log_likelihood(model, X):
    """Score from the intensity alone: the density, with 480 quadrature points in every gap."""
    process = model.process_
    table = process.read(X)
    gaps = table.rows.waits
    classes = model.vocabulary_.encode(table.rows, None)
    roots, weights = np.polynomial.legendre.leggauss(8)
    edges = np.concatenate([[0], np.geomspace(1e-6, 0.05, 40)[:-1], np.linspace(0.05, 1, 21)])
    nodes = (edges[:-1, None] + np.diff(edges)[:, None] * (roots + 1) / 2).ravel()
    weights, total = (np.diff(edges)[:, None] * weights / 2).ravel(), 0.0
    for rows, own in process.hazards(table, len(nodes)):
        hazard = own.hazard
        rates = hazard.rates(gaps[rows, None])[np.arange(len(rows)), 0, classes[rows]]
        total += np.sum(
            np.log(rates) - hazard.total(gaps[rows, None] * nodes) @ weights * gaps[rows]
        )
    return total / len(gaps)


def evaluate(name, seed, device, folds, extra):
    """Return one model's test figures, averaged over the folds."""
    warnings.simplefilter("ignore")
    results = []
    for (X, y), (X_test, y_test) in folds:
        model = clone(MODELS[name])
        if "random_state" in model.get_params():
            model.set_params(random_state=seed, device=device)
        seconds, _ = timed(partial(model.fit, X, y), most=1)
        results.append(
            {
                "log-lik": metrics.log_likelihood(model, X_test),
                "accuracy": metrics.accuracy(model, X_test, y_test),
                "RMSE": metrics.time_rmse(model, X_test),
                "types hit": metrics.type_diversity(model, X_test, y_test),
                "seconds": seconds,
                **{key: measure(model, X_test) for key, measure in extra.items()},
            }
        )
    return {"model": name, **pd.DataFrame(results).mean()}


def compare(options, title, names, folds, **extra):
    """Print each model's figures over the seeds, and return their means."""
    published = [f"{name} as published" for name in names]
    names = [*names, *(name for name in published if name in MODELS)]
    jobs = [
        delayed(evaluate)(name, seed, options.device, folds, extra)
        for name in names
        if options.models == "all" or name in [*options.models.split(";"), *BASELINES]
        for seed in range(options.seeds if "random_state" in MODELS[name].get_params() else 1)
    ]
    groups = pd.DataFrame(Parallel(options.jobs)(jobs)).groupby("model", sort=False)
    print(f"{title}\n{groups.agg(partial(spread, digits=4)).to_string()}", flush=True)
    return groups.mean()


def check(means, model, measure, published, floor):
    if model in means.index:
        found = means.loc[model, measure]
        met = found <= floor if measure == "RMSE" else found >= floor
        report(f"{model}, {measure}", f"{found:.4f}; published {published}, floor {floor}", met)


def taxi(options):
    """Taxi, in hours"""
    names = [*BASELINES, "GapMixture", "THP", "SAHP", "VNTPP", "VNTPP, linear"]
    folds = [split_events(read_events("taxi"))]
    means = compare(options, "", names, folds, finer=fine_log_likelihood)
    check(means, "GapMixture", "log-lik", 0.522, 0.525)
    check(means, "GapMixture", "RMSE", 0.281, 0.281)
    check(means, "THP", "log-lik", 0.372, 0.372)


def stackoverflow(options):
    """StackOverflow, in millions of seconds; 3,142 of the benchmark's training sequences"""
    names = [*BASELINES, "GapMixture", "THP", "VNTPP", "VNTPP, linear"]
    means = compare(options, "", names, [split_events(read_events("stackoverflow"))])
    check(means, "VNTPP", "accuracy", 0.462, 0.462)
    check(means, "VNTPP", "RMSE", 0.964, 0.964)


def mimic_folds():
    log = read_events("mimic2").astype({"type": "category"})  # The 75 codes are known ahead.
    return [log.assign(split=np.where(log[f"test_{k}"], "test", "train")) for k in range(1, 6)]


def mimic(options):
    """MIMIC-II over five folds, in years; repeating the last type scores 0.845"""
    names = [*BASELINES, "GapMixture", "THP", "SAHP", "VNTPP", "VNTPP, linear"]
    means = compare(options, "", names, [split_events(log) for log in mimic_folds()])
    check(means, "VNTPP", "accuracy", 0.843, 0.845)
    check(means, "VNTPP", "RMSE", 0.838, 0.838)


def synthetic(options):
    """Synthetic 1 and 2: error against the true intensity"""
    for number, published in [(1, 0.55), (2, 0.10)]:
        train, test = (
            make_synthetic(number, n, seed) for seed, n in enumerate([options.sequences, 300])
        )
        columns = {"sequence": "sequence", "time": "time", "event": "event", "start": 0}
        tables = [make_xy(each.records, **columns, end=each.end) for each in (train, test)]
        error = partial(metrics.intensity_rmse, truth=train.process)
        names = ["Hawkes", "GapMixture", "THP", "SAHP", "VNTPP", "VNTPP, linear"]
        errors = compare(options, f"Synthetic {number}", names, [tables], intensity=error)[
            "intensity"
        ]
        for form in ("", " as published"):
            if {f"VNTPP{form}", f"THP{form}"} <= set(errors.index):
                share = errors[f"VNTPP{form}"] / errors[f"THP{form}"]
                report(
                    f"VNTPP's as a share of THP's{form}", f"{share:.2f}; the paper has {published}"
                )


def coarse(options):
    """Clocks that tick; the retweet data is TiDeH's, not the VNTPP paper's"""
    # Taobao's short gaps are rounded to 0.0001, which its summed times do not show.
    steps = {"taobao": 1e-4, "helpdesk": None, "sepsis": None, "retweet_tideh": None}
    for name, step in steps.items():
        tables = split_events(read_events(name), resolution=step)
        names = ["Markov renewal", "Hawkes", "Hawkes, power law", "GapMixture"]
        scores = compare(options, name, names, [tables])["log-lik"]
        report("GapMixture leads", f"{scores['GapMixture']:.3f}", scores.idxmax() == "GapMixture")


def time_to_reach(model, log, target):
    """Return the seconds and test likelihood of the shortest whole fit that reaches `target`.

    Like the peer, it trains on the training split, and the development split picks the epochs.
    """
    train, dev, test = (log[log["split"] == part] for part in ("train", "dev", "test"))
    table = partial(make_xy, **EVENTS, end="last")
    for epochs in (1, 2, 3, 4, 6, 8, 11, 15, 20, 30, 200):
        model.set_params(max_epochs=epochs, random_state=0, device="cpu")
        seconds, _ = timed(lambda: model.fit(*table(train)), most=1)
        if model.score(*table(dev)) >= target:
            break
    return seconds, model.score(*table(test))


def training_speed(_):
    """Training beside EasyTPP, on the CPU"""
    log = read_events("taxi")
    for name, ours, floor in [
        ("IntensityFree", ["GapMixture"], 4),
        ("THP", ["THP", "THP as published"], 2),
    ]:
        rival = Rival(name, log)
        theirs, target = rival.converge(), rival.score()
        for model in ours:
            seconds, score = time_to_reach(clone(MODELS[model]), log, rival.score("dev"))
            note = f"test likelihood {score:.3f}, against {target:.3f}"
            label = f"{model} to EasyTPP's {name} on Taxi"
            report_speed(label, seconds, theirs, floor, note, score >= target)
    model = GapMixtureEstimator(random_state=0, device="cpu")
    ours, _ = timed(lambda: model.fit(*split_events(log)[0]), most=1)
    report_speed("Whole GapMixture fit, one S2P2 epoch", ours, Rival("S2P2", log).epoch(), 1)


def attention_speed(_):
    """Attention models beside EasyTPP, on the CPU"""
    log = read_events("stackoverflow")
    race_epoch(SAHPEstimator, "SAHP", log, 10)
    model, rival = race_epoch(THPEstimator, "THP", log, 10)

    def predict():
        X, _ = make_xy(log[log["split"] == "test"], **EVENTS, end="last")
        return model.predict_time(X), model.predict(X)

    accuracy, error, theirs = rival.predict()
    note = f"after its one epoch: accuracy {accuracy:.3f}, RMSE {error:.3f}"
    report_speed("Next time and type, StackOverflow", timed(predict, 4)[0], theirs, 50, note)


def easytpp_mimic(_):
    """EasyTPP's THP on MIMIC-II, over five folds"""
    results = []
    for log in mimic_folds():
        log.loc[(log["split"] == "train") & (log["sequence"] % 10 == 0), "split"] = "dev"
        rival = Rival("THP", log)
        rival.converge(patience=10)
        results.append(rival.predict()[:2])
    report("EasyTPP THP", "accuracy {:.4f}, RMSE {:.4f}".format(*np.mean(results, axis=0)))


def live(_):
    """A live prediction for one sequence of 100 events, make_x included"""
    log = make_hawkes(np.full(10, 0.1), np.eye(10) / 2, 2, 2000, random_state=0)
    columns, recent = {"time": "time", "event": "event"}, log[:100]
    for cls in (GapMixtureEstimator, THPEstimator, VNTPPEstimator):
        model = cls(max_epochs=3, random_state=0, device="cpu").fit(*make_xy(log, **columns))
        table = model.process_.read(make_x(recent, **columns))
        buffer, _, _ = model.tokenizer_.read(
            table, model.vocabulary_, model.marks_, torch.device("cpu")
        )
        networks, tokens = Ensemble(members_of(model.module_)), buffer.at(np.arange(101)[None])
        with torch.no_grad():
            bare = timed(partial(networks.encode, tokens, None, None))[0]
        for method in (model.predict, model.predict_time):
            ours = timed(lambda method=method: method(make_x(recent, **columns)))[0]
            text = f"{ours * 1e3:.2f} ms; bare forward pass {bare * 1e3:.2f} ms"
            report(f"{cls.__name__}.{method.__name__}", text, ours <= max(5 * bare, 0.005))


def long_sequence(options):
    """One epoch on one long sequence, and on 1,500 types"""
    for cls in (GapMixtureEstimator, THPEstimator):
        for n_events, n_types in [(100_000, 10), (1_000_000, 10), (100_000, 1500)]:
            rng = np.random.default_rng(0)
            log = pd.DataFrame(
                {
                    "t": rng.exponential(size=n_events).cumsum(),
                    "k": rng.integers(n_types, size=n_events),
                }
            )
            start = time.perf_counter()
            cls(max_epochs=1, device=options.device).fit(*make_xy(log, time="t", event="k"))
            report(
                f"{cls.__name__}, {n_events:,} x {n_types:,}",
                f"{time.perf_counter() - start:.1f} s",
            )


if __name__ == "__main__":
    quality = [taxi, stackoverflow, mimic, synthetic, coarse, easytpp_mimic]
    speed = [training_speed, attention_speed, live, long_sequence]
    run_sections(
        __doc__, quality + speed, seeds=3, jobs=1, device="auto", models="all", sequences=1000
    )
