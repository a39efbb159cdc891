"""Reading the scikit-learn trees in an old file as plain arrays. Only `migration` uses this.

Such a file asks `sklearn.tree._tree` for `Tree`, whose arguments and nodes change between versions.
While an object that holds trees is being read, that module has a class of ours, which gives another
answer to that one load. Its content is never changed, and everyone else gets the real `Tree`.

Nothing tells us that a load has failed. But its half-read object then goes, with the traceback at
the latest, and the module gets its own class back.
"""

import sys
import weakref
from functools import cached_property
from importlib import import_module
from threading import RLock
from types import CodeType, ModuleType
from typing import Any

_TREE_MODULE = "sklearn.tree._tree"
"""Where the files look for `Tree`."""
_NODE_FIELDS = {
    "children_left": "left_child",
    "children_right": "right_child",
    "feature": "feature",
    "threshold": "threshold",
    "n_node_samples": "n_node_samples",
    "missing_go_to_left": "missing_go_to_left",
}
"""The attributes of a tree that scoring needs, each with its field in the stored nodes."""
_GO_BETWEENS = {
    # Ours.
    "__getattribute__",
    "__new__",
    "_is_expected",
    "_make_tree",
    "expect_trees",
    "prepare",
    "reopen",
    # An unpickler's, if it is written in Python as joblib's is.
    "find_class",
    "load_global",
    "load_newobj",
    "load_reduce",
    "load_stack_global",
}
"""The functions that stand between a load and this module in the call stack."""

_Load = tuple[int, CodeType, int]
"""A running load: the id of its frame, and the place in that frame's code."""

_loads: dict[int, tuple[_Load, weakref.ref[Any]]] = {}
"""By the id of each object that is being read, its load and the reference that notes its end."""
_lock = RLock()
"""Guards changes to `_loads`. The garbage collector may make one in the middle of another."""


def expect_trees(holder: object) -> None:
    """Give plain trees to the load that has just created `holder`, until that is filled or gone."""
    module = import_module(_TREE_MODULE)
    key = id(holder)
    with _lock:
        _loads[key] = _calling_load(), weakref.ref(holder, lambda _: _forget(key))
        module.__class__ = _TreeModule


def stop_expecting_trees(holder: object) -> None:
    """Undo `expect_trees`, if it was called."""
    _forget(id(holder))


def _forget(key: int) -> None:
    with _lock:
        if _loads.pop(key, None) and not _loads:
            sys.modules[_TREE_MODULE].__class__ = ModuleType


def _calling_load() -> _Load:
    """Identify the caller. The frame itself is not kept, or it would keep a failed load alive."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name in _GO_BETWEENS:
        frame = frame.f_back
    return id(frame), frame.f_code, frame.f_lasti


def _is_expected() -> bool:
    """Return whether the caller is a load in the middle of an object that holds trees."""
    caller = _calling_load()
    return any(load == caller for load, _ in _loads.copy().values())


class _TreeModule(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        if name == "Tree" and _is_expected():
            return _make_tree
        return super().__getattribute__(name)


def _make_tree(*arguments: Any) -> Any:
    """Stand in for `Tree`. A load looks a name up once, so the user's later trees come here too."""
    if _is_expected():
        return _PlainTree(arguments)
    return import_module(_TREE_MODULE).Tree(*arguments)


class _PlainTree:
    """A stored tree's arrays, under the names that a `Tree` gives them.

    The user may have put a tree of their own into our object. So all else is passed on to a real
    tree, which is built on first use.
    """

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self._arguments = arguments

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._state = state
        for name, field in _NODE_FIELDS.items():
            setattr(self, name, state["nodes"][field])

    @cached_property
    def _real(self) -> Any:
        tree = import_module(_TREE_MODULE).Tree(*self._arguments)
        tree.__setstate__(self._state)
        return tree

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._real, name)

    def __reduce__(self) -> Any:
        return self._real.__reduce__()
