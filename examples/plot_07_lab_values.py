"""
What will this patient's next lab values be?
============================================

312 patients with primary biliary cirrhosis (Murtaugh et al., 1994) came back at uneven times, from
once to 16 times, and not every test was run at every visit. One model learns from all of them.
"""

import matplotlib.pyplot as plt
import pandas as pd

from sktpp import AttentionLSTMRegressor, LastValueRegressor, make_xy, metrics
from sktpp.datasets import fetch_pbc

data = fetch_pbc()
X, y = make_xy(data.records, **data.columns, static=["age", "sex", "drug"])
test, plain = X["sequence"] % 5 == 0, X.drop(columns=["age", "sex", "drug"])

model = AttentionLSTMRegressor(quantiles=[0.1, 0.9], random_state=0).fit(X[~test], y[~test])
baseline = LastValueRegressor().fit(plain[~test], y[~test])
guesses = {"last value": baseline.predict(plain[test]), "attention-LSTM": model.predict(X[test])}
print(f"{metrics.coverage(model, X[test]):.0%} of new patients' values are in the 80% intervals.")

# %%
# The mean absolute error of each test, on patients that the model has not seen:

pd.DataFrame({name: (guess - y[test]).abs().mean() for name, guess in guesses.items()}).round(2)

# %%
# Each visit of one such patient, predicted from the visits before it:

rows = X[X["sequence"] == X.loc[test, "sequence"].mode()[0]]
years, interval = rows["cutoff"] + rows["horizon"], model.predict_quantiles(rows)
_, axes = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
for ax, column in zip(axes, ["albumin", "platelets"], strict=True):
    ax.fill_between(years, interval[0.1][column], interval[0.9][column], alpha=0.25)
    ax.plot(years, guesses["attention-LSTM"].loc[rows.index, column], label="attention-LSTM")
    ax.plot(years, guesses["last value"].loc[rows.index, column], "--", label="last value")
    ax.plot(years, y.loc[rows.index, column], "k.", label="measured")
    ax.set(xlabel="years in the trial", ylabel=column)
axes[0].legend()
plt.show()
