"""The trained networks of one model, run side by side. There may be just one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from typing import Any

import torch
from torch import Tensor

from sktpp._utils.arrays import IntArray
from sktpp.neural.encoders import Memory, Output
from sktpp.neural.network import Network, Readout
from sktpp.neural.tokens import Tokens


def _side_by_side(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), -1)


@dataclass(frozen=True)
class Ensemble:
    """A state is the members' states side by side, and a memory their tensors in a row."""

    members: list[Network]

    @property
    def first(self) -> Network:
        """The member that stands for all in what they share, such as their shape."""
        return self.members[0]

    def split(self, states: Tensor) -> Iterator[tuple[Network, Tensor]]:
        """Return each member with its part of the states."""
        return zip(self.members, states.chunk(len(self.members), -1), strict=True)

    def split_memory(self, memory: Memory | None) -> list[Any]:
        """Return each member's part of a memory."""
        if not memory:
            return [memory] * len(self.members)
        return list(batched(memory, len(memory) // len(self.members), strict=True))

    def encode(self, tokens: Tokens, memory: Memory | None, lengths: Tensor | None) -> Output:
        """Return the states and the memory, as `Network.encode` does."""
        pairs = zip(self.members, self.split_memory(memory), strict=True)
        outputs = [member.encode(tokens, own, lengths) for member, own in pairs]
        states, memories = zip(*outputs, strict=True)
        return _side_by_side(states), tuple(chain.from_iterable(each or () for each in memories))

    def step(self, last: Tokens, memories: list[Any], which: IntArray) -> tuple[Tensor, list[Any]]:
        """Continue the histories `which` by one token each. `memories` has one for each member."""
        tokens = Tokens(*(each[:, None] for each in last))
        outputs = [
            member.encoder.step(member.embedding(tokens), tokens.ages, own, which)
            for member, own in zip(self.members, memories, strict=True)
        ]
        states, kept = zip(*outputs, strict=True)
        return _side_by_side(states)[:, 0], [each or () for each in kept]

    def read_out(
        self, states: Tensor, last: Tokens, covariates: Tensor, noise: Tensor | None
    ) -> list[Readout]:
        """Return each member's readout, in float64. `noise` is as in `Network.summarise`."""
        return [
            member.read_out(member.summarise(own, noise), last, covariates, torch.float64)
            for member, own in self.split(states)
        ]
