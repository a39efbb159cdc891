"""The distribution of the next event, from its hazard, by deterministic quadrature."""

from typing import Any

import numpy as np
from numpy.polynomial import legendre

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.scaling import ROUNDING

AnyHazard = Any
"""A NumPy `Hazard`. That class calls this module, and so is not imported here."""

FOREVER = 1e12
"""An event later than this many mean gaps counts as never."""
NOTHING = 1e-280
"""A chance or an integral below this counts as 0, well before floats underflow."""

_ORDER = 8
"""Nodes per panel."""
_ROOTS, _WEIGHTS = legendre.leggauss(_ORDER)
_NODES = (_ROOTS + 1) / 2
_WEIGHTS = _WEIGHTS / 2
_TO_LEGENDRE = np.linalg.inv(legendre.legvander(_ROOTS, _ORDER - 1))
# Values at the nodes times this matrix give their integrals from the panel's start to each node.
_TO_INTEGRALS = legendre.legval(_ROOTS, legendre.legint(_TO_LEGENDRE, lbnd=-1)) / 2
# One product then gives those, the whole integral, and the two highest coefficients.
_SUMS = np.column_stack([_TO_INTEGRALS, _WEIGHTS, _TO_LEGENDRE[-2:].T])

_TOLERANCE = 2e-2
"""The limit on a panel's highest coefficients. Gauss's rule errs by far less than they do."""
_MOST_PER_PANEL = 9.0
"""The most integral in the first panel, so that its nodes can follow the survival's fall."""
_ENOUGH = 16.0
"""After this much integral, the survival is about 1e-7."""


def moments(
    hazard: AnyHazard, elapsed: FloatArray, mean_gap: float, n_classes: int
) -> tuple[FloatArray, FloatArray]:
    r"""Integrate the density :math:`\lambda(t) e^{-\Lambda(t)}` from `elapsed` on.

    Each row walks forward in Gauss-Legendre panels of its own. A panel is redone shorter if
    the rate's highest Legendre coefficients are not negligible, or too much probability falls
    in it. A row stops when its survival, or what is left of its integral, has vanished.

    Returns
    -------
    mean : ndarray of shape (n_rows,)
        Mean wait given that an event happens; infinite where none can.
    chances : ndarray of shape (n_rows, n_classes)
        Chance of each class given an event; all 0 where none can happen.
    """
    forever = FOREVER * mean_gap
    mass, moment, wait, integral = np.zeros((4, len(elapsed)))
    chances = np.zeros((len(elapsed), n_classes))
    active: IntArray = np.arange(len(elapsed))
    start = elapsed
    step = 6 / _opening_rate(hazard, start, mean_gap)  # Two thirds of `_MOST_PER_PANEL`.

    while len(active):
        step = np.minimum(step, hazard.smooth_for(start + wait))
        waits = wait[:, None] + step[:, None] * _NODES
        rates, sum_by_class = hazard.panel(start[:, None] + waits)
        sums = step[:, None] * np.einsum("rn,nm->rm", rates, _SUMS)
        gain = sums[:, -3]
        excess = _excess(abs(sums[:, -2]) + abs(sums[:, -1]), gain, integral)
        accepted = ~(excess > 1) | (step < ROUNDING * (start + wait))

        inside = np.maximum(integral[:, None] + sums[:, :_ORDER], 0)
        weights = (step * accepted)[:, None] * _WEIGHTS * np.exp(-inside)
        density = weights * rates
        mass[active] += np.einsum("rn->r", density)
        moment[active] += np.einsum("rn,rn->r", density, waits)
        if n_classes:
            chances[active] += sum_by_class(weights)
        wait = wait + step * accepted
        integral = integral + gain * accepted
        # As ODE solvers do, aim a fifth below the limit and bound the change.
        step = step * np.minimum(np.maximum(0.8 / (excess + 1e-9), 0.1), 8)

        going = (integral < _ENOUGH) & (wait < forever) & ~np.isnan(step)
        # Where the rate has all but died out, ask whether any integral is left.
        fading = np.flatnonzero(going & accepted & (rates[:, -1] * wait <= 1e-5 * integral))
        if len(fading):
            part = hazard if len(fading) == len(active) else hazard[fading]
            left = _whole_integral(part, (start + wait)[fading], mean_gap)
            going[fading] = left > 3e-7 * integral[fading] + NOTHING
        if not going.all():
            kept = np.flatnonzero(going)
            hazard = hazard[kept] if len(kept) else hazard
            active = active[kept]
            start, wait, integral, step = start[kept], wait[kept], integral[kept], step[kept]

    possible = mass > 0
    mass[~possible] = 1
    return np.where(possible, moment / mass, np.inf), chances / mass[:, None]


def _excess(roughness: FloatArray, gain: FloatArray, integral: FloatArray) -> FloatArray:
    """Return how many times too long each panel was. Both limits ease as the survival falls."""
    allowed = _TOLERANCE * np.minimum(integral + gain + NOTHING, 1) * np.exp(integral / 2)
    return np.maximum((roughness / allowed) ** 0.2, gain / (_MOST_PER_PANEL + 4 * integral))


def _opening_rate(hazard: AnyHazard, start: FloatArray, mean_gap: float) -> FloatArray:
    """Return the rate just after `start`, raised a little so that a first step is finite."""
    return hazard.total(start[:, None] + 1e-9 * mean_gap)[:, 0] + 0.1 / mean_gap


def _whole_integral(hazard: AnyHazard, start: FloatArray, mean_gap: float) -> FloatArray:
    return hazard.integral(start[:, None], np.full((len(start), 1), FOREVER * mean_gap))[:, 0]


def quantiles(hazard: AnyHazard, elapsed: FloatArray, mean_gap: float, level: float) -> FloatArray:
    """Return a quantile of each row's wait after `elapsed`, given that an event happens."""
    whole = _whole_integral(hazard, elapsed, mean_gap)
    waits = np.full(len(elapsed), np.inf)
    possible = np.flatnonzero(whole > NOTHING)
    targets = -np.log1p(level * np.expm1(-whole[possible]))
    waits[possible] = invert(hazard[possible], elapsed[possible], targets, mean_gap)
    return waits


def invert(
    hazard: AnyHazard, start: FloatArray, targets: FloatArray, mean_gap: float
) -> FloatArray:
    """Return the waits after `start` over which the hazard integrates to `targets`.

    Takes Newton steps on the logarithms of both, and halves a bracket when those do not shrink.
    """
    hazard = hazard.pooled()
    found = np.empty(len(start))
    active: IntArray = np.arange(len(start))
    low = np.full(len(start), np.log(mean_gap / FOREVER) - 10)
    high = np.full(len(start), np.log(mean_gap * FOREVER))
    guess = np.log(targets / _opening_rate(hazard, start, mean_gap) + mean_gap / FOREVER)
    moved = high - low
    while len(active):
        waits = np.exp(guess)
        integral = hazard.integral(start[:, None], waits[:, None])[:, 0]
        rate = hazard.total((start + waits)[:, None])[:, 0]
        with np.errstate(all="ignore"):
            miss = np.log(integral / targets)
            newton = guess - miss * integral / (rate * waits)
        low, high = np.where(miss > 0, low, guess), np.where(miss > 0, guess, high)
        trusted = (newton >= low) & (newton <= high) & (abs(newton - guess) < 0.7 * moved)
        following = np.where(trusted, newton, (low + high) / 2)
        moved = abs(following - guess)
        guess = following
        # After a Newton step the error is about the step's square, so both limits are alike.
        going = moved > np.where(trusted, 2e-5, 1e-10)
        if not going.all():
            found[active[~going]] = np.exp(guess[~going])
            hazard = hazard[going]
            active, start, targets, low, high, guess, moved = (
                values[going] for values in (active, start, targets, low, high, guess, moved)
            )
    return found
