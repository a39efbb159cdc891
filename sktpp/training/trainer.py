"""Training a torch module through a skorch net, for any estimator that has one."""

import copy
import math
import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback, GradientNormClipping, PrintLog
from skorch.history import History
from torch import nn

from sktpp._utils.arrays import Array, BoolArray, IntArray
from sktpp._utils.parameters import (
    COUNT,
    DEVICE,
    FLAG,
    FRACTION,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    SEED,
    Rule,
    at_least,
    make_rng,
    one_of,
)
from sktpp.base import Table
from sktpp.training.batches import Batches, hold_out
from sktpp.training.callbacks import Averaging, FiniteLoss, Plateau, Progress
from sktpp.training.checkpoint import FitCheckpoint
from sktpp.training.devices import Float32ByDefault, find_device
from sktpp.training.identity import name_fit
from sktpp.training.members import JointBatches, Members, members_of
from sktpp.training.net import Net
from sktpp.training.noise import draw_seed, seeded_initialisation
from sktpp.training.processes import ProcessGroup, join_processes
from sktpp.training.user_callbacks import is_stock, prepare_callbacks, without_name

_LEAST_GAIN = 3e-4
"""The least fall in validation loss that counts as progress. Chosen by hand."""
_PATIENCE, _MEMBERS_PATIENCE = 6, 4
"""The epochs of "auto". Several members' mean loss is steadier: on validation folds of five process
logs, even 3 kept the same epoch as 6 on four."""


def _are_callbacks(items: Any) -> bool:
    is_list = isinstance(items, list | tuple)
    return is_list and all(isinstance(without_name(item), Callback) for item in items)


TRAINING_RULES = {
    "hidden_size": COUNT,
    "dropout": FRACTION,
    "calendar": FLAG,
    "shortcuts": FLAG,
    "max_epochs": COUNT,
    "patience": one_of("auto") | COUNT,
    "validation_fraction": FRACTION,
    "learning_rate": POSITIVE,
    "weight_decay": NON_NEGATIVE,
    "batch_size": one_of("auto") | COUNT,
    "warm_start": FLAG,
    "callbacks": NONE | Rule(_are_callbacks, "a list of skorch callbacks"),
    "checkpoint": NONE | Rule(lambda path: isinstance(path, str | os.PathLike), "a folder"),
    "device": one_of("accelerate") | DEVICE,
    "mixed_precision": FLAG,
    "random_state": SEED,
    "verbose": one_of("auto") | FLAG | at_least(0),
}
"""What the parameters that all neural estimators share may be."""


def train(
    model: Any,
    build: Callable[[], nn.Module],
    table: Table,
    wanted: tuple[Array, ...],
    batches: Callable[[IntArray, np.random.Generator | None, torch.device], Batches],
    n_members: int = 1,
) -> None:
    """Train `n_members` modules from `build`, or with `warm_start` copies of the last ones.

    `batches` serves some positions of the sorted table, shuffled if it is given a generator.
    `wanted` is all else that they depend on, such as the classes and the weights.

    The estimator `model` has the parameters of `TRAINING_RULES`. It gains the attributes `module_`,
    which is on the CPU, `history_` and `n_iter_`.
    """
    processes = join_processes(model.device)
    checkpoint = None
    if model.checkpoint is not None or processes.size > 1:
        name = name_fit(model, table, wanted, processes)  # It checks that all have one fit.
        if model.checkpoint is not None:
            checkpoint = FitCheckpoint(Path(model.checkpoint, f"{name}.pt"), processes)
    seed = processes.gather(draw_seed(make_rng(model.random_state)))[0]
    if checkpoint and checkpoint.saved:
        seed = checkpoint.saved["seed"]
    _start_module(model, build, seed, n_members)

    rng = np.random.default_rng([seed, len(model.history_)])
    turns = range(len(members_of(model.module_)))
    held = [
        hold_out(table.rows, model.validation_fraction, make_rng(model._split_seed_), turn)
        for turn in turns
    ]

    def serve(masks: list[BoolArray], rng: np.random.Generator | None) -> Batches | JointBatches:
        parts = [batches(np.flatnonzero(mask), rng, processes.device) for mask in masks]
        for part in parts:
            part.share = processes.rank, processes.size
        return parts[0] if len(parts) == 1 else JointBatches(parts)

    training = serve([~each for each in held], rng)
    validation = serve(held, None) if held[0].any() else None

    progress = Progress(type(model).__name__, model.verbose == "auto")
    callbacks = [FiniteLoss(), Averaging()]
    if model.verbose in ("auto", 1) and processes.rank == 0:
        callbacks.append(progress)
    callbacks += _make_steering_callbacks(model, has_validation=validation is not None)
    if checkpoint:
        callbacks.append(checkpoint)
    net = _make_net(model, processes, (training, validation), callbacks)
    with closing(progress):
        net.run(training, seed, rng)

    model.module_.cpu().eval().zero_grad()
    model.n_iter_ = net.n_epochs
    model.history_ = History({**epoch, "batches": []} for epoch in net.history)


def _start_module(model: Any, build: Callable[[], nn.Module], seed: int, n_members: int) -> None:
    """Give the model a new module or, for a warm start, a copy of its last."""
    if hasattr(model, "module_"):
        model.module_ = copy.deepcopy(model.module_)  # The last model must survive a failure.
    else:
        with seeded_initialisation(seed), Float32ByDefault():
            members = [build() for _ in range(n_members)]
        model.module_ = members[0] if n_members == 1 else Members(members)
        model.history_ = History()
        model._split_seed_ = seed  # A warm start must not validate on rows that it has trained on.


def _make_steering_callbacks(model: Any, has_validation: bool) -> list[Any]:
    """Return early stopping, followed by copies of the user's callbacks.

    In that order the user's scheduler overrides our learning rate, and what a callback saves at
    the end of the fit is the model that is kept.
    """
    items = prepare_callbacks(model.callbacks or [])
    if not has_validation:
        return items
    user_picks_epoch = any(
        is_stock(each) and getattr(each, "load_best", False) and each.monitor is not None
        for each in map(without_name, items)
    )
    usual = _MEMBERS_PATIENCE if isinstance(model.module_, Members) else _PATIENCE
    plateau = Plateau(
        patience=usual if model.patience == "auto" else model.patience,
        threshold=_LEAST_GAIN,
        threshold_mode="abs",
        load_best=not user_picks_epoch,
    )
    return [plateau, *items]


def _make_net(model: Any, processes: ProcessGroup, split: Any, callbacks: list[Any]) -> Net:
    """Return a net that is ready to run on `split`, the training and validation batches."""
    given = [without_name(item) for item in callbacks]
    user_prints = any(isinstance(each, PrintLog) and each.sink is print for each in given)
    prints_epochs = bool(model.verbose) if user_prints else model.verbose not in ("auto", 0, 1)
    net = Net(
        model.module_,
        criterion=nn.Identity,  # The module returns its own loss.
        optimizer=torch.optim.AdamW,
        optimizer__weight_decay=model.weight_decay,
        optimizer__betas=(0.9, 0.99),  # A shorter memory than torch's 0.999. Chosen by hand.
        optimizer__fused=True,
        lr=model.learning_rate,
        max_epochs=model.max_epochs,
        batch_size=1,  # Each item of the data sets is a whole batch.
        train_split=lambda *args, **kwargs: split,
        callbacks=callbacks,
        callbacks__print_log=None if user_prints else PrintLog(),
        verbose=int(prints_epochs and processes.rank == 0),
        device=processes.device,
    ).initialize()
    net.processes = processes
    net.mixed_precision = model.mixed_precision and processes.device.type == "cuda"
    if any(isinstance(each, GradientNormClipping) and each.gradient_clip_value for each in given):
        net.max_gradient_norm = math.inf  # The user's limit replaces ours.
    net.set_history(model.history_)
    return net


def placed_module(model: Any) -> tuple[Any, torch.device]:
    """Return the module on the device to predict on: the CPU if the chosen one is absent."""
    device = find_device("auto" if model.device == "accelerate" else model.device, strict=False)
    if device.type == "cpu":
        return model.module_, device
    return copy.deepcopy(model.module_).to(device), device
