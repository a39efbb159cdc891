"""Heads, which turn a row's state into a hazard. Times are in mean gaps.

Starting values and bounds were chosen by hand. Those on logarithms keep float32 from overflowing.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sktpp._utils.storage import Stored
from sktpp.base import Hazard, Spans
from sktpp.neural.intensities import DecayHazard, LinearHazard
from sktpp.neural.mixture import MixtureHazard

_BOOST = 3
"""Weights that act on a hazard directly are multiplied by this, so that they learn faster."""
_FIRST_LOG_DECAY = 0.5
"""A jump starts out fading with a time constant of 0.6 mean gaps."""
_MOST_JUMP = 8
"""The fixed nodes of `DecayHazard.integrals` lose accuracy on larger jumps."""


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
        self, size: int, rates: Tensor, tracked: Tensor | None, n_counts: int, repeats: float
    ) -> None:
        super().__init__()
        self.linear = small_linear(size, len(rates))
        self.offset: Tensor
        self.register_buffer("offset", rates.log())
        self.level = float(rates.sum().log())
        repeats = min(max(repeats, 0.01), 0.99)  # The odds must be finite.
        self.repeat_odds = math.log(repeats / (1 - repeats))
        self.tracked: Tensor | None
        self.register_buffer("tracked", tracked)
        self.gates = None if tracked is None else small_linear(size, 3 + n_counts)

    def forward(self, context: Context) -> Tensor:
        scores = self.linear(context.state) + self.offset
        if self.gates is not None:
            level, bonus, odds, pulls = self.gates(context.state).tensor_split([1, 2, 3], dim=1)
            has_last = context.last[:, None] >= 0
            last = context.last[:, None].clamp(min=0)
            scores = scores.scatter_add(1, last, bonus * has_last)
            from_counts = 2 * (context.counts * pulls[:, None]).sum(-1)
            scores = scores.index_add(1, self.tracked, from_counts)
            odds = torch.where(has_last, odds + self.repeat_odds, -30.0)  # Nothing to repeat.
            scores = F.log_softmax(scores, dim=1)
            scores = scores.scatter(1, last, torch.logaddexp(scores.gather(1, last), odds))
            scores = scores + (level + self.level - F.softplus(odds))
        return scores.to(context.dtype)


def soft_clip(values: Tensor, bound: float) -> Tensor:
    """Return twice the values near 0, levelling off at the bound on either side."""
    return bound * torch.tanh(values / (bound / 2))


def small_linear(n_inputs: int, n_outputs: int) -> nn.Linear:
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
        self.shape = None if size is None else small_linear(size, n_classes + 2)

    def forward(self, context: Context) -> Hazard:
        scores = self.scores(context)
        slope = _BOOST * self.slope
        log_gain = _BOOST * self.log_gain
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
        self.jump = None if size is None else small_linear(size, len(scores.offset))

    def forward(self, context: Context) -> Hazard:
        decay = (_BOOST * self.log_decay + _FIRST_LOG_DECAY).clamp(-10, 14).exp().to(context.dtype)
        jump = decay.new_ones(1)
        if self.jump is not None:
            jump = soft_clip(self.jump(context.state).to(context.dtype), _MOST_JUMP)
        return DecayHazard(self.scores(context), jump, decay)


class DecayHead(Stored, nn.Module):
    """Rates ``softplus(score + jump * exp(-decay * t))``, all three set by the state."""

    def __init__(self, scores: ClassScores, size: int) -> None:
        super().__init__()
        self.scores = scores
        self.shape = small_linear(size, 2 * len(scores.offset))

    def forward(self, context: Context) -> Hazard:
        jump, log_decay = self.shape(context.state).to(context.dtype).chunk(2, dim=-1)
        jump = soft_clip(jump, _MOST_JUMP)
        decay = (soft_clip(log_decay, 12) + _FIRST_LOG_DECAY).exp()
        return DecayHazard(self.scores(context), jump, decay)


class MixtureHead(Stored, nn.Module):
    """Log-normal gaps whose components start at `anchors`, quantiles of the training log gaps.

    Means stay within `limits` and spreads below 1.5, so the mean gap is always of the data's
    scale. Only if `may_end`, because some rows were censored, can the next event fail to come.
    `edge` is the logarithm of the longest wait, if the long waits are mostly censored.
    """

    def __init__(self, scores: ClassScores, size: int, spans: Spans, n_components: int) -> None:
        super().__init__()
        logs = np.log((spans.low + spans.width / 2)[spans.has_event])
        ends = spans.low + spans.width
        is_open = spans.has_event[ends >= ends.max() / 2].mean() < 0.5
        self.edge = float(np.log(ends.max())) if is_open else None
        self.limits = float(logs.min() - 3), float(logs.max() + 0.5 + (1 if is_open else 0))
        self.may_end = bool(np.any(~spans.has_event & (spans.silence > 0)))
        self.scores = scores
        self.timing = small_linear(size, 3 * n_components + 1)
        self.affinities = nn.Parameter(torch.zeros(n_components, len(scores.offset)))
        anchors = np.quantile(logs, (np.arange(n_components) + 0.5) / n_components)
        self.anchors: Tensor
        self.register_buffer("anchors", torch.tensor(anchors).float())
        # Gaps that are all alike need small moves of the means, and narrow components at first.
        extent = float(self.anchors[-1] - self.anchors[0])
        self.stride = min(max(extent, 0.1), 1.0)
        self.spread_offset = math.log(min(max(2 * extent / n_components, 0.1), 1.0))

    def forward(self, context: Context) -> Hazard:
        size = len(self.anchors)
        timing = self.timing(context.state).to(context.dtype)
        logits, shifts, spreads = timing.split([size + 1, size, size], 1)
        never = logits[:, :1] - (3 if self.may_end else 1e4)  # Unlikely at first, or impossible.
        log_weights = F.log_softmax(torch.cat([never, logits[:, 1:]], 1), dim=1)
        means = (self.anchors + self.stride * shifts).clamp(*self.limits)
        least: Tensor | float = 0.005  # Or repeated gaps would have an unbounded density.
        if self.edge is not None:
            # A narrow component just past the longest wait would explain the censored rows, and
            # forecast a rush that nothing supports. So the later a component, the wider it is.
            least = least + 1.45 * torch.sigmoid(4 * (means - self.edge + 0.5))
        return MixtureHazard(
            log_weights[:, 1:],
            log_weights[:, 0],
            means,
            least + (1.505 - least) * torch.sigmoid(spreads + self.spread_offset),
            F.softmax(self.scores(context), dim=1) + 1e-12,  # Its logarithm is taken.
            (_BOOST * self.affinities).clamp(-15, 15).to(context.dtype).exp(),
        )
