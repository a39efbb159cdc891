"""A survival curve, at few enough knots that its mean can be taken on the wall clock."""

import numpy as np

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray
from sktpp._utils.compilation import compiled
from sktpp.process.hazard import Hazard
from sktpp.process.quadrature import FOREVER

_N_NEW = 6
"""The knots that a round adds to each row that needs more."""
_MOST_ROUNDS = 10
_OUTER_RATIO = 6.0
"""Knots before the first and after the last are so many times apart."""
_LEAST = 1e-14
"""A survival below this is rounding error."""
_NEGLIGIBLE = 1e-7
"""The knots must reach as far as this survival."""


def trace_survival(
    hazard: Hazard, begin: FloatArray, new: FloatArray, mean_gap: float, tolerance: float
) -> list[tuple[IntArray, FloatArray, FloatArray]]:
    """Return groups of rows: their positions, knots from 0 on, and survivals given an event.

    A rate that is constant between the knots describes each row closely. If no event can come, the
    survivals are all 1. The knots start as the sorted `new`. `tolerance` limits the mean's error.
    """
    rows: IntArray = np.arange(len(begin))
    knots, survivals = np.zeros((len(rows), 1)), np.ones((len(rows), 1))
    groups = []
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        found = np.ascontiguousarray(hazard.still_to_come(begin, new, mean_gap))
        knots, survivals = _merge(knots, survivals, new, found)
        new, is_rough = _choose_knots(knots, survivals, FOREVER * mean_gap, tolerance)
        is_rough &= rounds_left > 0
        if not is_rough.all():
            groups.append((rows[~is_rough], knots[~is_rough], survivals[~is_rough]))
            kept = np.flatnonzero(is_rough)
            if not len(kept):
                break
            hazard = hazard[kept]
            rows, begin, new = rows[kept], begin[kept], new[kept]
            knots, survivals = knots[kept], survivals[kept]
    return groups


@compiled
def _merge(
    knots: FloatArray, survivals: FloatArray, new: FloatArray, found: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Merge each row's sorted new knots into its old ones, and keep the survival from rising."""
    n_old, n_new = knots.shape[1], new.shape[1]
    merged, values = np.empty((len(knots), n_old + n_new)), np.empty((len(knots), n_old + n_new))
    for row in range(len(knots)):
        old, least = 0, 1.0
        for place in range(n_old + n_new):
            added = place - old
            if added == n_new or (old < n_old and knots[row, old] <= new[row, added]):
                merged[row, place], value = knots[row, old], survivals[row, old]
                old += 1
            else:
                merged[row, place], value = new[row, added], found[row, added]
            least = min(least, max(value, _LEAST))
            values[row, place] = least
    return merged, values


@compiled
def _choose_knots(
    knots: FloatArray, survivals: FloatArray, forever: float, tolerance: float
) -> tuple[FloatArray, BoolArray]:
    """Return more knots for each row, where they help most, and whether it needs them."""
    n_cells = knots.shape[1] - 1
    new = np.empty((len(knots), _N_NEW))
    is_rough = np.zeros(len(knots), np.bool_)
    errors, rates, counts = np.empty(n_cells), np.empty(n_cells), np.empty(n_cells, np.int64)
    for row in range(len(knots)):
        if survivals[row, n_cells] > _NEGLIGIBLE and knots[row, n_cells] < forever:
            for index in range(_N_NEW):
                new[row, index] = knots[row, n_cells] * _OUTER_RATIO ** (index + 1)
            is_rough[row] = True
            continue
        mean = _cell_rates(knots[row], survivals[row], rates)
        total = 0.0
        for cell in range(n_cells):
            # A cell's error grows with how much the rate changes around it. The wall clock can
            # make a short stretch long, so none counts for less than a part of the mean.
            bend = 0.0
            for other in (max(cell - 1, 0), min(cell + 1, n_cells - 1)):
                if survivals[row, other + 1] > _LEAST or other < cell:
                    bend += abs(rates[cell] - rates[other]) / (rates[cell] + rates[other] + 1e-300)
            bend = 1.0 if survivals[row, cell + 1] <= _LEAST else bend
            width = min(knots[row, cell + 1] - knots[row, cell], 3 / (rates[cell] + 1e-300))
            chance = survivals[row, cell] - survivals[row, cell + 1]
            errors[cell] = chance * (width + mean / 4) * bend / 12
            total += errors[cell]
            counts[cell] = 0
        if total > tolerance * mean:
            is_rough[row] = True
            _place_knots(knots[row], errors, counts, new[row])
    return new, is_rough


@compiled
def _cell_rates(knots: FloatArray, survivals: FloatArray, rates: FloatArray) -> float:
    """Write the constant rate between each two knots to `rates`, and return the mean wait."""
    mean = 0.0
    for cell in range(len(rates)):
        width = knots[cell + 1] - knots[cell]
        chance = survivals[cell] - survivals[cell + 1]
        if width <= 1e-9 * knots[cell]:  # Two knots in one pause.
            rates[cell] = rates[cell - 1]
            continue
        rates[cell] = np.log(survivals[cell] / survivals[cell + 1]) / width
        mean += chance / rates[cell] if rates[cell] > 0 else width * (survivals[cell] > _LEAST)
    return mean


@compiled
def _place_knots(knots: FloatArray, errors: FloatArray, counts: IntArray, new: FloatArray) -> None:
    """Share the `new` knots among the cells, one by one to that with the largest error left."""
    for _ in range(len(new)):
        worst = 0
        for cell in range(len(errors)):
            worst = cell if errors[cell] > errors[worst] else worst
        counts[worst] += 1
        errors[worst] *= (counts[worst] / (counts[worst] + 1)) ** 3  # The gain of one more.
    place = 0
    for cell in range(len(errors)):
        if counts[cell]:
            high = knots[cell + 1]
            ratio = (high / knots[cell]) ** (1 / (counts[cell] + 1)) if cell else _OUTER_RATIO
            for index in range(counts[cell]):
                high /= ratio
                new[place + counts[cell] - 1 - index] = high
            place += counts[cell]
