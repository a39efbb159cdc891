"""Random numbers for training that never touch torch's global state."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from sktpp._utils.storage import Stored

_LOCK = threading.RLock()


def draw_seed(rng: np.random.Generator) -> int:
    """Return a seed: any int64 that is not negative."""
    return int(rng.integers(2**63))


@contextmanager
def seeded_initialisation(seed: int) -> Iterator[None]:
    """Seed the weights made inside. torch draws them globally, so its state is put back."""
    with _LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Noisy(Stored, nn.Module):
    """A module that draws from `generator`, which the trainer lends it."""

    generator: torch.Generator | None = None


def lend_generator(module: nn.Module, generator: torch.Generator | None) -> None:
    """Give all noisy parts of a module one generator, or take it back."""
    for part in module.modules():
        if isinstance(part, Noisy):
            part.generator = generator


class Dropout(Noisy):
    """Dropout that spends 16 random bits an entry, since drawing them is its main cost."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return inputs
        n_words = math.ceil(inputs.numel() / 4)  # A word of 64 bits gives four draws.
        words = torch.empty(n_words, dtype=torch.int64, device=inputs.device)
        draws = words.random_(-(2**63), None, generator=self.generator).view(torch.int16)
        draws = draws[: inputs.numel()].view(inputs.shape).float()
        highest_dropped = round((self.rate - 0.5) * 2**16) - 1  # Draws begin at -2**15.
        kept = draws.sub_(highest_dropped).clamp_(0, 1).div_(1 - self.rate)
        return inputs * kept.to(inputs.dtype)
