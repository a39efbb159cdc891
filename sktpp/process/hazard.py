"""A model's answer for some rows: each class's rate over the wait for the next event."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp.process import quadrature
from sktpp.process.events import Events
from sktpp.process.outlook import Outlook
from sktpp.process.quadrature import FOREVER, NOTHING
from sktpp.process.ticks import Ticks, poisson_room
from sktpp.process.time_map import Spans

Values = Any
"""An array of the hazard's own library: NumPy, or torch inside a neural model."""
_N_TICKS = 8
"""With so many ticks summed exactly, a constant rate's mean is right to 1 part in 1,000."""


class Hazard(ABC):
    """Rates of the next event's classes, by the time since each row's last record.

    A model supplies `rates` and `integrals`. Everything else follows from them, and is
    overridden only where a model has a faster or closed form. Times have the shape
    ``(n_rows, n_times)`` unless stated.
    """

    xp: Any = np
    """The library of its arrays: NumPy or torch."""
    per_row: ClassVar[tuple[str, ...]]
    """The attributes whose first axis runs over rows."""
    is_closed_form: ClassVar[bool] = False
    """Whether `moments` has a closed form; in torch, `still_to_come` and `draw` must too."""
    fastest: Values = None
    """For a torch hazard, each row's highest rate of fading, which quadrature must resolve."""
    jumps: Values = None
    """For a torch hazard, the sorted times at which all rows' rates may jump."""
    min_rate = 0.0
    """The least rate at which an event is scored."""
    outlook: Outlook | None = None
    """What else the model says of the same rows."""

    @abstractmethod
    def rates(self, times: Values) -> Values:
        """Return each class's rate, of shape ``(n_rows, n_times, n_classes)``."""

    def integrals(self, start: Values, width: Values) -> Values:
        """Return the exact integral of `rates` from `start` to ``start + width``.

        Only a hazard that overrides both `integral` and `log_likelihood` can do without.
        """
        raise NotImplementedError

    def __getitem__(self, rows: Any) -> Self:
        part = copy.copy(self)
        for name in self.per_row:
            setattr(part, name, getattr(self, name)[rows])
        return part

    def total(self, times: Values) -> Values:
        """Return the rate of any event."""
        return self.rates(times).sum(-1)

    def integral(self, start: Values, width: Values) -> Values:
        """Return the integral of `total`."""
        return self.integrals(start, width).sum(-1)

    def amounts(self, start: Values, width: Values) -> Values:
        """Return the classes' relative chances, given an event in each of these short stretches."""
        return self.integrals(start, width)

    def pooled(self) -> Hazard:
        """Return a hazard of the same `total`, with fewer classes if that is faster."""
        return self

    def panel(self, times: Values) -> tuple[Values, Callable[[Values], Values]]:
        """Return `total`, and a function that sums each class's rates over times with weights."""
        rates = self.rates(times)
        return rates.sum(-1), lambda weights: (weights[:, None, :] @ rates)[:, 0]

    def smooth_for(self, times: Values) -> Values:
        """Return how far past `times`, one per row, quadrature can step and miss no spike."""
        return self.xp.full_like(times, np.inf)

    def moments(self, elapsed: Values, mean_gap: float, n_classes: int) -> tuple[Values, Values]:
        """Return the mean wait after `elapsed` and the classes' chances, given an event.

        With ``n_classes=0`` the chances are not wanted.
        """
        return quadrature.moments(self, elapsed, mean_gap, n_classes)

    def chances(self, elapsed: Values, mean_gap: float, n_classes: int) -> Values:
        """Return the classes' chances of `moments` alone."""
        return self.moments(elapsed, mean_gap, n_classes)[1]

    def quantiles(self, elapsed: Values, mean_gap: float, level: float) -> Values:
        """Return a quantile of the wait after `elapsed`, given an event."""
        return quadrature.quantiles(self, elapsed, mean_gap, level)

    def still_to_come(self, begin: Values, waits: Values, mean_gap: float) -> Values:
        """Return the chance of silence for `waits` after `begin`, given that an event comes."""
        widths = np.column_stack([waits, np.full(len(waits), FOREVER * mean_gap)])
        integrals = self.pooled().integral(np.broadcast_to(begin[:, None], widths.shape), widths)
        silent, whole = integrals[:, :-1], integrals[:, -1:]
        left = np.exp(-silent) * np.expm1(np.minimum(silent - whole, 0))
        return np.divide(left, np.expm1(-whole), out=np.ones(waits.shape), where=whole > NOTHING)

    def mean_in_ticks(self, begin: Values, rest: Values, step: float, mean_gap: float) -> Values:
        """Return the mean wait after `begin` that a clock shows, given an event.

        The clock shows 0 for the time `rest`, and then goes on in steps.
        """
        ends = rest[:, None] + step * np.arange(_N_TICKS)
        later = self.still_to_come(begin, ends, mean_gap)
        means = step * later.sum(axis=1)
        # Past those ticks, an event is taken to lie anywhere in its tick with equal chance.
        slow = np.flatnonzero(later[:, -1] > 1e-9)
        if len(slow):
            tails, _ = self[slow].moments(begin[slow] + ends[slow, -1], mean_gap, 0)
            means[slow] += later[slow, -1] * np.maximum(tails - step / 2, 0)
        return means

    def room(self, n_tied: IntArray, ticks: Ticks) -> FloatArray:
        """Return how much of a tick is left after the last of `n_tied` records in it."""
        if not ticks.is_coarse:
            return ticks.width / (n_tied + 1)  # As `poisson_room` has it for rare events.
        whole = np.full((len(n_tied), 1), ticks.width)
        rates = self.integral(np.zeros(whole.shape), whole)[:, 0] / ticks.width
        return poisson_room(rates, n_tied, ticks.width)

    def draw(
        self, owners: Values, start: Values, width: Values, uniforms: Values, mean_gap: float
    ) -> tuple[Values, Values, Values]:
        """Draw the next event of the rows `owners`, which may repeat, from a uniform number each.

        Returns whether it falls in the row's window and, for those that do, its time and the
        classes' relative chances.
        """
        targets = -np.log1p(-uniforms)
        happens = targets < self.integral(start[:, None], width[:, None])[owners, 0]
        part = self[owners[happens]]
        start = start[owners[happens]]
        times = start + quadrature.invert(part, start, targets[happens], mean_gap)
        return happens, times, part.rates(times[:, None])[:, 0]

    def log_likelihood(self, spans: Spans) -> Values:
        r"""Return each row's log-likelihood.

        With :math:`\Lambda` the integral over the silence, that is
        :math:`\log \lambda_k(t) - \Lambda` on a continuous clock. On one that ticks it is
        :math:`\log P(\text{class } k \text{ in the tick}) - \log(\text{resolution}) - \Lambda`.
        """
        xp = self.xp
        if spans.resolution == 0:
            silence = self.integral(spans.begin[:, None], spans.silence[:, None])[:, 0]
            chances = self.rates(spans.low[:, None])[:, 0]
        else:
            # Within a piece of the tick, the classes share the chance as they share the integral.
            step = spans.width / spans.n_pieces
            starts = [spans.begin] + [spans.low + piece * step for piece in range(spans.n_pieces)]
            widths = [spans.silence] + [step] * spans.n_pieces
            parts = self.integrals(xp.stack(starts, 1), xp.stack(widths, 1))
            totals = parts.sum(-1)
            silence = totals[:, 0]
            # The gradient divides by the square of this, which must not underflow.
            totals = totals[:, 1:] + xp.finfo(totals.dtype).tiny ** 0.45
            reached = xp.exp(totals - totals.cumsum(1))
            weights = reached * (-xp.expm1(-totals) / totals) / spans.resolution
            chances = (weights[:, :, None] * parts[:, 1:]).sum(1)
        # An event of an unseen class gets the chance of any class.
        classes = spans.classes
        own = chances[xp.arange(len(classes), device=classes.device), classes.clip(0)]
        chance = xp.where(classes >= 0, own, chances.sum(-1)) + xp.finfo(own.dtype).tiny ** 0.5
        return xp.where(spans.has_event, xp.log(chance.clip(self.min_rate)), 0.0) - silence


def share_out(amounts: Values, factors: Values, least: float) -> Values:
    """Multiply the classes' amounts by factors, and keep their sum. `least` guards a sum of 0."""
    weighted = amounts * factors
    return weighted * (amounts.sum(-1) / (weighted.sum(-1) + least))[..., None]


class State(ABC):
    """What a model remembers of some histories: enough to go on without reading them again."""

    @abstractmethod
    def hazard(self) -> Hazard:
        """Return the hazard of each history's next event."""

    @abstractmethod
    def after(self, which: IntArray, gaps: FloatArray, types: IntArray, marks: FloatArray) -> State:
        """Return the histories `which`, repeats allowed, after one more event each.

        The arguments are as in `Events`, where `marks` are the values. A history that came from
        `after` is continued once only, so its memory may be reused.
        """

    def after_events(self, which: IntArray, events: Events) -> State:
        """Do the same with whole records. A model that reads attributes or dates overrides it."""
        return self.after(which, events.gaps, events.types, events.values)
