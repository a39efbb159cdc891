"""Encoders of a window, as `BaseNeuralRegressor._build_encoder` describes them, and their head."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sktpp._utils.parameters import check_heads
from sktpp._utils.storage import Stored
from sktpp.training.noise import Dropout

Encoded = tuple[Tensor, Tensor, Tensor | None]


def _softmax_over(scores: Tensor, real: Tensor) -> Tensor:
    return scores.masked_fill(~real, -1e4).softmax(dim=-1)  # -inf gives NaN if no step is real.


class AdditiveAttentionLSTM(Stored, nn.Module):
    """An LSTM whose states are averaged with the weights ``softmax(v . tanh(W h + b))``."""

    def __init__(self, n_inputs: int, size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(n_inputs, size, batch_first=True)
        self.score = nn.Sequential(nn.Linear(size, size), nn.Tanh(), nn.Linear(size, 1, bias=False))

    def forward(self, steps: Tensor, gaps: Tensor, real: Tensor) -> Encoded:
        states = self.lstm(steps)[0]
        weights = _softmax_over(self.score(states)[..., 0], real)
        return (weights[..., None] * states).sum(1), states[:, -1], weights


class MultiheadAttentionLSTM(Stored, nn.Module):
    """An LSTM whose last state queries all of them, with several heads."""

    def __init__(self, n_inputs: int, size: int, n_heads: int) -> None:
        super().__init__()
        check_heads(size, n_heads)
        self.n_heads = n_heads
        self.lstm = nn.LSTM(n_inputs, size, batch_first=True)
        self.query = nn.Linear(size, size)
        self.key_value = nn.Linear(size, 2 * size)

    def forward(self, steps: Tensor, gaps: Tensor, real: Tensor) -> Encoded:
        states = self.lstm(steps)[0]
        query = self.query(states[:, -1:]).unflatten(-1, (self.n_heads, -1))
        keys, values = self.key_value(states).unflatten(-1, (2, self.n_heads, -1)).unbind(2)
        scores = (query * keys).sum(-1).transpose(1, 2) / math.sqrt(keys.shape[-1])
        weights = _softmax_over(scores, real[:, None])  # (rows, heads, length)
        summary = (weights.transpose(1, 2)[..., None] * values).sum(1).flatten(1)
        return summary, states[:, -1], weights.mean(1)


def _fade(lags: Tensor) -> Tensor:
    return 1 / torch.log(math.e + lags)


class TimeAwareLSTM(Stored, nn.Module):
    """T-LSTM: before each step, the short-term part of the cell fades with the gap."""

    def __init__(self, n_inputs: int, size: int) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(n_inputs, size)
        self.short_term = nn.Linear(size, size)

    def forward(self, steps: Tensor, gaps: Tensor, real: Tensor) -> Encoded:
        state = cell = steps.new_zeros(len(steps), self.cell.hidden_size)
        for step, lost in zip(steps.unbind(1), (1 - _fade(gaps))[..., None].unbind(1), strict=True):
            state, cell = self.cell(step, (state, cell - lost * self.short_term(cell).tanh()))
        return state, state, None


class Attain(Stored, nn.Module):
    """ATTAIN: each step starts from all earlier cells, weighted by attention and faded by age."""

    def __init__(self, n_inputs: int, size: int) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(n_inputs, size)
        self.match = nn.Linear(n_inputs, n_inputs)

    def forward(self, steps: Tensor, gaps: Tensor, real: Tensor) -> Encoded:
        times = gaps.cumsum(1)
        length = steps.shape[1]
        earlier = torch.ones(length, length, dtype=torch.bool, device=real.device).tril(-1)
        earlier = earlier & real[:, None]
        scores = self.match(steps) @ steps.transpose(1, 2) / math.sqrt(steps.shape[-1])
        weights = _softmax_over(scores, earlier) * earlier  # (rows, step, earlier step)
        faded = weights * _fade((times[:, :, None] - times[:, None]).clamp(min=0))
        state = steps.new_zeros(len(steps), self.cell.hidden_size)
        starts = state[:, None].expand(-1, length, -1)  # What each step still to come inherits.
        for index, (step, shares) in enumerate(zip(steps.unbind(1), faded.unbind(2), strict=True)):
            state, cell = self.cell(step, (state, starts[:, 0]))
            starts = torch.addcmul(starts[:, 1:], shares[:, index + 1 :, None], cell[:, None])
        return state, state, weights[:, -1]


class SeriesNetwork(Stored, nn.Module):
    """An encoder and a head, which predict what the linear path leaves, and its quantiles.

    `start` holds the quantiles of those residuals in training, as ``(targets, quantiles)``, in
    units of each row's `noise`.
    """

    def __init__(
        self,
        encoder: nn.Module,
        n_inputs: int,
        size: int,
        dropout: float,
        has_shortcuts: bool,
        levels: Tensor,
        start: Tensor,
        loss: str,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.dropout = Dropout(dropout)
        self.loss = loss
        self.mix = nn.Linear(2 * size + n_inputs, size) if has_shortcuts else None
        self.output = nn.Linear(size, len(start) * (1 + len(levels)))
        if has_shortcuts:  # Training then starts from the linear path's predictions.
            nn.init.zeros_(self.output.weight)
            nn.init.zeros_(self.output.bias)
        self.levels: Tensor
        self.register_buffer("levels", levels)
        self.start: Tensor
        self.register_buffer("start", start)

    def predict(self, steps: Tensor, gaps: Tensor, real: Tensor, noise: Tensor) -> Encoded:
        """Return the point predictions, the quantiles in order, and the attention weights."""
        summary, last, attention = self.encoder(steps, gaps, real)
        if self.mix is not None:
            summary = F.silu(self.mix(torch.cat([summary, last, steps[:, -1]], dim=1)))
        outputs = self.output(self.dropout(summary)).float().unflatten(1, (len(self.start), -1))
        point, raw = outputs[..., 0], outputs[..., 1:]
        # The quantiles stretch together, and each moves a little. Both limits were chosen by hand.
        stretch = raw.mean(-1, keepdim=True).clamp(-8, 8).exp() * noise[..., None]
        quantiles = point.detach()[..., None] + stretch * (self.start + 0.2 * raw.tanh())
        return point, quantiles.sort(dim=-1).values, attention

    def forward(self, targets: Tensor, weights: Tensor, **inputs: Tensor) -> Tensor:
        """Return the points' loss plus the quantiles' pinball loss. `inputs` go to `predict`."""
        point, quantiles, _ = self.predict(**inputs)
        if self.loss == "huber":  # Quadratic within a quarter of the scale, chosen by hand.
            losses = F.smooth_l1_loss(point, targets, reduction="none", beta=0.25)
        else:
            losses = (point - targets) ** 2
        if len(self.levels):
            errors = targets[..., None] - quantiles
            losses = losses + 2 * (errors * (self.levels - (errors < 0).float())).mean(-1)
        return (weights * losses).sum()
