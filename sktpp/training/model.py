"""The estimator that builds a skorch net inside `fit`."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from skorch.callbacks import Callback, GradientNormClipping, PrintLog
from skorch.history import History
from torch import nn

from sktpp._utils.arrays import Array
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
    Seed,
    at_least,
    make_rng,
    one_of,
)
from sktpp.base.estimator import Table, TableModel
from sktpp.training.batches import Batches, hold_out
from sktpp.training.callbacks import Averaging, FiniteLoss, Plateau, Progress
from sktpp.training.checkpoint import FitCheckpoint
from sktpp.training.devices import find_device, repeatable
from sktpp.training.identity import name_fit
from sktpp.training.net import Net
from sktpp.training.noise import lend_generator, seeded_initialisation
from sktpp.training.precision import Float32ByDefault
from sktpp.training.processes import ProcessGroup, join_processes
from sktpp.training.user_callbacks import check_callback, copy_callbacks, is_stock, without_name
from sktpp.training.warm_start import CatchUp


def _is_callback(item: Any) -> bool:
    return isinstance(without_name(item), Callback)


class NeuralModel(TableModel):
    """Base of estimators that train a torch module, which they keep on the CPU.

    Attributes
    ----------
    module_ : torch.nn.Module
        The trained network.
    history_ : skorch.history.History
        Each epoch's `train_loss`, `valid_loss` and duration.
    n_iter_ : int
        Number of epochs that the last fit ran.
    """

    _uses_covariates = True
    _uses_values = True
    _min_gain: ClassVar[float] = 3e-4
    """The least fall in validation loss that counts as progress."""
    _rules: ClassVar[Mapping[str, Rule]] = {
        "hidden_size": COUNT,
        "dropout": FRACTION,
        "calendar": FLAG,
        "max_epochs": COUNT,
        "patience": COUNT,
        "validation_fraction": FRACTION,
        "learning_rate": POSITIVE,
        "weight_decay": NON_NEGATIVE,
        "batch_size": one_of("auto") | COUNT,
        "warm_start": FLAG,
        "callbacks": NONE
        | Rule(
            lambda items: isinstance(items, list | tuple) and all(map(_is_callback, items)),
            "a list of skorch callbacks",
        ),
        "checkpoint": NONE | Rule(lambda path: isinstance(path, str | os.PathLike), "a folder"),
        "device": one_of("accelerate") | DEVICE,
        "mixed_precision": FLAG,
        "random_state": SEED,
        "verbose": one_of("auto") | FLAG | at_least(0),
    }

    hidden_size: int
    dropout: float
    calendar: bool
    max_epochs: int
    patience: int
    validation_fraction: float
    learning_rate: float
    weight_decay: float
    batch_size: int | str
    warm_start: bool
    callbacks: list[Any] | None
    checkpoint: str | os.PathLike[str] | None = None
    """A subclass need not offer it, and models stored in format 0 lack it."""
    device: str
    mixed_precision: bool
    random_state: Seed
    verbose: int | str
    module_: Any

    def _train(
        self,
        build: Callable[[], nn.Module],
        table: Table,
        wanted: tuple[Array, ...],
        batches: Callable[[Array, np.random.Generator | None, torch.device], Batches],
    ) -> None:
        """Train the module from `build`, or with `warm_start` a copy of the last one.

        `batches` serves some positions of the sorted table, shuffled if it is given a generator.
        `wanted` is all else that they depend on, such as the classes and the weights.
        """
        processes = join_processes(self.device)
        device = processes.device
        checkpoint = None
        if self.checkpoint is not None or processes.size > 1:
            name = name_fit(self, table, wanted, processes)
            if self.checkpoint is not None:
                checkpoint = FitCheckpoint(Path(self.checkpoint, f"{name}.pt"), processes)
        seed = processes.gather(int(make_rng(self.random_state).integers(2**63)))[0]
        seed = checkpoint.saved["seed"] if checkpoint and checkpoint.saved else seed
        if hasattr(self, "module_"):
            self.module_ = copy.deepcopy(self.module_)  # The last model must survive a failure.
        else:
            with seeded_initialisation(seed), Float32ByDefault():
                self.module_ = build()
            self.history_ = History()
            self._split_seed_ = seed
        # A warm start must not validate on rows that it has trained on.
        is_held = hold_out(table.rows, self.validation_fraction, make_rng(self._split_seed_))
        rng = np.random.default_rng([seed, len(self.history_)])
        train = batches(np.flatnonzero(~is_held), rng, device)
        train.share = processes.rank, processes.size
        valid = None
        if is_held.any():
            valid = batches(np.flatnonzero(is_held), None, device)
            valid.share = train.share
        noise = torch.Generator(device).manual_seed(int(rng.integers(2**63)) + processes.rank)

        progress = Progress(type(self).__name__, self.verbose == "auto")
        callbacks = [FiniteLoss(), Averaging()]
        callbacks += [progress] if self.verbose in ("auto", 1) and processes.rank == 0 else []
        callbacks += self._make_steering_callbacks(has_validation=valid is not None)
        callbacks += [checkpoint.follow(seed, rng, noise)] if checkpoint else []
        net = self._make_net(processes, (train, valid), callbacks, seed)
        lend_generator(self.module_, noise)
        with closing(progress), repeatable(device), torch.enable_grad():
            net.run(train)
        lend_generator(self.module_, None)
        self.module_.cpu().eval().zero_grad()
        self.n_iter_ = net.n_epochs
        self.history_ = History({**epoch, "batches": []} for epoch in net.history)

    def _make_steering_callbacks(self, has_validation: bool) -> list[Any]:
        """Return early stopping, followed by copies of the user's callbacks.

        In that order a scheduler has the last word on the learning rate, and what a callback
        saves at the end of the fit is the model that is kept.
        """
        items = copy_callbacks(self.callbacks or [])
        given = [without_name(item) for item in items]
        for callback in given:
            check_callback(callback)
        items.append(CatchUp(given))
        if not has_validation:
            return items
        user_picks_epoch = any(
            is_stock(each) and getattr(each, "load_best", False) and each.monitor is not None
            for each in given
        )
        plateau = Plateau(
            patience=self.patience,
            threshold=self._min_gain,
            threshold_mode="abs",
            load_best=not user_picks_epoch,
        )
        return [plateau, *items]

    def _make_net(
        self, processes: ProcessGroup, split: tuple[Any, Any], callbacks: list[Any], seed: int
    ) -> Net:
        given = [without_name(item) for item in callbacks]
        user_prints = any(isinstance(each, PrintLog) and each.sink is print for each in given)
        prints_epochs = bool(self.verbose) if user_prints else self.verbose not in ("auto", 0, 1)
        net = Net(
            self.module_,
            criterion=nn.Identity,  # The module returns its own loss.
            optimizer=torch.optim.AdamW,
            optimizer__weight_decay=self.weight_decay,
            optimizer__betas=(0.9, 0.99),
            optimizer__fused=True,
            lr=self.learning_rate,
            max_epochs=self.max_epochs,
            batch_size=1,  # Each item of the data sets is a whole batch.
            train_split=lambda *args, **kwargs: split,
            callbacks=callbacks,
            callbacks__print_log=None if user_prints else PrintLog(),
            verbose=int(prints_epochs and processes.rank == 0),
            device=processes.device,
        ).initialize()
        net.processes = processes
        net.seed = seed
        net.mixed_precision = self.mixed_precision and processes.device.type == "cuda"
        if any(
            isinstance(each, GradientNormClipping) and each.gradient_clip_value for each in given
        ):
            net.max_gradient_norm = math.inf  # The user's limit replaces ours.
        net.set_history(self.history_)
        return net

    def _placed_module(self) -> tuple[Any, torch.device]:
        """Return the module on the device to predict on: the CPU if the chosen one is absent."""
        device = find_device("auto" if self.device == "accelerate" else self.device, strict=False)
        if device.type == "cpu":
            return self.module_, device
        return copy.deepcopy(self.module_).to(device), device
