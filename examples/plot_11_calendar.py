"""
When is the office open, and what does a holiday change?
========================================================

The helpdesk of a software company (Verenich, 2016) works in office hours. A model on the calendar
finds them, expects nothing while the office is shut, and can be told of a holiday.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sktpp import MarkovRenewalEstimator, make_x, make_xy
from sktpp.datasets import fetch_helpdesk
from sktpp.plot import CalendarDisplay

data = fetch_helpdesk()
X, y = make_xy(data.records, **data.columns, terminal=True)
test = X["sequence"] % 5 == 0

plain = MarkovRenewalEstimator().fit(X[~test], y[~test])
model = MarkovRenewalEstimator(calendar=True).fit(X[~test], y[~test])
print(f"Log-likelihood per event: {model.score(X[test]):.2f}, against {plain.score(X[test]):.2f}")

# %%
# The log's clock is not the office's, so the working day runs from the afternoon until past
# midnight. Hawkes and neural models learn such a calendar by default.

CalendarDisplay.from_estimator(model, X[~test])
plt.show()

# %%
# Take a ticket that was last touched on a Friday. It stays silent through the weekend and, if we
# declare Monday a holiday, for a day longer.

case, time = data.columns["sequence"], data.columns["time"]
first = data.records.drop_duplicates(case)
ticket = first[first[time].dt.day_name() == "Friday"][:1]
monday = ticket[time].iloc[0].normalize() + pd.Timedelta(days=3, hours=12)
holiday = pd.DataFrame({"start": [monday], "end": [monday + pd.Timedelta(days=1)]})

waits = np.linspace(0, 8, 400)
curves = {
    "no calendar": plain.survival(make_x(ticket, **data.columns), waits)[0],
    "calendar": model.survival(make_x(ticket, **data.columns), waits)[0],
    "with a holiday": model.survival(make_x(ticket, **data.columns, pauses=holiday), waits)[0],
}
pd.DataFrame(curves, waits).plot(xlabel="days after Friday's record", ylabel="chance of silence")
plt.show()
