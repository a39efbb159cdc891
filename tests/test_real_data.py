"""The real logs, read as a user would read them."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest

from sktpp import (
    AttentionLSTMRegressor,
    GapMixtureEstimator,
    HawkesExpEstimator,
    LastValueRegressor,
    MarkovRenewalEstimator,
    PoissonEstimator,
    THPEstimator,
    datasets,
    make_xy,
    metrics,
)
from sktpp.datasets.fetchers import SOURCES


def test_helpdesk(data_dir):
    log = pd.read_csv(data_dir / "helpdesk.csv")
    X, y = make_xy(log, sequence="CaseID", time="CompleteTimestamp", event="ActivityID", end="last")
    test = X["sequence"] % 4 == 0
    models = [
        PoissonEstimator(),
        THPEstimator(random_state=0),
        HawkesExpEstimator(),
        MarkovRenewalEstimator(),
        GapMixtureEstimator(random_state=0),
    ]
    scores = [model.fit(X[~test], y[~test]).score(X[test], y[test]) for model in models]
    assert (np.argmin(scores), np.argmax(scores)) == (0, 4)
    assert models[-1].resolution_ * 86400 == pytest.approx(1)
    errors = [metrics.time_rmse(model, X[test]) for model in models]
    assert max(errors[1], *errors[3:]) < errors[0]


def test_sepsis_has_a_case_named_na(data_dir):
    columns = {"sequence": "case:concept:name", "time": "time:timestamp", "event": "concept:name"}
    with pytest.raises(ValueError, match="keep_default_na=False"):
        make_xy(pd.read_csv(data_dir / "sepsis.csv"), **columns, end="last")
    X, y = make_xy(
        pd.read_csv(data_dir / "sepsis.csv", keep_default_na=False), **columns, end="last"
    )
    assert len(X) == 15_214 - 1050
    assert str(HawkesExpEstimator().fit(X, y).predict_time(X[:9]).dt.tz) == "UTC"


def test_cdnow_counts_its_silences(data_dir):
    log, columns = (
        pd.read_csv(data_dir / "CDNOW_master.txt", sep=r"\s+"),
        {"sequence": "customer_id", "time": "date"},
    )
    with pytest.raises(ValueError, match="look like dates"):
        make_xy(log, **columns, end="last")
    log = log.assign(date=pd.to_datetime(log["date"].astype(str), format="%Y%m%d")).drop_duplicates(
        list(columns.values())
    )
    _, counts = make_xy(
        log, **columns, end="1998-06-30", target="count", cutoffs="1997-09-30", horizon="273D"
    )
    assert counts.sum().item() == 19_684


def test_inem(data_dir):
    log = pd.read_csv(data_dir / "inem.csv", sep=";")
    X, y = make_xy(log, time="Periodo", values=log.columns[1:])
    ours, last = (
        metrics.series_mae(model.fit(X[:1300], y[:1300]), X[1300:], y[1300:])
        for model in (AttentionLSTMRegressor(random_state=0), LastValueRegressor())
    )
    assert ours < 0.85 * last


BENCHMARK = {"sequence": "sequence", "time": "time", "event": "type"}
FILES = {
    "mimic2": (2_419, 650),
    "stackoverflow": (327_487, 4_468),
    "taxi": (74_078, 2_000),
    "taobao": (115_397, 2_000),
    "retweet_tideh": (395_087, 100),
    "helpdesk": (13_710, 3_804),
    "sepsis": (15_214, 1_050),
    "cdnow": (69_659, 23_570),
    "san_jacinto": (21_291, 1),
    "inem": (1_676, 1),
    "pbc": (1_945, 312),
    "bike_sharing": (731, 1),
    "co2": (18_304, 1),
}


@pytest.mark.parametrize("name", FILES)
def test_every_file_through_pandas_polars_and_arrow(name, data_dir):
    if name in SOURCES:
        data = getattr(datasets, f"fetch_{name}")()
        log, columns = data.records, data.columns
    else:
        log, columns = pd.read_parquet(data_dir / f"{name}.parquet"), BENCHMARK
    is_series = "values" in columns and "target" not in columns
    n_records, n_sequences = FILES[name]
    scores = []
    for records in (log, polars.from_arrow(pyarrow.table(log)), pyarrow.table(log)):
        X, y = make_xy(records, **columns, end="last")
        assert len(X) == n_records - n_sequences
        model = LastValueRegressor() if is_series else HawkesExpEstimator(1 / 100)
        scores.append(model.fit(X, y).score(X, y))
    assert np.isfinite(scores[0])
    assert scores == pytest.approx(scores[:1] * 3, rel=1e-6)
