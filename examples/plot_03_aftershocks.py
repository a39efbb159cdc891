"""
How many aftershocks will there be tomorrow?
============================================

Earthquakes trigger earthquakes: strong ones more so, and with an effect that fades as a power law.
We fit the San Jacinto fault zone (Ross et al., 2019) up to 2015, and test on the next two years.
"""

import matplotlib.pyplot as plt
import pandas as pd

from sktpp import HawkesExpEstimator, PoissonEstimator, make_xy
from sktpp.datasets import fetch_san_jacinto

log = fetch_san_jacinto().records
columns = {"time": "time", "values": "magnitude"}
train = make_xy(log, **columns, target="event", start="2009-01-01", end="2016-01-01")
test = make_xy(log, **columns, target="event", start="2016-01-01", end="2018-01-01")

baseline = PoissonEstimator().fit(*train)
model = HawkesExpEstimator("power-law").fit(*train)
print(f"Log-likelihood per quake: {model.score(*test):.2f}, against {baseline.score(*test):.2f}")

# %%
# A table with ``target="count"`` has a row for each midnight, which knows only the quakes before
# it. On 10 June 2016 came one of magnitude 5.2. No model foresees that, but this one follows the
# aftershocks as they die down.

days = pd.date_range("2016-06-01", "2016-07-10")
X, y = make_xy(log, **columns, target="count", end="2018-01-01", cutoffs=days, horizon="1D")
fan = model.forecast(X, quantiles=[0.1, 0.5, 0.9], n_samples=300).xs("total", axis=1, level=1)

_, ax = plt.subplots(figsize=(8, 4), layout="constrained")
ax.fill_between(days, fan[0.1], fan[0.9], alpha=0.25, label="Hawkes, 80% interval")
ax.plot(days, fan[0.5], label="Hawkes, median")
ax.plot(days, baseline.forecast(X)["total"], "--", label="constant rate")
ax.plot(days, y[0], "k.", label="what happened")
ax.set(yscale="symlog", ylabel="quakes in the day", ylim=(0, None))
ax.tick_params("x", rotation=30)
ax.legend()
plt.show()
