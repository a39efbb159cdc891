"""
What has VNTPP learned?
=======================

VNTPP sums up a history in a Gaussian latent, from which it sets each type's rate. On simulated data
we know the true rates, so we can see how close it comes.
"""

import matplotlib.pyplot as plt
import pandas as pd

from sktpp import PoissonEstimator, VNTPPEstimator, make_xy, metrics
from sktpp.datasets import make_synthetic
from sktpp.plot import IntensityDisplay, LatentSpaceDisplay

data = make_synthetic(1, n_sequences=300, random_state=0)
X, y = make_xy(data.records, sequence="sequence", time="time", event="event", start=0, end=data.end)
test = X["sequence"] < 50

models = {
    "constant rate": PoissonEstimator(),
    "VNTPP": VNTPPEstimator(max_epochs=15, random_state=0),
}
for model in models.values():
    model.fit(X[~test], y[~test])
errors = {
    name: metrics.intensity_rmse(models[name], X[test], truth=data.process) for name in models
}
pd.Series(errors, name="RMSE of the rates").round(3)

# %%
# The band is three standard deviations of the rate over draws of the latent.

_, axes = plt.subplots(2, figsize=(8, 5), sharex=True, sharey=True, layout="constrained")
for ax, name, model in zip(axes, ["Truth", "VNTPP"], [data.process, models["VNTPP"]], strict=True):
    IntensityDisplay.from_estimator(model, X[:20], ax=ax).ax_.set_title(name)
plt.show()

# %%
# Each history is a point in the latent space, coloured here by what came next. The colours mix,
# because in this process the next type is largely chance.

LatentSpaceDisplay.from_estimator(models["VNTPP"], X[test])
plt.show()
