"""A mixture of log-normal gaps, each with its own classes, in closed form throughout."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtri

from sktpp.base import Hazard, Spans

_LOG_ROOT_TAU = math.log(2 * math.pi) / 2
_EARLIEST = 1e-30
"""Stands for the time 0, so that its logarithm is finite, in float32 too."""
_MOST_SCORE = 8.2
"""Its erfc is 1e-30. Smaller numbers soon turn subnormal in float32, which is slow."""


@dataclass(eq=False)
class MixtureHazard(Hazard):
    """Component `c` has the weight ``exp(log_weights[c])`` and a log-normal gap.

    Its classes have chances in proportion to ``preferences * affinities[c]``. With the weight
    ``exp(log_never)`` nothing ever happens.
    """

    xp = torch
    per_row = ("log_weights", "log_never", "means", "spreads", "preferences", "norms")
    is_closed_form = True

    log_weights: Tensor  # (rows, components), like `means` and `spreads`
    log_never: Tensor
    means: Tensor
    spreads: Tensor
    preferences: Tensor  # (rows, classes)
    affinities: Tensor  # (components, classes)

    def __post_init__(self) -> None:
        self.norms = self.preferences @ self.affinities.T

    def _scores(self, times: Tensor) -> Tensor:
        logs = times.clamp(min=_EARLIEST).log()[..., None]
        return (logs - self.means[:, None]) / self.spreads[:, None]

    def _log_survival(self, times: Tensor) -> Tensor:
        later = torch.logsumexp(self.log_weights[:, None] + log_ndtr(-self._scores(times)), -1)
        return torch.logaddexp(later, self.log_never[:, None])

    def _log_densities(self, times: Tensor) -> Tensor:
        jacobian = self.spreads.log()[:, None] + times.clamp(min=_EARLIEST).log()[..., None]
        return self.log_weights[:, None] - self._scores(times) ** 2 / 2 - jacobian - _LOG_ROOT_TAU

    def _log_masses(self, start: Tensor, width: Tensor) -> Tensor:
        """Return the log chance of each component and a gap within these stretches."""
        start = start.clamp(min=_EARLIEST)
        ratio = torch.log1p((width / start).clamp(_EARLIEST, 1e38))[..., None]
        span = ratio / self.spreads[:, None]
        middle = self._scores(start) + span / 2
        # Over a narrow stretch the difference of tails cancels, and a Taylor series serves.
        is_narrow = span * (1 + middle.abs()) < (0.2 if span.dtype == torch.float32 else 0.003)
        bend = torch.where(is_narrow, (middle**2 - 1) * span**2 / 24, 0)
        masses = span.log() - middle**2 / 2 - _LOG_ROOT_TAU + bend
        if not bool(is_narrow.all()):
            # By symmetry both ends can lie in the lower tail, where logarithms stay accurate.
            wide = (~is_narrow).nonzero(as_tuple=True)
            centre = -middle[wide].abs()
            half = span[wide] / 2
            upper = log_ndtr(centre + half)
            rest = -torch.expm1((log_ndtr(centre - half) - upper).clamp(max=-1e-12))
            masses = masses.index_put(wide, upper + rest.log())
        return self.log_weights[:, None] + masses

    def _by_class(self, amounts: Tensor) -> Tensor:
        """Share out amounts of shape ``(rows, times, components)`` among the classes."""
        return (amounts / self.norms[:, None]) @ self.affinities * self.preferences[:, None]

    def _class_weights(self, rows: Tensor, components: Tensor) -> Tensor:
        """Return the classes' relative chances in one component of each of these rows."""
        return self.preferences[rows] * self.affinities[components]

    def _component_weights(self, classes: Tensor) -> Tensor:
        """Return the same for one class of each row, in every component."""
        return self.preferences.gather(1, classes[:, None]) * self.affinities.T[classes]

    def _component_rates(self, times: Tensor) -> Tensor:
        return (self._log_densities(times) - self._log_survival(times)[..., None]).exp()

    def rates(self, times: Tensor) -> Tensor:
        return self._by_class(self._component_rates(times))

    def total(self, times: Tensor) -> Tensor:
        return self._component_rates(times).sum(-1)

    def integral(self, start: Tensor, width: Tensor) -> Tensor:
        alive = self._log_survival(start)
        integrals = alive - self._log_survival(start + width)
        rows = (integrals < 1e-6).any(1).nonzero()[:, 0]
        if len(rows):  # That difference cancels if little is lost.
            masses = self[rows]._log_masses(start[rows], width[rows])
            lost = (torch.logsumexp(masses, -1) - alive[rows]).exp()
            integrals[rows] = torch.where(lost < 1e-6, lost * (1 + lost / 2), integrals[rows])
        return integrals * (width > 0)

    def amounts(self, start: Tensor, width: Tensor) -> Tensor:
        return self._by_class(self._log_masses(start, width).softmax(-1))

    def moments(self, elapsed: Tensor, scale: float, n_classes: int) -> tuple[Tensor, Tensor]:
        scores = self._scores(elapsed[:, None])[:, 0]
        tails = log_ndtr(-scores)
        shares = torch.softmax(self.log_weights + tails, -1)
        means = (self.means + self.spreads**2 / 2 + log_ndtr(self.spreads - scores) - tails).exp()
        chances = self._by_class(shares[:, None])[:, 0, :n_classes]
        return ((shares * means).sum(-1) - elapsed).clamp(min=0), chances

    def still_to_come(self, begin: Tensor, waits: Tensor, scale: float) -> Tensor:
        logs = torch.cat([begin[:, None], begin[:, None] + waits], 1).clamp(min=_EARLIEST).log()
        # The mean wait spends its time here, and float32 is precise enough unless it underflows.
        tails = self._tails(logs.float()).double()
        rare = (tails[:, 0] < 1e-20).nonzero()[:, 0]
        if len(rare):
            tails[rare] = self[rare]._tails(logs[rare])
        return torch.where(tails[:, :1] > 1e-280, tails[:, 1:] / tails[:, :1], 1.0)  # No 0 / 0.

    def _tails(self, logs: Tensor) -> Tensor:
        """Return twice the chance of an event after each time, given by its logarithm."""
        slopes = (math.sqrt(0.5) / self.spreads).to(logs.dtype)
        scores = (logs[..., None] - self.means.to(logs.dtype)[:, None]).mul_(slopes[:, None])
        if logs.dtype == torch.float32:
            scores.clamp_(max=_MOST_SCORE)
        weights = self.log_weights.to(logs.dtype).exp()
        return scores.erfc_().mul_(weights[:, None]).sum(-1)

    def draw(
        self, owners: Tensor, start: Tensor, width: Tensor, uniforms: Tensor, scale: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        # One number picks the component, and what is left of it the time within the stretch.
        tails = torch.erfc(self._scores(torch.stack([start, start + width], 1)) / math.sqrt(2)) / 2
        weights = self.log_weights.exp()
        alive = (weights * tails[:, 0]).sum(-1) + self.log_never.exp()
        reached = (weights * (tails[:, 0] - tails[:, 1])).cumsum(-1)
        targets = uniforms * alive[owners]
        happens = targets < reached[owners, -1]
        owners = owners[happens]
        targets = targets[happens]
        picked = owners, (reached[owners] <= targets[:, None]).sum(-1)
        tail = tails[:, 1][picked] + (reached[picked] - targets) / weights[picked]
        times = (self.means[picked] - self.spreads[picked] * ndtri(tail.clamp(max=1 - 1e-16))).exp()
        times = times.clamp(start[owners], (start + width)[owners])
        return happens, times, self._class_weights(*picked)

    def log_likelihood(self, spans: Spans) -> Tensor:
        low = spans.low[:, None]
        if spans.resolution == 0:
            timing = self._log_densities(low)[:, 0]
        else:
            timing = self._log_masses(low, spans.width[:, None])[:, 0] - math.log(spans.resolution)
        shares = self._component_weights(spans.classes.clamp(min=0).long()) / self.norms
        log_shares = torch.where(spans.classes[:, None] >= 0, shares.log(), 0)
        scores = torch.logsumexp(timing + log_shares, -1)
        # Survival costs an erfc per component, and only censored and resumed rows need it.
        censored, resumed = (each.nonzero()[:, 0] for each in (~spans.has_event, spans.begin > 0))
        if len(censored):
            silent = self[censored]._log_survival(low[censored])[:, 0]
            scores = scores.index_put((censored,), silent)
        if len(resumed):
            given = self[resumed]._log_survival(spans.begin[resumed, None])[:, 0]
            scores = scores.index_add(0, resumed, -given)
        return scores
