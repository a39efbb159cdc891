"""pandas' own tests of extension arrays, on the history column."""

import operator

import numpy as np
import pandas as pd
import pytest
from pandas.tests.extension import base
from pandas.tests.extension.conftest import *  # noqa: F403

from sktpp import make_xy
from sktpp.history import HistoryDtype


def histories(picks):
    log = pd.DataFrame({"time": np.arange(102), "what": list("abc") * 34})
    return make_xy(log, time="time", event="what")[0]["history"].array.take(picks, allow_fill=True)


def constant(name, make):
    globals()[name] = pytest.fixture(name=name)(lambda: make())


constant("dtype", HistoryDtype)
constant("data", lambda: histories(range(10 if pd.__version__ >= "3" else 100)))
constant("data_missing", lambda: histories([-1, 0]))
constant("data_for_sorting", lambda: histories([1, 2, 0]))
constant("data_missing_for_sorting", lambda: histories([1, -1, 0]))
constant("data_for_grouping", lambda: histories([1, 1, -1, -1, 0, 0, 1, 2]))
constant("na_cmp", lambda: lambda left, right: pd.isna(left) and pd.isna(right))


@pytest.fixture(params=[True, False])
def ascending(request):
    return request.param


@pytest.fixture(params=[None, lambda x: x])
def sort_by_key(request):
    return request.param


@pytest.fixture(params=[operator.eq, operator.ne])
def comparison_op(request):
    return request.param


class TestHistoryArray(
    base.BaseCastingTests,
    base.BaseComparisonOpsTests,
    base.BaseConstructorsTests,
    base.BaseDtypeTests,
    base.BaseGetitemTests,
    base.BaseGroupbyTests,
    base.BaseInterfaceTests,
    base.BaseMethodsTests,
    base.BaseMissingTests,
    base.BasePrintingTests,
    base.BaseReshapingTests,
    base.BaseSetitemTests,
):
    @pytest.mark.xfail(reason="A cell is a view into a store, which JSON cannot hold.")
    def test_json_roundtrip(self, data):
        super().test_json_roundtrip(data)

    @pytest.mark.xfail(reason="to_numpy builds new cells, so its result need not be read-only.")
    def test_readonly_propagates_to_numpy_array_method(self, data):
        super().test_readonly_propagates_to_numpy_array_method(data)

    @pytest.mark.xfail(pd.__version__ < "3", reason="pandas 2 wants a warning, and 3 an error.")
    def test_array_interface_copy(self, data):
        super().test_array_interface_copy(data)
