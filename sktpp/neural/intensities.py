"""Softplus intensities, with exact integrals so that training cannot exploit a quadrature."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sktpp.base import Hazard

_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(6)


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
        safe = torch.where(is_short, 1.0, rise)
        middle, end = start + rise / 2, start + rise
        slope = torch.sigmoid(middle)
        bend = slope * (1 - slope)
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


class LinearHazard(Hazard):
    """Rates ``gain * softplus(level + slope * t)``; each part has a row of classes per row."""

    xp = torch
    per_row = ("level", "slope", "gain")

    def __init__(self, level: Tensor, slope: Tensor, gain: Tensor) -> None:
        self.level, self.slope, self.gain = torch.broadcast_tensors(level, slope, gain)

    def _inside(self, times: Tensor) -> Tensor:
        return torch.addcmul(self.level[:, None], self.slope[:, None], times[..., None])

    def rates(self, times: Tensor) -> Tensor:
        return F.softplus(self._inside(times)) * self.gain[:, None]

    def integrals(self, start: Tensor, width: Tensor) -> Tensor:
        mean = _MeanSoftplus.apply(self._inside(start), self.slope[:, None] * width[..., None])
        return mean * width[..., None] * self.gain[:, None]

    def smooth_for(self, times: Tensor) -> Tensor:
        is_falling = (self.slope < 0) & (self._inside(times[:, None])[:, 0] > -40)
        return 8 / torch.where(is_falling, -self.slope, 0).amax(-1) + 2 * times


class DecayHazard(Hazard):
    """Rates ``gain * softplus(level + jump * exp(-decay * t))``."""

    xp = torch
    per_row = ("level", "jump", "decay", "gain")

    def __init__(self, level: Tensor, jump: Tensor, decay: Tensor, gain: Tensor) -> None:
        self.level, self.jump, self.decay, self.gain = torch.broadcast_tensors(
            level, jump, decay, gain
        )

    def _excess(self, times: Tensor) -> Tensor:
        return self.jump[:, None] * torch.exp(
            -(self.decay[:, None] * times[..., None]).clamp(max=60)
        )

    def rates(self, times: Tensor) -> Tensor:
        return F.softplus(self.level[:, None] + self._excess(times)) * self.gain[:, None]

    def integrals(self, start: Tensor, width: Tensor) -> Tensor:
        # In v = exp(-decay * t) the excess over the final rate is smooth however long the wait.
        decay, level, width = self.decay[:, None], self.level[:, None], width[..., None]
        fall = -torch.expm1(-decay * width)
        roots, weights = (level.new_tensor(each) for each in ((_ROOTS + 1) / 2, _WEIGHTS / 2))
        fades = 1 - fall * roots[:, None, None, None]
        rates = F.softplus(torch.addcmul(level, self._excess(start), fades))
        shares = weights[:, None, None, None] * fall / (decay * fades)
        final = (width - shares.sum(0)).clamp(min=0) * (fall > 0.3)
        return ((rates * shares).sum(0) + final * F.softplus(level)) * self.gain[:, None]

    def smooth_for(self, times: Tensor) -> Tensor:
        is_moving = self.decay * times[:, None] < 25
        return 5 / torch.where(is_moving, self.decay, 0).amax(-1) + 2 * times


class Tapered(Hazard):
    """Another hazard up to `limit`, past which its rates fade with that time constant.

    Training says nothing of waits far beyond its longest. Left alone there, a rare class whose
    tiny rate stays level or creeps up would catch all who are left, and blow up the mean wait.
    """

    xp = torch
    per_row = ("inner",)

    def __init__(self, inner: Hazard, limit: float) -> None:
        self.inner, self.limit = inner, limit

    def _fade(self, times: Tensor) -> Tensor:
        return torch.exp((1 - times / self.limit).clamp(-600, 0))

    def rates(self, times: Tensor) -> Tensor:
        return self.inner.rates(times.clamp(max=self.limit)) * self._fade(times)[..., None]

    def total(self, times: Tensor) -> Tensor:
        return self.inner.total(times.clamp(max=self.limit)) * self._fade(times)

    def mix(self, times: Tensor, weights: Tensor) -> Tensor:
        return self.inner.mix(times.clamp(max=self.limit), weights * self._fade(times))

    def integrals(self, start: Tensor, width: Tensor) -> Tensor:
        inside = torch.minimum(width, (self.limit - start).clamp(min=0))
        integrals = self.inner.integrals(start.clamp(max=self.limit), inside)
        beyond = self.limit * self._fade(start) * -torch.expm1((inside - width) / self.limit)
        last = self.inner.rates(torch.full_like(start[:, :1], self.limit))
        return torch.addcmul(integrals, last, beyond[..., None])

    def smooth_for(self, times: Tensor) -> Tensor:
        before = torch.minimum(self.inner.smooth_for(times), self.limit - times)
        return torch.where(times < self.limit * (1 - 1e-9), before, 3 * times)
