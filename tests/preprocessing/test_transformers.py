import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

from sktpp import (
    GridResampler,
    HistoryFeaturizer,
    IrregularResampler,
    LastValueRegressor,
    PoissonEstimator,
    make_x,
    make_xy,
)
from tests.support import series_log, table_for


def test_thinning_keeps_its_share_and_the_latest_record():
    X, y = make_xy(pd.DataFrame({"t": range(2000), "u": np.arange(2000.0)}), time="t", values="u")
    step = IrregularResampler(0.6)
    thinned = step.fit_transform(X)
    early, late = (thinned["history"][row].to_frame() for row in (1000, 1998))
    assert len(late) == pytest.approx(1200, abs=90)
    assert early.index.tolist() == [*late.index[late.index < 1000], 1000]
    assert step.transform(X)["history"][1998].to_frame().equals(late)
    assert LastValueRegressor().fit(thinned, y).predict(thinned)["u"].tolist() == list(range(1999))


@pytest.mark.parametrize("step", [IrregularResampler(), GridResampler()])
def test_event_tables_are_refused_with_the_reason(step):
    with pytest.raises(ValueError, match="event table.*biases"):
        step.fit(table_for(PoissonEstimator())[0])


@pytest.mark.parametrize(
    ("aggregate", "expected"),
    [("mean", [2, 5, np.nan, 9]), ("sum", [4, 5, np.nan, 9]), ("last", [3, 5, np.nan, 9])],
)
def test_irregular_samples_onto_a_grid(aggregate, expected):
    X = make_x(
        pd.DataFrame({"t": [0, 1, 7, 16], "u": [1, 3, 5, 9]}), time="t", values="u", horizon=1
    )
    frame = GridResampler(5, aggregate=aggregate).fit_transform(X)["history"][0].to_frame()
    assert_allclose(frame.to_numpy().T, [[0, 5, 10, 15], expected])


@pytest.mark.parametrize("keep", [1, 0.6])
def test_every_rows_grid_is_pandas_resampling_of_its_history(keep):
    X, y = table_for(LastValueRegressor(), series_log(2, 25))
    X = IrregularResampler(keep, random_state=0).fit_transform(X)
    grid = GridResampler("60h", origin="2024-01-01 03:00").fit_transform(X)
    for before, after in zip(X["history"], grid["history"], strict=True):
        expected = before.to_frame().resample("60h", on="when", origin="2024-01-01 03:00").mean()
        found = after.to_frame().set_index("when")
        assert found.index.tolist() == expected.index.tolist()
        assert_allclose(found, expected)
    assert make_pipeline(GridResampler(4), LastValueRegressor()).fit(X, y)[
        -1
    ].sources_.tolist() == [0, 1]


def test_a_grid_too_fine_is_refused():
    with pytest.raises(ValueError, match="GB.*longer step"):
        GridResampler("1ms").fit_transform(table_for(LastValueRegressor())[0])


def test_event_features_by_hand():
    log = pd.DataFrame(
        {
            "t": pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-04"]),
            "k": list("aba"),
            "m": [4, 1, np.nan],
        }
    )
    X = make_x(log.assign(z="x"), time="t", event="k", values="m", static="z", as_of="2024-01-05")
    found = HistoryFeaturizer(2, half_lives=["1D"]).fit_transform(X).iloc[0]
    expected = {
        "n_records": 3, "time_since_last": 1, "time_since_first": 4, "gap_lag_1": 2, "gap_lag_2": 1,
        "type=a_lag_1": 1, "type=b_lag_1": 0, "type=b_lag_2": 1, "m_lag_1": 1, "m_mean_1": 2,
        "type=a_count_1": 1 / 16 + 1 / 2, "type=b_count_1": 1 / 8, "friday": 1, "monday": 0,
        "z=x": 1,
    }  # fmt: skip
    assert found[list(expected)].to_dict() == pytest.approx(expected)


def test_series_features_follow_each_rows_own_history():
    X, _ = table_for(LastValueRegressor(), horizon=[1, 5])
    X = IrregularResampler(0.5, random_state=0).fit_transform(X).sample(40, random_state=0)
    features = HistoryFeaturizer(3, half_lives=[2]).fit_transform(X)
    for cell, (_, found) in zip(X["history"], features.iterrows(), strict=True):
        frame = cell.to_frame()
        mean = frame["u"].ewm(halflife="2D", times=frame["when"]).mean().iloc[-1]
        expected = [len(frame), frame["u"].iloc[-3:].iloc[0], mean]
        assert_allclose(found[["n_records", "u_lag_3", "u_mean_1"]], expected)
    targets = X["cutoff"] + pd.to_timedelta(X["horizon"], "D")
    assert features["sunday"].tolist() == (targets.dt.day_of_week == 6).tolist()
