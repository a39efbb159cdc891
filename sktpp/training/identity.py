"""Telling whether two processes, or two runs, are making the same fit."""

from __future__ import annotations

import copy
import hashlib
from typing import Any

import numpy as np

from sktpp.base.estimator import Table
from sktpp.history.rows import FIELDS
from sktpp.history.runs import Array
from sktpp.parameters import make_rng
from sktpp.storage import FORMAT
from sktpp.training.team import Team


def name_fit(model: Any, table: Table, wanted: tuple[Array, ...], team: Team) -> str:
    """Name a fit by all that decides it, and check that the whole team has the same."""
    params = model.get_params(deep=False)
    params.update(checkpoint=None, verbose=None, device=(team.device.type, team.size))
    params["callbacks"] = [_describe(each) for each in model.callbacks or []]
    if model.random_state is not None:
        params["random_state"] = make_rng(copy.deepcopy(model.random_state)).random()
    rows, store = table.rows, table.rows.store
    weights = model.module_.state_dict().values() if hasattr(model, "module_") else []

    digest = hashlib.sha256(repr((FORMAT, params, store.clock, list(store.vocabulary))).encode())
    for array in (
        *(getattr(rows, field) for field in FIELDS),
        *(store.times, store.types, store.values, store.hidden, store.offsets, store.starts),
        *(table.covariates, *wanted, *(each.numpy() for each in weights)),
    ):
        digest.update(np.ascontiguousarray(array).ravel().data)
    name = f"{type(model).__name__}-{digest.hexdigest()[:24]}"
    if len(set(team.gather(name))) > 1:
        raise ValueError(
            "The processes were given different tables or parameters. Call fit with the whole "
            "table in each of them: they share out every batch themselves."
        )
    return name


def _describe(item: Any) -> tuple[str, dict[str, Any]]:
    """Return a callback's class and its plain settings, which are the same in every process."""
    callback = item[-1] if isinstance(item, tuple) else item
    settings = {key: value for key, value in vars(callback).items() if np.isscalar(value)}
    return type(callback).__name__, settings
