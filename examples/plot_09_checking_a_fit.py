"""
Can I trust this fit?
=====================

If a model is right, the rate that it integrates between two events is a standard exponential
number. A Q-Q plot of those residuals shows where it is wrong. We check three models of the San
Jacinto earthquakes (Ross et al., 2019) on two years that they have not seen.
"""

import matplotlib.pyplot as plt

from sktpp import HawkesExpEstimator, PoissonEstimator, make_xy
from sktpp.datasets import fetch_san_jacinto
from sktpp.plot import ResidualDisplay

data = fetch_san_jacinto()
train, _ = make_xy(data.records, **data.columns, start="2009-01-01", end="2016-01-01")
test, _ = make_xy(data.records, **data.columns, start="2016-01-01", end="2018-01-01")

models = {
    "Constant rate": PoissonEstimator(),
    "Hawkes, one decay": HawkesExpEstimator(),
    "Hawkes, power law": HawkesExpEstimator("power-law"),
}
_, axes = plt.subplots(1, 3, figsize=(11, 3.8), sharey=True, layout="constrained")
for ax, (name, model) in zip(axes, models.items(), strict=True):
    ResidualDisplay.from_estimator(model.fit(train), test, ax=ax)
    ax.set_title(f"{name}\n{ax.get_title()}", fontsize="medium")
plt.show()

# %%
# Quakes come in bursts and lulls, which a constant rate cannot follow. The distance shrinks as the
# kernel gets more realistic. With thousands of events the test notices even a small misfit, so
# compare distances rather than p-values.
