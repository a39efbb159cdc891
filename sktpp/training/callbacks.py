"""The skorch callbacks that every fit uses."""

import math
import multiprocessing
import sys
from typing import Any

import torch
from skorch.callbacks import Callback, EarlyStopping
from tqdm.auto import tqdm

_AVERAGED_SHARE = 0.12
"""The average of the weights looks back about this share of the steps so far. Chosen by hand."""
_MOST_AVERAGED = 1000
"""It looks back about so many steps at most. Chosen by hand."""


class FiniteLoss(Callback):
    """Raises when the loss stops being a number, which skorch would accept."""

    def on_batch_end(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        epoch = net.history[-1]
        loss = epoch["batches"][-1]["train_loss" if training else "valid_loss"]
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"The loss turned {'NaN' if math.isnan(loss) else 'infinite'} in epoch "
                f"{epoch['epoch']}, at learning_rate={net.lr}. Use a lower learning_rate."
            )


class Averaging(Callback):
    """Validates and keeps a running average of the weights, which is steadier than the last.

    The module holds the average from validation until the next training batch, so that is what
    other callbacks save. A weight that they set or freeze meanwhile keeps the value that they saw.
    """

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self._parameters = list(net.module_.parameters())
        self.averages_ = [parameter.data.clone() for parameter in self._parameters]
        self.latest_ = [parameter.data.clone() for parameter in self._parameters]
        self.n_steps_ = 0
        self.is_averaged_ = True

    def on_batch_begin(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        if training:
            self._load_latest()
        else:
            self._load_averages()

    def on_batch_end(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        if training:
            self.n_steps_ += 1
            rate = 1 / min(1 + _AVERAGED_SHARE * self.n_steps_, _MOST_AVERAGED)
            torch._foreach_lerp_(self.averages_, self._weights, rate)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        self._load_averages()

    def _load_averages(self) -> None:
        if self.is_averaged_:
            return
        torch._foreach_copy_(self.latest_, self._weights)
        torch._foreach_copy_(self._weights, self.averages_)
        self.is_averaged_ = True

    def _load_latest(self) -> None:
        if not self.is_averaged_:
            return
        triples = zip(self._parameters, self.averages_, self.latest_, strict=True)
        for parameter, average, latest in triples:
            if parameter.requires_grad and torch.equal(parameter.data, average):
                parameter.data.copy_(latest)
            else:
                average.copy_(parameter.data)
        # A callback may have given a parameter a new tensor, so these are looked up anew.
        self._weights = [parameter.data for parameter in self._parameters]
        self.is_averaged_ = False


class Plateau(EarlyStopping):
    """Early stopping that halves the learning rate while the loss fails to improve."""

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        super().on_epoch_end(net, **kwargs)
        interval = max(2, self.patience // 3)  # In epochs without progress. Chosen by hand.
        if self.misses_ and self.misses_ % interval == 0:
            for group in net.optimizer_.param_groups:
                group["lr"] /= 2


class Progress(Callback):
    """A bar over the epochs. With `is_automatic`, only on long fits that someone can watch."""

    def __init__(self, name: str, is_automatic: bool) -> None:
        self.name = name
        self.is_automatic = is_automatic

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        is_watched &= multiprocessing.parent_process() is None
        self.bar_ = tqdm(
            total=net.max_epochs,
            desc=self.name,
            unit="epoch",
            leave=not self.is_automatic,
            delay=2 if self.is_automatic else 0,  # In seconds, so that a short fit shows no bar.
            disable=self.is_automatic and not is_watched,
            miniters=0,
        )

    def on_batch_end(self, net: Any, **kwargs: Any) -> None:
        self.bar_.update(0)  # Keeps the bar's clock running through a long epoch.

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        losses = {key: value for key, value in net.history[-1].items() if key.endswith("_loss")}
        self.bar_.set_postfix(losses, refresh=False)
        self.bar_.update()

    def close(self) -> None:
        """Take the bar down."""
        if hasattr(self, "bar_"):
            self.bar_.close()
