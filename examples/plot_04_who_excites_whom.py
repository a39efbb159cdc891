"""
Which alarms set off which?
===========================

In this simulated system a database fault upsets the API, which upsets the website and the mail
queue. The last two often ring together, though neither causes the other. Can we tell from the log?
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sktpp import HawkesExpEstimator, make_xy
from sktpp.plot import AdjacencyDisplay

names = ["database", "API", "website", "mail"]
adjacency = [[0.3, 0, 0, 0], [0.8, 0, 0, 0], [0, 0.9, 0, 0], [0, 0.7, 0, 0]]
truth = HawkesExpEstimator.from_parameters([0.1, 0.05, 0.02, 0.02], adjacency, 2, classes=names)
log = truth.simulate(end=10_000, random_state=0)

X, y = make_xy(log, time="time", event="event", start=0, end=10_000)
model = HawkesExpEstimator().fit(X, y)

# %%
# The baseline is the correlation of counts in bins, which links everything with everything. The
# Hawkes process finds the true links and their direction.

bins = pd.crosstab(log["time"] // 2, log["event"]).reindex(np.arange(5000), fill_value=0)
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
left.imshow(bins.corr(), cmap="Blues", vmin=0)
left.set_xticks(range(4), bins.columns, rotation=45, ha="right")
left.set_yticks(range(4), bins.columns)
left.set_title("Correlation")
AdjacencyDisplay.from_estimator(model, ax=right).ax_.set_title("Hawkes process")
plt.show()

# %%
# Each alarm also gets its likeliest cause, by its label in the log.

model.causes(X)[10:16].round(2)
