"""Store a small model of each family: ``python -m tests.stored.write tests/stored/format-N``.

Run it once per format, with the oldest dependencies, whose pickles the newer ones open too.
"""

import sys
from pathlib import Path

import joblib
from sklearn.pipeline import make_pipeline

import sktpp
from tests.support import answers, event_log, quick, series_log, table_for


def cases():
    """Yield each file's name, its model and a table with marks, a covariate and a finish."""
    log = event_log().assign(size=lambda log: log.index % 3, plan=lambda log: log["case"] % 2 == 0)
    log["plan"] = log["plan"].map({True: "gold", False: "free"})
    for name in (
        "MarkovRenewal",
        "HawkesExp",
        "HawkesGaussian",
        "GapMixture",
        "THP",
        "SAHP",
        "VNTPP",
    ):
        model = quick(getattr(sktpp, f"{name}Estimator"))
        options = {} if name == "MarkovRenewal" else {"static": "plan"}
        yield name, model, *table_for(model, log, values="size", terminal=True, **options)
    model = sktpp.NextEventClassifier(sktpp.PoissonEstimator())
    yield "Poisson", model, *table_for(model)
    for name, steps in {
        "AttentionLSTM": [sktpp.IsolationForestFilter, sktpp.IrregularResampler],
        "TimeAwareLSTM": [sktpp.GridResampler],
        "LastValue": [],
    }.items():
        model = make_pipeline(*map(quick, [*steps, getattr(sktpp, f"{name}Regressor")]))
        yield name, model, *table_for(model[-1], series_log(2))
    model = sktpp.HistoryFeaturizer(2)
    yield "HistoryFeaturizer", model, *table_for(model, series_log(2))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    for name, model, X, y in cases():
        stored = model.fit(X, y), X[:12], answers(model, X[:12])
        joblib.dump(stored, folder / f"{name}.joblib", compress=("xz", 9))
