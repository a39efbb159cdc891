"""Checking and copying the user's callbacks, and bringing them up to a warm start."""

import copy
from collections.abc import Sequence
from typing import Any

from skorch.callbacks import (
    BatchScoring,
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    Freezer,
    InputShapeSetter,
    LoadInitState,
    LRScheduler,
    TrainEndCheckpoint,
    Unfreezer,
)
from torch.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau

_LOGGERS = {"client", "experiment", "run", "sink", "wandb_run", "writer"}
"""The settings in which skorch's callbacks take a logger, or a function that prints."""


def without_name(item: Any) -> Any:
    """Return the callback of an item of `callbacks`, which may be a pair ``(name, callback)``."""
    return item[-1] if isinstance(item, tuple) else item


def is_stock(callback: Callback) -> bool:
    """Return whether a callback is one of skorch's own, or derives from one."""
    classes = [cls for cls in type(callback).__mro__ if cls is not Callback]
    return any(cls.__module__.startswith("skorch.") for cls in classes)


def find_outputs(callback: Callback) -> dict[str, Any]:
    """Return the loggers and open files that a stock callback writes to, by setting."""
    if not is_stock(callback):
        return {}
    return {
        name: value
        for name, value in vars(callback).items()
        if name in _LOGGERS or (name.startswith("f_") and hasattr(value, "write"))
    }


def prepare_callbacks(items: Sequence[Any]) -> list[Any]:
    """Return checked copies, which skorch may change, and a `CatchUp`. Outputs are shared."""
    callbacks = [without_name(item) for item in items]
    callbacks += [each.checkpoint for each in callbacks if isinstance(each, LoadInitState)]
    shared = {id(output): output for each in callbacks for output in find_outputs(each).values()}
    copies = copy.deepcopy(list(items), memo=shared)
    given = [without_name(item) for item in copies]
    for callback in given:
        _check_callback(callback)
        source = callback.checkpoint if isinstance(callback, LoadInitState) else None
        if isinstance(source, TrainEndCheckpoint):
            source.initialize()  # It names its files only then, and the earlier fit used a copy.
    return [*copies, CatchUp(given)]


def _check_callback(callback: Callback) -> None:
    """Refuse a callback that cannot work here, before any time is spent on training."""
    if not is_stock(callback):
        return
    name = type(callback).__name__
    if isinstance(callback, InputShapeSetter):
        raise ValueError(
            f"{name} cannot be used, because the estimator sizes its network from the table. "
            "Remove it from callbacks."
        )
    if getattr(callback, "f_pickle", None):
        raise ValueError(
            f"{name} got f_pickle={callback.f_pickle!r}, but skorch's net holds the training "
            "records and cannot predict from a table. Save the weights with f_params, or pickle "
            "the fitted estimator."
        )
    if not isinstance(callback, EpochScoring | BatchScoring):
        return
    module = getattr(callback.scoring, "__module__", None) or ""
    if not callable(callback.scoring) or module.startswith(("sklearn.", "skorch.")):
        raise ValueError(
            f"{name} got scoring={callback.scoring!r}, which needs predictions and targets, but "
            "in training the net only computes losses. Pass your own function of (net, X, y), or "
            "score the fitted estimator."
        )


def check_monitor(callback: Callback, epoch: dict[str, Any]) -> None:
    """Refuse a callback that is about to read a validation loss that this epoch lacks.

    It cannot be known sooner, since a callback of the user's may record that loss itself.
    """
    is_adaptive = isinstance(callback, LRScheduler) and callback.policy_ is ReduceLROnPlateau
    if not (is_adaptive or isinstance(callback, Checkpoint | EarlyStopping)):
        return
    monitor = callback.monitor
    if monitor in ("valid_loss", "valid_loss_best") and "valid_loss" not in epoch:
        raise ValueError(
            f"{type(callback).__name__} has monitor={monitor!r}, but no rows are held out for "
            "validation. Raise validation_fraction, or pass "
            f"monitor={monitor.replace('valid', 'train')!r}."
        )


class CatchUp(Callback):
    """Does for the callbacks what they would have done in the epochs that the history holds.

    skorch expects the optimizer and the callbacks to outlive a fit, whereas here each fit makes
    them anew. This must be made before they are initialised, and come after them in the list.
    """

    def __init__(self, callbacks: list[Callback]) -> None:
        self.checkpoints = [each for each in callbacks if isinstance(each, Checkpoint)]
        self.schedulers = [each for each in callbacks if isinstance(each, LRScheduler)]
        self.continued = [each for each in self.schedulers if _counts_all_epochs(each)]
        for scheduler in self.continued:
            scheduler.last_epoch = -1  # Start from step 0, and replay the earlier steps later.
        self.freezers = [
            (each.at, each)  # Initialising turns `at` into a function.
            for each in callbacks
            if isinstance(each, Freezer | Unfreezer)
            and isinstance(each.at, int)
            and not each.schedule
        ]

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        if net.history:
            self._mark_unsaved_epochs(net)
            self._apply_freezers(net)
            self._advance_schedulers(net)

    def _mark_unsaved_epochs(self, net: Any) -> None:
        """A Checkpoint finds its best epoch by counting these marks, so each epoch needs one."""
        for name in {each.event_name for each in self.checkpoints} - {None}:
            for epoch in net.history:
                epoch.setdefault(name, False)

    def _apply_freezers(self, net: Any) -> None:
        for epoch, freezer in sorted(self.freezers, key=lambda pair: pair[0]):
            if epoch <= len(net.history):
                weights = freezer.named_parameters(net)
                for _, weight in freezer.filter_parameters(freezer.patterns, weights):
                    freezer.fn(weight)

    def _advance_schedulers(self, net: Any) -> None:
        if not self.continued:
            return
        # LoadInitState may have loaded a rate that the schedule has already lowered.
        for group in net.optimizer_.param_groups:
            group.pop("initial_lr", None)
            group["lr"] = net.lr
        for scheduler in self.schedulers:
            scheduler.on_train_begin(net)
        net.optimizer_.step()  # It has no gradients to apply, but torch warns if it is left out.
        for epoch in net.history:
            for scheduler in self.continued:
                n_steps = epoch["train_batch_count"] if scheduler.step_every == "batch" else 1
                for _ in range(n_steps):
                    _step(scheduler.lr_scheduler_)


def _counts_all_epochs(scheduler: LRScheduler) -> bool:
    """Return whether the rate follows from the number of steps since the first fit began."""
    is_adaptive = scheduler.initialize().policy_ is ReduceLROnPlateau
    return not is_adaptive and "last_epoch" not in scheduler.kwargs


def _step(schedule: Any) -> None:
    schedule.step()
    if isinstance(schedule, OneCycleLR) and schedule.last_epoch >= schedule.total_steps:
        raise ValueError(
            f"Earlier fits have used up the {schedule.total_steps} steps of OneCycleLR. Raise "
            "total_steps to cover this fit too, or pass last_epoch=-1 to start a new cycle."
        )
