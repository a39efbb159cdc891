"""
What will this ticket do next, and when will it close?
======================================================

The log holds 3,804 finished tickets of a software company (Verenich, 2016). We hold out every fifth
ticket, and compare the recommended model with one that knows only the last activity.
"""

import matplotlib.pyplot as plt
import pandas as pd

from sktpp import GapMixtureEstimator, MarkovRenewalEstimator, make_xy, metrics
from sktpp.datasets import fetch_helpdesk
from sktpp.plot import SurvivalDisplay

data = fetch_helpdesk()
X, y = make_xy(data.records, **data.columns, terminal=True)  # Each ticket ran to its finish.
test = X["sequence"] % 5 == 0
X.head()

# %%
# A row of ``X`` is one moment in a ticket's life, and ``y`` is the activity that came next.

baseline = MarkovRenewalEstimator().fit(X[~test], y[~test])
model = GapMixtureEstimator(random_state=0).fit(X[~test], y[~test])

scores = {
    name: {
        "accuracy": metrics.accuracy(each, X[test]),
        "log-likelihood": each.score(X[test]),
        "error of the wait (days)": metrics.time_mae(each, X[test]),
    }
    for name, each in {"last activity only": baseline, "gap mixture": model}.items()
}
pd.DataFrame(scores).round(3)

# %%
# The same model says when the next activity is due, and how long the ticket will stay open.

some = X[test].groupby("sequence").nth(1)[:5]
some[["sequence", "cutoff"]].assign(
    next_activity=model.predict(some),
    due=model.predict_time(some, quantile=0.5).dt.round("h"),
    days_to_close=model.predict_remaining(some, quantile=0.5).round(1),
)

# %%
# Behind each answer is a whole distribution: the chance that a ticket is still silent.

SurvivalDisplay.from_estimator(model, some, horizon="30D")
plt.show()
