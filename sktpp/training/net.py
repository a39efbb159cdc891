"""The skorch net, and the estimator that builds one inside `fit`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping
from skorch.history import History
from torch import Tensor, nn

from sktpp.base.estimator import TableModel
from sktpp.history.rows import Rows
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
from sktpp.training.batches import Batch, Batches, hold_out
from sktpp.training.callbacks import Averaging, FiniteLoss, Plateau, Progress
from sktpp.training.devices import find_device, repeatable
from sktpp.training.noise import lend_generator, seeded_initialisation


class Net(NeuralNet):
    """A net whose module returns its own loss, and that lets Ctrl-C through."""

    mixed_precision = False

    def get_iterator(self, dataset: Batches, training: bool = False) -> Batches:
        return dataset

    def infer(self, x: Batch, **fit_params: Any) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=self.mixed_precision):
            return self.module_(**x.inputs)

    def get_loss(self, y_pred: Tensor, y_true: None, X: Batch, training: bool = False) -> Tensor:
        return y_pred * X.factor

    def train_step_single(self, batch: Any, **fit_params: Any) -> Any:
        step = super().train_step_single(batch, **fit_params)
        weights = [weight for group in self.optimizer_.param_groups for weight in group["params"]]
        if not nn.utils.clip_grad_norm_(weights, 1.0, foreach=True).isfinite():
            self.optimizer_.zero_grad()  # One overflowing gradient must not spoil the weights.
        return step

    def _set_training(self, training: bool = True) -> None:
        if self.module_.training != training:
            self.module_.train(training)

    def fit_loop(self, *args: Any, **kwargs: Any) -> None:
        # skorch swallows KeyboardInterrupt, because early stopping raises it too.
        try:
            super().fit_loop(*args, **kwargs)
        except KeyboardInterrupt as interrupt:
            stoppers = [each for _, each in self.callbacks_ if isinstance(each, EarlyStopping)]
            if not any(each.misses_ == each.patience for each in stoppers):
                raise _Interrupted from interrupt


class _Interrupted(BaseException):
    """Carries Ctrl-C past skorch."""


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
        "device": DEVICE,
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
    device: str
    mixed_precision: bool
    random_state: Seed
    verbose: int | str
    module_: Any

    def _train(
        self,
        build: Callable[[], nn.Module],
        rows: Rows,
        batches: Callable[[Array, np.random.Generator | None], Batches],
    ) -> None:
        """Train the module from `build`, or with `warm_start` the last one.

        `batches` serves some positions of the sorted `rows`, shuffled if it is given a generator.
        """
        device, rng = find_device(self.device), make_rng(self.random_state)
        seed = int(rng.integers(2**63))
        if not hasattr(self, "module_"):
            with seeded_initialisation(seed):
                self.module_ = build()
            self.history_, self._split_seed_ = History(), seed
        # A warm start must not validate on rows that it has trained on.
        is_held = hold_out(rows, self.validation_fraction, make_rng(self._split_seed_))
        rng = np.random.default_rng([seed, len(self.history_)])
        train = batches(np.flatnonzero(~is_held), rng)
        valid = batches(np.flatnonzero(is_held), None) if is_held.any() else None

        progress = Progress(type(self).__name__, self.verbose == "auto")
        callbacks = [
            FiniteLoss(),
            Averaging(),
            *([progress] if self.verbose in ("auto", 1) else []),
        ]
        callbacks += copy.deepcopy(list(self.callbacks or []))  # skorch changes its callbacks.
        if valid is not None:
            callbacks.append(
                Plateau(
                    patience=self.patience,
                    threshold=self._min_gain,
                    threshold_mode="abs",
                    load_best=True,
                )
            )
        net = Net(
            self.module_,
            criterion=nn.Identity,
            optimizer=torch.optim.AdamW,
            optimizer__weight_decay=self.weight_decay,
            optimizer__betas=(0.9, 0.99),
            optimizer__fused=True,
            lr=self.learning_rate,
            max_epochs=self.max_epochs,
            train_split=lambda *args, **kwargs: (train, valid),
            callbacks=callbacks,
            verbose=int(self.verbose not in ("auto", 0, 1)),
            device=device,
        ).initialize()
        net.mixed_precision = self.mixed_precision and device.type == "cuda"
        net.history_ = History(self.history_)
        lend_generator(self.module_, torch.Generator(device).manual_seed(int(rng.integers(2**63))))
        try:
            with repeatable(device), torch.enable_grad():
                net.partial_fit(train)
        except _Interrupted:
            raise KeyboardInterrupt from None
        finally:
            progress.close()
        lend_generator(self.module_, None)
        self.module_.cpu().eval().zero_grad()
        self.n_iter_ = len(net.history) - len(self.history_)
        self.history_ = History({**epoch, "batches": []} for epoch in net.history)

    def _placed_module(self) -> tuple[Any, torch.device]:
        """Return the module on the device to predict on: the CPU if the chosen one is absent."""
        device = find_device(self.device, strict=False)
        return self.module_ if device.type == "cpu" else copy.deepcopy(self.module_).to(
            device
        ), device
