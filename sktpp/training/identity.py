"""Telling whether two processes, or two runs, are making the same fit."""

import copy
import hashlib
from typing import Any

import numpy as np

from sktpp._utils.arrays import Array
from sktpp._utils.parameters import make_rng
from sktpp._utils.storage import FORMAT
from sktpp.base import Table
from sktpp.history.rows import ROW_FIELDS
from sktpp.history.store import STORE_FIELDS
from sktpp.training.fingerprint import fingerprint
from sktpp.training.processes import ProcessGroup
from sktpp.training.user_callbacks import is_stock, without_name


def name_fit(model: Any, table: Table, wanted: tuple[Array, ...], processes: ProcessGroup) -> str:
    """Name a fit by all that decides it, and check that all processes have the same."""
    params = model.get_params(deep=False)
    params.update(checkpoint=None, verbose=None, device=(processes.device.type, processes.size))
    if model.random_state is not None:
        params["random_state"] = make_rng(copy.deepcopy(model.random_state)).random()
    # The user's own callbacks may differ between processes, say to log in the first alone.
    callbacks = [without_name(item) for item in model.callbacks or []]
    params["callbacks"] = [each for each in callbacks if is_stock(each)]
    shared = fingerprint((FORMAT, params, _hash_data(table, wanted), _starting_point(model)))
    if len(set(processes.gather(shared))) > 1:
        raise ValueError(
            "The processes were given different tables or parameters. Call fit with the whole "
            "table in each of them: they share out every batch themselves."
        )
    return f"{type(model).__name__}-{fingerprint((shared, model.callbacks or []))[:24]}"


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
