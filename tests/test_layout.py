"""The shape of the package, beyond the layers that the import contracts hold."""

import ast
import inspect
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import sktpp
from tests.support import ESTIMATORS, NEURAL

ROOT = Path(sktpp.__file__).parents[1]
CLASSES = {type(each) for each in ESTIMATORS.values() if type(each).__name__ in sktpp.__all__}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("sktpp/**/*.py")
}


def ours(cls):
    return [each for each in cls.__mro__ if each.__module__.startswith("sktpp.")]


def imported_by(path):
    """Yield the modules that a file imports, in functions and for type checkers too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in FILES else node.module


def test_no_files_import_each_other_in_a_circle():
    graph = {name: FILES.keys() & set(imported_by(path)) for name, path in FILES.items()}
    assert "sktpp.process.fitted" in graph["sktpp.base.point_process"]
    assert set(TopologicalSorter(graph).static_order()) == FILES.keys()


def test_no_estimator_descends_from_more_than_five_of_our_classes():
    assert {cls.__name__: len(ours(cls)) for cls in CLASSES if len(ours(cls)) > 6} == {}


def test_every_hook_that_another_package_overrides_is_documented():
    hooks = set()
    for cls in {base for each in CLASSES for base in ours(each)}:
        for base in ours(cls):
            if base.__module__.split(".")[1] != cls.__module__.split(".")[1]:
                hooks |= {name for name in vars(cls) if name in vars(base)}
    hooks = {name for name in hooks if re.match("_[a-z]", name)} - {"_abc_impl"}
    assert "_fit" in hooks
    page = (ROOT / "docs" / "extending.md").read_text("utf-8")
    assert {name for name in hooks if f"`{name}" not in page} == set()


def test_the_walk_through_the_code_names_fifteen_real_files_at_most():
    page = (ROOT / "docs" / "internals.md").read_text("utf-8")
    assert [name for name in re.findall(r"`([\w/]+\.py)`", page) if not exists(name)] == []
    walk = page.split("## One row")[1].split("\n## ")[0]
    assert 0 < len(set(re.findall(r"`([\w/]+\.py)`", walk))) <= 15


def exists(name):
    return (ROOT / "sktpp" / name).exists()


SERIES = {"AttentionLSTMRegressor", "TimeAwareLSTMRegressor"}
MEANT_TO_DIFFER = {
    "attention": {"TimeAwareLSTMRegressor"},
    "hidden_size": SERIES,
    "learning_rate": {"GapMixtureEstimator"},
    "n_layers": {"GapMixtureEstimator"},
    "validation_fraction": SERIES,
    "weight_decay": SERIES,
}
DEFAULTS = {
    cls.__name__: {name: each.default for name, each in inspect.signature(cls).parameters.items()}
    for cls in CLASSES
    if issubclass(cls, NEURAL)
}


@pytest.mark.parametrize("name", sorted({name for each in DEFAULTS.values() for name in each}))
def test_the_neural_estimators_agree_on_a_shared_default(name):
    models = {model for model in DEFAULTS if name in DEFAULTS[model]}
    apart = MEANT_TO_DIFFER.get(name, set())
    assert len({DEFAULTS[model][name] for model in models - apart}) == 1
    assert len({DEFAULTS[model][name] for model in models}) == 1 + bool(apart)
