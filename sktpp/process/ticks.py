"""The one rule for a clock that ticks, which likelihoods, predictions and simulations follow.

A timestamp means its tick, from that time up to the next step. A record lies somewhere in its tick,
and the part of the tick after it is the *room*. A gap of 0 is an event within the room, and each
later gap takes one more step.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import exprel, gammainc, gammaln, hyp1f1

from sktpp._utils.arrays import FloatArray, IntArray, StampArray
from sktpp.history.clock import Clock
from sktpp.history.grid import whole_steps
from sktpp.history.rows import Rows

_COARSE = 2e-3
"""A step of fewer mean gaps than this moves a mean wait by under a part in a thousand."""
_SLACK = 1e-4
"""A horizon that is this many steps short of a tick, as a rounded one may be, still reaches it."""
_RARE = 1e-5
"""With fewer events a tick than this, the room is its limit for rare events."""


@dataclass(frozen=True)
class Ticks:
    """How a process reads one table's times."""

    step: float = 0.0
    """The clock's resolution; 0 on a continuous clock."""
    width: float = 0.0
    """The length of the stretch that a timestamp stands for. That is the step, but a model of the
    gaps has a tiny one on a continuous clock too, so that it can give ties a chance."""
    mean_gap: float = 1.0
    room_share: float | None = None
    """The room of all rows, as a share of the width; None if it follows from each row's hazard."""

    @property
    def is_coarse(self) -> bool:
        """Whether the step is long enough, beside the gaps, to matter to a mean."""
        return self.step >= _COARSE * self.mean_gap

    @property
    def room_varies(self) -> bool:
        """Whether each row has a room of its own."""
        return self.width > 0 and self.room_share is None

    def middles(self, stamps: StampArray, clock: Clock) -> FloatArray:
        """Return the middles of these stamps' ticks, as `Clock.moments`."""
        return stamps / clock.stamps_per_unit + self.step / 2

    def floor(self, waits: FloatArray) -> FloatArray:
        """Return the wait until the last timestamp within `waits`."""
        if not self.step:
            return waits
        # Over very many steps, a float's own rounding is more than the slack.
        return whole_steps(waits * (1 + 1e-14), self.step, _SLACK) * self.step

    def ceil(self, waits: FloatArray) -> FloatArray:
        """Return `waits` rounded up to whole steps."""
        return np.ceil(waits / self.step) * self.step if self.step else waits


def poisson_room(rates: FloatArray, n_tied: IntArray, step: float) -> FloatArray:
    r"""Return the room that gives a Poisson process its true chance of a further event in the tick.

    With :math:`N` the tick's count and :math:`k` of them known, that is the :math:`\rho` for which
    :math:`e^{-\lambda \rho} = P(N = k) / P(N \ge k)`.
    """
    means, counts = np.broadcast_arrays(rates * step, n_tied.astype(np.float64))
    shares = 1 / (counts + 1)  # The limit for rare events.
    few = (means > _RARE) & (means <= counts + 1)
    shares[few] = np.log(hyp1f1(1, counts[few] + 1, means[few])) / means[few]
    many = means > counts + 1  # Here the series would overflow.
    mean = means[many]
    count = counts[many]
    log_equal = count * np.log(mean) - mean - gammaln(count + 1)
    shares[many] = (np.log(gammainc(count, mean)) - log_equal) / mean
    return step * np.minimum(shares, 1)


def chances_by_piece(integrals: FloatArray) -> FloatArray:
    """Return the chance of the first event in each piece of a row, given the rate's integrals."""
    return np.exp(integrals - integrals.cumsum(axis=1)) * -np.expm1(-integrals)


def integral_until_event(integrals: FloatArray) -> FloatArray:
    """Return how much of a stretch's integral is gone, on average, when its first event comes."""
    return 1 - 1 / exprel(integrals)


def centred_in_ticks(rows: Rows, ticks: Ticks) -> Rows:
    """Return rows that run for as long as they were watched, with each event mid-tick.

    This is for fits that take times as exact. Events keep their timestamps, so a tick runs from
    half a step before its timestamp to half a step after.
    """
    if not ticks.is_coarse:
        return rows
    rows = rows.on(rows.store.clock.holding_waits(ticks.step / 2))
    half = rows.store.clock.grid(ticks.step / 2).step
    until = rows.until + half * (rows.outcome < 0)
    cutoff = rows.cutoff + half * rows.knows_tick - half * rows.is_start
    return replace(rows, cutoff=np.minimum(cutoff, until), until=until)


def time_watched(rows: Rows, weights: FloatArray, step: float, n_events: float) -> float:
    """Return the weighted time for which the rows were watched, on a clock of this step."""
    watched = total_wait(rows, weights)
    if watched <= 0:
        raise ValueError(
            f"No time passes in the training rows: column {rows.store.schema.time!r} never "
            "changes within a sequence. Use a finer time column, or pass start and end."
        )
    ticks = Ticks(step, step, watched / n_events)
    return total_wait(centred_in_ticks(rows, ticks), weights) if ticks.is_coarse else watched


def total_wait(rows: Rows, weights: FloatArray) -> float:
    """Return the weighted sum of the rows' waits."""
    return float(np.einsum("r,r", weights, rows.waits))
