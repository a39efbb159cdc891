"""Bringing the user's callbacks up to the epoch at which a warm start begins."""

from typing import Any

from skorch.callbacks import Callback, Checkpoint, Freezer, LRScheduler, Unfreezer
from torch.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau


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
