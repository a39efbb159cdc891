"""Attention's keys and values in a simulation, where many paths branch from each history."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sktpp._utils.arrays import IntArray
from sktpp._utils.ragged import run_offsets, run_ranges
from sktpp.training.batches import to_tensor

Pair = tuple[Tensor, Tensor]
"""A layer's keys and values."""
MASKED = -1e30
"""The score of a hidden key. With -inf, some releases of torch give NaN for a block of them."""


@dataclass(frozen=True)
class KVCache:
    """Paths in groups of one size. A group's paths share a history, whose memory is held once.

    Copying each path's whole memory at each step would cost far more than attending to it. So a
    path keeps its slot until half have ended, and writes only its own new tokens there.
    """

    window: int
    shared: list[Pair]  # (groups, heads, tokens, width)
    """Each layer's memory of the histories, right-aligned."""
    n_real: Tensor  # (groups,)
    """How many of those tokens are real."""
    own: list[Pair]  # (groups, heads, size, capacity, width)
    """The simulated tokens. Once they fill the window, each replaces the oldest."""
    histories: IntArray  # (groups,)
    """Each group's history."""
    # Each path's slot.
    groups: IntArray  # (n_paths,)
    places: IntArray  # (n_paths,)
    # The number of simulated tokens, and of paths when the slots were last assigned.
    n_steps: int = 0
    n_packed: int = 0

    @classmethod
    def of(cls, memory: tuple[Tensor, ...], window: int) -> Self:
        """Return one path for each history in an attention encoder's memory."""
        shared = [
            (pairs[:, :, 0].transpose(1, 2), pairs[:, :, 1].transpose(1, 2)) for pairs in memory[1:]
        ]
        own = [(keys[:, :, None, :0], values[:, :, None, :0]) for keys, values in shared]
        each = np.arange(len(memory[0]))
        return cls(window, shared, memory[0], own, each, each, np.zeros_like(each))

    def select(self, which: IntArray) -> Self:
        """Return the paths `which`, with space for one more token."""
        chosen = replace(self, groups=self.groups[which], places=self.places[which])
        is_full = self.own[0][0].shape[3] == self.n_steps < self.window
        may_share_slots = np.any(np.diff(which) <= 0)
        if is_full or may_share_slots or 2 * len(which) <= self.n_packed:
            return chosen._repack()
        return chosen

    def _repack(self) -> Self:
        """Give each path a new slot, in groups as large as a history's mean number of paths."""
        order = np.argsort(self.histories[self.groups], kind="stable")
        _, counts = np.unique(self.histories[self.groups], return_counts=True)
        size = math.ceil(len(order) / len(counts))
        n_groups = (counts + size - 1) // size
        ranks = run_ranges(0, counts)
        groups, places = np.empty((2, len(order)), np.int64)
        groups[order] = np.repeat(run_offsets(n_groups)[:-1], counts) + ranks // size
        places[order] = ranks % size
        sources = self.groups[order[ranks % size == 0]]
        capacity = min(self.window, self.n_steps + max(8, self.n_steps // 2))  # Grow by half.
        picked = to_tensor(sources, self.n_real.device)
        n_real = self.n_real[picked]
        n_shown = min(int(n_real.max()), max(self.window - 1 - self.n_steps, 0))

        def trimmed(shared: Tensor) -> Tensor:
            return shared[:, :, shared.shape[2] - n_shown :].index_select(0, picked)

        def moved(own: Tensor) -> Tensor:
            fresh = own.new_zeros(len(sources), own.shape[1], size, capacity, own.shape[4])
            used = slice(min(self.n_steps, self.window))
            fresh[groups, :, places, used] = own[self.groups, :, self.places, used]
            return fresh

        shared = [(trimmed(keys), trimmed(values)) for keys, values in self.shared]
        own = [(moved(keys), moved(values)) for keys, values in self.own]
        slots = self.histories[sources], groups, places
        return type(self)(self.window, shared, n_real, own, *slots, self.n_steps, len(order))

    def attend(self, layer: int, projected: Tensor) -> Tensor:
        """Store each path's new key and value, and return what its query attends to.

        `projected` has the shape ``(paths, 1, 3, heads, width)``, and the result lacks the 3.
        """
        query, key, value = projected[:, 0].unbind(1)
        own_keys, own_values = self.own[layer]
        slots = to_tensor(self.groups, key.device), slice(None), to_tensor(self.places, key.device)
        own_keys[*slots, self.n_steps % self.window] = key
        own_values[*slots, self.n_steps % self.window] = value
        queries = query.new_zeros(own_keys[:, :, :, 0].shape)
        queries[slots] = query * query.shape[-1] ** -0.5

        n_own = min(self.n_steps + 1, self.window)
        n_shown = min(self.shared[layer][0].shape[2], self.window - n_own)
        keys, values = (each[:, :, each.shape[2] - n_shown :] for each in self.shared[layer])
        is_padding = torch.arange(-n_shown, 0, device=key.device) < -self.n_real[:, None]
        earlier = (queries @ keys.mT).add_(is_padding[:, None, None] * MASKED)
        later = (queries[..., None, :] @ own_keys[..., :n_own, :].mT)[..., 0, :]
        weights = F.softmax(torch.cat([earlier, later], dim=-1), dim=-1)
        attended = (weights[..., None, n_shown:] @ own_values[..., :n_own, :])[..., 0, :]
        return (attended + weights[..., :n_shown] @ values)[slots][:, None]
