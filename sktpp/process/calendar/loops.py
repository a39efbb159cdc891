"""The compiled loops that move between time and working time.

Working time passes at the speed ``week[track, slot] * shared level * own level``.

- `week` has the shape ``(n_tracks, n_slots + 1, 3)``. For each slot of the week it holds the speed,
  and the speed's integral and first moment over the slots before it.
- `pieces` has a line for each stretch with one level: its end, its level, and what turns a moment
  times `slots_per_unit` into slots since a Monday. The first `n_shared` are for all sequences.
- A row's *lane* is its track, and the first and past-the-last of its sequence's own pieces.

Every length is summed from its own start, so a tiny one keeps its digits beside a large date.
"""

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray, StampArray
from sktpp._utils.compilation import compiled

type Tables = tuple[FloatArray, int, FloatArray, float]
"""`pieces`, `n_shared`, `week` and `slots_per_unit`."""

_ROUNDING = 1e-15
"""A moment within this share of a piece's end, which is a few floats, is taken to be at it."""
_SLOT_ROUNDING = 2e-9
"""The same for the end of a slot, in slots."""
_LEAST_SURVIVAL = 1e-9
"""What is less likely than this adds nothing to a mean."""
_STEP_ERROR = 0.05
"""Bounds a step's squared integral times its share of the mean, for an error of about 0.2%."""


@compiled
def _find(pieces: FloatArray, low: int, high: int, moment: float) -> int:
    """Return the piece from `low` up to `high` that holds a moment."""
    moment += _ROUNDING * abs(moment)
    size = high - low
    while size > 1:
        half = size >> 1
        low += half * (pieces[low + half - 1, 0] <= moment)
        size -= half
    return low


@compiled
def _find_near(pieces: FloatArray, n_shared: int, guess: int, moment: float) -> int:
    """Return the shared piece that holds a moment. In sorted rows it is mostly the last one's."""
    nudged = moment + _ROUNDING * abs(moment)
    if pieces[guess, 0] > nudged and (guess == 0 or pieces[guess - 1, 0] <= nudged):
        return guess
    return _find(pieces, 0, n_shared, moment)


@compiled
def _split(cell: float, n_slots: int) -> tuple[float, int]:
    """Return the whole weeks in a whole number of slots, and the slots left over."""
    weeks = np.floor((cell + 0.5) / n_slots)
    return weeks, min(max(int(cell - weeks * n_slots), 0), n_slots - 1)


@compiled
def _week_sums(week: FloatArray, track: int, place: float, length: float) -> tuple[float, float]:
    """Return the speed's integral over `length` slots from `place`, and its moment about there."""
    n_slots = week.shape[1] - 1
    if n_slots == 1:
        return length, length * length / 2
    cell = np.floor(place + _SLOT_ROUNDING)
    _, slot = _split(cell, n_slots)
    speed = week[track, slot, 0]
    left = cell + 1 - place
    if length <= left + _SLOT_ROUNDING:
        return speed * length, speed * length * length / 2
    whole = np.floor(length - left)
    part = length - left - whole
    weeks, last = _split(slot + 1 + whole, n_slots)
    total = week[track, n_slots, 1]
    middle = weeks * total + (week[track, last, 1] - week[track, slot + 1, 1])
    moment = weeks * (week[track, n_slots, 2] + n_slots * (weeks - 1) / 2 * total)
    moment += weeks * n_slots * week[track, last, 1] + week[track, last, 2]
    moment -= week[track, slot + 1, 2] + (slot + 1 - left) * middle
    end = week[track, last, 0] * part
    moment += speed * left * left / 2 + end * (length - part / 2)
    return speed * left + middle + end, moment


@compiled
def _week_length(week: FloatArray, track: int, place: float, amount: float) -> float:
    """Return over how many slots from `place` the speed integrates to `amount`."""
    n_slots = week.shape[1] - 1
    if n_slots == 1:
        return amount
    cell = np.floor(place + _SLOT_ROUNDING)
    _, slot = _split(cell, n_slots)
    left = cell + 1 - place
    if amount <= week[track, slot, 0] * left:
        return amount / week[track, slot, 0]
    target = week[track, slot + 1, 1] + (amount - week[track, slot, 0] * left)
    weeks = np.floor(target / week[track, n_slots, 1])
    target -= weeks * week[track, n_slots, 1]
    last, size = 0, n_slots
    while size > 1:
        half = size >> 1
        last += half * (week[track, last + half, 1] <= target)
        size -= half
    part = min((target - week[track, last, 1]) / week[track, last, 0], 1.0)
    return left + (weeks * n_slots + (last - slot - 1)) + part


@compiled
def _advance(
    pieces: FloatArray,
    week: FloatArray,
    slots_per_unit: float,
    track: int,
    shared: int,
    own: int,
    start: float,
    width: float,
    amount: float,
) -> tuple[float, float, float, int, int]:
    """Go on from `start` for `width` of time or `amount` of working time; the other is infinite.

    `shared` and `own` are pieces at or before `start`. Returns the time, the working time, the
    latter's moment about `start`, and the pieces reached.
    """
    length = working = moment = 0.0
    while True:
        now = start + length
        slack = _ROUNDING * max(abs(now), abs(start))
        while pieces[shared, 0] <= now + slack:
            shared += 1
        while pieces[own, 0] <= now + slack:
            own += 1
        step = min(pieces[shared, 0], pieces[own, 0]) - now
        is_last = width - length <= step + slack
        if is_last:
            step = width - length
        level = pieces[shared, 1] * pieces[own, 1] / slots_per_unit
        if level > 0:
            place = now * slots_per_unit + pieces[shared, 2]
            if amount < np.inf:
                needed = _week_length(week, track, place, max(amount - working, 0.0) / level)
                if needed < step * slots_per_unit:
                    step = needed / slots_per_unit
                    is_last = True
            gain, own_moment = _week_sums(week, track, place, step * slots_per_unit)
            working += level * gain
            moment += level * (gain * length + own_moment / slots_per_unit)
        length += step
        if is_last:
            return length, working, moment, shared, own


@compiled
def convert(
    tables: Tables,
    lanes: IntArray,
    starts: FloatArray,
    sizes: FloatArray,
    to_working: bool,
    endless: float,
) -> FloatArray:
    """Turn lengths of time after `starts` into working time, or back. Both are ``(rows, n)``.

    A length of `endless` or more stands for all the time to come, and is left as it is.
    """
    pieces, n_shared, week, slots_per_unit = tables
    out = np.zeros(sizes.shape)
    shared = 0
    for row in range(len(lanes)):
        for column in range(sizes.shape[1]):
            start, size = starts[row, column], sizes[row, column]
            if not 0 <= size < endless or not np.isfinite(start) or (to_working and size == 0):
                out[row, column] = size
                continue
            shared = _find_near(pieces, n_shared, shared, start)
            own = _find(pieces, lanes[row, 1], lanes[row, 2], start)
            width, amount = (size, np.inf) if to_working else (np.inf, size)
            length, working, _, _, _ = _advance(
                pieces, week, slots_per_unit, lanes[row, 0], shared, own, start, width, amount
            )
            out[row, column] = working if to_working else length
    return out


@compiled
def working_times(
    tables: Tables,
    lanes: IntArray,
    offsets: IntArray,
    starts: StampArray,
    times: StampArray,
    stamps_per_unit: float,
    shift: float,
) -> FloatArray:
    """Return each record's working time since its sequence's start, both `shift` later."""
    pieces, n_shared, week, slots_per_unit = tables
    out = np.empty(len(times))
    shared = 0
    for sequence in range(len(lanes)):
        last = starts[sequence]
        shared = _find_near(pieces, n_shared, shared, last / stamps_per_unit + shift)
        own = lanes[sequence, 1]
        total = 0.0
        for record in range(offsets[sequence], offsets[sequence + 1]):
            start, gap = last / stamps_per_unit + shift, (times[record] - last) / stamps_per_unit
            if gap > 0:
                _, working, _, shared, own = _advance(
                    pieces, week, slots_per_unit, 0, shared, own, start, gap, np.inf
                )
                total += working
            out[record] = total
            last = times[record]
    return out


@compiled
def locate(tables: Tables, lanes: IntArray, moments: FloatArray, n_slots: int) -> IntArray:
    """Return each moment's shared piece, own piece, and slot in a period of `n_slots`."""
    pieces, n_shared, _, slots_per_unit = tables
    out = np.empty((3, len(lanes), moments.shape[1]), np.int32)
    shared = 0
    for row in range(len(lanes)):
        for column in range(moments.shape[1]):
            moment = moments[row, column]
            shared = _find_near(pieces, n_shared, shared, moment)
            cell = np.floor(moment * slots_per_unit + pieces[shared, 2] + _SLOT_ROUNDING)
            out[0, row, column] = shared
            out[1, row, column] = _find(pieces, lanes[row, 1], lanes[row, 2], moment)
            out[2, row, column] = _split(cell, n_slots)[1]
    return out


@compiled
def sum_exposures(
    tables: Tables,
    lanes: IntArray,
    starts: FloatArray,
    widths: FloatArray,
    weights: FloatArray,
    groups: IntArray,
    by_slot: FloatArray,
) -> FloatArray:
    """Return the stretches' weighted working time in each piece.

    Also adds to `by_slot`, of shape ``(n_groups, n_slots)``, their time in each slot of a period
    of whole weeks, scaled by the pieces' levels alone.
    """
    pieces, n_shared, week, slots_per_unit = tables
    n_slots = by_slot.shape[1]
    by_piece = np.zeros(len(pieces))
    below = np.zeros((len(by_slot), n_slots + 1))  # What all the slots before each are still owed.
    shared = 0
    for row in range(len(lanes)):
        now, stop, group = starts[row], starts[row] + widths[row], groups[row]
        while now + _ROUNDING * abs(now) < stop:
            shared = _find_near(pieces, n_shared, shared, now)
            own = _find(pieces, lanes[row, 1], lanes[row, 2], now)
            end = min(pieces[shared, 0], pieces[own, 0], stop)
            level = weights[row] * pieces[shared, 1] * pieces[own, 1] / slots_per_unit
            place = now * slots_per_unit + pieces[shared, 2]
            length = (end - now) * slots_per_unit
            gain = level * _week_sums(week, lanes[row, 0], place, length)[0]
            by_piece[shared] += gain
            by_piece[own] += gain
            first, last = np.floor(place), np.floor(place + length)
            periods_before, low = _split(first, n_slots)
            periods_after, high = _split(last, n_slots)
            below[group, n_slots] += level * (periods_after - periods_before)
            below[group, high] += level
            below[group, low] -= level
            by_slot[group, high] += level * (place + length - last)
            by_slot[group, low] -= level * (place - first)
            now = end
    for group in range(len(by_slot)):
        owed = 0.0
        for slot in range(n_slots - 1, -1, -1):
            owed += below[group, slot + 1]
            by_slot[group, slot] += owed
    return by_piece


@compiled
def _add_shares(
    tables: Tables,
    track: int,
    shared: int,
    own: int,
    start: float,
    width: float,
    chance: float,
    factors: FloatArray,
    shares: FloatArray,
    out: FloatArray,
) -> None:
    """Share out the `chance` of an event within a stretch, by `shares` times each block's factors.

    Of a longer stretch, a week outside pauses stands for all.
    """
    pieces, _, week, slots_per_unit = tables
    n_blocks, n_classes = factors.shape
    block_size = (week.shape[1] - 1) / n_blocks
    sums = np.zeros(n_classes)
    total = 0.0
    now, n_seen = start, 0
    while n_seen < n_blocks and (now < start + width or not n_seen):
        slack = _ROUNDING * abs(now)
        while pieces[shared, 0] <= now + slack:
            shared += 1
        while pieces[own, 0] <= now + slack:
            own += 1
        end = min(pieces[shared, 0], pieces[own, 0])
        level = pieces[shared, 1] * pieces[own, 1]
        if level > 0:
            place = now * slots_per_unit + pieces[shared, 2]
            cell = np.floor((place + _SLOT_ROUNDING) / block_size)
            block = _split(cell, n_blocks)[1]
            left = max((min(end, start + width) - now) * slots_per_unit, _SLOT_ROUNDING)
            while left > 0 and n_seen < n_blocks:
                length = min((cell + 1) * block_size - place, left)
                weight = level * _week_sums(week, track, place, length)[0]
                norm = 1e-300
                for index in range(n_classes):
                    norm += factors[block, index] * shares[index]
                for index in range(n_classes):
                    sums[index] += weight / norm * factors[block, index]
                total += weight
                place += length
                left -= length
                cell += 1
                block = (block + 1) % n_blocks
                n_seen += 1
        now = end
    for index in range(n_classes):
        out[index] += chance * shares[index] * sums[index] / total


@compiled
def average_waits(
    tables: Tables,
    lanes: IntArray,
    starts: FloatArray,
    knots: FloatArray,
    survivals: FloatArray,
    factors: FloatArray,
    shares: FloatArray,
    chances: FloatArray,
) -> FloatArray:
    """Return each row's mean wait after its start, in time and in working time, as two rows.

    The survival is given at `knots` of working time, and falls exponentially between them. With
    `shares`, of shape ``(rows, cells, classes)``, adds each class's chance to `chances`.
    """
    pieces, n_shared, week, slots_per_unit = tables
    means = np.zeros((2, len(lanes)))
    first_piece = 0
    for row in range(len(lanes)):
        track, start = lanes[row, 0], starts[row]
        shared = first_piece = _find_near(pieces, n_shared, first_piece, start)
        own = _find(pieces, lanes[row, 1], lanes[row, 2], start)
        wait = mean = working_mean = 0.0
        for cell in range(knots.shape[1] - 1):
            survival, last = survivals[row, cell], survivals[row, cell + 1]
            working, left = knots[row, cell], knots[row, cell + 1] - knots[row, cell]
            if survival < _LEAST_SURVIVAL:
                break
            rate = np.log(survival / last) / left if left > 0 else 0.0
            most = 0.25 if len(shares) else 4.0  # The shares take the density for level in a step.
            step = min(left, most / rate)
            while left > 0 and survival >= _LEAST_SURVIVAL:
                length, _, moment, next_shared, next_own = _advance(
                    pieces, week, slots_per_unit, track, shared, own, start + wait, np.inf, step
                )
                integral = rate * step
                weight = survival * length
                allowed = _STEP_ERROR * (mean + survival * wait + weight)
                if integral * integral * weight > allowed:
                    step *= max(min(0.9 * np.sqrt(allowed / weight) / integral, 0.7), 0.1)
                    continue
                chance = -survival * np.expm1(-integral)
                # A falling density draws the mean forward, and by less if the time is lopsided.
                pull = integral * (1 - integral * integral / 60) / 3
                middle = min(max(moment / step / length, 0.0), 1.0) if length > 0 else 0.5
                mean += chance * (wait + length * middle * (1 - pull * (1 - middle)))
                working_mean += chance * (working + step * (1 - pull / 2) / 2)
                if len(shares) and chance > 0:
                    arguments = start + wait, length, chance, factors, shares[row, cell]
                    _add_shares(tables, track, shared, own, *arguments, chances[row])
                survival -= chance
                wait += length
                working += step
                left -= step
                shared, own = next_shared, next_own
                step = min(left, 1.5 * step, most / rate)
        means[0, row], means[1, row] = mean, working_mean
    return means
