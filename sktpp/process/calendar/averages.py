"""The mean wait and the classes' chances on the wall clock, from a survival in working time."""

import numpy as np

from sktpp._utils.arrays import Array, FloatArray, IntArray, slices
from sktpp._utils.compilation import compiled
from sktpp._utils.threads import count_threads, run_all
from sktpp.process.calendar.timeline import Timeline
from sktpp.process.calendar.walking import (
    SLOT_ROUNDING,
    Piece,
    Tables,
    Totals,
    at_working,
    begin,
    follow,
    split,
    week_sums,
)

_ROWS_AT_ONCE = 2048
"""So many take a few milliseconds, which is worth a thread."""
_LEAST_SURVIVAL = 1e-7
"""What is less likely than this adds nothing to a mean."""
_TAIL = 1e-3
"""Where what is left is a smaller share of the mean than this, working time is taken for time."""
_STEP_ERROR = 0.12
"""Bounds a step's squared integral times its share of the mean. A night or a weekend that falls
in a step then moves the mean by under half a percent of its part in it."""
_FIRST_INTEGRAL, _GROWTH = 0.6, 0.6
"""The first step's integral, and how much of the integral so far a later step adds to that."""
_MOST_FOR_SHARES = 0.25
"""The classes' chances take the density for level within a step, so its integral must be small."""


def average_waits(
    timeline: Timeline, curves: tuple[Array, ...], factors: FloatArray, shares: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the means and the chances of `_average_rows`. `curves` are its arrays by row."""
    chances = np.zeros((len(shares), shares.shape[2]))
    tables, stop = timeline.tables, timeline.longest_stop

    def average(rows: slice) -> FloatArray:
        own = (each[rows] for each in curves)
        return _average_rows(tables, *own, stop, factors, shares[rows], chances[rows])

    parts = list(slices(len(shares), _ROWS_AT_ONCE))
    return np.hstack(run_all(average, parts, count_threads(None) if parts[1:] else 1)), chances


@compiled
def _average_rows(
    tables: Tables,
    lanes: IntArray,
    starts: FloatArray,
    knots: FloatArray,
    survivals: FloatArray,
    longest_stop: float,
    factors: FloatArray,
    shares: FloatArray,
    chances: FloatArray,
) -> FloatArray:
    """Return each row's mean wait after its start, in time and in working time, as two rows.

    The survival is given at `knots` of working time, and falls exponentially between them. With
    `shares`, of shape ``(rows, cells, classes)``, adds each class's chance to `chances`.
    Working time never stands nearly still for longer than `longest_stop`.
    """
    means = np.zeros((2, len(lanes)))
    guess = 0
    for row in range(len(lanes)):
        track, start = lanes[row, 0], starts[row]
        piece = begin(tables, track, lanes[row, 1], lanes[row, 2], guess, start)
        guess = piece.shared
        here = piece.first
        mean = working_mean = reached = 0.0
        for cell in range(knots.shape[1] - 1):
            survival, last = survivals[row, cell], survivals[row, cell + 1]
            working, left = knots[row, cell], knots[row, cell + 1] - knots[row, cell]
            if survival < _LEAST_SURVIVAL:
                break
            rate = np.log(survival / last) / left if left > 0 else 0.0
            shrink = 1.0
            while left > 0 and survival >= _LEAST_SURVIVAL:
                is_tail = survival * (longest_stop + min(left, 1 / rate)) < _TAIL * mean
                if is_tail and not shares.size:
                    chance, length = survival - last, min(left / 2, 1 / rate)
                    mean += chance * (here.wait + (working - here.working) + length)
                    working_mean += chance * (working + length)
                    break
                most = shrink * (_FIRST_INTEGRAL + _GROWTH * reached)
                most = min(most, _MOST_FOR_SHARES / survival) if shares.size else most
                step = left if rate * left < 1.2 * most else most / rate
                ahead = piece
                while ahead.last.working <= working + step:
                    ahead = follow(tables, track, ahead, start)
                there = at_working(tables, track, ahead, working + step)
                length, integral = there.wait - here.wait, rate * step
                at_stake = survival * min(length, longest_stop / 2)
                if integral**2 * at_stake > _STEP_ERROR * (mean + survival * there.wait):
                    shrink /= 2
                    continue
                chance = survival - last if step == left else -survival * np.expm1(-integral)
                # A falling density draws the mean forward, and by less if the time is lopsided.
                pull = integral / 3 / (1 + integral**2 / 60)
                middle = ((there.moment - here.moment) / step - here.wait) / max(length, 1e-300)
                middle = min(max(middle, 0.0), 1.0)
                mean += chance * (here.wait + length * middle * (1 - pull * (1 - middle)))
                working_mean += chance * (working + step * (1 - pull / 2) / 2)
                if shares.size and chance > 0:
                    stretch = track, piece, start, here, there.wait
                    _add_shares(tables, *stretch, factors, shares[row, cell], chance, chances[row])
                piece, here = ahead, there
                survival -= chance
                reached += integral
                working += step
                left -= step
                shrink = min(2 * shrink, 1.0)
        means[0, row], means[1, row] = mean, working_mean
    return means


@compiled
def _add_shares(
    tables: Tables,
    track: int,
    piece: Piece,
    start: float,
    here: Totals,
    stop: float,
    factors: FloatArray,
    shares: FloatArray,
    chance: float,
    out: FloatArray,
) -> None:
    """Share out the `chance` of an event before the wait `stop`, by `shares` times `factors`.

    Of a longer stretch, a week outside pauses stands for all.
    """
    _, _, week, per_unit = tables
    n_slots = week.shape[1] - 1
    n_blocks, n_classes = factors.shape
    size = n_slots // n_blocks
    sums = np.zeros(n_classes)
    total, n_seen, wait = 0.0, 0, here.wait
    while True:
        place = piece.place + (wait - piece.first.wait) * per_unit
        end = place + max((min(stop, piece.last.wait) - wait) * per_unit, SLOT_ROUNDING)
        weeks, block, _ = split(place / size, n_blocks)
        before = week_sums(week, track, *split(place, n_slots))[0]
        while piece.level > 0 and n_seen < n_blocks:
            is_last = weeks * n_slots + (block + 1) * size >= end
            after = weeks * week[track, n_slots, 1] + week[track, (block + 1) * size, 1]
            after = week_sums(week, track, *split(end, n_slots))[0] if is_last else after
            weight = piece.level * max(after - before, 1e-30)
            norm = 1e-300
            for index in range(n_classes):
                norm += factors[block, index] * shares[index]
            for index in range(n_classes):
                sums[index] += weight / norm * factors[block, index]
            total += weight
            n_seen += 1
            if is_last:
                break
            before = after
            weeks, block = (weeks + 1, 0) if block == n_blocks - 1 else (weeks, block + 1)
        if n_seen == n_blocks or (n_seen and stop <= piece.last.wait):
            break
        piece = follow(tables, track, piece, start)
        wait = piece.first.wait
    for index in range(n_classes):
        out[index] += chance * shares[index] * sums[index] / total
