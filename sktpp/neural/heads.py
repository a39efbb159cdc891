"""Heads, which turn a row's state into a hazard. Times are in typical gaps."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sktpp._utils.storage import Stored
from sktpp.base import Hazard
from sktpp.neural.intensities import DecayHazard, LinearHazard
from sktpp.neural.mixture import MixtureHazard


class Context(NamedTuple):
    """What a head is told of each row.

    `last` is the class of the last record, or -1, and `counts` are the logarithms of one plus the
    decayed counts of the commonest classes. The hazard is wanted in `dtype`.
    """

    state: Tensor
    last: Tensor
    counts: Tensor
    dtype: torch.dtype


class ClassScores(Stored, nn.Module):
    """A score per class, linear in the state, which starts at the log of the classes' `rates`.

    Given the classes `tracked`, there are shortcuts, which take a few weights however many classes
    there are. The state then sets how much each class's own recent counts add, the chance of
    repeating the last record's class, which starts at `repeats`, and the scores' overall level.
    """

    def __init__(
        self, size: int, rates: Tensor, tracked: Tensor | None, n_memories: int, repeats: float
    ) -> None:
        super().__init__()
        self.linear = _quiet_linear(size, len(rates))
        self.offset: Tensor
        self.register_buffer("offset", rates.log())
        self.level, self.repeat_odds = float(rates.sum().log()), _log_odds(repeats)
        self.tracked: Tensor | None
        self.register_buffer("tracked", tracked)
        self.gates = None if tracked is None else _quiet_linear(size, 3 + n_memories)

    def forward(self, context: Context) -> Tensor:
        scores = self.linear(context.state) + self.offset
        if self.gates is not None:
            level, bonus, odds, pulls = self.gates(context.state).tensor_split([1, 2, 3], dim=1)
            has_last, last = context.last[:, None] >= 0, context.last[:, None].clamp(min=0)
            scores = scores.scatter_add(1, last, bonus * has_last)
            scores = scores.index_add(
                1, self.tracked, 2 * (context.counts * pulls[:, None]).sum(-1)
            )
            odds = torch.where(has_last, odds + self.repeat_odds, -30.0)
            scores = F.log_softmax(scores, dim=1)
            scores = scores.scatter(1, last, torch.logaddexp(scores.gather(1, last), odds))
            scores = scores + (level + self.level - F.softplus(odds))
        return scores.to(context.dtype)


def _log_odds(chance: float) -> float:
    chance = min(max(chance, 0.01), 0.99)
    return math.log(chance / (1 - chance))


def _quiet_linear(n_inputs: int, n_outputs: int) -> nn.Linear:
    """Return a layer whose outputs start near 0."""
    layer = nn.Linear(n_inputs, n_outputs)
    with torch.no_grad():
        layer.weight *= 0.1
        layer.bias.zero_()
    return layer


class LinearHead(Stored, nn.Module):
    """Rates ``gain * softplus(score - log(gain) + slope * t)``.

    Each class has a slope, and if `is_soft` a gain. Given `size`, the state moves both.
    """

    def __init__(self, scores: ClassScores, is_soft: bool, size: int | None = None) -> None:
        super().__init__()
        n_classes = len(scores.offset)
        self.scores = scores
        self.slope = nn.Parameter(torch.zeros(n_classes))
        self.log_gain = nn.Parameter(torch.zeros(n_classes), requires_grad=is_soft)
        self.shape = None if size is None else _quiet_linear(size, n_classes + 2)

    def forward(self, context: Context) -> Hazard:
        scores, slope, log_gain = self.scores(context), 3 * self.slope, 3 * self.log_gain
        if self.shape is not None:
            moves = self.shape(context.state)
            slope = torch.sinh((slope + moves[:, :1] + moves[:, 2:]).clamp(-12, 12))
            log_gain = log_gain + moves[:, 1:2]
        log_gain = log_gain.clamp(-12, 12).to(context.dtype)
        return LinearHazard(scores - log_gain, slope.to(context.dtype), log_gain.exp())


class JumpHead(Stored, nn.Module):
    """Rates ``softplus(score + jump * exp(-decay * t))``, with a positive decay per class.

    The jump is 1, unless `size` is given: then the state sets it.
    """

    def __init__(self, scores: ClassScores, size: int | None) -> None:
        super().__init__()
        self.scores = scores
        self.log_decay = nn.Parameter(torch.zeros(len(scores.offset)))
        self.jump = None if size is None else _quiet_linear(size, len(scores.offset))

    def forward(self, context: Context) -> Hazard:
        decay = (3 * self.log_decay + 0.5).clamp(-10, 14).exp().to(context.dtype)
        jump = one = decay.new_ones(1)
        if self.jump is not None:
            jump = 8 * torch.tanh(self.jump(context.state).to(context.dtype) / 4)
        return DecayHazard(self.scores(context), jump, decay, one)


class DecayHead(Stored, nn.Module):
    """Rates ``softplus(score + jump * exp(-decay * t))``, all three set by the state."""

    def __init__(self, scores: ClassScores, size: int) -> None:
        super().__init__()
        self.scores = scores
        self.shape = _quiet_linear(size, 2 * len(scores.offset))

    def forward(self, context: Context) -> Hazard:
        jump, decay = self.shape(context.state).to(context.dtype).chunk(2, dim=-1)
        jump, decay = 8 * torch.tanh(jump / 4), (12 * torch.tanh(decay / 6) + 0.5).exp()
        return DecayHazard(self.scores(context), jump, decay, decay.new_ones(1))


class MixtureHead(Stored, nn.Module):
    """Log-normal gaps whose components start at `anchors`, the sorted logarithms of some gaps.

    Means stay within `limits` and spreads below 1.5, so the mean gap is always of the data's
    scale. Only if `may_end`, because some rows were censored, can the next event fail to come.
    `edge` is the logarithm of the longest wait, if the long waits are mostly censored.
    """

    def __init__(
        self,
        scores: ClassScores,
        size: int,
        anchors: Tensor,
        limits: tuple[float, float],
        may_end: bool,
        edge: float | None,
    ) -> None:
        super().__init__()
        self.scores, self.limits, self.may_end, self.edge = scores, limits, may_end, edge
        self.timing = _quiet_linear(size, 3 * len(anchors) + 1)
        self.affinities = nn.Parameter(torch.zeros(len(anchors), len(scores.offset)))
        self.anchors: Tensor
        self.register_buffer("anchors", anchors)
        spacing = float(anchors[-1] - anchors[0]) / len(anchors)
        # How far the state moves a mean. Gaps that are all alike need small moves.
        self.stride = min(max(float(anchors[-1] - anchors[0]), 0.1), 1.0)
        self.spread_offset = math.log(min(max(2 * spacing, 0.1), 1.0))

    def forward(self, context: Context) -> Hazard:
        size, (low, high) = len(self.anchors), self.limits
        logits, shifts, spreads = (
            self.timing(context.state).to(context.dtype).split([size + 1, size, size], 1)
        )
        never = logits[:, :1] - (3 if self.may_end else 1e4)
        log_weights = F.log_softmax(torch.cat([never, logits[:, 1:]], 1), dim=1)
        means = (self.anchors + self.stride * shifts).clamp(low, high)
        least: Tensor | float = 0.005
        if self.edge is not None:
            # A narrow component just past the longest wait would explain the censored rows, and
            # forecast a rush that nothing supports. So the later a component, the wider it is.
            least = least + 1.45 * torch.sigmoid(4 * (means - self.edge + 0.5))
        return MixtureHazard(
            log_weights[:, 1:],
            log_weights[:, 0],
            means,
            least + (1.505 - least) * torch.sigmoid(spreads + self.spread_offset),
            F.softmax(self.scores(context), dim=1) + 1e-12,
            (3 * self.affinities).clamp(-15, 15).to(context.dtype).exp(),
        )
