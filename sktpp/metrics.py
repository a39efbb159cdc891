"""Measures of a fitted model on a table, which are right under censoring.

Each takes ``(model, X, y=None)``, where `model` may be a pipeline or a search, and `scorer` turns
it into one for `GridSearchCV`. Those that give one number take a `sample_weight` per row.

Measures of the next type and time follow each wait to its end, past any `cutoffs`, and count it
once. Those of the type use the waits that end in an event. Those of time weight them by the
inverse chance of escaping censoring for that long, as Kaplan and Meier estimate it, so that long
waits are not under-counted. On a table with ``target="remaining"`` they measure the time to the
finish.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import get_config, metrics
from sklearn.utils.metadata_routing import MetadataRequest

from sktpp._utils.arrays import Array, BoolArray, FloatArray, sum_by
from sktpp._utils.messages import preview
from sktpp._utils.parameters import COUNT, PROBABILITY, Seed, one_of
from sktpp._utils.scaling import divide
from sktpp._utils.storage import Stored
from sktpp.base import BasePointProcess
from sktpp.history.checks import read_answered, read_targets, read_weights
from sktpp.history.table import read_rows
from sktpp.history.targets import make_target, scored_durations, whole_waits
from sktpp.meta import unwrap
from sktpp.process.labels import next_classes
from sktpp.process.marks.answers import score_marks
from sktpp.process.scoring import rescaled_gaps, score_per_event, share_correct


def _process(model: Any, X: pd.DataFrame) -> tuple[BasePointProcess, pd.DataFrame]:
    """Return the point process in a model, and `X` as it reaches it."""
    process, X = unwrap(model).process_and_table(X)
    if not isinstance(process, BasePointProcess):
        raise ValueError(
            f"This measures a point process on events, but the model is a "
            f"{type(process).__name__}. For a series use series_errors, series_mae, pinball_loss "
            "or coverage."
        )
    return process, X


def log_likelihood(
    model: Any,
    X: pd.DataFrame,
    y: Any = None,
    *,
    part: Literal["both", "time", "type", "marks"] = "both",
    resolution: Any = None,
    sample_weight: Any = None,
) -> float:
    """Return the log-likelihood per event, or its `part` for the times or the types given them.

    The part "marks" is that of the values and attributes given the types, which "both" leaves out.
    `resolution` is as in `score_samples`.
    """
    one_of("both", "time", "type", "marks").check("part", part)
    process, X = _process(model, X)
    if part == "marks":
        return score_marks(process.process_, X, y, sample_weight)
    score = partial(score_per_event, process.process_, X, y, sample_weight, resolution)
    if part == "type":
        return score() - score(with_types=False)
    return score(with_types=part == "both")


def _next_types(
    model: Any, X: pd.DataFrame, y: Any, sample_weight: Any
) -> tuple[Any, Any, Array, FloatArray]:
    """Return the final estimator, its rows whose wait ends in an event, their class and weight."""
    read_answered(X)
    model = unwrap(model)
    rows, classes = next_classes(X, y, getattr(model, "vocabulary_", None))
    final, table = model.process_and_table(X.iloc[rows])
    return final, table, classes, read_weights(sample_weight, X)[rows]


def accuracy(model: Any, X: pd.DataFrame, y: Any = None, *, sample_weight: Any = None) -> float:
    """Return the share of next types predicted correctly."""
    model, X, y, weights = _next_types(model, X, y, sample_weight)
    return share_correct(y, model.predict(X), weights)


def macro_f1(model: Any, X: pd.DataFrame, y: Any = None, *, sample_weight: Any = None) -> float:
    """Return the mean of the types' F1 scores."""
    model, X, y, weights = _next_types(model, X, y, sample_weight)
    used = weights > 0
    options = {"average": "macro", "zero_division": 0, "sample_weight": weights[used]}
    return float(metrics.f1_score(y[used], model.predict(X)[used], **options))


def top_k_accuracy(
    model: Any, X: pd.DataFrame, y: Any = None, *, k: int = 3, sample_weight: Any = None
) -> float:
    """Return the share of next types among the `k` likeliest. An unseen type is a miss."""
    COUNT.check("k", k)
    model, X, y, weights = _next_types(model, X, y, sample_weight)
    likeliest = np.argsort(-model.predict_proba(X), axis=1, kind="stable")[:, :k]
    return float(np.average((model.classes_[likeliest] == y[:, None]).any(axis=1), weights=weights))


def type_diversity(model: Any, X: pd.DataFrame, y: Any = None, *, sample_weight: Any = None) -> int:
    """Return how many types are predicted correctly at least once, as the VNTPP paper counts."""
    model, X, y, weights = _next_types(model, X, y, sample_weight)
    return len(set(y[(model.predict(X) == y) & (weights > 0)]))


def path_similarity(
    model: Any, X: pd.DataFrame, y: Any = None, *, sample_weight: Any = None
) -> float:
    """Return how like the true remaining types those of `predict_path` are, from 0 to 1.

    That is one less their Damerau-Levenshtein distance over the longer length. It is averaged over
    the waits of the sequences that finished.
    """
    from sktpp.process.paths import compare_paths  # It loads numba.

    rows, kept = whole_waits(read_answered(X))
    known = np.flatnonzero(rows.finishing >= 0)
    if not len(known):
        raise ValueError(
            "No sequence of X finishes, so there is no path to score. Build it with terminal."
        )
    process, table = _process(model, X.iloc[kept[known]])
    names = process.vocabulary_.class_names(rows.store)[rows.store.types]
    bounds = zip(rows.stop[known], rows.finishing[known] + 1, strict=True)
    alike = compare_paths(
        process.predict_path(table).tolist(), [names[low:high] for low, high in bounds]
    )
    return float(np.average(alike, weights=read_weights(sample_weight, X)[kept[known]]))


def _chance_of_being_seen(lengths: FloatArray, seen: BoolArray, weights: FloatArray) -> FloatArray:
    """Return the Kaplan-Meier chance that watching lasts each length. Events win ties."""
    distinct, positions = np.unique(lengths, return_inverse=True)
    lost = sum_by(positions, weights * ~seen)
    at_least = np.cumsum(sum_by(positions, weights)[::-1])[::-1]
    longer = np.append(at_least[1:], 0)
    kept = np.divide(longer, longer + lost, out=np.ones(len(distinct)), where=longer > 0)
    return np.append(1, np.cumprod(kept))[positions]


def _times(
    model: Any, X: pd.DataFrame, levels: list[float] | None, sample_weight: Any
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the observed durations, their weights, and the predicted mean or quantiles."""
    rows = read_answered(X)
    kept, lengths, is_seen = scored_durations(rows)
    weights = read_weights(sample_weight, X)[kept]
    weights = weights / _chance_of_being_seen(lengths, is_seen, weights)
    process, X = _process(model, X.iloc[kept[is_seen]])
    if rows.store.schema.target == "remaining":
        predicted = np.reshape(process.predict_remaining(X, levels), (len(X), -1))
    else:
        wanted: list[Any] = levels or [None]
        predicted = np.column_stack([process.process_.predict_wait(X, each) for each in wanted])
    return lengths[is_seen], weights[is_seen], predicted


def time_rmse(model: Any, X: pd.DataFrame, y: Any = None, *, sample_weight: Any = None) -> float:
    """Return the root mean squared error of the mean wait, in the table's unit."""
    truth, weights, predicted = _times(model, X, None, sample_weight)
    return float(np.average((predicted[:, 0] - truth) ** 2, weights=weights) ** 0.5)


def time_mae(model: Any, X: pd.DataFrame, y: Any = None, *, sample_weight: Any = None) -> float:
    """Return the mean absolute error of the median wait, which is the best guess for it."""
    truth, weights, predicted = _times(model, X, [0.5], sample_weight)
    return float(np.average(abs(predicted[:, 0] - truth), weights=weights))


def _quantiles(
    model: Any, X: pd.DataFrame, y: Any, levels: list[float], sample_weight: Any
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the known outcomes of any kind of table, their weights and their quantiles."""
    store = read_rows(X).store
    if store.schema.target == "count":
        process, X, truth, weights = _whole_periods(model, X, None, sample_weight)
        found = process.forecast(X, quantiles=levels, n_samples=500)  # Tails need many paths.
        return truth, weights, found.xs("total", axis=1, level=1).to_numpy()
    if not store.is_series:
        return _times(model, X, levels, sample_weight)
    model = unwrap(model)
    if not set(levels) <= set(getattr(model, "quantiles_", [])):
        raise ValueError(
            f"The model lacks the quantiles {levels} of a series. Fit a neural regressor with "
            f"quantiles={levels}."
        )
    found = model.predict_quantiles(X)
    truth, weights = _series_truth(found[levels[0]], X, y, sample_weight)
    predicted = np.stack([np.reshape(found[level], truth.shape) for level in levels], axis=-1)
    known = ~np.isnan(truth)
    return truth[known], weights[known], predicted[known]


def _series_truth(
    predicted: Any, X: pd.DataFrame, y: Any, sample_weight: Any
) -> tuple[FloatArray, FloatArray]:
    """Return the true values as a matrix, and each cell's weight, which is 0 if it is missing."""
    y = make_target(read_answered(X)) if y is None else y
    if isinstance(y, pd.DataFrame) and isinstance(predicted, pd.DataFrame):
        y = y[predicted.columns]
    truth = read_targets(y, X)
    if truth.size != np.size(predicted):
        raise ValueError(
            f"The model predicts {np.size(predicted) // len(X)} column(s), but there are "
            f"{truth.shape[1]} to score. Pass the y that it was fitted on."
        )
    return truth, read_weights(sample_weight, X)[:, None] * ~np.isnan(truth)


def pinball_loss(
    model: Any, X: pd.DataFrame, y: Any = None, *, quantile: float = 0.5, sample_weight: Any = None
) -> float:
    """Return the pinball loss of a quantile: of the wait, the total count, or a series' values."""
    PROBABILITY.check("quantile", quantile)
    truth, weights, predicted = _quantiles(model, X, y, [quantile], sample_weight)
    return float(metrics.mean_pinball_loss(truth, predicted, sample_weight=weights, alpha=quantile))


def coverage(
    model: Any, X: pd.DataFrame, y: Any = None, *, level: float = 0.8, sample_weight: Any = None
) -> float:
    """Return the share of outcomes in the central interval of this `level`, its ends included."""
    PROBABILITY.check("level", level)
    # Rounding makes them equal to the quantiles that a user writes, such as 0.1 for level=0.8.
    levels = [round((1 - level) / 2, 12), round((1 + level) / 2, 12)]
    truth, weights, predicted = _quantiles(model, X, y, levels, sample_weight)
    # On a clock that ticks, outcomes often lie on an end, but for the rounding of floats.
    is_inside = np.isclose(truth.clip(*predicted.T), truth, rtol=1e-9, atol=0)
    return float(np.average(is_inside, weights=weights))


def _whole_periods(
    model: Any, X: pd.DataFrame, event: Any, sample_weight: Any
) -> tuple[BasePointProcess, pd.DataFrame, FloatArray, FloatArray]:
    """Return the process, the rows watched to their period's end, their counts and weights."""
    rows = read_answered(X)
    if rows.store.schema.target != "count":
        raise ValueError(
            f"This measures counts, but X has target={rows.store.schema.target!r}. Build the table "
            "with target='count'."
        )
    counts = make_target(rows)
    if event is not None and event not in counts.columns:
        raise ValueError(f"Got event={event!r}. Choose from {preview(counts.columns, 20)}.")
    truth = counts.sum(axis=1, skipna=False) if event is None else counts[event]
    known = truth.notna().to_numpy()
    if not known.any():
        raise ValueError(
            "Every window reaches past the end of watching, so no count is known. Use earlier "
            "cutoffs or a shorter horizon."
        )
    weights = read_weights(sample_weight, X)[known]
    return *_process(model, X[known]), truth[known].to_numpy(np.float64), weights


def _count_errors(
    model: Any, X: pd.DataFrame, event: Any, sample_weight: Any
) -> tuple[FloatArray, FloatArray]:
    process, X, truth, weights = _whole_periods(model, X, event, sample_weight)
    return process.forecast(X)["total" if event is None else event].to_numpy() - truth, weights


def count_rmse(
    model: Any, X: pd.DataFrame, y: Any = None, *, event: Any = None, sample_weight: Any = None
) -> float:
    """Return the RMSE of the forecast total, or of one type, over periods watched to their end."""
    errors, weights = _count_errors(model, X, event, sample_weight)
    return float(np.average(errors**2, weights=weights) ** 0.5)


def count_mae(
    model: Any, X: pd.DataFrame, y: Any = None, *, event: Any = None, sample_weight: Any = None
) -> float:
    """Return the mean absolute error of the same forecasts."""
    errors, weights = _count_errors(model, X, event, sample_weight)
    return float(np.average(abs(errors), weights=weights))


def intensity_rmse(
    model: Any, X: pd.DataFrame, y: Any = None, *, truth: Any, sample_weight: Any = None
) -> float:
    """Return the RMSE of the rates from those of the process `truth`, over all time watched."""
    rows = read_answered(X)
    model, model_table = _process(model, X)
    truth, truth_table = _process(truth, X)
    if rows.store.schema.target == "count":
        raise ValueError("This needs one wait a row. Build the table with target='event'.")
    lengths = rows.waits
    roots, shares = np.polynomial.legendre.leggauss(8)  # Eight times in each wait, chosen by hand.
    waits = lengths[:, None] * (roots + 1) / 2
    columns = pd.Index(truth.classes_).get_indexer(model.classes_)
    if np.any(columns < 0):
        raise ValueError(f"truth has the classes {truth.classes_}, not all of {model.classes_}.")
    errors = truth.intensity(truth_table, waits)
    errors[..., columns] -= model.intensity(model_table, waits)
    mean_squares = (errors**2).mean(axis=2) @ shares / 2
    weights = lengths * read_weights(sample_weight, X)
    return float(np.average(mean_squares, weights=weights) ** 0.5)


def residuals(model: Any, X: pd.DataFrame, y: Any = None, *, random_state: Seed = 0) -> FloatArray:
    """Return the time-rescaled gaps: independent standard exponentials, if the model is true.

    There is one per event, by sequence and time: the rate integrated since the event before. A
    censored wait is added to the next, even of another sequence, which keeps the test exact. On a
    clock that ticks, each event gets a random place in its tick.
    """
    process, X = _process(model, X)
    return rescaled_gaps(process.process_, X, random_state)[0]


def residual_test(model: Any, X: pd.DataFrame, y: Any = None) -> Any:
    """Return scipy's Kolmogorov-Smirnov test of the `residuals`; a small `pvalue` rejects."""
    return stats.kstest(residuals(model, X), "expon")


def residual_distance(
    model: Any, X: pd.DataFrame, y: Any = None, *, sample_weight: Any = None
) -> float:
    """Return that test's statistic. Each residual has the weight of its event's row."""
    weights = read_weights(sample_weight, X)
    process, X = _process(model, X[weights > 0])
    found, rows = rescaled_gaps(process.process_, X, 0)
    order = np.argsort(found)
    weights = weights[weights > 0][rows[order]]
    expected = stats.expon.cdf(found[order])
    reached = np.append(0, weights.cumsum()) / weights.sum()
    return float(np.max([reached[1:] - expected, expected - reached[:-1]]))


def series_errors(
    model: Any, X: pd.DataFrame, y: Any = None, *, sample_weight: Any = None
) -> dict[str, float]:
    """Return the attention-LSTM paper's measures over all known cells: `mae`, `mse`, `rmse`, `r2`.

    `r2` sums squares over the columns, so those of the largest scale decide it.
    """
    store = read_rows(X).store
    if not store.is_series:
        raise ValueError(
            f"This measures a series, but X has target={store.schema.target!r}. For events use "
            "log_likelihood, accuracy, time_mae or count_mae."
        )
    predicted = unwrap(model).predict(X)
    truth, weights = _series_truth(predicted, X, y, sample_weight)
    truth = np.nan_to_num(truth)
    errors = np.reshape(np.asarray(predicted), truth.shape) - truth
    means = divide((weights * truth).sum(axis=0), weights.sum(axis=0))
    mae = np.average(abs(errors), weights=weights)
    mse = np.average(errors**2, weights=weights)
    r2 = 1 - mse / np.average((truth - means) ** 2, weights=weights)
    return {"mae": float(mae), "mse": float(mse), "rmse": float(mse**0.5), "r2": float(r2)}


def series_mae(model: Any, X: pd.DataFrame, y: Any = None, *, sample_weight: Any = None) -> float:
    """Return a series' mean absolute error over all known cells."""
    return series_errors(model, X, y, sample_weight=sample_weight)["mae"]


_GAINS = (
    log_likelihood,
    accuracy,
    macro_f1,
    top_k_accuracy,
    type_diversity,
    path_similarity,
    coverage,
)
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


@dataclass
class _Scorer(Stored):
    measure: Callable[..., float]
    sign: int
    options: dict[str, Any]
    weight_request: bool | str | None = None

    def __call__(
        self, estimator: Any, X: pd.DataFrame, y: Any = None, sample_weight: Any = None
    ) -> float:
        options = {"sample_weight": sample_weight, **self.options}
        return self.sign * self.measure(estimator, X, y, **options)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Say whether, or under which name, `sample_weight` is routed to this scorer."""
        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                "set_score_request needs sklearn.set_config(enable_metadata_routing=True)."
            )
        self.weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return what scikit-learn is to route to this scorer."""
        request = MetadataRequest(owner=f"scorer({self.measure.__name__!r})")
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """Tell a search without metadata routing to pass on the weights that it is given."""
        return True


def scorer(measure: str | Callable[..., float], **options: Any) -> _Scorer:
    """Return one of this module's measures, by name or itself, as a value for `scoring`.

    Errors are negated, since scikit-learn maximises. `options` go to the measure. `coverage` is
    for reporting: the highest is not the best. With metadata routing, ask for weights with
    ``scorer(...).set_score_request(sample_weight=True)``.
    """
    known = {each.__name__: each for each in (*_GAINS, *_LOSSES)}
    name = getattr(measure, "__name__", str(measure))
    one_of(*known).check("measure", name)
    return _Scorer(known[name], 1 if known[name] in _GAINS else -1, options)
