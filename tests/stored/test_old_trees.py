"""The trees of an old filter open under any scikit-learn, and nobody else notices how."""

import copyreg
import gc
import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from inspect import signature
from pathlib import Path
from types import ModuleType

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import IsolationForest
from sklearn.tree import DecisionTreeRegressor, _tree
from sklearn.tree._tree import Tree

from sktpp import IsolationForestFilter
from sktpp._utils.storage import reopen
from sktpp.preprocessing.forest import Forest
from tests.stored import catalog

HERE = Path(__file__).parent
POINTS = np.random.default_rng(0).normal(size=(50, 2))

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture(params=[0, 1], ids=["format-0", "format-1"])
def version(request):
    return request.param


@pytest.fixture(params=["pickle", "joblib"])
def loads(request):
    """One unpickler is written in C and the other in Python, so their call stacks differ."""
    if request.param == "pickle":
        return pickle.loads
    return lambda content: joblib.load(io.BytesIO(content))


class Call:
    """Is pickled as a call, and then a state if one is given."""

    def __init__(self, *recipe):
        self.recipe = recipe

    def __reduce__(self):
        return self.recipe


class OldFilterPickler(pickle.Pickler):
    """Writes filters as the released formats did."""

    def __init__(self, file, version):
        super().__init__(file)
        self.version = version

    def reducer_override(self, thing):
        if not isinstance(thing, IsolationForestFilter):
            return NotImplemented
        if self.version == 0:
            return copyreg.__newobj__, (type(thing),), vars(thing)
        return reopen, (self.version, type(thing)), vars(thing)


def dumps(thing, version):
    file = io.BytesIO()
    OldFilterPickler(file, version).dump(thing)
    return file.getvalue()


def grown():
    return IsolationForest(n_estimators=3, random_state=0).fit(POINTS)


def make_unreadable(estimator):
    """Have its tree stored with arguments that no scikit-learn takes."""
    estimator.tree_ = Call(Tree, (), estimator.tree_.__getstate__())
    return estimator


def old_filter(is_readable=False, **first):
    """Return a filter with scikit-learn's forest, and these attributes stored before that."""
    forest = grown()
    if not is_readable:
        forest.estimators_ = [make_unreadable(each) for each in forest.estimators_]
    step = IsolationForestFilter(detrend=False)
    vars(step).update(first, trackers_=[], forests_=[forest])
    return step


def own_model():
    return DecisionTreeRegressor(random_state=0).fit(POINTS, POINTS[:, 0])


def assert_converted(step):
    (forest,) = step.forests_
    assert type(forest) is Forest
    assert_array_equal(forest.decision_function(POINTS), grown().decision_function(POINTS))


def assert_untouched(model):
    assert type(model.tree_) is Tree
    assert_array_equal(model.predict(POINTS), POINTS[:, 0])


def is_patched():
    return type(_tree) is not ModuleType or vars(_tree)["Tree"] is not Tree


def use_own_trees():
    """Fit, store and open a tree, and return whether the module was patched meanwhile."""
    assert _tree.Tree is Tree
    content = pickle.dumps(own_model())
    assert_untouched(pickle.loads(content))
    assert_untouched(joblib.load(io.BytesIO(content)))
    return is_patched()


def in_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def test_trees_that_scikit_learn_cannot_read_are_converted(version, loads):
    for step in loads(dumps([old_filter(), old_filter()], version)):
        assert_converted(step)
    assert not is_patched()


def test_own_trees_after_a_filter_are_real(version, loads):
    first, model, second = loads(dumps([old_filter(), own_model(), old_filter()], version))
    assert_converted(first)
    assert_untouched(model)
    assert_converted(second)


def test_own_trees_before_a_filter_are_real(version, loads):
    model, step = loads(dumps([own_model(), old_filter(is_readable=True)], version))
    assert_untouched(model)
    assert_converted(step)


def test_an_unreadable_own_tree_fails_with_the_error_of_scikit_learn(version, loads):
    content = dumps([old_filter(), make_unreadable(own_model())], version)
    with pytest.raises(TypeError, match="__cinit__"):
        loads(content)
    assert not is_patched()


def test_an_own_tree_inside_a_filter_predicts_and_is_stored_as_a_real_one(version, loads):
    step = loads(dumps(old_filter(own_=own_model()), version))
    assert_converted(step)
    assert_array_equal(step.own_.predict(POINTS), POINTS[:, 0])
    assert_untouched(pickle.loads(pickle.dumps(step)).own_)


@pytest.mark.parametrize(
    "call",
    [Call(use_own_trees, ()), Call(in_another_thread, (use_own_trees,))],
    ids=["same thread", "another thread"],
)
def test_own_trees_are_real_in_the_middle_of_a_load(version, loads, call):
    step = loads(dumps(old_filter(was_patched=call), version))
    assert step.was_patched
    assert_converted(step)


def test_a_load_goes_on_when_that_of_another_thread_ends(version, loads):
    call = Call(in_another_thread, (pickle.loads, dumps(old_filter(), version)))
    step = loads(dumps(old_filter(other=call), version))
    assert_converted(step.other)
    assert_converted(step)
    assert not is_patched()


@pytest.mark.parametrize("has_read_a_tree", [False, True])
def test_a_load_that_fails_leaves_nothing_behind(version, loads, has_read_a_tree):
    earlier = own_model() if has_read_a_tree else None
    broken = dumps(old_filter(earlier=earlier, fault=Call(int, ("no number",))), version)
    outcomes = []
    for content in (broken, pickle.dumps(own_model())):  # The same line of code loads both.
        try:
            outcomes.append(loads(content))
        except ValueError as error:  # Its traceback may keep the half-read filter alive.
            outcomes.append(error)
    assert isinstance(outcomes[0], ValueError)
    assert_untouched(outcomes[1])
    use_own_trees()
    outcomes.clear()
    gc.collect()
    assert not is_patched()


def test_an_unfitted_old_filter_leaves_nothing_behind(version, loads):
    step, model = loads(dumps([IsolationForestFilter(0.2), own_model()], version))
    assert step.contamination == 0.2
    assert_untouched(model)
    assert not is_patched()


def test_a_new_filter_leaves_nothing_behind_and_shows_its_parameters():
    step = IsolationForestFilter()
    assert not is_patched()
    assert set(signature(IsolationForestFilter).parameters) == set(vars(step))


def test_a_file_of_today_patches_nothing(loads):
    step = IsolationForestFilter()
    step.was_patched = Call(is_patched, ())
    assert loads(pickle.dumps(step)).was_patched is False


def run(script, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", script, *arguments]
    return subprocess.check_output(command, text=True, cwd=HERE.parents[1]).split()


IMPORT = """
from sklearn.tree import _tree
before = type(_tree), dict(vars(_tree))
from sktpp import IsolationForestFilter
print(before == (type(_tree), vars(_tree)))
"""
OPEN = """
import sys, joblib
step = joblib.load(sys.argv[1], mmap_mode="r")[0]
print(*{type(forest).__name__ for forest in step.forests_})
print(type(sys.modules["sklearn.tree._tree"]).__name__)
"""


def test_importing_patches_nothing():
    assert run(IMPORT) == ["True"]


def test_a_released_filter_is_the_first_thing_that_a_process_opens(version, tmp_path):
    path = tmp_path / "filter.joblib"
    path.write_bytes(catalog.read(HERE / f"format-{version}")["model-filter-raw"])
    assert run(OPEN, path) == ["Forest", "module"]
