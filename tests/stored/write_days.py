"""Store models and tables on a clock of days: ``python -m tests.stored.write_days <file>``.

Formats 0 and 1 did not say which rows know their tick, or where a clock's steps lie. The file
holds no frame and no text, so that any version of pandas opens it.
"""

import sys

import joblib
import numpy as np
import pandas as pd

import sktpp
from tests.support import quick

COLUMNS = {"sequence": "case", "time": "day", "event": "kind", "terminal": [2]}


def tables():
    """Return a table of events, one of counts and a live one. Half of the cases finish."""
    rng, cases = np.random.default_rng(0), np.repeat(range(30), 8)
    days = (rng.geometric(0.4, (30, 8)) - 1).cumsum(axis=1).ravel()
    log = pd.DataFrame({"case": cases, "day": days, "kind": rng.integers(2, size=len(cases))})
    log.loc[7::16, "kind"] = 2
    return [
        sktpp.make_xy(log, **COLUMNS, start=0, end=15, cutoffs=[6.5])[0],
        sktpp.make_xy(log, **COLUMNS, end=15, target="count", cutoffs=[6], horizon=5)[0],
        sktpp.make_x(log, **COLUMNS, as_of=9.5),
    ]


if __name__ == "__main__":
    events, *_ = all_tables = tables()
    classes = (sktpp.PoissonEstimator, sktpp.MarkovRenewalEstimator, sktpp.GapMixtureEstimator)
    models = [quick(cls).fit(events) for cls in classes]
    scores = [model.score_samples(events[events["cutoff"] > 0]) for model in models]
    histories = [X["history"].array for X in all_tables]
    joblib.dump((models, scores, histories), sys.argv[1], compress=("xz", 9))
