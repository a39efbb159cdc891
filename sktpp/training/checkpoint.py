"""Saving a fit after each epoch, and resuming it exactly."""

import hashlib
import io
import os
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from skorch.callbacks import Callback
from tqdm.std import tqdm

from sktpp.training.processes import ProcessGroup

_HASH_SIZE = hashlib.sha256().digest_size


class FitCheckpoint(Callback):
    """Keeps all that the next epoch depends on in one file, which is replaced atomically.

    It must be the last callback, since it overwrites what the others set up. Only the first
    process touches the file. The file ends with a hash of the rest, because torch loads damaged
    weights without complaint.

    Attributes
    ----------
    saved : dict or None
        What an unfinished fit left there.
    """

    def __init__(self, path: Path, processes: ProcessGroup) -> None:
        self.path = path
        self.processes = processes
        content = processes.gather(self._read() if processes.rank == 0 else None)[0]
        self.saved = None
        if content is not None:
            self.saved = torch.load(io.BytesIO(content), processes.device, weights_only=False)

    def _read(self) -> bytes | None:
        """Return the saved state, unless there is none or it is damaged."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            stored = self.path.read_bytes()
        except FileNotFoundError:
            return None
        content = stored[:-_HASH_SIZE]
        if hashlib.sha256(content).digest() == stored[-_HASH_SIZE:]:
            return content
        self.path.unlink(missing_ok=True)
        warnings.warn(
            f"The checkpoint {self.path} was damaged, so it has been removed and the fit starts "
            "again from its first epoch.",
            stacklevel=2,
        )
        return None

    def _write(self, state: dict[str, Any]) -> None:
        with tempfile.NamedTemporaryFile(
            prefix=self.path.name, suffix=".part", dir=self.path.parent, delete=False
        ) as file:
            content = io.BytesIO()
            torch.save(state, content)
            file.write(content.getbuffer())
            file.write(hashlib.sha256(content.getbuffer()).digest())
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):  # An identical fit has finished, and cleared up.
            os.replace(file.name, self.path)

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        if not (saved := self.saved):
            return
        net.module_.load_state_dict(saved["module"])
        net.optimizer_.load_state_dict(saved["optimizer"])
        for weight, is_trained in zip(net.module_.parameters(), saved["is_trained"], strict=True):
            weight.requires_grad_(is_trained)
        net.n_epochs = saved["n_epochs"]
        net.set_history(saved["history"])
        net.rng.bit_generator.state = saved["rng"]
        for generator, state in zip(net.noise, saved["noise"][self.processes.rank], strict=True):
            generator.set_state(state.cpu())
        for name, callback in net.callbacks_:
            for key, (is_state_dict, value) in saved["callbacks"].get(name, {}).items():
                if is_state_dict:
                    getattr(callback, key).load_state_dict(value)
                else:
                    setattr(callback, key, value)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if net.is_stopping:  # A fit that resumed from here would run on past its end.
            return
        state = {
            "seed": net.seed,
            "module": net.module_.state_dict(),
            "optimizer": net.optimizer_.state_dict(),
            "is_trained": [weight.requires_grad for weight in net.module_.parameters()],
            "n_epochs": net.n_epochs,
            "history": [{**epoch, "batches": epoch["batches"][-1:]} for epoch in net.history],
            "rng": net.rng.bit_generator.state,
            "noise": self.processes.gather([each.get_state() for each in net.noise]),
            "callbacks": {name: _learned(callback) for name, callback in net.callbacks_},
        }
        if self.processes.rank == 0:
            self._write(state)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if self.processes.rank == 0:
            for path in self.path.parent.glob(f"{self.path.name}*"):
                path.unlink(missing_ok=True)


def _learned(callback: Callback) -> dict[str, tuple[bool, Any]]:
    """Return each attribute that ends in `_`, as (True, its `state_dict`) or (False, itself)."""
    found = {}
    for key, value in vars(callback).items():
        if key.endswith("_") and not isinstance(value, tqdm | Callback) and not callable(value):
            has_state = hasattr(value, "load_state_dict")
            found[key] = has_state, value.state_dict() if has_state else value
    return found
