"""Checking and copying the callbacks that the user gives."""

import copy
from collections.abc import Sequence
from typing import Any

from skorch.callbacks import (
    BatchScoring,
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    InputShapeSetter,
    LoadInitState,
    LRScheduler,
    TrainEndCheckpoint,
)
from torch.optim.lr_scheduler import ReduceLROnPlateau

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


def copy_callbacks(items: Sequence[Any]) -> list[Any]:
    """Return copies for one fit, since skorch changes its callbacks. Their outputs are shared."""
    callbacks = [without_name(item) for item in items]
    callbacks += [each.checkpoint for each in callbacks if isinstance(each, LoadInitState)]
    shared = {id(output): output for each in callbacks for output in find_outputs(each).values()}
    copies = copy.deepcopy(list(items), memo=shared)
    for callback in map(without_name, copies):
        source = callback.checkpoint if isinstance(callback, LoadInitState) else None
        if isinstance(source, TrainEndCheckpoint):
            source.initialize()  # It names its files only then, and the earlier fit used a copy.
    return copies


def check_callback(callback: Callback) -> None:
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
    is_scoring = isinstance(callback, EpochScoring | BatchScoring)
    if is_scoring and _needs_predictions(callback.scoring):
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


def _needs_predictions(scoring: Any) -> bool:
    """Return whether this is a metric or a scorer of scikit-learn or skorch, or the name of one."""
    module = getattr(scoring, "__module__", None) or ""
    return not callable(scoring) or module.startswith(("sklearn.", "skorch."))
