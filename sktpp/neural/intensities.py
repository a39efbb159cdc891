"""Softplus intensities, with exact integrals so that training cannot exploit a quadrature."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sktpp.base import Hazard

_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_STRAIGHT = 20
"""Above this, torch's softplus is the identity."""
_LEAST_EXPONENT = -60
"""Lower ones add nothing, and lead to subnormal numbers in float32, which are slow."""


def _softplus_area(x: Tensor) -> Tensor:
    r"""Return :math:`\int_{-\infty}^x \text{softplus} = -\text{Li}_2(-e^x)`.

    Uses the dilogarithm's Bernoulli series in :math:`u = \text{softplus}(-|x|) \le \log 2`.
    """
    u = F.softplus(-x.abs())
    v = u * u
    odd = 1 + v * (
        1 / 36 + v * (-1 / 3600 + v * (1 / 211680 + v * (-1 / 10886400 + v / 526901760)))
    )
    tail = u * odd + v / 4
    return torch.where(x > 0, x * x / 2 + math.pi**2 / 6 - tail, tail)


class _MeanSoftplus(torch.autograd.Function):
    """The mean of softplus from `start` to ``start + rise``, with its gradient in closed form."""

    @staticmethod
    def forward(ctx: Any, start: Tensor, rise: Tensor) -> Tensor:
        # Over a short rise the difference of areas cancels, and a Taylor series serves.
        is_short = rise.abs() < (0.3 if start.dtype == torch.float32 else 0.01)
        middle = start + rise / 2
        end = start + rise
        is_short |= torch.minimum(start, end) > _STRAIGHT
        safe = torch.where(is_short, 1.0, rise)
        slope = torch.sigmoid(middle)
        bend = slope * (1 - slope) * (middle < _STRAIGHT)
        series = F.softplus(middle) + bend * rise * rise / 24
        mean = torch.where(is_short, series, (_softplus_area(end) - _softplus_area(start)) / safe)
        if any(ctx.needs_input_grad):
            last = F.softplus(end)
            level = slope + bend * (1 - 2 * slope) * rise * rise / 24
            by_start = torch.where(is_short, level, (last - F.softplus(start)) / safe)
            by_rise = torch.where(is_short, level / 2 + bend * rise / 12, (last - mean) / safe)
            ctx.save_for_backward(by_start, by_rise)
        return mean

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return tuple(gradients[0] * partial for partial in ctx.saved_tensors)


class _SoftplusHazard(Hazard):
    """Rates ``gain * softplus(inside(t))``; each part has a row of classes per row.

    `fastest` is the highest rate at which any part of a row fades, which quadrature must resolve.
    """

    xp = torch
    gain: Tensor

    @abstractmethod
    def _inside(self, times: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the softplus's argument, computed in `dtype`."""

    def rates(self, times: Tensor) -> Tensor:
        return F.softplus(self._inside(times, times.dtype)) * self.gain[:, None]

    def panel(self, times: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        # Quadrature spends its time here, and float32 is precise enough unless it underflows.
        shapes = F.softplus(self._inside(times, torch.float32).clamp_(min=_LEAST_EXPONENT))
        total = (shapes @ self.gain.float()[..., None])[..., 0]
        if total[:, 0].min() < 1e-14:
            return super().panel(times)
        return total.double(), lambda weights: (weights.float()[:, None] @ shapes)[:, 0] * self.gain


class LinearHazard(_SoftplusHazard):
    """Rates ``gain * softplus(level + slope * t)``."""

    per_row = ("level", "slope", "gain", "fastest")

    def __init__(self, level: Tensor, slope: Tensor, gain: Tensor) -> None:
        self.level, self.slope, self.gain = torch.broadcast_tensors(level, slope, gain)
        self.fastest = -self.slope.detach().amin(-1).clamp(max=-1e-9)  # It is a divisor.

    def _inside(self, times: Tensor, dtype: torch.dtype) -> Tensor:
        level, slope = (each.to(dtype)[:, None] for each in (self.level, self.slope))
        return torch.addcmul(level, slope, times.to(dtype)[..., None])

    def integrals(self, start: Tensor, width: Tensor) -> Tensor:
        first = self._inside(start, start.dtype)
        mean = _MeanSoftplus.apply(first, self.slope[:, None] * width[..., None])
        return mean * width[..., None] * self.gain[:, None]


class DecayHazard(_SoftplusHazard):
    """Rates ``softplus(level + jump * exp(-decay * t))``."""

    per_row = ("level", "jump", "decay", "gain", "fastest")

    def __init__(self, level: Tensor, jump: Tensor, decay: Tensor) -> None:
        self.level, self.jump, self.decay = torch.broadcast_tensors(level, jump, decay)
        self.gain = level.new_ones(1).expand_as(self.level)
        self.fastest = self.decay.detach().amax(-1)

    def _fade(self, times: Tensor) -> Tensor:
        exponents = self.decay.to(times.dtype)[:, None] * -times[..., None]
        return exponents.clamp(min=_LEAST_EXPONENT).exp()

    def _inside(self, times: Tensor, dtype: torch.dtype) -> Tensor:
        level, jump = (each.to(dtype)[:, None] for each in (self.level, self.jump))
        return torch.addcmul(level, jump, self._fade(times.to(dtype)))

    def integrals(self, start: Tensor, width: Tensor) -> Tensor:
        # In v = exp(-decay * t) the excess over the final rate is smooth however long the wait.
        decay, level = (each[:, None] for each in (self.decay, self.level))
        width = width[..., None]
        fall = -torch.expm1(-decay * width)
        roots, weights = (level.new_tensor(each) for each in ((_ROOTS + 1) / 2, _WEIGHTS / 2))
        fades = 1 - fall * roots[:, None, None, None]
        rates = F.softplus(torch.addcmul(level, self.jump[:, None] * self._fade(start), fades))
        shares = weights[:, None, None, None] * fall / (decay * fades)
        # The nodes cover all of a short wait, and what would be left of it is rounding error.
        final = (width - shares.sum(0)).clamp(min=0) * (fall > 0.3)
        return (rates * shares).sum(0) + final * F.softplus(level)


@dataclass(eq=False)
class Tapered(Hazard):
    """Another hazard up to `limit`, past which its rates fade with that time constant.

    Training says nothing of waits far beyond its longest. Left alone there, a rare class whose
    tiny rate stays level or creeps up would catch all who are left, and blow up the mean wait.
    """

    xp = torch
    per_row = ("inner",)

    inner: Hazard
    limit: float

    def _fade(self, times: Tensor) -> Tensor:
        return (times / -self.limit).add_(1).clamp_(-600, 0).exp_()  # Still above 0 in float64.

    def rates(self, times: Tensor) -> Tensor:
        return self.inner.rates(times.clamp(max=self.limit)) * self._fade(times)[..., None]

    def total(self, times: Tensor) -> Tensor:
        return self.inner.total(times.clamp(max=self.limit)) * self._fade(times)

    def panel(self, times: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        total, mix = self.inner.panel(times.clamp(max=self.limit))
        fade = self._fade(times)
        return total * fade, lambda weights: mix(weights * fade)

    def integrals(self, start: Tensor, width: Tensor) -> Tensor:
        if bool((start + width <= self.limit).all()):
            return self.inner.integrals(start, width)
        inside = torch.minimum(width, (self.limit - start).clamp(min=0))
        beyond = self.limit * self._fade(start) * -torch.expm1((inside - width) / self.limit)
        last = self.inner.rates(torch.full_like(start[:, :1], self.limit))
        integrals = last * beyond[..., None]
        if inside.any():
            integrals += self.inner.integrals(start.clamp(max=self.limit), inside)
        return integrals
