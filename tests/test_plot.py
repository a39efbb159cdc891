import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

from sktpp import (
    AttentionLSTMRegressor,
    HawkesExpEstimator,
    HawkesGaussianEstimator,
    IsolationForestFilter,
    VNTPPEstimator,
    make_x,
    make_xy,
    plot,
)
from tests.calendar.logs import office, poisson_log
from tests.support import event_log, quick, series_log

matplotlib.use("agg")
NAMES = {"a": r"$\undefined$", "b": "_b", "c": "<b>5$ & 6$</b>"}
COLUMNS = {"sequence": "case", "time": "when", "event": "what"}
LOG = event_log().replace({"what": NAMES})
LOG["when"] = LOG["when"].dt.tz_localize("Asia/Tokyo")
X, y = make_xy(LOG, **COLUMNS, end=LOG["when"].max())


@pytest.fixture(scope="module")
def hawkes():
    return make_pipeline(IsolationForestFilter(), HawkesExpEstimator()).fit(X, y)


@pytest.fixture(scope="module")
def vntpp():
    return quick(VNTPPEstimator).fit(X, y)


def drawn(display):
    """Render a display, and return all its text as it appears."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        display.figure_.savefig(picture := io.StringIO(), format="svg")
    pyplot.close(display.figure_)
    return picture.getvalue().replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def test_type_names_stay_text(hawkes, vntpp):
    for display in [
        plot.EventRasterDisplay.from_estimator(hawkes, X),
        plot.EventRasterDisplay.from_table(X[X["sequence"] == 1]),
        plot.IntensityDisplay.from_estimator(vntpp, X),
        plot.AdjacencyDisplay.from_estimator(hawkes),
        plot.KernelDisplay.from_estimator(hawkes, n_links=9),
        plot.KernelDisplay.from_estimator(HawkesGaussianEstimator().fit(X), n_links=9),
        plot.LatentSpaceDisplay.from_estimator(vntpp, X),
    ]:
        text = drawn(display)
        assert all(name in text for name in NAMES.values())


def test_the_intensity_is_the_models_on_the_users_dates(hawkes):
    display = plot.IntensityDisplay.from_estimator(hawkes, X, sequence=3)
    moment = display.data.index[100]
    live = make_x(LOG[LOG["case"] == 3], **COLUMNS, as_of=moment)
    assert_allclose(display.data.iloc[100], hawkes[-1].intensity(live, 0).ravel())
    assert "Mar" in drawn(display)


def test_survival_forecast_and_residuals(hawkes):
    live, (_, ax) = make_x(LOG, **COLUMNS)[:3], pyplot.subplots()
    curves = plot.SurvivalDisplay.from_estimator(hawkes, live, horizon="2D", ax=ax)
    assert_allclose([line.get_ydata()[-1] for line in ax.lines], hawkes[-1].survival(live, 2)[:, 0])
    assert "(days)" in drawn(curves)

    fan = plot.ForecastDisplay.from_estimator(hawkes, live[:1], 5)
    known = np.sum(LOG["case"] == 0)
    assert fan.data["seen"].max() == fan.data[0.5].min() == known
    expected = hawkes[-1].forecast(live[:1], 5)["total"].item()
    assert fan.data[0.25].iloc[-1] < known + expected < fan.data[0.75].iloc[-1]
    assert "median" in drawn(fan)
    date = live["cutoff"][0] + pd.Timedelta(days=5)
    assert plot.ForecastDisplay.from_estimator(hawkes, live[:1], date).data.equals(fan.data)

    residuals = plot.ResidualDisplay.from_estimator(hawkes, X)
    assert len(residuals.data) == y.count()
    assert "Kolmogorov" in drawn(residuals)


def test_series_displays():
    log = series_log(1, 120)
    log.loc[70, "v"] = 9999
    table, values = make_xy(log, time="when", values=["u", "v"])
    model = make_pipeline(IsolationForestFilter(), quick(AttentionLSTMRegressor)).fit(table, values)
    outliers = plot.OutlierDisplay.from_estimator(model, table)
    assert outliers.data.index[outliers.data["removed"]].tolist() == [70]
    assert "removed (1)" in drawn(outliers)
    attention = plot.AttentionDisplay.from_estimator(model, table[-1:])
    assert attention.data["time"].equals(pd.Series(log["when"][-7:-1].array))
    assert "attention weight" in drawn(attention)
    curve = plot.TrainingCurveDisplay.from_estimator(model)
    assert curve.data["validation"].tolist() == model[-1].history_[:, "valid_loss"]
    assert "epoch" in drawn(curve)


def test_outliers_are_found_in_a_nested_pipeline():
    log = series_log(1, 120)
    log.loc[70, "v"] = 9999
    table, values = make_xy(log, time="when", values=["u", "v"])
    cleaning = make_pipeline("passthrough", IsolationForestFilter())
    model = make_pipeline(cleaning, quick(AttentionLSTMRegressor)).fit(table, values)
    outliers = plot.OutlierDisplay.from_estimator(model, table)
    assert outliers.data.index[outliers.data["removed"]].tolist() == [70]
    assert "removed (1)" in drawn(outliers)


def test_the_calendar_is_shown_beside_the_counts():
    log = poisson_log({"work": office}, 20, 56, zone="Asia/Tokyo")
    table, _ = make_xy(log, **COLUMNS, start=log["when"].min())
    model = make_pipeline(IsolationForestFilter(), HawkesExpEstimator()).fit(table)
    display = plot.CalendarDisplay.from_estimator(model, table)
    times = log["when"].dt
    assert_allclose(display.counts.iloc[:5, 9:17], pd.crosstab(times.day_of_week, times.hour))
    assert display.year["events"][1, 16] == np.sum((times.month == 1) & (times.day >= 16))
    shown = display.ax_.images[0].get_array()
    assert_allclose(shown > 1, office((np.arange(672) + 0.5) / 96).reshape(7, -1))
    assert all(word in drawn(display) for word in ("Sun", "events seen"))
    assert "events seen" not in drawn(plot.CalendarDisplay.from_estimator(model))
