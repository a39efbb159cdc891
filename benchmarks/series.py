"""Series regressors with default parameters, beside strong baselines and neuralforecast."""

import logging
import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import mae, read_inem, report, report_speed, run_sections, spread, timed
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktpp import (
    AttentionLSTMRegressor,
    GridResampler,
    HistoryFeaturizer,
    IrregularResampler,
    IsolationForestFilter,
    LastValueRegressor,
    TimeAwareLSTMRegressor,
    make_xy,
    metrics,
)
from sktpp.datasets import fetch_bike_sharing, fetch_co2, fetch_pbc

PUBLISHED = {"normalize": "global", "shortcuts": False, "calendar": False, "loss": "squared_error"}


def data_sets():
    """Yield each set's name, records, columns for make_xy, and season."""
    inem, values = read_inem()
    columns, week = {"time": "Periodo", "values": values}, pd.Timedelta("7D")
    yield "INEM", inem, columns, week
    yield "INEM, 60% of days", inem[np.random.default_rng(0).random(len(inem)) < 0.6], columns, week
    bikes, co2, pbc = fetch_bike_sharing(), fetch_co2(), fetch_pbc()
    yield "bike", bikes.records, {**bikes.columns, "values": ["casual", "registered", "cnt"]}, week
    yield "CO2", co2.records, co2.columns, pd.Timedelta("365D")
    yield "PBC", pbc.records, pbc.columns, None


def split(log, columns):
    """Hold out the last fifth of the rows, or every fifth patient."""
    X, y = make_xy(log, **columns)
    test = X["sequence"] % 5 == 0 if "sequence" in columns else X.index >= len(X) * 4 // 5
    return X[~test], y[~test], X[test], y[test]


def seasonal_last_value(log, columns, season, X):
    """The latest record a whole number of seasons before the target, or else the last."""
    series = log.set_index(columns["time"])[columns["values"]].ffill()
    targets = X["cutoff"] + pd.to_timedelta(X["horizon"], "D")
    found = series.loc[X["cutoff"]].to_numpy()
    for back in (4, 3, 2, 1):
        earlier = series.reindex(targets - back * season).to_numpy()
        usable = ~np.isnan(earlier) & (targets - back * season <= X["cutoff"]).to_numpy()[:, None]
        found = np.where(usable, earlier, found)
    return found


def on_features(model, X, y, X_test, y_test):
    """Fit a column at a time, to the value and to its change; return the lower test error."""
    featurizer = HistoryFeaturizer(14).fit(X)
    train, test = featurizer.transform(X), featurizer.transform(X_test)
    errors = []
    for anchor in (0, 1):
        predicted = {}
        for name, column in y.items():
            known, last = column.notna(), f"{name}_lag_1"
            fit = clone(model).fit(train[known], (column - anchor * train[last])[known])
            predicted[name] = fit.predict(test) + anchor * test[last]
        errors.append(mae(pd.DataFrame(predicted), y_test))
    return min(errors)


def neuralforecast(name, log, columns, y_test):
    """Fit with the defaults and forecast each test day from the days before; return the MAE."""
    from neuralforecast import NeuralForecast, models

    logging.disable(logging.WARNING)
    wide = log.set_index(columns["time"])[columns["values"]].ffill().bfill().rename_axis("ds")
    long = wide.reset_index().melt("ds", var_name="unique_id", value_name="y")
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    model = getattr(models, name)(
        h=1, input_size=32, scaler_type="robust", accelerator="cpu", **quiet
    )
    model.lr_decay_steps = int(model.lr_decay_steps)  # Its "never" is a float, which torch refuses.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = NeuralForecast([model], freq="D").cross_validation(long, n_windows=len(y_test))
    return mae(found.pivot(index="ds", columns="unique_id", values=name)[y_test.columns], y_test)


def errors_over_seeds(model, seeds, X, y, X_test, y_test):
    fits = (clone(model).set_params(random_state=seed).fit(X, y) for seed in range(seeds))
    return [mae(fit.predict(X_test), y_test) for fit in fits]


def accuracy(options):
    """Test MAE of the next record"""
    for title, log, columns, season in data_sets():
        if options.sets != "all" and title not in options.sets.split(";"):
            continue
        parts = X, y, X_test, y_test = split(log, columns)
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 4, 13)))
        boosting = HistGradientBoostingRegressor(loss="absolute_error", random_state=0)
        baselines = {
            "last value": mae(LastValueRegressor().fit(X, y).predict(X_test), y_test),
            "ridge": on_features(ridge, *parts),
            "boosting": on_features(boosting, *parts),
        }
        if season is not None:
            baselines["seasonal"] = mae(seasonal_last_value(log, columns, season, X_test), y_test)
        if title in ("INEM", "bike"):
            for name in ("NHITS", "LSTM"):
                theirs, baselines[name] = timed(
                    partial(neuralforecast, name, log, columns, y_test), most=1
                )
            model = AttentionLSTMRegressor(random_state=0, device="cpu")
            ours, found = timed(lambda: model.fit(*split(log, columns)[:2]).predict(X_test), most=1)  # noqa: B023
            is_fair = mae(found, y_test) <= baselines["LSTM"]
            report_speed(
                f"{title}: fit and predict, neuralforecast LSTM", ours, theirs, 2, "", is_fair
            )
        report(f"{title}: baselines", ", ".join(f"{k} {v:.4g}" for k, v in baselines.items()))

        ours, best = (
            errors_over_seeds(AttentionLSTMRegressor(), options.seeds, *parts),
            min(baselines.values()),
        )
        limit = min(baselines["last value"], 1.03 * best)
        if title.startswith("INEM"):
            limit = min(limit, 0.85 * baselines["last value"], baselines["ridge"])
        text = f"{spread(ours, 4)}, {np.mean(ours) / best:.3f} of the best baseline"
        report(f"{title}: AttentionLSTMRegressor", text, np.mean(ours) <= limit)
        for name, model in {
            "network untrained": AttentionLSTMRegressor(max_epochs=1, learning_rate=1e-12),
            "multihead": AttentionLSTMRegressor(attention="multihead"),
            "as published": AttentionLSTMRegressor(**PUBLISHED),
            "T-LSTM": TimeAwareLSTMRegressor(),
            "ATTAIN": TimeAwareLSTMRegressor(attention=True),
        }.items():
            if title != "CO2" or name in ("as published", "network untrained"):
                report(
                    f"{title}: {name}", spread(errors_over_seeds(model, options.seeds, *parts), 4)
                )
        shares = [
            metrics.coverage(
                AttentionLSTMRegressor(quantiles=[0.1, 0.9], random_state=seed).fit(X, y),
                X_test,
                y_test,
            )
            for seed in range(options.seeds)
        ]
        report(f"{title}: 80% intervals cover", spread(shares), 0.75 <= np.mean(shares) <= 0.85)


def paper(options):
    """The paper's protocol on INEM: outlying days deleted, uneven sampling, then an 80/20 split"""
    log, values = read_inem()
    columns = {"time": "Periodo", "values": values}
    X, _ = make_xy(log, **columns)
    outliers = IsolationForestFilter(0.05, detrend=False, random_state=0).fit(X).outliers(X)
    log = log.drop(outliers["record"].unique())
    thinned = IrregularResampler(0.6, random_state=0).fit_transform(make_xy(log, **columns)[0])
    X, y, X_test, y_test = split(thinned["history"].iloc[-1].to_frame(), columns)
    for attention, published in [("additive", 33.94), ("multihead", 32.10)]:
        for name, params in [("as published", PUBLISHED), ("defaults", {})]:
            fits = (
                AttentionLSTMRegressor(attention=attention, random_state=seed, **params).fit(X, y)
                for seed in range(options.seeds)
            )
            found = pd.DataFrame([metrics.series_errors(fit, X_test, y_test) for fit in fits])
            text = ", ".join(f"{key} {spread(column)}" for key, column in found.items())
            met = None if params else found["mae"].mean() < 0.8 * published
            report(f"{attention}, {name} (paper {published})", text, met)


def spikes(options):
    """2% of training values turned into spikes of ten standard deviations"""
    for title, log, columns, _ in data_sets():
        X, y, X_test, y_test = split(log, columns)
        results = []
        for seed in range(1 if title == "CO2" else options.seeds):
            rng, values = np.random.default_rng(seed), log[columns["values"]]
            hit = rng.random(values.shape) < 0.02
            dirty = log.assign(**(values + hit * 10 * values.std().to_numpy()))
            model = AttentionLSTMRegressor(random_state=seed)
            filtered = make_pipeline(IsolationForestFilter(random_state=seed), model)
            tables = [(X, y), split(dirty, columns)[:2], split(dirty, columns)[:2]]
            results.append(
                [
                    mae(each.fit(*table).predict(X_test), y_test)
                    for each, table in zip([filtered, filtered, model], tables, strict=True)
                ]
            )
        clean, spiked, unfiltered = np.mean(results, axis=0)
        report(
            title,
            f"clean {clean:.4g}, spiked {spiked:.4g}, without the filter {unfiltered:.4g}",
            spiked <= 1.05 * clean,
        )


def transformers(_):
    """fit_transform on 100,000 and 1,000,000 records of three columns"""
    for length in (None, 10):
        tables = []
        for size in (1000, 100_000, 1_000_000):
            rng = np.random.default_rng(0)
            log = pd.DataFrame(rng.normal(size=(size, 3)), columns=list("abc"))
            log = log.assign(
                t=rng.exponential(size=size).cumsum(), s=np.arange(size) // (length or size)
            )
            tables.append(make_xy(log, sequence="s", time="t", values=list("abc"))[0])
        for step in (
            IsolationForestFilter(),
            IrregularResampler(),
            GridResampler(),
            HistoryFeaturizer(),
        ):
            _, small, large = (timed(partial(step.fit_transform, X))[0] for X in tables)
            label = f"{type(step).__name__}, {'short sequences' if length else 'one sequence'}"
            report(label, f"{small:.3f} s, {large:.3f} s, {large / small:.1f}x", large < 15 * small)


if __name__ == "__main__":
    run_sections(__doc__, [accuracy, paper, spikes, transformers], seeds=3, sets="all")
