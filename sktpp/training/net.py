"""The skorch net."""

import copy
from collections.abc import Callable
from typing import Any, NoReturn, cast

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping, ParamMapper
from skorch.history import History
from torch import Tensor, nn

from sktpp.training.batches import Batch, Batches
from sktpp.training.devices import repeatable
from sktpp.training.members import JointBatches, Members, members_of, threaded_map
from sktpp.training.noise import draw_seed, lend_generator, seeded_initialisation
from sktpp.training.processes import ProcessGroup
from sktpp.training.user_callbacks import check_monitor


class Net(NeuralNet):
    """A net whose module returns its own loss, and that lets Ctrl-C through.

    Attributes
    ----------
    processes : ProcessGroup
        The processes that share the fit.
    seed : int
        Seeds the weights that callbacks draw.
    rng : NumPy generator
        Shuffles the batches.
    noise : list of torch generators
        Each member draws from one.
    n_epochs : int
        How many epochs this fit has run. Callbacks that load a history do not change it.
    is_stopping : bool
        Whether early stopping has made this epoch the last.
    """

    processes: ProcessGroup
    mixed_precision = False
    max_gradient_norm = 1.0  # The customary limit.
    n_epochs = 0
    is_stopping = False
    map_members: Callable[..., Any] = map

    def get_iterator(self, dataset: Batches, training: bool = False) -> Batches:
        return dataset

    def infer(self, x: Batch, **fit_params: Any) -> Tensor:
        if isinstance(self.module_, Members):
            return self._run_members(x, learns=False)
        return self._run(self.module_, x)

    def _run(self, network: nn.Module, batch: Batch) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=self.mixed_precision):
            return network(**batch.inputs)

    def _run_members(self, step: Batch, learns: bool) -> Tensor:
        """Return a step's loss. If it `learns`, each member's thread takes its gradient too."""

        def run(member: nn.Module, batch: Batch | None) -> Tensor | float:
            if batch is None:
                return 0.0
            with torch.set_grad_enabled(learns):
                loss = self._run(member, batch) * batch.factor
            if learns:
                loss.backward()
            return loss.detach()

        return cast(Tensor, sum(self.map_members(run, self.module_, step.inputs["batches"])))

    def get_loss(self, y_pred: Tensor, y_true: None, X: Batch, training: bool = False) -> Tensor:
        # All processes must see one loss, so that they stop at the same epoch.
        return self.processes.average_loss(y_pred * X.factor)

    def predict_proba(self, X: Any) -> NoReturn:
        raise ValueError(
            "A callback asked the net for predictions, but in training it only computes losses. "
            "Use net.validation_step(batch)['loss'] for each batch of X, or score the fitted "
            "estimator."
        )

    def train_step_single(self, batch: Any, **fit_params: Any) -> Any:
        weights = [weight for group in self.optimizer_.param_groups for weight in group["params"]]
        if not any(weight.requires_grad for weight in weights):
            raise ValueError(
                "Every weight is frozen, so there is nothing to train. Give Freezer a narrower "
                "pattern, such as 'encoder.*', or add an Unfreezer."
            )
        if isinstance(self.module_, Members):
            self._set_training(True)
            loss = self._run_members(batch[0], learns=True)
            step = {"loss": self.processes.average_loss(loss), "y_pred": loss}
        else:
            step = super().train_step_single(batch, **fit_params)
        self.processes.average_gradients(weights)
        norm = nn.utils.clip_grad_norm_(weights, self.max_gradient_norm, foreach=True)
        if not norm.isfinite():
            self.optimizer_.zero_grad()  # One overflowing gradient must not spoil the weights.
        return step

    def _set_training(self, training: bool = True) -> None:
        if self.module_.training != training:  # skorch would visit every submodule at each batch.
            self.module_.train(training)

    def notify(self, method_name: str, **cb_kwargs: Any) -> None:
        if method_name == "on_epoch_begin":
            self._begin_epoch(**cb_kwargs)
        elif method_name == "on_epoch_end":
            self._end_epoch(**cb_kwargs)
        else:
            super().notify(method_name, **cb_kwargs)

    def _begin_epoch(self, **datasets: Any) -> None:
        datasets["dataset_train"].reshuffle()
        if any(isinstance(callback, ParamMapper) for _, callback in self.callbacks_):
            # An Initializer draws from torch's global generator.
            seed = draw_seed(np.random.default_rng([self.seed, len(self.history)]))
            with seeded_initialisation(seed):
                super().notify("on_epoch_begin", **datasets)
        else:
            super().notify("on_epoch_begin", **datasets)
        self.processes.copy_first_weights(self.module_)

    def _end_epoch(self, **datasets: Any) -> None:
        """Show the epoch to every callback, even if one of them stops the fit."""
        self.n_epochs += 1
        for _, callback in self.callbacks_:
            check_monitor(callback, self.history[-1])
            try:
                callback.on_epoch_end(self, **datasets)
            except KeyboardInterrupt:  # Early stopping raises it, as well as Ctrl-C.
                if not isinstance(callback, EarlyStopping) or callback.misses_ != callback.patience:
                    raise
                self.is_stopping = True

    def save_params(self, *args: Any, **kwargs: Any) -> None:
        if self.processes.rank == 0:
            super().save_params(*args, **kwargs)

    def load_params(self, *args: Any, **kwargs: Any) -> None:
        """Load in the first process, which alone has written the files, and pass the result on."""
        result: Any = None
        if self.processes.rank == 0:
            try:
                super().load_params(*args, **kwargs)
                result = self.module_.state_dict(), self.optimizer_.state_dict(), self.history
            except Exception as error:  # The others must not be left waiting.
                result = error
        result = self.processes.gather(result)[0]
        if isinstance(result, Exception):
            raise result
        if self.processes.rank > 0:
            weights, optimizer, self.history_ = result
            self.module_.load_state_dict(weights)
            self.optimizer_.load_state_dict(optimizer)

    def set_history(self, epochs: list[dict[str, Any]]) -> None:
        """Go on from a copy of these epochs."""
        self.history_ = History(copy.deepcopy(list(epochs)))
        for epoch in self.history_:
            # To name a file, skorch's Checkpoint looks up an epoch's last batch.
            epoch["batches"] = epoch["batches"] or [{}]

    def run(self, training: Batches | JointBatches, seed: int, rng: np.random.Generator) -> None:
        """Train from what the history and module hold. `partial_fit` would swallow Ctrl-C."""
        self.seed = seed
        self.rng = rng
        members = members_of(self.module_)
        seeds = [draw_seed(rng) + self.processes.rank for _ in members]
        self.noise = [torch.Generator(self.device).manual_seed(each) for each in seeds]
        for member, generator in zip(members, self.noise, strict=True):
            lend_generator(member, generator)
        self.module_.train()
        threads = threaded_map(len(members), self.device)
        with repeatable(self.device), torch.enable_grad(), threads as self.map_members:
            self.notify("on_train_begin", X=training, y=None)  # A checkpoint may set `n_epochs`.
            for _ in range(self.max_epochs - self.n_epochs):
                self.fit_loop(training, epochs=1)
                if self.is_stopping:
                    break
            self.notify("on_train_end", X=training, y=None)
        del self.map_members  # Its threads are gone.
        lend_generator(self.module_, None)
