"""A learned warp of the wait, with which a smooth intensity spans gaps from seconds to weeks."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from sktpp._utils.storage import Stored
from sktpp.base import Hazard, Spans
from sktpp.neural.heads import Context, small_linear, soft_clip
from sktpp.process.histogram import fit_histogram

_MOST_BINS = 20
"""Each bin costs a prediction one step of quadrature."""
_LEAST_RANGE = 1000.0
"""A warp is used if the gaps' 95% quantile is so many times their 5% one. For exponential gaps that
ratio is 58. Over less, an intensity follows them unaided, and predicts several times as fast."""
_MOST_CHANGE = 8
"""The most by which the state moves a slope's logarithm."""
_LAST_EDGE = 1e30
"""Stands for infinity, and is finite in float32."""


class WarpedHazard(Hazard):
    r"""Rates :math:`w'(t) \lambda(w(t))`, whose integrals are those of `inner` over :math:`w`.

    The warp :math:`w` rises from 0 with each row's own `slopes` between the `edges`.
    """

    xp = torch
    per_row = ("inner", "slopes", "fastest")

    def __init__(self, inner: Hazard, edges: Tensor, slopes: Tensor) -> None:
        self.inner = inner
        self.edges = edges
        self.slopes = slopes
        self.jumps = edges[1:-1]
        self.fastest = inner.fastest * slopes[:, 0].detach()

    def _rise(self, start: Tensor, width: Tensor) -> Tensor:
        """Return by how much the warp rises from `start` to ``start + width``."""
        overlaps = torch.minimum((self.edges - start[..., None]).clamp(min=0), width[..., None])
        return (overlaps.diff() @ self.slopes[..., None])[..., 0]

    def _at(self, times: Tensor) -> tuple[Tensor, Tensor]:
        """Return the warp and its slope."""
        bins = torch.bucketize(times.contiguous(), self.jumps, right=True)
        rises = self.slopes[:, :-1] * self.edges[:-1].diff()
        reached = nn.functional.pad(rises.cumsum(1), (1, 0))
        slopes = self.slopes.gather(1, bins)
        return reached.gather(1, bins) + slopes * (times - self.edges[bins]), slopes

    def rates(self, times: Tensor) -> Tensor:
        warped, slopes = self._at(times)
        return self.inner.rates(warped) * slopes[..., None]

    def panel(self, times: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        warped, slopes = self._at(times)
        total, mix = self.inner.panel(warped)
        return total * slopes, lambda weights: mix(weights * slopes)

    def integrals(self, start: Tensor, width: Tensor) -> Tensor:
        return self.inner.integrals(self._at(start)[0], self._rise(start, width))


class WarpedHead(Stored, nn.Module):
    """Another head, behind a warp that starts out making the training gaps exponential."""

    def __init__(self, inner: nn.Module, size: int, edges: Tensor, log_slopes: Tensor) -> None:
        super().__init__()
        self.inner = inner
        self.changes = small_linear(size, len(log_slopes))
        self.edges: Tensor
        self.register_buffer("edges", edges)
        self.log_slopes: Tensor
        self.register_buffer("log_slopes", log_slopes)

    def forward(self, context: Context) -> Hazard:
        changes = soft_clip(self.changes(context.state).to(context.dtype), _MOST_CHANGE)
        slopes = (self.log_slopes + changes).exp()
        return WarpedHazard(self.inner(context), self.edges.to(context.dtype), slopes)


def warp_if_needed(head: nn.Module, size: int, spans: Spans, level: float) -> nn.Module:
    """Put a warp before a head whose total rate starts at ``exp(level)``, if the gaps need one."""
    short, long = np.quantile((spans.low + spans.width / 2)[spans.has_event], [0.05, 0.95])
    if long < _LEAST_RANGE * short:
        return head
    edges, rates = fit_histogram(spans, np.ones(len(spans.low)), _MOST_BINS)
    arrays = np.append(edges, _LAST_EDGE), np.log(rates) - level
    return WarpedHead(head, size, *(torch.tensor(each, dtype=torch.float32) for each in arrays))
