"""The average of several networks' hazards for the same rows, which is a hazard again."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import torch
from torch import Tensor

from sktpp.base import Hazard
from sktpp.neural.mixture import MixtureHazard


def mean_of(tensors: Iterable[Tensor]) -> Tensor:
    """Return the mean of tensors of one shape."""
    first, *others = tensors
    return sum(others, first) / (1 + len(others)) if others else first


def average(hazards: Sequence[Hazard]) -> Hazard:
    """Average mixtures' densities, which keeps their closed forms, and otherwise the rates."""
    if len(hazards) == 1:
        return hazards[0]
    if all(type(each) is MixtureHazard for each in hazards):
        return _PooledMixture.of(cast(Sequence[MixtureHazard], hazards))
    return _MeanRates(hazards)


class _PooledMixture(MixtureHazard):
    """All the members' components. `preferences` and `affinities` have an axis of members."""

    @classmethod
    def of(cls, members: Sequence[MixtureHazard]) -> Self:
        log_count = math.log(len(members))
        return cls(
            torch.cat([each.log_weights for each in members], 1) - log_count,
            torch.stack([each.log_never for each in members]).logsumexp(0) - log_count,
            torch.cat([each.means for each in members], 1),
            torch.cat([each.spreads for each in members], 1),
            torch.stack([each.preferences for each in members], 1),
            torch.stack([each.affinities for each in members]),
        )

    def __post_init__(self) -> None:
        self.norms = torch.einsum("rmk,mck->rmc", self.preferences, self.affinities).flatten(1)

    def _by_class(self, amounts: Tensor) -> Tensor:
        parts = (amounts / self.norms[:, None]).chunk(len(self.affinities), -1)
        triples = zip(parts, self.affinities, self.preferences.unbind(1), strict=True)
        return cast(Tensor, sum(part @ table * own[:, None] for part, table, own in triples))

    def _class_weights(self, rows: Tensor, components: Tensor) -> Tensor:
        members = components // self.affinities.shape[1]
        return self.preferences[rows, members] * self.affinities.flatten(0, 1)[components]

    def _component_weights(self, classes: Tensor) -> Tensor:
        own = self.preferences[torch.arange(len(classes), device=classes.device), :, classes]
        return (own[..., None] * self.affinities.permute(2, 0, 1)[classes]).flatten(1)


@dataclass(eq=False)
class _MeanRates(Hazard):
    """Each class's rate is the mean of the members'."""

    xp = torch

    members: Sequence[Hazard]

    def __post_init__(self) -> None:
        self.jumps = self.members[0].jumps  # They follow from the training gaps alone.
        if self.members[0].fastest is not None:
            self.fastest = torch.stack([each.fastest for each in self.members]).amax(0)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)([each[rows] for each in self.members])

    def rates(self, times: Tensor) -> Tensor:
        return mean_of(each.rates(times) for each in self.members)

    def total(self, times: Tensor) -> Tensor:
        return mean_of(each.total(times) for each in self.members)

    def panel(self, times: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        totals, mixes = zip(*(each.panel(times) for each in self.members), strict=True)
        return mean_of(totals), lambda weights: mean_of(mix(weights) for mix in mixes)

    def integrals(self, start: Tensor, width: Tensor) -> Tensor:
        return mean_of(each.integrals(start, width) for each in self.members)
