"""
Which settings suit my log?
===========================

A stock ``GridSearchCV`` searches any sktpp model. Here it asks how long a step in a sepsis
patient's care (Mannhardt, 2016) goes on prompting others, with whole patients held out.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, cross_val_score

from sktpp import HawkesExpEstimator, PoissonEstimator, SequenceKFold, make_xy, metrics, unwrap
from sktpp.datasets import fetch_sepsis

data = fetch_sepsis()
# Many steps were recorded to the minute, so we put all on that clock.
X, y = make_xy(data.records, **data.columns, terminal=True, unit="1h", resolution="1min")

options = {"cv": SequenceKFold(3), "scoring": metrics.scorer("log_likelihood")}
grid = {"decay": np.geomspace(0.01, 100, 9), "l1": [0, 1000]}
search = GridSearchCV(HawkesExpEstimator(), grid, **options).fit(X, y)
print(search.best_params_)

# %%
# One time scale beats a constant rate, and a mix of time scales beats any one.

results = pd.DataFrame(search.cv_results_)
ax = results.pivot(index="param_decay", columns="param_l1", values="mean_test_score").plot(
    marker="o", logx=True, xlabel="decay per hour", ylabel="held-out log-likelihood per event"
)
rivals = {"constant rate": PoissonEstimator(), "power law": HawkesExpEstimator("power-law")}
for style, rival in zip([":", "--"], rivals.values(), strict=True):
    ax.axhline(cross_val_score(rival, X, y, **options).mean(), color="black", linestyle=style)
ax.legend(["l1=0", "l1=1000", *rivals])
plt.show()

# %%
# A search forwards only scikit-learn's methods. ``unwrap`` reaches all the others.

unwrap(search).predict_time(X[:3], quantile=0.5)
