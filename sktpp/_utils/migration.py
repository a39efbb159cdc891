"""Opening files of formats 0 and 1. No other module knows their names and shapes.

Those files name each class by its module. Such a class is either still importable from there, or
its module is gone and is listed here. Format 0 has no stamp, and the same content as format 1.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from numbers import Integral
from types import ModuleType
from typing import Any, Self

import numpy as np

from sktpp._utils.old_trees import expect_trees, stop_expecting_trees
from sktpp._utils.stored_names import find_class

Attributes = dict[str, Any]

_GONE_MODULES = {
    "sktpp.base.classes": ["Vocabulary"],
    "sktpp.base.covariates": ["CovariateEncoder", "_Category", "_Number"],
    "sktpp.base.endings": ["Endings"],
    "sktpp.base.faces": ["NextEventClassifier", "WaitingTimeRegressor"],
    "sktpp.base.hazard": ["Hazard"],
    "sktpp.base.unwrapping": ["Unwrapped", "unwrap"],
    "sktpp.cluster": ["dask_backend"],
}
_PUBLIC_HOMES = {"Hazard": "sktpp.base", "dask_backend": "sktpp", "unwrap": "sktpp"}
"""Where those are that a file can only refer to, since they have no instances of their own."""


class _GoneModules(MetaPathFinder, Loader):
    """Answers pickle's import of a module that is gone, with today's classes."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in _GONE_MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        for name in _GONE_MODULES[module.__name__]:
            if name in _PUBLIC_HOMES:
                setattr(module, name, getattr(import_module(_PUBLIC_HOMES[name]), name))
            else:
                setattr(module, name, find_class(name))


sys.meta_path.append(_GoneModules())


_LAST_FORMAT_WITH_TREES = 1
"""Up to this format, a filter held scikit-learn's own forests."""


class OnceHeldTrees:
    """First base of a dataclass whose old files hold scikit-learn's trees, which may not open."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        if not args and not kwargs:  # A file of format 0 calls this, and nothing else of ours.
            expect_trees(instance)
        return instance

    def __post_init__(self) -> None:
        stop_expecting_trees(self)  # It was the constructor that called, not a file.

    def __setstate__(self, state: Any) -> None:
        stop_expecting_trees(self)
        super().__setstate__(state)  # type: ignore[misc]


def prepare(version: int, instance: object) -> None:
    """Get ready for the state of an empty instance, which is read next."""
    if version <= _LAST_FORMAT_WITH_TREES and isinstance(instance, OnceHeldTrees):
        expect_trees(instance)


def upgrade(cls: type, state: Any) -> Attributes:
    """Return today's state for an instance of `cls`."""
    if isinstance(state, tuple):  # The class had slots.
        state = state[1]
    state = dict(state)
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("sktpp."):
            state = {**_ADDED.get(base.__name__, {}), **state}
            if base.__name__ in _STEPS:
                _STEPS[base.__name__](state)
    return state


def _upgrade_store(state: Attributes) -> None:
    state["watch_ends"] = np.where(state["finished"], state["clock"].never, state["ends"])
    state["attributes"] = np.zeros((len(state["times"]), 0), np.int32)


def _upgrade_rows(state: Attributes) -> None:
    """Tell which rows know their whole tick, and give live rows their own code."""
    store = state["store"]
    is_live = state["outcome"] == -2
    state["outcome"] = np.where(is_live, -3, state["outcome"])
    rows = find_class("Rows")(**state, knows_tick=None)
    is_silent = rows.cutoff > rows.origin if len(store.ids) else False
    is_placed = np.isin(rows.cutoff, store.cutoffs) | is_live
    # Only `as_of` makes the watch outlast a sequence's last record in a live table.
    has_records = np.diff(store.offsets) > 0
    has_as_of = np.any(store.ends[has_records] > store.times[store.offsets[1:][has_records] - 1])
    is_count = store.schema.target == "count"
    state["knows_tick"] = (is_silent & is_placed) | (is_live & has_as_of) | is_count


def _upgrade_process(state: Attributes) -> None:
    """Say how the process reads a clock. Only models of the gaps had a resolution."""
    if "mean_gap_" not in state:
        return
    _upgrade_marks(state)
    room_share = 0.5 if "resolution_" in state else None
    step = state.setdefault("resolution_", 0.0)
    resolution = find_class("Resolution")(step)
    state["_tick_rule_"] = find_class("TickRule")(resolution, state["mean_gap_"], room_share, step)


def _upgrade_marks(state: Attributes) -> None:
    """Keep each value's quantiles by class, on which a sequence then had no effect."""
    quantiles = state.pop("mark_quantiles_", np.zeros((0, 0, 0))).swapaxes(0, 1)
    amounts = tuple(
        find_class("Amount")(name, own.copy(), not np.any(np.nan_to_num(own) % 1))
        for name, own in zip(state.get("value_names_", ()), quantiles, strict=False)
    )
    if amounts:
        state["marks_"] = find_class("Marks")(amounts)


def _upgrade_filter(state: Attributes) -> None:
    if "trackers_" not in state:
        return
    state["_placeholders_"] = [find_class("Placeholders")() for _ in state["trackers_"]]
    if "_medians_" in state:
        state["_centres_"] = state.pop("_medians_")
    if state["forests_"]:
        state["_seed_"] = int(state["forests_"][0].random_state)
    else:
        seed = state["random_state"] if isinstance(state["random_state"], Integral) else 0
        state["_seed_"] = int(np.random.default_rng(int(seed)).integers(2**31))
    forest_class: Any = find_class("Forest")
    state["forests_"] = [forest_class.of(forest) for forest in state["forests_"]]


def _upgrade_featurizer(state: Attributes) -> None:
    if "_names_" in state:
        state.update(_event_column_=None, _knows_silence_=True, _codebooks_=[])


def _upgrade_grid(state: Attributes) -> None:
    if "step_" in state:
        state["_zone_"] = None  # It then takes each table's own.


_ADDED: dict[str, Attributes] = {
    "BaseHawkes": {"calendar": False},
    "MarkovRenewalEstimator": {"calendar": False},
    "PoissonEstimator": {"calendar": False},
    "MixtureHead": {"stride": 1.0},
    "Embedding": {"attributes": None},
    "Network": {"pace": 1.0}
    | dict.fromkeys(["categories", "dating", "marks", "finish", "remaining"]),
    "Tracker": {"tail_size": 0.0, "is_restless": False},
}
"""Attributes that came later, with the values at which a class acts as it did."""

_STEPS: dict[str, Callable[[Attributes], None]] = {
    "BasePointProcess": _upgrade_process,
    "GridResampler": _upgrade_grid,
    "HistoryFeaturizer": _upgrade_featurizer,
    "IsolationForestFilter": _upgrade_filter,
    "Rows": _upgrade_rows,
    "Store": _upgrade_store,
}
