"""Tables as people keep them give the clean table's result, or an error that names the cause."""

import io

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from numpy.testing import assert_allclose

from sktpp import (
    HawkesExpEstimator,
    HistoryFeaturizer,
    LastValueRegressor,
    PoissonEstimator,
    TemporalSplit,
    make_x,
    make_xy,
)
from tests.support import ORIGIN, event_log

COLUMNS = {"sequence": "case", "time": "when", "event": "what", "values": "size", "static": "plan"}
END = "2024-03-13"


def clean_log():
    log = event_log().reset_index(drop=True)
    return log.assign(
        when=log["when"].dt.floor("s"),
        size=np.where(log.index % 7, log.index % 5 / 4, np.nan),
        plan=np.array(["gold", "free"])[log["case"] % 2],
    )


def results(log, end=END, **columns):
    columns = {**COLUMNS, **columns}
    X, y = make_xy(log, **columns, end=end)
    model = HawkesExpEstimator(2).fit(X, y)
    forecast = model.forecast(make_x(log, **columns, as_of=end), 1, n_samples=20)
    return np.concatenate([model.score_samples(X, y), forecast.to_numpy().ravel()])


def through_csv(log, **options):
    header, *lines = log.to_csv(index=False).splitlines()
    lines.insert(9, ",,,,")
    return pd.read_csv(io.StringIO("\n".join([header, *lines, ",,,,"])), **options)


def timed(change):
    return lambda log: log.assign(when=change(log["when"]))


UNTIDY = {
    "shuffled": lambda log: log.sample(frac=1, random_state=0),
    "repeated index": lambda log: log.set_axis(["x"] * len(log)),
    "two-level index": lambda log: log.set_index(["case", "what"], drop=False),
    "index of times": lambda log: log.set_index("when", drop=False),
    "text dates": timed(lambda when: when.astype(str)),
    "padded text dates": timed(lambda when: when.dt.strftime(" %Y/%m/%d %H:%M:%S ")),
    "ISO dates": timed(lambda when: when.dt.strftime("%Y-%m-%dT%H:%M:%S")),
    "date objects": timed(lambda when: when.astype(object)),
    "periods": timed(lambda when: when.dt.to_period("s")),
    "seconds": timed(lambda when: when.dt.as_unit("s")),
    "nanoseconds": timed(lambda when: when.dt.as_unit("ns")),
    "objects": lambda log: log.astype(object),
    "categoricals": lambda log: log.astype("category"),
    "nullable": lambda log: log.convert_dtypes(),
    "Arrow types": lambda log: log.convert_dtypes(dtype_backend="pyarrow"),
    "Arrow dictionaries": lambda log: pyarrow.table(log.astype({"what": "category"})).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "small integers": lambda log: log.astype({"case": "uint8", "size": "float32"}),
    "integer types": lambda log: log.assign(what=log["what"].map({"a": 10, "b": 20, "c": 30})),
    "empty rows": lambda log: log.reindex([-1, *log.index, -2]),
    "CSV with empty rows": through_csv,
    "CSV as Arrow": lambda log: through_csv(log, dtype_backend="pyarrow"),
    "CSV with blanks kept": lambda log: through_csv(
        log.assign(case=log["case"].map("{:02}".format)), keep_default_na=False
    ).replace({"case": {f"{n:02}": n for n in range(24)}}),
    "unused columns": lambda log: log.assign(history=1, cutoff="x", sequence=None, horizon=0.5),
    "Polars": polars.from_pandas,
    "Polars categoricals": lambda log: polars.from_pandas(log).cast(
        {"plan": polars.Categorical, "what": polars.Categorical}
    ),
    "Arrow table": pyarrow.Table.from_pandas,
}


@pytest.mark.parametrize("form", UNTIDY)
def test_untidy_logs_give_the_clean_result(form):
    untidy = UNTIDY[form](clean_log())
    assert_allclose(results(untidy), results(clean_log()), rtol=1e-5)
    assert untidy.equals(UNTIDY[form](clean_log()))


@pytest.mark.parametrize(
    "names",
    [
        ["cutoff", "history", "sequence", "row", "horizon"],
        ["time", "sequence", "end", "total", "history"],
        ["Fall-Nr. ", "$when$ (UTC)", "", "größe\n(kg)", "a__b"],
        [0, 1, 2, 3, 4],
        [("id", "case"), ("at", ""), ("event", "kind"), ("event", "size"), ("id", "plan")],
    ],
)
def test_any_column_names(names):
    log = clean_log()
    columns = dict(zip(COLUMNS, [*names[:3], [names[3]], [names[4]]], strict=True))
    renamed = log.set_axis(pd.Index(names), axis=1)
    assert_allclose(results(renamed, **columns), results(log), rtol=1e-9)


def test_our_own_columns_give_way():
    log = pd.DataFrame({"sequence": [0.0, 1, 3], "horizon": 7, "horizon_": 8})
    X, _ = make_xy(log, time="sequence", static=["horizon", "horizon_"])
    assert X.iloc[0, 3:].to_dict() == {"horizon__": 7, "horizon_": 8}
    paths = PoissonEstimator().fit(X.iloc[:, :3]).sample(X.iloc[:1, :3], 50, random_state=0)
    assert set(paths["sequence_"]) == {0}
    assert paths["sequence"].max() > 40


@pytest.mark.parametrize(
    ("change", "end"),
    [
        (lambda when: when - ORIGIN, "12D"),
        (lambda when: (when - ORIGIN).astype(str), "12 days"),
        (lambda when: (when - ORIGIN).astype("duration[s][pyarrow]"), pd.Timedelta(days=12)),
        (lambda when: (when - ORIGIN) / pd.Timedelta(days=1), "12"),
        (lambda when: when, pd.Timestamp(END).date()),
        (lambda when: when, np.datetime64(END)),
    ],
)
def test_durations_and_bounds_in_other_forms(change, end):
    assert_allclose(results(timed(change)(clean_log()), end), results(clean_log()), rtol=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        lambda when: when.dt.date,
        lambda when: when.dt.date.astype("date32[pyarrow]"),
        lambda when: when.dt.to_period("D"),
    ],
)
def test_whole_days(change):
    log = timed(lambda when: when.dt.floor("D"))(clean_log())
    assert_allclose(results(timed(change)(log)), results(log), rtol=1e-9)


@pytest.mark.parametrize(
    ("change", "zone"),
    [
        (lambda when: when, "America/New_York"),
        (lambda when: when.astype(object), "America/New_York"),
        (lambda when: when.astype("timestamp[s, America/New_York][pyarrow]"), "America/New_York"),
        (lambda when: when.astype(str), "UTC"),
        (lambda when: when.dt.tz_convert("Asia/Kolkata").map(pd.Timestamp.isoformat), "UTC+05:30"),
        (lambda when: when.dt.tz_convert("UTC").dt.strftime("%Y-%m-%dT%H:%M:%SZ"), "UTC"),
    ],
)
def test_zones_across_a_change_of_the_clocks(change, zone):
    log = clean_log()  # New York's clocks change on 10 March.
    zoned = log.assign(
        when=change(log["when"].dt.tz_localize("UTC").dt.tz_convert("America/New_York"))
    )
    assert_allclose(results(zoned, f"{END}T00:00Z"), results(log), rtol=1e-6)
    X, _ = make_xy(zoned, time="when")
    assert str(PoissonEstimator().fit(X).predict_time(X).dt.tz) == zone


def test_large_integer_times_survive_an_empty_row():
    log = pd.DataFrame({"t": pd.array([2**60, None, 2**60 + 1, 2**60 + 3], "Int64")})
    assert make_xy(log, time="t", target="gap")[1].tolist() == [1, 2]


def test_cutoffs_as_text_on_a_clock_of_durations():
    X, _ = make_xy(pd.DataFrame({"t": pd.to_timedelta(range(9), "h")}), time="t", start="0h")
    assert [len(part) for part in next(TemporalSplit(cutoffs="4h").split(X))] == [5, 4]


def test_a_blank_static_cell_is_missing():
    log = pd.DataFrame({"t": range(4), "plan": ["", "gold", " ", "free"]})
    assert make_xy(log, time="t", static="plan")[0]["plan"].fillna("-").tolist() == [
        "-",
        "gold",
        "gold",
    ]


def test_weeks_in_words():
    X, y = make_xy(clean_log(), time="when", target="gap", unit="2 weeks")
    assert_allclose(y, make_xy(clean_log(), time="when", target="gap")[1] / 14)
    with pytest.raises(ValueError, match="not a fixed duration"):
        PoissonEstimator().fit(X).forecast(X, "1 month")


def test_an_end_column_named_by_a_number():
    log = pd.DataFrame({0: pd.to_datetime(["2024-01-01", "2024-01-02"]), 1: "2024-01-05"})
    X, y = make_xy(log, time=0, end=1, resolution=0)
    assert PoissonEstimator().fit(X, y).rates_ == pytest.approx(1 / 4)
    with pytest.raises(ValueError, match=r"both a time and a column.*end=1\.0"):
        make_xy(pd.DataFrame({0: [0.1, 0.2], 1: 5}), time=0, end=1)


def test_a_series_read_as_text():
    log = pd.DataFrame({"t": ["1", "2.5", "", "3"], "u": ["7", "", " ", "1e1"]})
    X, y = make_xy(log, time="t", values="u")
    assert_allclose(
        np.column_stack([y, LastValueRegressor().fit(X, y).predict(X)]), [[np.nan, 7], [10, 7]]
    )


LOG = pd.DataFrame(
    {"case": [1, 1, 2, 2], "when": [1, 2, 1, 3], "what": list("abab"), "size": 1, "plan": "x"}
).set_axis(list("pqrs"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"when": ["2024-01-02", "03/04/2024"] * 2}, "'03/04/2024' in rows 'q', 's'.*day-first"),
        ({"when": ["03.04.2024"] * 4}, "'03.04.2024' in rows 'p'.*day-first"),
        ({"when": ["1", "2,5", "1", "3"]}, "'2,5' in rows 'q'.*decimal=','"),
        ({"when": ["2024-01-01 10:00Z", "2024-01-02"] * 2}, "rows 'q', 's' without a time zone"),
        ({"when": ["19970101", "19970105"] * 2}, "19970101.*%Y%m%d"),
        ({"when": [199701, 199712] * 2}, "199701.*'%Y%m'"),
        ({"when": [19970101093000, 19970101235959] * 2}, "%Y%m%d%H%M%S"),
        ({"size": ["1", "2", "1,5", "4"]}, "'1,5' in rows 'r'.*decimal=','"),
        ({"plan": ["1,5", "1,5", "2", "2"]}, "'plan' holds numbers with commas.*decimal=','"),
        ({"plan": ["gold", "gold", "Gold", "Gold"]}, "'plan' has categories that differ only"),
        ({"case": ["1", "1", " ", "2"]}, "no sequence id in rows 'r'"),
        ({"case": ["A1", "A1 ", "B", "B"]}, "'A1', 'A1 ' in rows 'p', 'q'.*strip"),
        ({"case": [1, "1", 2, 2]}, "ids that differ only by spaces or dtype"),
        ({"what": ["a", "", "a", "b"]}, "no event type in rows 'q'"),
        ({"what": pd.Categorical(["a", "", "a", "b"])}, "no event type in rows 'q'"),
        ({"what": ["a", "A ", "a", "b"]}, "'A ' in rows 'q'.*lower"),
        ({"what": ["a", "a\u200b", "a", "b"]}, "types that differ only by case, spaces"),
        ({"last": 9}, "a column is named 'last'"),
    ],
)
def test_what_is_ambiguous_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        HawkesExpEstimator(1).fit(*make_xy(LOG.assign(**changes), **COLUMNS, end="last"))


def test_numbers_that_spell_no_dates_are_a_clock():
    for times in ([19970101, 19970199], [200001, 200013], [1_700_000_000, 1_700_000_101]):
        assert make_xy(pd.DataFrame({"t": times}), time="t", target="gap")[1][0] == np.ptp(times)


def test_one_misspelt_terminal_type_among_others():
    with pytest.raises(ValueError, match="writes it as 'c'"):
        make_xy(LOG.assign(what=list("abac")), **COLUMNS, terminal=["b", "C"], end=5)


@pytest.mark.parametrize("model", [HawkesExpEstimator(1), HistoryFeaturizer()])
@pytest.mark.parametrize("changes", [{"what": list("AbAb")}, {"plan": "X "}])
def test_labels_respelt_after_training_are_not_taken_for_unknown(model, changes):
    model.fit(*make_xy(LOG, **COLUMNS, end=5))
    use = model.predict if hasattr(model, "predict") else model.transform
    with pytest.raises(ValueError, match="which training wrote as"):
        use(make_x(LOG.assign(**changes), **COLUMNS))
