"""What does each open ticket do next, and when? On a generated support log."""

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sktpp import (
    AttentionLSTMRegressor,
    GapMixtureEstimator,
    HawkesExpEstimator,
    IrregularResampler,
    IsolationForestFilter,
    LastValueRegressor,
    MarkovRenewalEstimator,
    PoissonEstimator,
    SequenceKFold,
    THPEstimator,
    VNTPPClassifier,
    make_x,
    make_xy,
    metrics,
    unwrap,
)
from sktpp.datasets import make_tickets

log = make_tickets(random_state=0)
columns = {"sequence": "case", "time": "when", "event": "activity", "terminal": ["Closed"]}
today = "2024-06-01"
X, y = make_xy(log, **columns, end=today)
test = X["sequence"] % 4 == 0
print(f"{len(log):,} records of {log['case'].nunique()} tickets become {len(X):,} rows.\n")

quick = {"max_epochs": 20, "n_members": 1, "random_state": 0}
pipeline = make_pipeline(IsolationForestFilter(random_state=0), VNTPPClassifier(**quick))
search = GridSearchCV(pipeline, {"vntppclassifier__latent_size": [10, 20]}, cv=SequenceKFold(2))
models = {
    "Poisson (baseline)": PoissonEstimator(),
    "Markov renewal (baseline)": MarkovRenewalEstimator(),
    "Hawkes": HawkesExpEstimator(),
    "Transformer Hawkes": THPEstimator(**quick),
    "VNTPP, searched": search,
    "Gap mixture": GapMixtureEstimator(max_epochs=30, random_state=0),
}
scores = {}
for name, model in models.items():
    model.fit(X[~test], y[~test])
    scores[name] = {
        "accuracy": metrics.accuracy(model, X[test]),
        "log-likelihood": metrics.log_likelihood(model, X[test]),
        "wait MAE (days)": metrics.time_mae(model, X[test]),
    }
print(f"On held-out tickets (the search chose {search.best_params_}):")
print(pd.DataFrame(scores).T.round(3), end="\n\n")

live, best = make_x(log, **columns, as_of=today), unwrap(models["Gap mixture"])
print(f"The tickets open on {today}:")
answers = live[["sequence", "history"]].assign(
    next=search.predict(live),
    chance=search.predict_proba(live).max(axis=1).round(2),
    when=best.predict_time(live, quantile=0.5).dt.floor("h"),
    days_to_close=best.predict_remaining(live, quantile=0.5).round(1),
)
print(answers.head(8).to_string(index=False), end="\n\n")

rng = np.random.default_rng(0)
days = np.flatnonzero(rng.random(600) < 0.8)
calls = 200 + 0.1 * days - 40 * (days % 7 >= 5) + rng.normal(0, 6, len(days))
readings = pd.DataFrame(
    {"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"), "calls": calls}
)
X, y = make_xy(readings, time="day", values=["calls"], horizon=[1, 2, 3])
test = X["cutoff"] >= "2025-05-01"
train = X["cutoff"] + pd.to_timedelta(X["horizon"], "D") <= "2025-05-01"
print("Calls one to three days ahead, from a series with missing days:")
for regressor in (LastValueRegressor(), AttentionLSTMRegressor(random_state=0)):
    model = make_pipeline(
        IsolationForestFilter(random_state=0), IrregularResampler(random_state=0), regressor
    )
    error = metrics.series_mae(model.fit(X[train], y[train]), X[test], y[test])
    print(f"  {type(regressor).__name__:<24} MAE {error:.1f}")
