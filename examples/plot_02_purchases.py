"""
How much will each customer buy next quarter?
=============================================

CDNOW's customers (Fader and Hardie, 2001) first bought early in 1997, and about half never came
back. We take a quarter of them, stand at the end of September, and forecast each one's purchase
days in the next 91 days.
"""

import matplotlib.pyplot as plt
import pandas as pd

from sktpp import GapMixtureEstimator, PoissonEstimator, make_x, make_xy
from sktpp.datasets import fetch_cdnow

data, today = fetch_cdnow(), "1997-09-30"
log = data.records.query("customer_id % 4 == 0").drop_duplicates(["customer_id", "date"])

# %%
# ``end`` hides the future, and gives each customer a last row for the silence since their last
# purchase. Without those silences, every customer would look loyal.

X, y = make_xy(log, **data.columns, end=today)
live = make_x(log, **data.columns, as_of=today)
_, truth = make_xy(log, **data.columns, end="1998-06-30", target="count", cutoffs=today, horizon=91)

counts = pd.DataFrame(
    {
        "what happened": truth[0],
        "one rate for all": PoissonEstimator().fit(X, y).forecast(live, 91)["total"],
        "gap mixture": GapMixtureEstimator(random_state=0).fit(X, y).forecast(live, 91)["total"],
    }
)
errors = counts.sub(counts["what happened"], axis=0)
pd.DataFrame({"total": counts.sum(), "RMSE per customer": (errors**2).mean() ** 0.5}).round(2)

# %%
# The model tells the regulars from those who have left.

earlier = log[log["date"] <= today].groupby("customer_id").size().clip(upper=8)
counts.groupby(live["sequence"].map(earlier)).mean().plot(
    marker="o", xlabel="purchases so far (8 or more last)", ylabel="purchases in the next 91 days"
)
plt.show()
