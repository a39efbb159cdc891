"""Six public process logs, on their five published folds, beside gradient boosting."""

import time
from functools import partial

import numpy as np
import pandas as pd
from common import peer, report, run_sections, timed

from sktpp import GapMixtureEstimator, make_xy, metrics
from sktpp.datasets import fetch_cdnow, fetch_process_log
from sktpp.process.paths import compare_paths

END = "END"
PUBLISHED = pd.DataFrame(
    {
        "helpdesk": (0.852, 0.911),
        "sepsis": (0.656, 0.429),
        "env_permit": (0.877, 0.847),
        "bpi2012_o": (0.830, 0.685),
        "bpi2013_closed": (0.675, 0.693),
        "bpi2013_incidents": (0.777, 0.623),
    },
    ["accuracy", "similarity"],
)
"""TACO's accuracy, and the best path similarity, in the benchmark of Rama-Maneiro et al."""


def names(options):
    return list(PUBLISHED) if options.logs == "all" else options.logs.split(",")


def tables(data, *masks):
    """Return the table of each part of a log, with a record added to end each case."""
    log = data.records
    ends = log.groupby("case").tail(1).assign(activity=END)
    columns = {**data.columns, "terminal": [END]}
    return [make_xy(pd.concat([log[mask], ends[mask[ends.index]]]), **columns) for mask in masks]


def truths(records):
    """Return the remaining days and activities after each record, as a table's rows come."""
    records = records.sort_values(["case", "time"], kind="stable")
    days = (records.groupby("case")["time"].transform("max") - records["time"]) / pd.Timedelta("1D")
    cases = records.groupby("case")["activity"].agg(list)
    return days.to_numpy(), [case[place + 1 :] for case in cases for place in range(len(case))]


def score_fold(data, fold, seed):
    """Return our figures and boosting's on one test fold."""
    is_test = data.records["fold"] == fold
    (X, y), (X_test, y_test) = tables(data, ~is_test, is_test)
    model = GapMixtureEstimator(random_state=seed)
    fit, _ = timed(partial(model.fit, X, y), most=1)
    days, paths = truths(data.records[is_test])
    quantiles = partial(model.predict_remaining, X_test, [0.1, 0.5, 0.9])
    remaining_seconds, found = timed(quantiles, most=1)
    goes_on = np.array([len(each) > 0 for each in paths])
    path_seconds, predicted = timed(partial(model.predict_path, X_test[goes_on]), most=1)
    alike = compare_paths([each[:-1] for each in predicted], [each for each in paths if each])
    start = time.perf_counter()
    boosting = peer("boosting_peer").scores(data.records, data.columns["attributes"], is_test)
    return {
        "accuracy": metrics.accuracy(model, X_test, y_test),
        "boosting's accuracy": boosting[0],
        "mae": abs(found[:, 1] - days).mean(),
        "boosting's mae": boosting[1],
        "coverage": np.mean(np.isclose(days.clip(found[:, 0], found[:, 2]), days)),
        "similarity": alike.mean(),
        "remaining ms": 1000 * remaining_seconds / len(X_test),
        "path ms": 1000 * path_seconds / goes_on.sum(),
        "fit s": fit,
        "boosting's s": time.perf_counter() - start,
    }


def report_log(name, own):
    """Print one log's figures beside their floors."""
    published, rival = PUBLISHED[name], own["boosting's accuracy"]
    text = f"{own['accuracy']:.4f}; boosting {rival:.4f}, published {published['accuracy']}"
    report(f"{name}, accuracy", text, own["accuracy"] >= published["accuracy"])
    ratio = own["mae"] / own["boosting's mae"]
    report("  remaining MAE", f"{own['mae']:.2f} days, {ratio:.3f} of boosting's", ratio <= 1.03)
    report("  within the 80% interval", f"{own['coverage']:.3f}", 0.75 <= own["coverage"] <= 0.85)
    text = f"{own['similarity']:.3f}; published {published['similarity']}"
    report("  path similarity", text, own["similarity"] >= published["similarity"])
    report("  remaining time, a row", f"{own['remaining ms']:.3f} ms", own["remaining ms"] <= 1)
    report("  path, a row", f"{own['path ms']:.2f} ms", own["path ms"] <= 5)
    rival = own["boosting's s"]
    report("  fit", f"{own['fit s']:.1f} s; boosting, with its predictions, {rival:.1f} s")


def folds(options):
    """Means over the test folds"""
    found = {}
    for name in names(options):
        data = fetch_process_log(name)
        figures = [score_fold(data, fold, 0) for fold in range(options.folds)]
        found[name] = pd.DataFrame(figures).mean()
        report_log(name, found[name])
    means = pd.DataFrame(found).T
    lead = (means["accuracy"] - means["boosting's accuracy"]).mean()
    report("mean lead over boosting's accuracy", f"{lead:+.4f}", lead > 0)
    ratio = (means["mae"] / means["boosting's mae"]).mean()
    report("mean ratio to boosting's MAE", f"{ratio:.3f}", ratio <= 1)


def seeds(options):
    """Range of the test log-likelihood over five seeds, on fold 0"""
    for name in names(options):
        data = fetch_process_log(name)
        is_test = data.records["fold"] == 0
        train, test = tables(data, ~is_test, is_test)
        scores = [
            GapMixtureEstimator(random_state=seed).fit(*train).score(*test) for seed in range(5)
        ]
        report(name, f"{np.ptp(scores):.3f}, around {np.mean(scores):.3f}", np.ptp(scores) <= 0.02)


def marks(_):
    """The next owner on helpdesk's fold 0, and the next amount on CDNOW after 1997-09-30"""
    data = fetch_process_log("helpdesk")
    log = data.records.sort_values(["case", "time"], kind="stable")
    owner = "org:resource"
    is_test = log["fold"] == 0
    X, X_test = (
        make_xy(log[part], **data.columns, terminal=True)[0] for part in (~is_test, is_test)
    )
    before = log.groupby("case")[owner].shift()
    truth = log[owner][is_test & log["case"].duplicated()]
    found = GapMixtureEstimator(random_state=0).fit(X).predict_marks(X_test)[owner]
    ours, last = (found.to_numpy() == truth).mean(), (before[truth.index] == truth).mean()
    report("helpdesk, accuracy", f"{ours:.3f}; repeating the last {last:.3f}", ours > last)

    data = fetch_cdnow()
    log = data.records.sort_values(["customer_id", "date"], kind="stable")
    columns = {**data.columns, "values": "dollar_value", "target": "event"}
    X, _ = make_xy(log, **columns, end="1997-09-30")
    X_test, _ = make_xy(log, **columns, since="1997-10-01", end="last")
    spent = log.groupby("customer_id")["dollar_value"]
    means = (spent.cumsum() - log["dollar_value"]) / spent.cumcount()
    truth = log["dollar_value"][log["date"] >= "1997-10-01"]
    found = GapMixtureEstimator(random_state=0).fit(X).predict_marks(X_test)["dollar_value"]
    errors = [found.to_numpy() - truth, means[truth.index] - truth]
    for label, power in (("RMSE", 2), ("MAE", 1)):
        ours, theirs = ((abs(each) ** power).mean() ** (1 / power) for each in errors)
        report(f"CDNOW, {label}", f"{ours:.2f}; the customer's mean {theirs:.2f}", ours < theirs)


if __name__ == "__main__":
    run_sections(__doc__, [folds, seeds, marks], logs="all", folds=5)
