"""The distribution of the next event, from its hazard, by deterministic quadrature."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.polynomial import legendre

from sktpp._utils.arrays import Array

if TYPE_CHECKING:
    from sktpp.process.hazard import Hazard

FOREVER = 1e12
"""An event later than this many typical gaps counts as never."""

_ORDER = 8
_ROOTS, _WEIGHTS = legendre.leggauss(_ORDER)
_NODES, _WEIGHTS = (_ROOTS + 1) / 2, _WEIGHTS / 2
_TO_LEGENDRE = np.linalg.inv(legendre.legvander(_ROOTS, _ORDER - 1))
# Values at the nodes times this matrix give their integrals from the panel's start to each node.
_TO_INTEGRALS = legendre.legval(_ROOTS, legendre.legint(_TO_LEGENDRE, lbnd=-1)) / 2
# One product then gives those, the whole integral, and the two highest coefficients.
_SUMS = np.column_stack([_TO_INTEGRALS, _WEIGHTS, _TO_LEGENDRE[-2:].T])
_TOLERANCE = 2e-2
_MOST_PER_PANEL = 9.0
_ENOUGH = 16.0
_N_TICKS = 8
"""With so many ticks summed exactly, a constant rate's mean is right to 1 part in 1,000."""


def moments(hazard: Hazard, elapsed: Array, scale: float, n_classes: int) -> tuple[Array, Array]:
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
    n_rows, forever = len(elapsed), FOREVER * scale
    mass, moment, chances = np.zeros(n_rows), np.zeros(n_rows), np.zeros((n_rows, n_classes))
    active: Array = np.arange(n_rows)
    start, wait, spent = elapsed, np.zeros(n_rows), np.zeros(n_rows)
    step = 6 / (hazard.total(start[:, None] + 1e-9 * scale)[:, 0] + 0.1 / scale)

    while len(active):
        step = np.minimum(step, hazard.smooth_for(start + wait))
        waits = wait[:, None] + step[:, None] * _NODES
        rates, mix = hazard.panel(start[:, None] + waits)
        sums = step[:, None] * np.einsum("rn,nm->rm", rates, _SUMS)
        gain, roughness = sums[:, -3], abs(sums[:, -2]) + abs(sums[:, -1])
        allowed = _TOLERANCE * np.minimum(spent + gain + 1e-280, 1) * np.exp(spent / 2)
        excess = np.maximum((roughness / allowed) ** 0.2, gain / (_MOST_PER_PANEL + 4 * spent))
        accepted = ~(excess > 1) | (step < 1e-12 * (start + wait))

        inside = np.maximum(spent[:, None] + sums[:, :_ORDER], 0)
        weights = (step * accepted)[:, None] * _WEIGHTS * np.exp(-inside)
        density = weights * rates
        mass[active] += np.einsum("rn->r", density)
        moment[active] += np.einsum("rn,rn->r", density, waits)
        if n_classes:
            chances[active] += mix(weights)
        wait, spent = wait + step * accepted, spent + gain * accepted
        step = step * np.minimum(np.maximum(0.8 / (excess + 1e-9), 0.1), 8)

        going = (spent < _ENOUGH) & (wait < forever) & ~np.isnan(step)
        fading = np.flatnonzero(going & accepted & (rates[:, -1] * wait <= 1e-5 * spent))
        if len(fading):
            rest = np.full((len(fading), 1), forever)
            part = hazard if len(fading) == len(active) else hazard[fading]
            rest = part.integral((start + wait)[fading, None], rest)[:, 0]
            going[fading] = rest > 3e-7 * spent[fading] + 1e-280
        if not going.all():
            kept = np.flatnonzero(going)
            hazard = hazard[kept] if len(kept) else hazard
            active, start, wait, spent, step = (
                values[kept] for values in (active, start, wait, spent, step)
            )

    possible = mass > 0
    mass[~possible] = 1
    return np.where(possible, moment / mass, np.inf), chances / mass[:, None]


def mean_in_ticks(hazard: Hazard, begin: Array, rest: Array, step: float, scale: float) -> Array:
    """Sum the chances that the event comes after each tick's end, as `Hazard` describes.

    Past the first few ticks, an event is taken to lie anywhere in its tick with equal chance.
    """
    ends = rest[:, None] + step * np.arange(_N_TICKS)
    later = hazard.still_to_come(begin, ends, scale)
    means = step * later.sum(axis=1)
    open_ = np.flatnonzero(later[:, -1] > 1e-9)
    if len(open_):
        tails = hazard[open_].moments(begin[open_] + ends[open_, -1], scale, 0)[0]
        means[open_] += later[open_, -1] * np.maximum(tails - step / 2, 0)
    return means


def still_to_come(hazard: Hazard, begin: Array, waits: Array, scale: float) -> Array:
    """Return the chance of silence for `waits`, given that an event comes; 1 if none can."""
    widths = np.column_stack([waits, np.full(len(waits), FOREVER * scale)])
    spent = hazard.pooled().integral(np.broadcast_to(begin[:, None], widths.shape), widths)
    spent, whole = spent[:, :-1], spent[:, -1:]
    left = np.exp(-spent) * np.expm1(np.minimum(spent - whole, 0))
    return np.divide(left, np.expm1(-whole), out=np.ones(waits.shape), where=whole > 1e-280)


def quantiles(hazard: Hazard, elapsed: Array, scale: float, level: float) -> Array:
    """Return a quantile of each row's wait after `elapsed`, given that an event happens."""
    limit = hazard.integral(elapsed[:, None], np.full((len(elapsed), 1), FOREVER * scale))[:, 0]
    waits = np.full(len(elapsed), np.inf)
    possible = np.flatnonzero(limit > 1e-280)
    targets = -np.log1p(level * np.expm1(-limit[possible]))
    waits[possible] = invert(hazard[possible], elapsed[possible], targets, scale)
    return waits


def invert(hazard: Hazard, start: Array, targets: Array, scale: float) -> Array:
    """Return the waits after `start` over which the hazard integrates to `targets`.

    Takes Newton steps on the logarithms of both, and halves a bracket when those falter.
    """
    hazard, found, active = hazard.pooled(), np.empty(len(start)), np.arange(len(start))
    low = np.full(len(start), np.log(scale / FOREVER) - 10)
    high = np.full(len(start), np.log(scale * FOREVER))
    opening = hazard.total(start[:, None] + 1e-9 * scale)[:, 0]
    guess, moved = np.log(targets / (opening + 0.1 / scale) + scale / FOREVER), high - low
    while len(active):
        waits = np.exp(guess)
        spent = hazard.integral(start[:, None], waits[:, None])[:, 0]
        rate = hazard.total((start + waits)[:, None])[:, 0]
        with np.errstate(all="ignore"):
            miss = np.log(spent / targets)
            newton = guess - miss * spent / (rate * waits)
        low, high = np.where(miss > 0, low, guess), np.where(miss > 0, guess, high)
        trusted = (newton >= low) & (newton <= high) & (abs(newton - guess) < 0.7 * moved)
        following = np.where(trusted, newton, (low + high) / 2)
        moved, guess = abs(following - guess), following
        going = moved > np.where(trusted, 2e-5, 1e-10)
        if not going.all():
            found[active[~going]] = np.exp(guess[~going])
            hazard = hazard[going]
            active, start, targets, low, high, guess, moved = (
                values[going] for values in (active, start, targets, low, high, guess, moved)
            )
    return found
