"""A network's memory of some histories, carried forward one simulated event at a time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sktpp._utils.arrays import Array
from sktpp._utils.ragged import run_ranges
from sktpp.base import Hazard, State
from sktpp.history.clock import Clock
from sktpp.neural.encoders import Memory
from sktpp.neural.inference import BUDGET, NumpyHazard
from sktpp.neural.network import Network
from sktpp.neural.tape import Tape, Tokens, count_decayed
from sktpp.neural.tokens import Tokenizer
from sktpp.neural.windows import pack
from sktpp.training.batches import to_tensor

_PIECE = 256


def _join(parts: list[tuple[Array, Memory]]) -> Memory:
    """Put numbered bundles of tensors in order. Attention's memories are padded on the left."""
    order = np.concatenate([numbers for numbers, _ in parts])
    if len(parts) == 1 and np.all(np.diff(order) > 0):
        return parts[0][1]
    joined, ranks = [], torch.from_numpy(np.argsort(np.argsort(order)))
    for tensors in zip(*(bundle for _, bundle in parts), strict=True):
        widest = max(tensors, key=lambda each: each.shape[1:])
        joined.append(widest.new_zeros(len(order), *widest.shape[1:]))
        for each, places in zip(tensors, ranks.split([len(each) for each in tensors]), strict=True):
            right = [slice(widest.shape[1] - each.shape[1], None)] if each.ndim > 1 else []
            joined[-1][places, *right] = each
    return tuple(joined)


def _read_on(
    network: Network, tape: Tape, starts: Array, lasts: Array, memory: Memory | None
) -> Memory:
    """Encode from `starts` to `lasts`, and return the last states followed by the memory."""
    numbers, done, device = np.arange(len(starts)), [], tape.device
    while len(numbers):
        # Attention's cost is quadratic in a piece's length, but a recurrent encoder's is not.
        piece = _PIECE if network.encoder.reach < np.inf else max(_PIECE, BUDGET // len(numbers))
        lengths = np.minimum(lasts - starts + 1, piece)
        index = np.minimum(starts[:, None] + np.arange(lengths.max()), lasts[:, None])
        widths = to_tensor(lengths, device)
        states, memory = network.encode(tape.at(index), memory, widths)
        bundle = (states[torch.arange(len(widths)), widths - 1], *(memory or ()))
        going = starts + lengths <= lasts
        if not going.all():
            done.append((numbers[~going], tuple(each[torch.from_numpy(~going)] for each in bundle)))
        memory = tuple(each[torch.from_numpy(going)] for each in bundle[1:])
        numbers, starts, lasts = numbers[going], (starts + lengths)[going], lasts[going]
    return _join(done)


def recall(network: Network, tape: Tape, openings: Array, lasts: Array) -> Memory:
    """Return the state and the memory of sorted rows. Each goes on from the one before it."""
    lasts, firsts, rows = np.unique(lasts, return_index=True, return_inverse=True)
    starts = np.maximum(openings[firsts], lasts - network.encoder.reach).astype(np.int64)
    is_fresh = np.append(True, starts[1:] > lasts[:-1])
    heads = np.flatnonzero(is_fresh)
    ranks = run_ranges(0, np.diff(heads, append=len(lasts)))
    lengths = np.minimum(lasts - starts + 1, _PIECE)[heads]
    batches = [heads[each] for each in pack(lengths, np.argsort(-lengths, kind="stable"), BUDGET)]
    read = [(each, _read_on(network, tape, starts[each], lasts[each], None)) for each in batches]
    rounds = [(heads, _join(read))]
    for rank in range(1, ranks.max() + 1):
        members, (earlier, bundle) = np.flatnonzero(ranks == rank), rounds[-1]
        places = torch.from_numpy(np.searchsorted(earlier, members - 1))
        memory = tuple(each[places] for each in bundle[1:])
        rounds.append(
            (members, _read_on(network, tape, lasts[members - 1] + 1, lasts[members], memory))
        )
    found = _join(rounds)
    return found if len(rows) == len(lasts) else tuple(each[rows] for each in found)


@dataclass(frozen=True)
class NeuralState(State):
    """Each history's last token, state and memory, its number of records, and its time.

    That time is `waits` after the tick `origins`.
    """

    network: Network
    tokenizer: Tokenizer
    clock: Clock
    last: Tokens
    states: Tensor
    memory: Any
    covariates: Tensor
    places: Array
    origins: Array
    waits: Array

    @torch.inference_mode()
    def hazard(self) -> Hazard:
        summary = self.network.summarise(self.states)
        hazard = self.network.hazard(summary, self.last, self.covariates, torch.float64)
        return NumpyHazard(hazard, self.tokenizer.scale / self.network.pace, self.states.device)

    @torch.inference_mode()
    def after(self, which: Array, gaps: Array, types: Array, marks: Array) -> NeuralState:
        device, tokenizer = self.states.device, self.tokenizer
        chosen = to_tensor(which, device)
        places, origins, waits = self.places[which], self.origins[which], self.waits[which] + gaps
        gaps = gaps / tokenizer.scale * (places > 0)
        ages = self.last.ages[chosen].cpu().numpy() + gaps
        days = self.clock.wall_days_after(origins, waits) if tokenizer.calendar else None
        counts = self.last.counts[chosen].cpu().numpy()
        parts = (
            types,
            ages,
            tokenizer.describe(gaps, ages, places, marks, days),
            count_decayed(tokenizer.groups[types], gaps, counts, 1, np.arange(len(which))),
        )
        last = Tokens(*(to_tensor(each, device) for each in parts))
        tokens = Tokens(*(each[:, None] for each in last))
        inputs = self.network.embedding(tokens)
        states, memory = self.network.encoder.step(inputs, tokens.ages, self.memory, which)
        return replace(
            self,
            last=last,
            states=states[:, 0],
            memory=memory or (),
            covariates=self.covariates[chosen],
            places=places + 1,
            origins=origins,
            waits=waits,
        )
