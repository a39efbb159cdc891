"""The estimator that builds a skorch net inside `fit`."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from skorch.callbacks import Callback
from skorch.history import History
from torch import nn

from sktpp.base.estimator import Table, TableModel
from sktpp.history.runs import Array
from sktpp.parameters import (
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
from sktpp.training.batches import Batches, hold_out
from sktpp.training.callbacks import Averaging, FiniteLoss, Plateau, Progress
from sktpp.training.checkpoint import Checkpoint
from sktpp.training.devices import find_device, repeatable
from sktpp.training.identity import name_fit
from sktpp.training.net import Net
from sktpp.training.noise import lend_generator, seeded_initialisation
from sktpp.training.team import Team, make_team


def _is_callback(item: Any) -> bool:
    return isinstance(item[-1] if isinstance(item, tuple) else item, Callback)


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
        """Train the module from `build`, or with `warm_start` the last one.

        `batches` serves some positions of the sorted table, shuffled if it is given a generator.
        `wanted` is all else that they depend on, such as the classes and the weights.
        """
        team, checkpoint = make_team(self.device), None
        if self.checkpoint is not None or team.size > 1:
            name = name_fit(self, table, wanted, team)
            if self.checkpoint is not None:
                checkpoint = Checkpoint(Path(self.checkpoint, f"{name}.pt"), team)
        seed = team.gather(int(make_rng(self.random_state).integers(2**63)))[0]
        seed = checkpoint.saved["seed"] if checkpoint and checkpoint.saved else seed
        if not hasattr(self, "module_"):
            with seeded_initialisation(seed):
                self.module_ = build()
            self.history_, self._split_seed_ = History(), seed
        # A warm start must not validate on rows that it has trained on.
        is_held = hold_out(table.rows, self.validation_fraction, make_rng(self._split_seed_))
        rng = np.random.default_rng([seed, len(self.history_)])
        train = batches(np.flatnonzero(~is_held), rng, team.device)
        valid = batches(np.flatnonzero(is_held), None, team.device) if is_held.any() else None
        for part in filter(None, (train, valid)):
            part.share = team.rank, team.size
        noise = torch.Generator(team.device).manual_seed(int(rng.integers(2**63)) + team.rank)

        progress = Progress(type(self).__name__, self.verbose == "auto")
        callbacks = [FiniteLoss(), Averaging()]
        callbacks += [progress] if self.verbose in ("auto", 1) and team.rank == 0 else []
        callbacks += copy.deepcopy(list(self.callbacks or []))  # skorch changes its callbacks.
        if valid is not None:
            gain = {"threshold": self._min_gain, "threshold_mode": "abs"}
            callbacks.append(Plateau(patience=self.patience, load_best=True, **gain))
        callbacks += [checkpoint.follow(seed, rng, noise)] if checkpoint else []
        net = self._make_net(team, (train, valid), callbacks)
        lend_generator(self.module_, noise)
        with closing(progress), repeatable(team.device), torch.enable_grad():
            net.run(train)
        lend_generator(self.module_, None)
        self.module_.cpu().eval().zero_grad()
        self.n_iter_ = len(net.history) - len(self.history_)
        self.history_ = History(net.epochs())

    def _make_net(self, team: Team, split: tuple[Any, Any], callbacks: list[Any]) -> Net:
        net = team.make_net(
            self.module_,
            criterion=object,  # The module returns its own loss.
            optimizer=torch.optim.AdamW,
            optimizer__weight_decay=self.weight_decay,
            optimizer__betas=(0.9, 0.99),
            optimizer__fused=True,
            lr=self.learning_rate,
            max_epochs=self.max_epochs,
            train_split=lambda *args, **kwargs: split,
            callbacks=callbacks,
            verbose=int(self.verbose not in ("auto", 0, 1)),
        )
        net.mixed_precision = self.mixed_precision and team.device.type == "cuda"
        net.history_ = History(self.history_)
        return net

    def _placed_module(self) -> tuple[Any, torch.device]:
        """Return the module on the device to predict on: the CPU if the chosen one is absent."""
        device = find_device("auto" if self.device == "accelerate" else self.device, strict=False)
        if device.type == "cpu":
            return self.module_, device
        return copy.deepcopy(self.module_).to(device), device
