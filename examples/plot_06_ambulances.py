"""
How many ambulances will be needed in three days?
=================================================

Portugal's emergency institute, INEM, counts the daily dispatches of ten kinds of vehicle. This is
the attention-LSTM paper's pipeline: remove outliers, thin the days to uneven spacing, and forecast.
"""

import matplotlib.pyplot as plt
from sklearn.pipeline import make_pipeline

from sktpp import (
    AttentionLSTMRegressor,
    IrregularResampler,
    IsolationForestFilter,
    LastValueRegressor,
    TemporalSplit,
    make_xy,
    metrics,
    unwrap,
)
from sktpp.datasets import fetch_inem

data = fetch_inem()
X, y = make_xy(data.records, **data.columns, horizon=[1, 2, 3])
train, test = next(TemporalSplit(cutoffs="2020-07-01").split(X))

baseline = LastValueRegressor()
model = make_pipeline(
    IsolationForestFilter(random_state=0),
    IrregularResampler(keep=0.8, random_state=0),
    AttentionLSTMRegressor(quantiles=[0.1, 0.9], random_state=0),
)
for name, each in {"last value": baseline, "pipeline": model}.items():
    each.fit(X.iloc[train], y.iloc[train])
    print(f"{name}: mean absolute error {metrics.series_mae(each, X.iloc[test]):.1f}")

# %%
# Here are the last ten weeks of the busiest column, each day forecast three days before.

shown, column = X[X["horizon"] == 3][-70:], y.mean().idxmax()
days, interval = shown["cutoff"].dt.to_period("D") + 3, unwrap(model).predict_quantiles(shown)
days = days.dt.to_timestamp()

_, ax = plt.subplots(figsize=(8, 4), layout="constrained")
ax.fill_between(
    days, interval[0.1][column], interval[0.9][column], alpha=0.25, label="80% interval"
)
ax.plot(days, model.predict(shown)[column], label="pipeline")
ax.plot(days, baseline.predict(shown)[column], "--", linewidth=1, label="last value")
ax.plot(days, y.loc[shown.index, column], "k.", label="what happened")
ax.set_ylabel("dispatches")
ax.tick_params("x", rotation=30)
ax.legend()
plt.show()
