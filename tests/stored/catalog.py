"""Store one of all that a release can pickle, with its answers. Run it in two steps per format.

``python tests/stored/catalog.py store tests/stored/format-N`` writes ``catalog.tar.xz``. Run it
once, with the release's source first on PYTHONPATH and with the oldest dependencies, whose pickles
the newer ones open too. Each member is a plain joblib file of an object, a table `X` and `y`, and
the release's answers. They share an archive because they compress far better together.

``python tests/stored/catalog.py correct tests/stored/format-N`` writes ``corrected.json``: the
answers that a later release changed on purpose, as that release gives them. Those of formats 0 and
1 were recorded with sktpp 0.3. It refuses a change that `CORRECTIONS` does not explain.

This file uses the public API alone, so that every release runs it.
"""

import io
import json
import re
import sys
import tarfile
from functools import cache
from importlib import import_module
from inspect import signature
from pathlib import Path
from zoneinfo import ZoneInfo

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline

import sktpp
from sktpp import make_x, make_xy, metrics, unwrap
from sktpp.base import BasePointProcess
from sktpp.history import History

CORRECTIONS = {
    "A timestamp means its tick": "model-(markov-int|gap-mixture-days): (predict_time.*|survival)",
    "`sample` has your own ids in the id column": "model-.*: sample ids",
}
"""Lines of the changelog, each with a pattern of the "name: question" pairs that it changes."""

ORIGIN = pd.Timestamp("2024-03-01")
# Given a name, pandas 2 would store a zone of pytz, which pandas 3 does not install.
ZONE = ZoneInfo("Europe/Lisbon")
CLOCKS = {
    "dates": lambda days: ORIGIN + pd.to_timedelta(np.round(days * 864e8), "us"),
    "zoned": lambda days: CLOCKS["dates"](days).tz_localize(ZONE),
    "durations": lambda days: pd.to_timedelta(np.round(days * 864e8), "us"),
    "days": lambda days: ORIGIN + pd.to_timedelta(np.floor(days), "D"),
    "float": lambda days: days,
    "int": lambda days: np.floor(days * 4).astype(np.int64),
}
SMALL = {
    "device": "cpu",
    "hidden_size": 4,
    "latent_size": 2,
    "max_epochs": 2,
    "n_components": 2,
    "n_estimators": 4,
    "n_heads": 2,
    "n_layers": 1,
    "random_state": 0,
    "window": 4,
}
SERIES_MEASURES = ["series_mae"]
COUNT_MEASURES = ["count_rmse", "count_mae"]
EVENT_MEASURES = [
    "log_likelihood",
    "accuracy",
    "macro_f1",
    "top_k_accuracy",
    "type_diversity",
    "time_rmse",
    "time_mae",
    "pinball_loss",
    "coverage",
    "intensity_rmse",
    "residual_distance",
]


# Logs and tables. The legacy generator is the one whose stream NumPy never changes.


def event_log(clock="dates"):
    """Twelve cases in bursts, with a mark and two covariates. Every other case ends with "c"."""
    rng, cases = np.random.RandomState(0), np.repeat(range(12), 8)
    gaps = rng.exponential(1, (12, 8)) * rng.choice([0.15, 1.6], (12, 8))
    kinds = rng.choice(["a", "b"], len(cases))
    kinds[7::16] = "c"
    return pd.DataFrame(
        {
            "case": [f"case {case:02}" for case in cases],
            "when": CLOCKS[clock](gaps.cumsum(axis=1).ravel()),
            "what": kinds,
            "size": rng.randint(1, 9, len(cases)).astype(float),
            "age": np.where(cases % 4 == 1, np.nan, 20.0 + 3 * cases),
            "plan": np.array(["gold", "free", None])[cases % 3],
        }
    )


def series_log(clock="dates"):
    """Two noisy waves in three cases, with a missing cell, a spike and a covariate."""
    rng, cases = np.random.RandomState(0), np.repeat(range(3), 30)
    days = rng.uniform(1, 3, (3, 30)).cumsum(axis=1).ravel()
    u = np.sin(days / 5) + rng.normal(0, 0.1, len(days))
    v = 1000 + 100 * np.cos(days / 7) + rng.normal(0, 10, len(days))
    u[20], v[10] = 30, np.nan
    age = np.array([30, np.nan, 50])[cases]
    return pd.DataFrame({"case": cases, "when": CLOCKS[clock](days), "u": u, "v": v, "age": age})


def at(days, clock="dates"):
    return CLOCKS[clock](np.array([float(days)]))[0]


def events(clock="dates", log=None, build=make_xy, **options):
    log = event_log(clock) if log is None else log
    columns = {"sequence": "case", "time": "when", "event": "what"}
    watch = {"end": at(12, clock)} if build is make_xy else {}
    return build(log, **{**columns, **watch, **options})


def series(clock="dates", build=make_xy, **options):
    return build(series_log(clock), sequence="case", time="when", values=["u", "v"], **options)


def with_bot():
    log = event_log()
    bot = pd.DataFrame({"case": "bot", "when": CLOCKS["dates"](np.linspace(1, 2, 150) ** 2)})
    return pd.concat([bot.assign(what="a", size=1.0), log], ignore_index=True)


def categorical():
    log = event_log()
    kinds = pd.Categorical(log["what"], ["b", "a", "c", "unused"])
    return log.assign(what=kinds, plan=log["plan"].astype("category"))


def through(transformer, X, y):
    return transformer.fit_transform(X, y), y


def part(which, X, y):
    return X.iloc[which], y.iloc[which]


RICH = {"values": "size", "static": ["age", "plan"], "terminal": ["c"]}
TABLES = {
    **{clock: lambda clock=clock: events(clock, start=at(0, clock)) for clock in CLOCKS},
    **{f"series-{clock}": lambda clock=clock: series(clock) for clock in CLOCKS},
    "rich": lambda: events(**RICH),
    "gap": lambda: events(target="gap", unit="1h"),
    "remaining": lambda: events(target="remaining", terminal=["c"]),
    "finished": lambda: events(target="remaining", terminal=True, end=None),
    "count": lambda: events(target="count", cutoffs=[at(3), at(6)], horizon=2),
    "cutoffs": lambda: events(cutoffs=[at(3), at(6)]),
    "categorical": lambda: events(log=categorical(), static="plan"),
    "bot": lambda: events(log=with_bot(), values="size"),
    "marked-bot": lambda: through(small("IsolationForestFilter"), *table("bot")),
    "untyped": lambda: make_xy(event_log("float")[["when"]], time="when"),
    "horizons": lambda: series(horizon=[1, 7], static="age"),
    "thinned": lambda: through(small("IrregularResampler", keep=0.5), *series()),
    "gridded": lambda: through(small("GridResampler", step=5), *series()),
    "slice": lambda: part(slice(10, 70), *events(**RICH)),
    "reversed": lambda: part(slice(None, None, -2), *series()),
    "empty": lambda: part(slice(0), *events()),
    "live": lambda: (events(build=make_x, **RICH), None),
    "live-as-of": lambda: (events(build=make_x, as_of=at(5), **RICH), None),
    "live-days": lambda: (events("days", build=make_x, as_of=at(5, "days")), None),
    "live-series": lambda: (series(build=make_x, horizon=[1, 7]), None),
    "live-series-as-of": lambda: (series(build=make_x, as_of=at(40), horizon=2), None),
}


def table(name):
    return TABLES[name]()


# Models.


def small(name, **params):
    if name == "OmoriEstimator":
        cls = import_module("examples.plot_10_own_model").OmoriEstimator
    else:
        cls = getattr(sktpp, name)
    accepted = signature(cls).parameters
    return cls(**{**{key: SMALL[key] for key in SMALL if key in accepted}, **params})


def hawkes(**options):
    adjacency = [[0.3, 0.1, 0], [0.3, 0.2, 0], [0, 0.3, 0.1]]
    return sktpp.HawkesExpEstimator.from_parameters([0.4, 0.2, 0.1], adjacency, 2.0, **options)


def estimators():
    """Return each estimator unfitted, and the name of its table."""
    from skorch.callbacks import LRScheduler

    markov, poisson = sktpp.MarkovRenewalEstimator, sktpp.PoissonEstimator
    wait, lstm = sktpp.WaitingTimeRegressor, "TimeAwareLSTMRegressor"
    scheduler = LRScheduler("StepLR", step_size=1)
    found = {
        "poisson": (poisson(), "untyped"),
        "poisson-days": (poisson(), "days"),
        "markov": (markov(), "dates"),
        "markov-int": (markov(), "int"),
        "markov-zoned": (markov(), "zoned"),
        "hawkes": (small("HawkesExpEstimator"), "rich"),
        "hawkes-decays": (small("HawkesExpEstimator", decay=[0.5, 3.0], l1=0.1), "durations"),
        "hawkes-power-law": (small("HawkesExpEstimator", decay="power-law"), "float"),
        "hawkes-counts": (small("HawkesExpEstimator", decay=2.0), "count"),
        "hawkes-categorical": (small("HawkesExpEstimator", decay=2.0), "categorical"),
        "hawkes-gaussian": (small("HawkesGaussianEstimator", n_gaussians=2), "rich"),
        "gap-mixture": (small("GapMixtureEstimator", callbacks=[scheduler]), "rich"),
        "gap-mixture-days": (small("GapMixtureEstimator", shortcuts=False), "days"),
        "thp": (small("THPEstimator", shortcuts=False), "zoned"),
        "sahp": (small("SAHPEstimator", shortcuts=False, calendar=False), "float"),
        "vntpp-linear": (small("VNTPPEstimator", decay="linear", max_history=4), "rich"),
        "vntpp-plain": (small("VNTPPEstimator", shortcuts=False), "dates"),
        "vntpp-classifier": (small("VNTPPClassifier"), "rich"),
        "classifier": (sktpp.NextEventClassifier(markov()), "cutoffs"),
        "wait-gap": (wait(markov()), "gap"),
        "wait-quantile": (wait(small("HawkesExpEstimator", decay=0.1), quantile=0.8), "gap"),
        "wait-remaining": (wait(markov()), "remaining"),
        "last-value": (small("LastValueRegressor"), "series-zoned"),
        "lstm-additive": (small("AttentionLSTMRegressor", quantiles=[0.1, 0.9]), "horizons"),
        "lstm-multihead": (small("AttentionLSTMRegressor", attention="multihead"), "series-int"),
        "lstm-time-aware": (small(lstm, shortcuts=False, normalize="global"), "series-float"),
        "lstm-attain": (small(lstm, attention=True, loss="squared_error"), "series-dates"),
        "filter-events": (small("IsolationForestFilter"), "bot"),
        "filter-no-values": (small("IsolationForestFilter"), "dates"),
        "filter-series": (small("IsolationForestFilter"), "series-dates"),
        "filter-raw": (
            small("IsolationForestFilter", contamination=0.1, detrend=False),
            "horizons",
        ),
        "irregular": (small("IrregularResampler", keep=0.5), "series-dates"),
        "grid": (small("GridResampler", step=5, aggregate="last"), "series-days"),
        "featurizer-events": (small("HistoryFeaturizer", n_lags=2), "rich"),
        "featurizer-series": (small("HistoryFeaturizer", n_lags=2, half_lives=[3]), "gridded"),
        "grid-search": (
            GridSearchCV(
                Pipeline([("clean", small("IsolationForestFilter")), ("model", poisson())]),
                {"model": [poisson(), markov()]},
                scoring={name: metrics.scorer(name) for name in ("log_likelihood", "accuracy")},
                refit="log_likelihood",
                cv=sktpp.SequenceKFold(2, shuffle=True, random_state=0),
            ),
            "dates",
        ),
        "random-search": (
            RandomizedSearchCV(
                Pipeline([("grid", small("GridResampler")), ("model", small(lstm))]),
                {"grid__step": [2, 4, 6]},
                n_iter=2,
                scoring=metrics.scorer("series_mae"),
                cv=sktpp.TemporalSplit(2),
                random_state=0,
            ),
            "series-dates",
        ),
    }
    # Release 0.1 did not export the encoders that the example needs.
    if hasattr(import_module("sktpp.neural"), "RecurrentEncoder"):
        found["own-model"] = small("OmoriEstimator"), "rich"
    return found


def public_names():
    """Return the public functions and classes, which a pickle holds by their module and name."""
    found = {f"sktpp.{name}": getattr(sktpp, name) for name in sktpp.__all__}
    for name in ("base", "datasets", "hawkes", "history", "neural", "plot"):
        module = import_module(f"sktpp.{name}")
        own = [each for each in module.__all__ if each not in sktpp.__all__]
        found |= {f"sktpp.{name}.{each}": getattr(module, each) for each in own}
    measures = [*EVENT_MEASURES, *COUNT_MEASURES, *SERIES_MEASURES]
    others = ["scorer", "residuals", "residual_test", "series_errors"]
    return found | {f"sktpp.metrics.{name}": getattr(metrics, name) for name in measures + others}


def displays(fitted):
    """Yield each display without its figure, which only its own matplotlib can open."""
    from matplotlib import pyplot

    from sktpp import plot

    model, X, _ = fitted["hawkes"]
    network, forecaster = fitted["vntpp-linear"][0], fitted["lstm-additive"]
    for display in (
        plot.AdjacencyDisplay.from_estimator(model),
        plot.AttentionDisplay.from_estimator(forecaster[0], forecaster[1][8:9]),
        plot.EventRasterDisplay.from_table(X[:12]),
        plot.ForecastDisplay.from_estimator(model, X[3:4], 2, n_samples=5),
        plot.IntensityDisplay.from_estimator(model, X[:3], n_points=10),
        plot.KernelDisplay.from_estimator(model, lags=[0.1, 1, 2]),
        plot.LatentSpaceDisplay.from_estimator(network, X[:12]),
        plot.OutlierDisplay.from_estimator(*fitted["filter-series"][:2]),
        plot.ResidualDisplay.from_estimator(model, X[:12]),
        plot.SurvivalDisplay.from_estimator(model, X[:1]),
        plot.TrainingCurveDisplay.from_estimator(network),
    ):
        pyplot.close(display.figure_)
        del display.ax_, display.figure_
        yield display


def entries():
    """Yield each name, its object, and the `X` and `y` to ask it about."""
    for name in TABLES:
        yield f"table-{name}", None, *table(name)
    fitted = {}
    for name, (estimator, kind) in estimators().items():
        X, y = table(kind)
        fitted[name] = clone(estimator).fit(X, y), X, y
        yield f"model-{name}", *fitted[name]
    yield "unfitted", {name: each for name, (each, _) in estimators().items()}, None, None

    codes = event_log("float").assign(what=lambda log: log["what"].map("abc".index))
    yield "model-parameters", hawkes(), *events("float", codes)
    yield "model-parameters-named", hawkes(classes=list("abc")), *table("dates")
    yield "model-parameters-unit", hawkes(classes=list("abc"), unit="12h"), *table("dates")
    yield "model-unwrapped", unwrap(fitted["grid-search"][0]), *table("dates")
    yield "model-unwrapped-face", unwrap(fitted["classifier"][0]), *table("cutoffs")

    # Versions of scikit-learn deal sequences of equal length in different orders.
    uneven = events(log=event_log().query("index % 8 <= index // 8 < 8"), start=at(0), end=at(30))
    yield "split-sequences", sktpp.SequenceKFold(3), *uneven
    yield "split-shuffled", sktpp.SequenceKFold(3, shuffle=True, random_state=0), *table("rich")
    yield "split-times", sktpp.TemporalSplit(2), *table("series-dates")
    yield "split-cutoffs", sktpp.TemporalSplit(cutoffs=[at(3), at(6)]), *table("cutoffs")

    options = {
        "top_k_accuracy": {"k": 2},
        "pinball_loss": {"quantile": 0.8},
        "intensity_rmse": {"truth": hawkes(classes=list("abc"))},
        "count_mae": {"event": "a"},
    }
    for measures, name in (
        (EVENT_MEASURES, "hawkes-decays"),
        (COUNT_MEASURES, "hawkes-counts"),
        (SERIES_MEASURES, "last-value"),
    ):
        model, X, y = fitted[name]
        scorers = {each: metrics.scorer(each, **options.get(each, {})) for each in measures}
        yield f"scorers-{name}", (scorers, model), X, y

    yield "cell-events", table("rich")[0]["history"].iloc[4], None, None
    yield "cell-hidden", table("thinned")[0]["history"].iloc[12], None, None
    yield "dtype", table("dates")[0]["history"].dtype, None, None
    yield "public-names", public_names(), None, None
    for display in displays(fitted):
        yield f"display-{type(display).__name__}", display, None, None


# Answers.


def plain(answer):
    """Return an answer as floats, with times in days, and the labels among it as text."""
    if isinstance(answer, pd.DataFrame):
        parts = [plain(answer[name]) for name in answer]
        numbers = [number for each in parts for number in each["numbers"]]
        labels = [label for each in parts for label in each["labels"]]
        return {"numbers": numbers, "labels": [*map(str, answer.columns), *labels]}
    column = answer if isinstance(answer, pd.Series) else pd.Series(np.ravel(answer))
    labels = [str(np.shape(answer))]
    if column.dtype.kind == "M":
        labels.append(str(column.dt.tz))
        column = column.dt.tz_localize(None) - ORIGIN
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    if column.dtype.kind in "biuf":
        return {"numbers": column.to_numpy(float, na_value=np.nan).tolist(), "labels": labels}
    return {"numbers": [], "labels": labels + ["" if pd.isna(x) else str(x) for x in column]}


def is_same(found, expected):
    numbers, others = found["numbers"], expected["numbers"]
    return (
        found["labels"] == expected["labels"]
        and len(numbers) == len(others)
        and np.allclose(numbers, others, rtol=1e-4, atol=1e-6, equal_nan=True)
    )


def some(X):
    """Return a few rows from all over a table."""
    return X.iloc[2 :: len(X) // 4 + 1]


def records(X):
    frames = [cell.to_frame().reset_index() for cell in some(X)["history"]]
    return pd.concat(frames) if frames else []


def ask_table(X, y):
    yield "columns", X.drop(columns="history").reset_index()
    yield "records", records(X)
    yield "y", [] if y is None else y
    if len(X):
        yield "last_records", sktpp.last_records(X)


def ask_process(model, X, y):
    rows = some(X)
    yield "classes_", model.classes_
    yield "predict_proba", model.predict_proba(rows)
    yield "predict_time", model.predict_time(rows)
    yield "predict_time quantile", model.predict_time(rows, 0.7)
    yield "survival", model.survival(rows, [0.5, 2])
    yield "intensity", model.intensity(rows, [0.5, 2])
    yield "score_samples", model.score_samples(rows)
    yield "forecast", model.forecast(rows, 1.5, n_samples=4, max_events=500)
    paths = model.sample(rows, 1.5, random_state=0, max_events=500)
    yield "sample", paths[[name for name in ("when", "what") if name in paths]]
    yield "sample ids", paths.get("case", [])
    if hasattr(model, "kernels"):
        yield "kernels", model.kernels([0.1, 1])
        yield "adjacency_", model.adjacency_


def ask_model(model, X, y):
    if hasattr(model, "cv_results_"):
        yield "search score", model.score(X, y)
        yield "best_score_", model.best_score_
        yield from ask_splitter(model.cv, X)
    inner, rows = unwrap(model), some(X)
    if isinstance(inner.process_and_table(rows)[0], BasePointProcess):
        yield from ask_process(inner, X, y)
    if hasattr(model, "predict"):
        yield "predict", model.predict(rows)
    if hasattr(model, "transform"):
        result = model.transform(X)
        is_table = "history" in getattr(result, "columns", [])
        yield "transform", records(result) if is_table else result[2::20]
    if hasattr(model, "outliers"):
        yield "outliers", model.outliers(X)
    if getattr(model, "quantiles", None):
        yield "predict_quantiles", model.predict_quantiles(rows)
    if getattr(model, "attention", False):
        yield "attention_weights", model.attention_weights(rows)


def ask_splitter(splitter, X):
    for fold, (train, test) in enumerate(splitter.split(X)):
        yield f"split {fold} train", train
        yield f"split {fold} test", test


def ask(name, thing, X, y):
    """Return what an entry answers to each question."""
    kind = name.split("-")[0]
    if kind == "table":
        found = ask_table(X, y)
    elif kind == "model":
        found = ask_model(thing, X, y)
    elif kind == "split":
        found = ask_splitter(thing, X)
    elif kind == "scorers":
        found = ((measure, scorer(thing[1], X, y)) for measure, scorer in thing[0].items())
    elif isinstance(thing, History):
        found = [("to_frame", thing.to_frame().reset_index()), ("repr", repr(thing))]
    elif kind == "display":
        found = [("data", thing.data.reset_index()), ("labels", [thing.xlabel, thing.ylabel])]
    else:
        found = []
    return {question: plain(answer) for question, answer in found}


# Files.


@cache
def read(folder):
    """Return the content of each entry's joblib file."""
    with tarfile.open(folder / "catalog.tar.xz") as archive:
        return {Path(each.name).stem: archive.extractfile(each).read() for each in archive}


def store(folder):
    with tarfile.open(folder / "catalog.tar.xz", "x:xz") as archive:
        for name, *entry in entries():
            # Asking first leaves in the file whatever the objects cache.
            answers, content = ask(name, *entry), io.BytesIO()
            joblib.dump((*entry, answers), content)
            member = tarfile.TarInfo(f"{name}.joblib")
            member.size = content.tell()
            archive.addfile(member, io.BytesIO(content.getvalue()))


def correct(folder):
    changed = {}
    for name, content in read(folder).items():
        *entry, released = joblib.load(io.BytesIO(content))
        for question, answer in ask(name, *entry).items():
            if not is_same(answer, released[question]):
                changed[f"{name}: {question}"] = answer
    patterns = CORRECTIONS.values()
    unexplained = [key for key in changed if not any(re.fullmatch(p, key) for p in patterns)]
    if unexplained:
        sys.exit("\n".join(["No correction explains these changes:", *unexplained]))
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(changed[key])}" for key in changed)
    (folder / "corrected.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    {"store": store, "correct": correct}[sys.argv[1]](Path(sys.argv[2]))
