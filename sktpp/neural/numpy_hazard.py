"""A head's torch hazard, seen from outside: in NumPy arrays and in the model's unit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray
from sktpp.base import Hazard, Spans
from sktpp.process.outlook import Outlook
from sktpp.training.batches import to_tensor


def _numpy(values: Tensor) -> Any:
    return values.cpu().numpy()


@dataclass(eq=False)
class NumpyHazard(Hazard):
    """The hazard `inner`, whose unit is `scale` of the model's.

    In that unit, `fastest` is each row's highest rate of fading, and `breaks` are the sorted times
    at which the rates jump, and lastly begin to taper.
    """

    inner: Hazard
    scale: float
    device: torch.device
    fastest: FloatArray | None = None
    breaks: FloatArray | None = None
    outlook: Outlook | None = None

    def __getitem__(self, rows: Any) -> Self:
        inner = self.inner[rows if isinstance(rows, slice) else to_tensor(rows, self.device)]
        fastest = None if self.fastest is None else self.fastest[rows]
        outlook = None if self.outlook is None else self.outlook[rows]
        return replace(self, inner=inner, fastest=fastest, outlook=outlook)

    def _scaled(self, *times: FloatArray) -> list[Tensor]:
        return [to_tensor(each / self.scale, self.device) for each in times]

    def rates(self, times: FloatArray) -> FloatArray:
        return _numpy(self.inner.rates(*self._scaled(times))) / self.scale

    def total(self, times: FloatArray) -> FloatArray:
        return _numpy(self.inner.total(*self._scaled(times))) / self.scale

    def panel(self, times: FloatArray) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
        total, mix = self.inner.panel(*self._scaled(times))
        return _numpy(total) / self.scale, lambda weights: _numpy(mix(*self._scaled(weights)))

    def integral(self, start: FloatArray, width: FloatArray) -> FloatArray:
        return _numpy(self.inner.integral(*self._scaled(start, width)))

    def amounts(self, start: FloatArray, width: FloatArray) -> FloatArray:
        return _numpy(self.inner.amounts(*self._scaled(start, width)))

    def smooth_for(self, times: FloatArray) -> FloatArray:
        # A step spans a few of the shortest time constants, and more as the fast parts die out.
        steps = np.inf if self.fastest is None else 6 * self.scale / self.fastest + 5 * times
        breaks = np.array([np.inf]) if self.breaks is None else self.breaks * self.scale
        following = breaks.searchsorted(times * (1 + 1e-9), "right")  # By more than rounding.
        to_break = breaks.take(following, mode="clip") - times
        return np.where(following < len(breaks), np.minimum(steps, to_break), 5 * times)

    def log_likelihood(self, spans: Spans) -> FloatArray:
        inside = spans.divided_by(self.scale).map(lambda each: to_tensor(each, self.device))
        return _numpy(self.inner.log_likelihood(inside)) - np.log(self.scale) * spans.has_event


class ClosedFormHazard(NumpyHazard):
    """Uses the inner hazard's own formulas in place of quadrature."""

    is_closed_form = True

    def moments(self, elapsed: FloatArray, scale: float, n_classes: int) -> tuple[Any, Any]:
        mean, chances = self.inner.moments(self._scaled(elapsed)[0], scale / self.scale, n_classes)
        return _numpy(mean) * self.scale, _numpy(chances)

    def still_to_come(self, begin: FloatArray, waits: FloatArray, scale: float) -> FloatArray:
        start, widths = self._scaled(begin, waits)
        return _numpy(self.inner.still_to_come(start, widths, scale / self.scale))

    def draw(
        self, owners: IntArray, start: FloatArray, width: FloatArray, uniforms: Any, scale: float
    ) -> tuple[BoolArray, FloatArray, FloatArray]:
        rows, numbers = (to_tensor(each, self.device) for each in (owners, uniforms))
        begin, length = self._scaled(start, width)
        happens, times, chances = self.inner.draw(rows, begin, length, numbers, scale / self.scale)
        return _numpy(happens), _numpy(times) * self.scale, _numpy(chances)
