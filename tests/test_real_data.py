"""The real logs, read as a user would read them."""

import numpy as np
import pandas as pd
import pytest

from sktpp import (
    AttentionLSTMRegressor,
    GapMixtureEstimator,
    HawkesExpEstimator,
    LastValueRegressor,
    MarkovRenewalEstimator,
    PoissonEstimator,
    THPEstimator,
    make_xy,
    metrics,
)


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
