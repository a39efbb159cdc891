"""Encoders, which turn a sequence of embedded tokens into a state after each.

An encoder's `forward(inputs, ages, memory, lengths)` returns the states, and given `lengths` its
memory after that many tokens of each sequence. Passing the memory back continues from there. A
memory is a tuple of tensors whose first axis runs over the sequences.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sktpp._utils.arrays import IntArray
from sktpp._utils.parameters import check_heads
from sktpp._utils.storage import Stored
from sktpp.neural.kv_cache import MASKED, KVCache
from sktpp.training.batches import to_tensor
from sktpp.training.noise import Dropout

Memory = tuple[Tensor, ...]
Output = tuple[Tensor, Any]
"""The states and the memory, which `step` may keep in a form of its own."""


class Encoder(Stored, nn.Module):
    """Base of encoders."""

    window: int
    """The most tokens in a training segment."""
    reach: float = math.inf
    """How many earlier tokens can affect a state."""

    @property
    def n_cached(self) -> int:
        """How many pairs of vectors a simulated path's memory holds, which limits the paths."""
        return 1

    def step(self, inputs: Tensor, ages: Tensor, memory: Any, which: IntArray) -> Output:
        """Continue the memories `which`, repeats allowed, by one token each, as simulation does."""
        chosen = to_tensor(which, inputs.device)
        memory = tuple(each.index_select(0, chosen) for each in memory)
        return self(inputs, ages, memory, torch.ones_like(chosen))


class RecurrentEncoder(Encoder):
    """An LSTM. It trains on segments, and otherwise carries its state through whole sequences."""

    def __init__(self, size: int, n_layers: int, dropout: float, window: int = 96) -> None:
        super().__init__()
        self.window = window
        self.lstm = nn.LSTM(size, size, n_layers, batch_first=True)
        self.dropout = Dropout(dropout)

    def forward(
        self,
        inputs: Tensor,
        ages: Tensor,
        memory: Memory | None = None,
        lengths: Tensor | None = None,
    ) -> Output:
        if memory and inputs.shape[1] == 1:
            return self._step(inputs, memory)
        start = memory and tuple(each.transpose(0, 1).contiguous() for each in memory)
        width = inputs.shape[1]
        if lengths is None or bool((lengths == width).all()):
            states, last = self.lstm(inputs, start)
        else:
            packed = nn.utils.rnn.pack_padded_sequence(inputs, lengths.cpu(), True, False)
            states, last = self.lstm(packed, start)
            states = nn.utils.rnn.pad_packed_sequence(states, True, total_length=width)[0]
        return self.dropout(states + inputs), tuple(each.transpose(0, 1) for each in last)

    def _step(self, inputs: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        """Take one token, as simulation does. The fused kernel is slow at that."""
        state = inputs[:, 0]
        layers = []
        for layer, weights in enumerate(self.lstm.all_weights):
            state, cell = torch.lstm_cell(state, [each[:, layer] for each in memory], *weights)
            layers.append((state, cell))
        memory = tuple(torch.stack(each, 1) for each in zip(*layers, strict=True))
        return state[:, None] + inputs, memory


class _Block(Stored, nn.Module):
    """Causal self-attention and a feed-forward layer, each normalised first."""

    def __init__(self, size: int, n_heads: int, dropout: float) -> None:
        super().__init__()
        self.n_heads = n_heads
        self.norms = nn.ModuleList([nn.LayerNorm(size), nn.LayerNorm(size)])
        self.project = nn.Linear(size, 3 * size)
        self.merge = nn.Linear(size, size)
        self.widen = nn.Linear(size, 2 * size)
        self.narrow = nn.Linear(2 * size, size)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, attend: Callable[[Tensor], Tensor]) -> Tensor:
        # Queries, keys and values, as (batch, tokens, 3, heads, width).
        projected = self.project(self.norms[0](x)).unflatten(-1, (3, self.n_heads, -1))
        x = x + self.dropout(self.merge(attend(projected).flatten(2)))
        return x + self.dropout(self.narrow(F.relu(self.widen(self.norms[1](x)))))


class AttentionEncoder(Encoder):
    """A Transformer in which each token attends to the last `window`, itself included.

    Tokens get the sinusoidal encoding of their age (Eom et al., equation 8). The memory holds
    each layer's recent keys and values, right-aligned, and how many of them are real.
    """

    def __init__(self, size: int, n_layers: int, n_heads: int, dropout: float, window: int) -> None:
        super().__init__()
        check_heads(size, n_heads)
        self.window = window
        self.reach = n_layers * (window - 1)
        self.blocks = nn.ModuleList(_Block(size, n_heads, dropout) for _ in range(n_layers))
        self.norm = nn.LayerNorm(size)
        self.time_gain = nn.Parameter(torch.full((size,), 0.1))  # Ages start as a small input.
        axes = torch.arange(size, dtype=torch.float64)
        self.turns: Tensor
        self.register_buffer("turns", 10_000 ** (-(axes // 2 * 2) / size) / (2 * math.pi))
        self.phases: Tensor
        self.register_buffer("phases", (axes % 2 * math.pi / 2).float())

    def forward(
        self,
        inputs: Tensor,
        ages: Tensor,
        memory: Memory | None = None,
        lengths: Tensor | None = None,
    ) -> Output:
        x = self._add_ages(inputs, ages)
        width = inputs.shape[1]
        n_past = memory[1].shape[1] if memory else 0
        mask = None  # Plain causal attention needs none.
        if memory or width > self.window:
            keys = torch.arange(-n_past, width, device=x.device)
            offsets = keys[n_past:, None] - keys
            is_shown = (offsets >= 0) & (offsets < self.window)
            if memory:
                is_shown = is_shown & (keys >= -memory[0][:, None, None, None])
            mask = torch.where(is_shown, x.new_zeros(()), MASKED)
        kept: list[Tensor] = []

        def attend(projected: Tensor) -> Tensor:
            queries, keys, values = projected.unbind(2)
            kept.append(projected[:, :, 1:])
            if memory:
                kept[-1] = torch.cat([memory[len(kept)], kept[-1]], dim=1)
                keys, values = kept[-1].unbind(2)
            queries, keys, values = (each.transpose(1, 2) for each in (queries, keys, values))
            attended = F.scaled_dot_product_attention(queries, keys, values, mask, 0, mask is None)
            return attended.transpose(1, 2)

        for block in self.blocks:
            x = block(x, attend)
        if lengths is None:
            return self.norm(x), None
        n_real = ((memory[0] if memory else 0) + lengths).clamp(max=self.window - 1)
        size = int(n_real.max())
        if bool((lengths == width).all()):
            return self.norm(x), (n_real, *(pairs[:, n_past + width - size :] for pairs in kept))
        offsets = torch.arange(-size, 0, device=x.device)
        places = ((n_past + lengths)[:, None] + offsets).clamp(min=0)
        sequences = torch.arange(len(x), device=x.device)[:, None]
        return self.norm(x), (n_real, *(pairs[sequences, places] for pairs in kept))

    def step(self, inputs: Tensor, ages: Tensor, memory: Any, which: IntArray) -> Output:
        cache = memory if isinstance(memory, KVCache) else KVCache.of(memory, self.window)
        cache = cache.select(which)
        x = self._add_ages(inputs, ages)
        for layer, block in enumerate(self.blocks):
            x = block(x, partial(cache.attend, layer))
        return self.norm(x), replace(cache, n_steps=cache.n_steps + 1)

    @property
    def n_cached(self) -> int:
        return len(self.blocks) * self.window

    def _add_ages(self, inputs: Tensor, ages: Tensor) -> Tensor:
        angles = (ages[..., None] * self.turns).frac_().float().mul_(2 * math.pi).add_(self.phases)
        return inputs + self.time_gain * angles.sin_()
