"""Measures of a fitted model on a table, which are right under censoring.

Each takes ``(model, X, y=None)``, where `model` may be a pipeline or a search, and `scorer` turns
it into one for `GridSearchCV`. Measures of the next type use the rows that end in an event.
Measures of time weight those rows by the inverse chance of escaping censoring for that long, as
Kaplan and Meier estimate it, so that long waits are not under-counted. On a table with
``target="remaining"`` they measure the time to the finish.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import metrics

from sktpp.base import unwrap
from sktpp.base.estimator import require_outcomes
from sktpp.base.faces import share_correct
from sktpp.base.outcomes import as_series
from sktpp.history.rows import Rows
from sktpp.history.runs import Array
from sktpp.history.table import read_rows
from sktpp.history.targets import count_events, durations, make_target
from sktpp.parameters import COUNT, PROBABILITY, Seed, one_of


def log_likelihood(
    model: Any,
    X: pd.DataFrame,
    y: Any = None,
    *,
    part: Literal["both", "time", "type"] = "both",
    resolution: Any = None,
) -> float:
    """Return the log-likelihood per event, or its `part` for the times or the types given them.

    `resolution` is as in `score_samples`.
    """
    one_of("both", "time", "type").check("part", part)
    process, X = unwrap(model).process_and_table(X)
    total = 0.0 if part == "time" else process.score_samples(X, y, resolution=resolution).sum()
    if part != "both":
        times = process._score_rows(X, None, resolution, is_typed=False).sum()
        total = times if part == "time" else total - times
    return float(total / max(count_events(read_rows(X)).sum(), 1))


def _answered(X: pd.DataFrame) -> Rows:
    rows = read_rows(X)
    require_outcomes(rows, "score")
    return rows


def _next_types(X: pd.DataFrame, y: Any) -> tuple[pd.DataFrame, Array]:
    """Return the rows that end in an event, and its class."""
    rows = _answered(X)
    if rows.store.schema.target in ("count", "values"):
        raise ValueError("This measures the next type. Build the table with target='event'.")
    is_given = y is not None and rows.store.schema.target == "event"
    y = as_series(y, len(rows)) if is_given else make_target(rows, "event")
    return X[y.notna().to_numpy()], np.asarray(y.dropna())


def accuracy(model: Any, X: pd.DataFrame, y: Any = None) -> float:
    """Return the share of next types predicted correctly."""
    X, y = _next_types(X, y)
    return share_correct(y, unwrap(model).predict(X))


def macro_f1(model: Any, X: pd.DataFrame, y: Any = None) -> float:
    """Return the mean of the types' F1 scores."""
    X, y = _next_types(X, y)
    return float(metrics.f1_score(y, unwrap(model).predict(X), average="macro", zero_division=0))


def top_k_accuracy(model: Any, X: pd.DataFrame, y: Any = None, *, k: int = 3) -> float:
    """Return the share of next types among the `k` likeliest. An unseen type is a miss."""
    COUNT.check("k", k)
    (X, y), model = _next_types(X, y), unwrap(model)
    likeliest = np.argsort(-model.predict_proba(X), axis=1, kind="stable")[:, :k]
    return float((model.classes_[likeliest] == y[:, None]).any(axis=1).mean())


def type_diversity(model: Any, X: pd.DataFrame, y: Any = None) -> int:
    """Return how many types are predicted correctly at least once, as the VNTPP paper counts."""
    X, y = _next_types(X, y)
    return len(set(y[unwrap(model).predict(X) == y]))


def _times(model: Any, X: pd.DataFrame, levels: list[float] | None) -> tuple[Array, Array, Array]:
    """Return the observed durations, their weights, and the predicted mean or quantiles."""
    rows = _answered(X)
    lengths, is_seen = durations(rows)
    if not is_seen.any():
        raise ValueError("Every row is censored, so there is no time to score. Pass more rows.")
    # An event at the very moment of censoring is seen, so it counts as just before.
    lengths_before = np.where(is_seen, np.nextafter(lengths, -np.inf), lengths)
    watched = stats.ecdf(stats.CensoredData.right_censored(lengths_before, is_seen)).sf
    weights = 1 / watched.evaluate(lengths_before[is_seen])
    process, X = unwrap(model).process_and_table(X[is_seen])
    if rows.store.schema.target == "remaining":
        predicted = np.reshape(process.predict_remaining(X, levels), (len(X), -1))
    else:
        wanted: list[Any] = levels or [None]
        predicted = np.column_stack([process._predict_wait(X, each) for each in wanted])
    return lengths[is_seen], weights, predicted


def time_rmse(model: Any, X: pd.DataFrame, y: Any = None) -> float:
    """Return the root mean squared error of the mean wait, in the table's unit."""
    truth, weights, predicted = _times(model, X, None)
    return float(np.average((predicted[:, 0] - truth) ** 2, weights=weights) ** 0.5)


def time_mae(model: Any, X: pd.DataFrame, y: Any = None) -> float:
    """Return the mean absolute error of the median wait, which is the best guess for it."""
    truth, weights, predicted = _times(model, X, [0.5])
    return float(np.average(abs(predicted[:, 0] - truth), weights=weights))


def _quantiles(model: Any, X: pd.DataFrame, y: Any, levels: list[float]) -> tuple[Array, ...]:
    """Return the known outcomes of any kind of table, their weights and their quantiles."""
    rows = read_rows(X)
    if rows.store.schema.target == "count":
        truth = make_target(rows).sum(axis=1, skipna=False).to_numpy(np.float64)
        found = unwrap(model).forecast(X, quantiles=levels, n_samples=500)
        predicted = found.xs("total", axis=1, level=1).to_numpy()
    elif rows.store.is_series:
        found = unwrap(model).predict_quantiles(X)
        if not set(levels) <= set(unwrap(model).quantiles_):
            raise ValueError(f"The model lacks the quantiles {levels}. Refit it with those.")
        truth = _series_truth(found[levels[0]], X, y).ravel()
        predicted = np.column_stack([np.ravel(found[level]) for level in levels])
    else:
        return _times(model, X, levels)
    known = ~np.isnan(truth)
    return truth[known], np.ones(known.sum()), predicted[known]


def _series_truth(predicted: Any, X: pd.DataFrame, y: Any) -> Array:
    y = make_target(read_rows(X)) if y is None else y
    if isinstance(y, pd.DataFrame) and isinstance(predicted, pd.DataFrame):
        y = y[predicted.columns]
    return np.asarray(y, np.float64).reshape(np.shape(predicted))


def pinball_loss(model: Any, X: pd.DataFrame, y: Any = None, *, quantile: float = 0.5) -> float:
    """Return the pinball loss of a quantile: of the wait, the total count, or a series' values."""
    PROBABILITY.check("quantile", quantile)
    truth, weights, predicted = _quantiles(model, X, y, [quantile])
    return float(metrics.mean_pinball_loss(truth, predicted, sample_weight=weights, alpha=quantile))


def coverage(model: Any, X: pd.DataFrame, y: Any = None, *, level: float = 0.8) -> float:
    """Return the share of outcomes in the central interval of this `level`, its ends included."""
    PROBABILITY.check("level", level)
    levels = [round((1 - level) / 2, 12), round((1 + level) / 2, 12)]
    truth, weights, predicted = _quantiles(model, X, y, levels)
    return float(
        np.average((predicted[:, 0] <= truth) & (truth <= predicted[:, 1]), weights=weights)
    )


def _count_errors(model: Any, X: pd.DataFrame, event: Any) -> Array:
    rows = _answered(X)
    if rows.store.schema.target != "count":
        raise ValueError("This measures counts. Build the table with target='count'.")
    counts = make_target(rows)
    truth = counts.sum(axis=1, skipna=False) if event is None else counts[event]
    known = truth.notna().to_numpy()
    predicted = unwrap(model).forecast(X[known])["total" if event is None else event]
    return predicted.to_numpy() - truth[known].to_numpy(np.float64)


def count_rmse(model: Any, X: pd.DataFrame, y: Any = None, *, event: Any = None) -> float:
    """Return the RMSE of the forecast total, or of one type, over windows watched to their end."""
    return float(np.mean(_count_errors(model, X, event) ** 2) ** 0.5)


def count_mae(model: Any, X: pd.DataFrame, y: Any = None, *, event: Any = None) -> float:
    """Return the mean absolute error of the same forecasts."""
    return float(abs(_count_errors(model, X, event)).mean())


def intensity_rmse(model: Any, X: pd.DataFrame, y: Any = None, *, truth: Any) -> float:
    """Return the RMSE of the rates from those of the process `truth`, over all time watched."""
    rows, model, truth = _answered(X), unwrap(model), unwrap(truth)
    lengths = rows.store.clock.between(rows.cutoff, rows.until)
    roots, weights = np.polynomial.legendre.leggauss(8)
    waits = lengths[:, None] * (roots + 1) / 2
    columns = pd.Index(truth.classes_).get_indexer(model.classes_)
    if np.any(columns < 0):
        raise ValueError(f"truth has the classes {truth.classes_}, not all of {model.classes_}.")
    errors = truth.intensity(X, waits)
    errors[..., columns] -= model.intensity(X, waits)
    return float(np.average((errors**2).mean(axis=2) @ weights / 2, weights=lengths) ** 0.5)


def residuals(model: Any, X: pd.DataFrame, y: Any = None, *, random_state: Seed = 0) -> Array:
    """Return the time-rescaled gaps: independent standard exponentials, if the model is true.

    There is one per event, by sequence and time: the rate integrated since the event before. A
    censored wait is added to the next, even of another sequence, which keeps the test exact. On a
    clock that ticks, each event gets a random place in its tick.
    """
    process, X = unwrap(model).process_and_table(X)
    return process._rescaled_gaps(X, random_state)


def residual_test(model: Any, X: pd.DataFrame, y: Any = None) -> Any:
    """Return scipy's Kolmogorov-Smirnov test of the `residuals`; a small `pvalue` rejects."""
    return stats.kstest(residuals(model, X), "expon")


def residual_distance(model: Any, X: pd.DataFrame, y: Any = None) -> float:
    """Return that test's statistic."""
    return float(residual_test(model, X).statistic)


def series_errors(model: Any, X: pd.DataFrame, y: Any = None) -> dict[str, float]:
    """Return the attention-LSTM paper's measures over all known cells: `mae`, `mse`, `rmse`, `r2`.

    `r2` sums squares over the columns, so those of the largest scale decide it.
    """
    predicted = unwrap(model).predict(X)
    truth = _series_truth(predicted, X, y)
    errors = np.asarray(predicted) - truth
    mse, spread = np.nanmean(errors**2), np.nanmean((truth - np.nanmean(truth, axis=0)) ** 2)
    found = {"mae": np.nanmean(abs(errors)), "mse": mse, "rmse": mse**0.5, "r2": 1 - mse / spread}
    return {name: float(value) for name, value in found.items()}


def series_mae(model: Any, X: pd.DataFrame, y: Any = None) -> float:
    """Return a series' mean absolute error over all known cells."""
    return series_errors(model, X, y)["mae"]


_GAINS = (log_likelihood, accuracy, macro_f1, top_k_accuracy, type_diversity, coverage)
_LOSSES = (
    time_rmse,
    time_mae,
    pinball_loss,
    count_rmse,
    count_mae,
    intensity_rmse,
    residual_distance,
    series_mae,
)


@dataclass(frozen=True)
class _Scorer:
    measure: Callable[..., float]
    sign: int
    options: dict[str, Any]

    def __call__(self, estimator: Any, X: pd.DataFrame, y: Any = None) -> float:
        return self.sign * self.measure(estimator, X, y, **self.options)


def scorer(measure: str | Callable[..., float], **options: Any) -> Callable[..., float]:
    """Return one of this module's measures, by name or itself, as a value for `scoring`.

    Errors are negated, since scikit-learn maximises. `options` go to the measure. `coverage` is
    for reporting: the highest is not the best.
    """
    known = {each.__name__: each for each in (*_GAINS, *_LOSSES)}
    name = getattr(measure, "__name__", str(measure))
    one_of(*known).check("measure", name)
    return _Scorer(known[name], 1 if known[name] in _GAINS else -1, options)
