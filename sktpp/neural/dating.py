"""How the date acts on a network: on what comes next, and on when only if that is safe."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sktpp._utils.storage import Stored
from sktpp.base import Hazard
from sktpp.neural.heads import small_linear, soft_clip
from sktpp.neural.mixture import MixtureHazard
from sktpp.process.drift import N_PERIODS
from sktpp.process.hazard import share_out

_WIDTH = 64
_MOST_SCORE = 10
"""The most by which the date moves the logarithm of a class's share."""


class Dating(Stored, nn.Module):
    """Reads a state together with its place in the training span."""

    def __init__(self, size: int, n_classes: int, changes_waits: bool) -> None:
        super().__init__()
        self.of_state = nn.Linear(size, _WIDTH)
        self.of_date = nn.Linear(N_PERIODS, _WIDTH, bias=False)
        self.to_state = small_linear(_WIDTH, size)
        self.to_classes = None if changes_waits else small_linear(_WIDTH, n_classes)
        self.periods: Tensor
        self.register_buffer("periods", torch.arange(N_PERIODS).float())

    def forward(self, states: Tensor, dates: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the states for the waits and for the marks, and any scores for `reshared`."""
        passed = (N_PERIODS * dates[:, None] - self.periods).clamp(0, 1)
        hidden = F.silu(self.of_state(states) + self.of_date(2 * passed - 1))
        dated = states + self.to_state(hidden)
        if self.to_classes is None:
            return dated, dated, None
        return states, dated, soft_clip(self.to_classes(hidden), _MOST_SCORE)


@dataclass(eq=False)
class _Reshared(Hazard):
    """The total rate of `inner`, whose classes' shares are multiplied by `factors`."""

    xp = torch
    per_row = ("inner", "factors")

    inner: Hazard
    factors: Tensor

    def __post_init__(self) -> None:
        self.fastest = self.inner.fastest
        self.jumps = self.inner.jumps

    def _share_out(self, amounts: Tensor) -> Tensor:
        least = torch.finfo(amounts.dtype).tiny ** 0.45  # The gradient divides by its square.
        return share_out(amounts, self.factors[:, None], least)

    def rates(self, times: Tensor) -> Tensor:
        return self._share_out(self.inner.rates(times))

    def total(self, times: Tensor) -> Tensor:
        return self.inner.total(times)

    def integrals(self, start: Tensor, width: Tensor) -> Tensor:
        # The sum is exact. The classes' parts are read only over ticks, where shares hardly move.
        return self._share_out(self.inner.integrals(start, width))


def reshared(hazard: Hazard, scores: Tensor) -> Hazard:
    """Return a hazard with the same waits, whose classes' log shares are moved by `scores`."""
    if isinstance(hazard, MixtureHazard):
        return replace(hazard, preferences=hazard.preferences * scores.exp())
    return _Reshared(hazard, scores.exp())
