import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sktpp import HawkesExpEstimator, PoissonEstimator, make_x, make_xy
from sktpp.history import History
from tests.support import ORIGIN, event_log

COLUMNS = {"sequence": "case", "time": "when", "event": "what"}
END = ORIGIN + pd.Timedelta(days=12)


def described(X, y):
    """Each row as plain values: sequence, cutoff, labels of the known records, and target."""
    return [
        (sequence, cutoff, list(cell.to_frame().index), None if pd.isna(target) else target)
        for cell, sequence, cutoff, target in zip(
            X["history"], X["sequence"], X["cutoff"], y, strict=True
        )
    ]


def brute_force_rows(log, start, end, cutoffs, terminal, has_ticks):
    rows = []
    for case, records in log[log["when"] <= end].sort_values("when", kind="stable").groupby("case"):
        known, now = [], start
        for label, time, kind in [*records[["when", "what"]].itertuples(), (None, end, None)]:
            if now is not None and time >= now:
                # A cutoff at a record's time has a row of its own, which knows the whole tick.
                is_record = bool(known) and log["when"][known[-1]] == now
                later = [c for c in cutoffs if now < c or (now == c and is_record and has_ticks)]
                inside = [c for c in later if c < time or (c == time and kind is None)]
                targets = [None] * len(inside) + [kind]
                rows += [
                    (case, c, list(known), t) for c, t in zip([now, *inside], targets, strict=True)
                ]
            now = time if now is None else max(now, time)
            known.append(label)
            if kind in terminal:
                break
    return rows


@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 9), st.sampled_from("ab")),
        min_size=1,
        max_size=14,
    ),
    st.sampled_from([None, 0, 2.5, 4]),
    st.sampled_from([9, 11.5]),
    st.sets(st.sampled_from([1, 3, 3.5, 9, 20])),
    st.booleans(),
    st.sampled_from([None, 0]),
)
def test_event_rows_match_brute_force(records, start, end, cutoffs, closes, resolution):
    log = pd.DataFrame(records, columns=["case", "when", "what"])
    if closes:
        log.loc[len(log)] = 0, 9, "z"
    terminal = ["z"] if closes else []
    expected = brute_force_rows(log, start, end, sorted(cutoffs), terminal, resolution is None)
    options = {"start": start, "end": end, "cutoffs": sorted(cutoffs), "terminal": terminal}
    if expected:
        assert described(*make_xy(log, **COLUMNS, **options, resolution=resolution)) == expected


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30)), min_size=8, max_size=20, unique=True)
)
def test_series_rows_match_brute_force(records):
    log = pd.DataFrame(records, columns=["case", "when"]).assign(u=lambda f: f.index * 1.0)
    log["when"] /= 10
    expected = []
    for case, group in log.sort_values("when").groupby("case"):
        for now in group["when"]:
            for horizon in (0.1, 0.3):
                later = group[group["when"] > now + horizon - 1e-9]
                if len(later):
                    expected.append((case, now, later["when"].iloc[0] - now, later["u"].iloc[0]))
    X, y = make_xy(log, sequence="case", time="when", values="u", horizon=[0.1, 0.3])
    expected = list(dict.fromkeys(expected))  # Two horizons may find one record.
    assert_allclose(np.column_stack([X["sequence"], X["cutoff"], X["horizon"], y]), expected)


@pytest.mark.parametrize("fineness", ["s", "us", "ns"])
def test_a_window_that_ends_with_the_watch_is_whole(fineness):
    log = pd.DataFrame({"when": (ORIGIN + pd.to_timedelta([0, 5, 273], "D")).as_unit(fineness)})
    options = {"time": "when", "target": "count", "end": log["when"].max(), "cutoffs": ORIGIN}
    assert make_xy(log, **options, horizon="273D")[1][0].tolist() == [2]
    options.update(end=0.3, cutoffs=0.1, horizon=0.2)
    assert make_xy(pd.DataFrame({"when": [0, 0.3]}), **options)[1][0].tolist() == [1]


def test_gap_is_the_wait_from_the_cutoff():
    log = pd.DataFrame({"when": pd.to_datetime(["2024-01-01 00:00", "2024-01-01 06:00"])})
    options = {"time": "when", "target": "gap", "end": "2024-01-02", "cutoffs": "2024-01-01 02:00"}
    assert_allclose(make_xy(log, **options, unit="1h")[1], [np.nan, 4, np.nan])
    assert_allclose(make_xy(log, **options)[1], [np.nan, 1 / 6, np.nan])


def test_large_timestamps_keep_their_gaps():
    for origin in (1_700_000_000.0, 1_700_000_000_000_000_000):
        _, gaps = make_xy(pd.DataFrame({"t": origin + np.array([0, 1, 3])}), time="t", target="gap")
        assert gaps.tolist() == [1, 2]


def test_a_static_column_is_missing_until_it_is_known():
    log = pd.DataFrame(
        {
            "case": [1, 1, 1, 2, 2],
            "when": [0, 1, 2, 0, 1],
            "verdict": [None, None, "won", "lost", None],
        }
    )
    X, _ = make_xy(log, sequence="case", time="when", static="verdict", end=3)
    assert X["verdict"].fillna("-").tolist() == ["-", "-", "won", "lost", "lost"]


def test_each_sequence_has_its_own_window():
    log = pd.DataFrame(
        {"case": [1, 1, 2], "when": [2, 6, np.nan], "from": [1, 1, 3], "to": [5, 5, 9]}
    )
    X, y = make_xy(log, sequence="case", time="when", start="from", end="to")
    assert described(X, y) == [(1, 1, [], 0), (1, 2, [0], None), (2, 3, [], None)]
    assert PoissonEstimator().fit(X).rates_ == pytest.approx(1 / 10)


def test_make_x_gives_open_sequences_as_they_were():
    log = pd.DataFrame({"case": [1, 1, 2, 2, 3], "when": [0, 2, 1, 9, 8], "what": list("azaza")})
    X = make_x(log, **COLUMNS, terminal=["z"], as_of=5)
    assert described(X, [None]) == [(2, 5, [2], None)]
    assert make_x(log, **COLUMNS)["cutoff"].tolist() == [2, 9, 8]
    series = make_x(log.assign(u=1), sequence="case", time="when", values="u", horizon=[1, 3])
    assert series["horizon"].tolist() == [1, 3] * 3


def test_y_is_categorical_only_where_the_column_is():
    log = event_log()
    assert not isinstance(make_xy(log, **COLUMNS, end=END)[1].dtype, pd.CategoricalDtype)
    log["what"] = pd.Categorical(log["what"], ["c", "unused", "b", "a"])
    X, y = make_xy(log, **COLUMNS, end=END)
    assert y.dtype == log["what"].dtype
    for model in (HawkesExpEstimator(2).fit(X, y), HawkesExpEstimator(2).fit(X)):
        assert model.classes_.tolist() == model.types_.tolist() == ["a", "b", "c", "unused"]


def test_answers_come_in_the_users_zone_across_a_clock_change():
    when = pd.to_datetime(["2024-03-30 12:00", "2024-03-31 12:00"]).tz_localize("Europe/Lisbon")
    X, y = make_xy(pd.DataFrame({"when": when}), time="when", target="gap", unit="1h", resolution=0)
    assert y.tolist() == [23]
    assert PoissonEstimator().fit(X).predict_time(X)[0].isoformat() == when[1].isoformat()


def test_later_changes_to_the_log_do_not_reach_the_table():
    log = pd.DataFrame({"when": [1.0, 2.0, 4.0], "u": [5.0, 6.0, 7.0]})
    X, _ = make_xy(log, time="when", values="u")
    log.iloc[0] = -1
    assert X["history"][0].to_frame().to_numpy().tolist() == [[1, 5]]


def test_tables_from_different_logs_join():
    logs = [event_log(3, 1), event_log(3, 2).replace({"what": {"a": "z"}})]
    logs[1] = logs[1].assign(case=logs[1]["case"] + 10, when=logs[1]["when"].dt.as_unit("ns"))
    tables = [make_xy(log, **COLUMNS, end=END) for log in logs]
    X, y = (pd.concat(parts, ignore_index=True) for parts in zip(*tables, strict=True))
    whole = make_xy(pd.concat(logs), **COLUMNS, end=END)
    assert described(X, y) == described(*whole)
    assert HawkesExpEstimator().fit(X).score(X) == pytest.approx(
        HawkesExpEstimator().fit(*whole).score(*whole)
    )


def test_whole_column_operations_build_no_cells(monkeypatch):
    X, _ = make_xy(event_log(), **COLUMNS, end=END)
    build, built = History.__init__, []
    monkeypatch.setattr(History, "__init__", lambda *given: built.append(build(*given)))
    joined = pd.concat([X[::2], pickle.loads(pickle.dumps(X)).iloc[[3, 1]], X[X["sequence"] > 3]])
    groups = joined.groupby("sequence")
    assert sum(len(group) for _, group in groups) == len(joined)
    assert len(groups.last()) == len(groups.tail(1)) == 24
    assert len(X.merge(pd.DataFrame({"sequence": [1, 99]}), how="right").sort_values("cutoff")) > 1
    assert joblib.hash(X) != joblib.hash(X[1:])
    # pandas 2 looks at the first cell of each table that it joins.
    assert len(built) <= (0 if pd.__version__ >= "3" else 3)


def test_the_table_grows_with_the_records_alone():
    X, _ = make_xy(pd.DataFrame({"t": np.arange(20_000)}), time="t")
    assert len(pickle.dumps(X)) < 80 * len(X)
    assert repr(X["history"].iloc[-1]) == "History(19999 records)"


LOG = pd.DataFrame({"case": [1, 1, 2, 2], "when": [1, 2, 1, 3], "what": ["a", "b", "a", "b"]})
DATES = pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-01", "2024-01-03"])


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"time": "wen"}, "time='wen'.*Did you mean 'when'"),
        ({}, {"end": None}, "end=<a time>.*end=<a column>.*end='last'.*terminal="),
        ({}, {"start": 6}, "end=5 is before start=6"),
        ({}, {"end": "finish"}, "end='finish'.*no such column"),
        ({}, {"terminal": ["a"]}, "after the terminal type 'a'"),
        ({}, {"terminal": ["B"]}, "writes it as 'b'"),
        ({}, {"terminal": ["q"]}, "no such type"),
        ({}, {"target": "next"}, "target='next'"),
        ({}, {"unit": "1h"}, "unit='1h'.*plain numbers"),
        ({}, {"horizon": 2}, "horizon=2"),
        ({}, {"end": 0}, "would be empty"),
        ({"when": [1, np.nan, 1, 3]}, {}, "'when' has a missing time in rows 1"),
        ({"when": [1, np.inf, 1, 3]}, {}, "'when' holds the infinite time inf"),
        ({"when": [1, "soon", 1, 3]}, {}, "'when' holds .* where a time should be"),
        ({"when": ["03/04/2024", "05/06/2024"] * 2}, {}, "'03/04/2024'.*pd.to_datetime"),
        ({"when": ["2024-01-01", "2024-13-45"] * 2}, {}, "2024-13-45.*pd.to_datetime"),
        ({"when": [19970101, 19970105] * 2}, {}, "19970101.*%Y%m%d"),
        ({"when": DATES}, {}, "end is 5, a number"),
        ({"when": DATES.tz_localize("UTC")}, {"end": "2024-02-01"}, "without a time zone"),
        ({"when": DATES}, {"end": "last", "unit": 1}, "unit=1.*'1h'"),
        ({"case": [1, None, 2, 2]}, {}, "'case' has no sequence id in rows 1"),
        ({"what": ["a", None, "a", "b"]}, {}, "'what' has no event type in rows 1"),
        ({"what": ["a", "A ", "a", "b"]}, {}, "differ only by case"),
        ({"u": ["1,5", "2", "3", "4"]}, {"values": "u"}, "'u'.*'1,5'.*decimal"),
        ({"u": [1, np.inf, 3, 4]}, {"values": "u"}, "'u' is infinite in rows 1"),
        ({"stop": [4, 5, 6, 6]}, {"end": "stop"}, "'stop'.*varies within sequences 1"),
        ({"stop": [4, 4, None, None]}, {"end": "stop"}, "end is missing for sequences 2"),
    ],
)
def test_bad_input_is_named(changes, options, message):
    with pytest.raises(ValueError, match=message):
        make_xy(LOG.assign(**changes), **{**COLUMNS, "end": 5, **options})


def test_the_records_must_be_a_frame_with_rows():
    with pytest.raises(ValueError, match="empty"):
        make_xy(LOG[:0], **COLUMNS)
    with pytest.raises(TypeError, match="DataFrame"):
        make_xy(LOG.to_numpy(), **COLUMNS)
