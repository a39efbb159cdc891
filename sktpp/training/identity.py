"""Telling whether two processes, or two runs, are making the same fit.

Each setting is hashed by its content, so that every process finds the same hash. `repr` shows
addresses and shortens arrays. pickle names a function without its code, refuses a lambda, and
writes a set in an order that changes from process to process.
"""

import copy
import copyreg
import hashlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback

from sktpp._utils.arrays import Array
from sktpp._utils.parameters import make_rng
from sktpp._utils.storage import FORMAT
from sktpp.base import Table
from sktpp.history.rows import ROW_FIELDS
from sktpp.history.store import STORE_FIELDS
from sktpp.training.processes import ProcessGroup
from sktpp.training.user_callbacks import find_outputs, is_stock, without_name

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def name_fit(model: Any, table: Table, wanted: tuple[Array, ...], processes: ProcessGroup) -> str:
    """Name a fit by all that decides it, and check that all processes have the same."""
    params = model.get_params(deep=False)
    params.update(checkpoint=None, verbose=None, device=(processes.device.type, processes.size))
    if model.random_state is not None:
        params["random_state"] = make_rng(copy.deepcopy(model.random_state)).random()
    # The user's own callbacks may differ between processes, say to log in the first alone.
    callbacks = [without_name(item) for item in model.callbacks or []]
    params["callbacks"] = [each for each in callbacks if is_stock(each)]
    shared = _hash((FORMAT, params, _hash_data(table, wanted), _starting_point(model)), {})
    if len(set(processes.gather(shared))) > 1:
        raise ValueError(
            "The processes were given different tables or parameters. Call fit with the whole "
            "table in each of them: they share out every batch themselves."
        )
    return f"{type(model).__name__}-{_hash((shared, model.callbacks or []), {})[:24]}"


def _hash_data(table: Table, wanted: tuple[Array, ...]) -> bytes:
    store = table.rows.store
    arrays = [getattr(table.rows, name) for name in ROW_FIELDS]
    arrays += [getattr(store, name) for name, field in STORE_FIELDS.items() if field.is_input]
    digest = hashlib.sha256(repr((store.clock, list(store.vocabulary))).encode())
    for array in (*arrays, store.offsets, table.covariates, *wanted):
        digest.update(np.ascontiguousarray(array).ravel().data)
    return digest.digest()


def _starting_point(model: Any) -> Any:
    """Return what a warm start takes from the last fit."""
    if not hasattr(model, "module_"):
        return None
    weights = [each.numpy() for each in model.module_.state_dict().values()]
    is_trained = [each.requires_grad for each in model.module_.parameters()]
    return weights, is_trained, len(model.history_)


def _hash(value: Any, seen: dict[int, tuple[Any, str]]) -> str:
    """Return a hash of what a value holds, and of what the user's functions in it compute.

    Each object is hashed once. `seen` keeps it, or a new one could take its id once it is freed.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float | complex | str | np.generic):
        return repr(value)
    if id(value) not in seen:
        seen[id(value)] = value, "circular"  # What a reference to it from inside it gets.
        seen[id(value)] = value, hashlib.sha256(_content(value, seen)).hexdigest()
    return seen[id(value)][1]


def _content(value: Any, seen: dict[int, tuple[Any, str]]) -> bytes:
    if isinstance(value, bytes):
        return value
    if type(value) in (list, tuple):
        hashes = [_hash(item, seen) for item in value]
    elif isinstance(value, set | frozenset):
        hashes = sorted(_hash(item, seen) for item in value)
    elif type(value) is dict:
        hashes = sorted(_hash(pair, seen) for pair in value.items())
    else:
        hashes = [type(value).__qualname__, _hash(_parts(value), seen)]
    return repr(hashes).encode()


def _parts(value: Any) -> Any:
    """Return the simpler values that tell an object from the others of its type."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, torch.Tensor):
        return value.tolist()
    if isinstance(value, np.ndarray):
        content = value.tolist() if value.dtype.hasobject else value.tobytes()
        return str(value.dtype), value.shape, content
    if isinstance(value, Callback):
        outputs = find_outputs(value)
        names = [name for name in vars(value) if not name.endswith("_") and name not in outputs]
        return {name: vars(value)[name] for name in names}
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, type):
        return _class_parts(value)
    return _object_parts(value)


def _function_parts(function: FunctionType) -> Any:
    if _is_installed(function.__code__.co_filename):
        # It may be a decorator's wrapper, or come from a factory. Its closure tells those apart.
        return function.__module__, function.__qualname__, _closure(function)
    names = set(_names_used(function.__code__))
    used = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    for name, value in used.items():
        if isinstance(value, ModuleType) and not _is_installed(vars(value).get("__file__")):
            used[name] = {key: vars(value)[key] for key in names & vars(value).keys()}
    defaults = function.__defaults__, function.__kwdefaults__
    return function.__code__, defaults, _closure(function), used


def _closure(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # The variable has not been assigned yet.
            values.append(None)
    return values


def _names_used(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_used(constant)


def _class_parts(cls: type) -> Any:
    module = sys.modules.get(cls.__module__)
    if cls.__module__ != "__main__" and _is_installed(getattr(module, "__file__", None)):
        return cls.__module__, cls.__qualname__
    members = {
        name: member
        for name, member in vars(cls).items()
        if inspect.isfunction(member) or not name.startswith("_")
    }
    return cls.__qualname__, cls.__bases__, members


def _object_parts(value: Any) -> Any:
    """Return what pickle would store of an object."""
    reduce = copyreg.dispatch_table.get(type(value))
    try:
        parts = reduce(value) if reduce else value.__reduce_ex__(4)  # 4 is pickle's protocol.
    except Exception:  # A lock, an open file or a connection has no content to compare.
        return None
    if isinstance(parts, str):
        return parts
    return [list(part) if isinstance(part, Iterator) else part for part in parts]


def _is_installed(file: str | None) -> bool:
    """Return whether code belongs to Python or to a library, where its name identifies it."""
    if file is None or file.startswith((_STANDARD_LIBRARY, "<frozen")):
        return True
    is_in_library = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return is_in_library or Path(file).is_relative_to(Path(__file__).parents[1])
