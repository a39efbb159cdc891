"""The skorch net."""

from __future__ import annotations

from typing import Any

import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping
from torch import Tensor, nn

from sktpp.training.batches import Batch, Batches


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

    def epochs(self) -> list[dict[str, Any]]:
        """Return the history without each batch's part."""
        return [{**epoch, "batches": []} for epoch in self.history]

    def run(self, train: Batches) -> None:
        """Train, from whatever the history and the module hold."""
        self.module_.train()
        try:
            self.partial_fit(train)
        except _Interrupted:
            raise KeyboardInterrupt from None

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
