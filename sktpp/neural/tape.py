"""A network's inputs, and the compact form in which they wait for their batch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sktpp._utils.arrays import Array
from sktpp._utils.compilation import compiled
from sktpp.training.batches import to_tensor

MEMORIES = np.array([2.0, 12.0, 100.0])
"""Time constants of the decayed counts, in typical gaps."""
_STRIDE = 16


class Tokens(NamedTuple):
    """A network's inputs: an opening token per sequence, then one per record.

    `types` are positions in the vocabulary, followed by "unknown" and "opening". `ages` are the
    times since the first record, in typical gaps and float64. The first of `features` is the
    standardised log gap, and `counts` holds decayed counts by class and time constant.
    """

    types: Tensor
    ages: Tensor
    features: Tensor
    counts: Tensor


@compiled
def count_decayed(groups: Array, gaps: Array, saved: Array, stride: int, wanted: Array) -> Array:
    """Return the decayed counts after the tokens `wanted`, given those before each `stride`th."""
    out = np.empty((len(wanted), saved.shape[1], saved.shape[2]), np.float32)
    counts, position = saved[0].copy(), 0
    for place, target in enumerate(wanted):
        if target < position - 1 or target // stride * stride >= position:
            position = target // stride * stride
            for group in range(len(counts)):
                for memory in range(len(MEMORIES)):
                    counts[group, memory] = saved[target // stride, group, memory]
        for token in range(position, target + 1):
            for memory in range(len(MEMORIES)):
                fade = np.exp(-gaps[token] / MEMORIES[memory])
                for group in range(len(counts)):
                    count = counts[group, memory] * fade + (group == groups[token])
                    counts[group, memory] = count * (count > 1e-9)
        position = target + 1
        for group in range(len(counts)):
            for memory in range(len(MEMORIES)):
                out[place, group, memory] = counts[group, memory]
    return out


@dataclass(frozen=True)
class Tape:
    """All tokens of some sequences, kept small and on the host until a batch is wanted.

    Counts would take most of the room, so only those before every `_STRIDE`th token are `saved`.
    `groups` are the tokens' places among the tracked classes, or -1. An opening's gap is infinite.
    """

    types: Array
    ages: Array
    features: Array
    groups: Array
    gaps: Array
    saved: Array
    device: torch.device

    @classmethod
    def of(
        cls,
        types: Array,
        ages: Array,
        features: Array,
        groups: Array,
        gaps: Array,
        n_groups: int,
        device: torch.device,
    ) -> Tape:
        """Return the tape of these tokens, after one pass to count them."""
        nothing, size = np.zeros((1, n_groups, len(MEMORIES)), np.float32), len(types)
        saved = count_decayed(groups, gaps, nothing, size, np.arange(_STRIDE - 1, size, _STRIDE))
        return cls(types, ages, features, groups, gaps, np.concatenate([nothing, saved]), device)

    def at(self, index: Array) -> Tokens:
        """Return the tokens at these positions, in the shape of `index`."""
        counts = count_decayed(self.groups, self.gaps, self.saved, _STRIDE, index.ravel())
        parts = (
            self.types.take(index).astype(np.int64),
            self.ages.take(index),
            self.features.take(index, axis=0),
            counts.reshape(*index.shape, *self.saved.shape[1:]),
        )
        return Tokens(*(to_tensor(each, self.device) for each in parts))
