"""Saving a fit after each epoch, and resuming it exactly."""

from __future__ import annotations

import io
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback
from skorch.history import History
from tqdm.std import tqdm

from sktpp.training.team import Team


class Checkpoint(Callback):
    """Keeps all that the next epoch depends on in one file, which is replaced atomically.

    It must be the last callback, since it overwrites what the others set up. Of a team, only the
    first process touches the file.

    Attributes
    ----------
    saved : dict or None
        What an unfinished fit left there.
    """

    def __init__(self, path: Path, team: Team) -> None:
        self.path, self.team = path, team
        if team.rank == 0:
            path.parent.mkdir(parents=True, exist_ok=True)
        content = team.gather(path.read_bytes() if team.rank == 0 and path.exists() else None)[0]
        self.saved = content and torch.load(io.BytesIO(content), team.device, weights_only=False)

    def follow(self, seed: int, rng: np.random.Generator, noise: torch.Generator) -> Checkpoint:
        """Take the fit's sources of chance into the checkpoint."""
        self.seed, self.rng, self.noise = seed, rng, noise
        return self

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        if not (saved := self.saved):
            return
        net.module_.load_state_dict(saved["module"])
        net.optimizer_.load_state_dict(saved["optimizer"])
        net.max_epochs -= len(saved["history"]) - len(net.history)
        net.history_ = History(saved["history"])
        self.rng.bit_generator.state = saved["rng"]
        self.noise.set_state(saved["noise"][self.team.rank].cpu())
        for name, callback in net.callbacks_:
            for key, (is_held_inside, value) in saved["callbacks"].get(name, {}).items():
                if is_held_inside:
                    getattr(callback, key).load_state_dict(value)
                else:
                    setattr(callback, key, value)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        state = {
            "seed": self.seed,
            "module": net.module_.state_dict(),
            "optimizer": net.optimizer_.state_dict(),
            "history": net.epochs(),
            "rng": self.rng.bit_generator.state,
            "noise": self.team.gather(self.noise.get_state()),
            "callbacks": {name: _learned(callback) for name, callback in net.callbacks_},
        }
        if self.team.rank == 0:
            options = {"prefix": self.path.name, "suffix": ".part", "dir": self.path.parent}
            with tempfile.NamedTemporaryFile(delete=False, **options) as file:  # type: ignore[call-overload]
                torch.save(state, file)
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):  # An identical fit has finished, and cleared up.
                os.replace(file.name, self.path)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if self.team.rank == 0:
            for path in self.path.parent.glob(f"{self.path.name}*"):
                path.unlink(missing_ok=True)


def _learned(callback: Callback) -> dict[str, tuple[bool, Any]]:
    """Return the attributes that end in an underscore; of a scheduler or the like, its state."""
    found = {}
    for key, value in vars(callback).items():
        if key.endswith("_") and not isinstance(value, tqdm) and not callable(value):
            has_state = hasattr(value, "load_state_dict")
            found[key] = has_state, value.state_dict() if has_state else value
    return found
