"""Attributes and reopened sequences in a table, checked by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sktpp import (
    GapMixtureEstimator,
    GridResampler,
    HistoryFeaturizer,
    PoissonEstimator,
    last_records,
    make_x,
    make_xy,
)
from tests.support import quick

COLUMNS = {"sequence": "case", "time": "day", "event": "step"}
LOG = pd.DataFrame(
    {
        "case": [1, 1, 1, 1, 1, 1, 2, 2, 2, 2],
        "day": [0, 2, 3, 10, 11, 15, 1, 4, 6, 7],
        "step": ["open", "work", "shut", "open", "work", "shut", "open", "shut", "open", "work"],
        "owner": ["ann", "ann", "bo", "ann", None, "cy", "bo", " ", "bo", "ann"],
    }
)
SPELLS = {**COLUMNS, "terminal": ["shut"], "after_terminal": "reopen"}


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_row_knows_its_last_attributes(dtype):
    log = LOG.astype({"owner": dtype}).sample(frac=1, random_state=0)
    X, _ = make_xy(log, **COLUMNS, attributes="owner", end=20)
    owners = last_records(X)["owner"].astype(object).fillna("none").tolist()
    assert owners == ["ann", "ann", "bo", "ann", "none", "cy", "bo", "none", "bo", "ann"]


def test_joined_tables_keep_their_own_attributes():
    parts = [
        make_xy(part, **COLUMNS, attributes="owner", end=20)[0] for _, part in LOG.groupby("case")
    ]
    whole, _ = make_xy(LOG, **COLUMNS, attributes="owner", end=20)
    joined = last_records(pd.concat(parts[::-1])).sort_index()
    pd.testing.assert_frame_equal(joined, last_records(whole))
    with pytest.raises(ValueError, match="attributes=.*cannot be joined"):
        pd.concat([whole, make_xy(LOG, **COLUMNS, end=20)[0]])


def test_a_bin_of_a_grid_has_its_last_attributes():
    log = LOG[:4].assign(load=1.0)
    X = make_x(log, time="day", values="load", attributes="owner", horizon=1)
    shown = GridResampler(4).fit_transform(X)["history"][0].to_frame()
    assert shown["owner"].fillna("none").tolist() == ["bo", "none", "ann"]


def test_the_features_of_an_attribute():
    X, _ = make_xy(LOG, **COLUMNS, attributes="owner", end=20)
    features = HistoryFeaturizer().fit_transform(X)[:6].astype(int)
    assert features["owner=ann_lag_1"].tolist() == [1, 1, 0, 1, 0, 0]
    assert features["owner=bo_lag_2"].tolist() == [0, 0, 0, 1, 0, 0]
    assert features["owner_rarity_lag_1"].tolist() == [0, 0, 1, 0, -1, 2]
    assert features["owner_is_same"].tolist() == [0, 1, 0, 0, 0, 0]
    assert features["owner_is_back"].tolist() == [0, 0, 0, 1, 0, 0]
    assert features["owner_uses"].tolist() == [1, 2, 1, 3, 3, 1]


@pytest.mark.parametrize("model", [HistoryFeaturizer(), quick(GapMixtureEstimator)])
def test_a_model_that_reads_attributes_needs_them(model):
    model.fit(*make_xy(LOG, **COLUMNS, attributes="owner", end=20))
    answer = getattr(model, "transform", None) or model.predict
    with pytest.raises(ValueError, match=r"attributes=\[\].*fitted with attributes=\['owner'\]"):
        answer(make_x(LOG, **COLUMNS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attributes": "ownr"}, "attributes='ownr'.*Did you mean 'owner'"),
        ({"attributes": ["owner", "step"]}, "'step' is in use already"),
        ({"after_terminal": "reopen"}, "no type is terminal"),
        ({"terminal": ["shut"], "after_terminal": "keep"}, "after_terminal='keep'"),
        ({"terminal": ["shut"]}, "record after the terminal.*after_terminal='reopen'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        make_xy(LOG, **COLUMNS, end=20, **options)


def test_two_common_spellings_of_an_attribute_are_refused_but_a_stray_one_is_not():
    log = pd.DataFrame({"day": range(1000), "owner": ["ann"] * 999 + ["Ann"]})
    assert len(make_xy(log, time="day", attributes="owner")[0]) == 999
    with pytest.raises(ValueError, match="'owner' has values that differ only by case"):
        make_xy(log[-50:], time="day", attributes="owner")


def test_records_after_a_finish_can_be_dropped():
    X, y = make_xy(LOG, **SPELLS | {"after_terminal": "drop"}, end=20, target="remaining")
    assert X[["sequence", "cutoff"]].to_numpy().tolist() == [[1, 0], [1, 2], [2, 1]]
    assert y.tolist() == [3, 1, 3]


def test_each_spell_has_its_own_finish_and_keeps_the_history():
    X, y = make_xy(LOG, **SPELLS, end=20, target="remaining")
    assert X["cutoff"].tolist() == [0, 2, 10, 11, 1, 6, 7]
    assert_allclose(y, [3, 1, 5, 4, 3, np.nan, np.nan])
    assert X["history"][2].to_frame()["step"].tolist() == ["open", "work", "shut", "open"]
    assert make_x(LOG, **SPELLS, as_of=5).empty
    assert make_x(LOG, **SPELLS, as_of=10)["sequence"].tolist() == [1, 2]


def test_no_time_is_at_risk_between_spells():
    options = {**SPELLS, "end": 20, "resolution": 0}
    model = PoissonEstimator().fit(*make_xy(LOG, **options, cutoffs=[5, 12]))
    assert model.rates_.sum() == pytest.approx(6 / (3 + 5 + 3 + 14))
    X, y = make_xy(LOG, **options, target="count", cutoffs=[1, 5], horizon=12)
    assert X["cutoff"].tolist() == [1, 1]
    assert y.to_numpy().tolist() == [[0, 1, 1], [0, 1, 0]]
    assert PoissonEstimator().fit(X, y).rates_.sum() == pytest.approx(3 / (2 + 3))
