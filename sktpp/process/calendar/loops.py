"""The compiled loops that convert, place and sum rows' times. `walking` describes their inputs."""

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray, StampArray
from sktpp._utils.compilation import compiled, inlined
from sktpp.process.calendar.walking import (
    ROUNDING,
    SLOT_ROUNDING,
    Piece,
    Tables,
    at_wait,
    at_working,
    begin,
    find_piece,
    follow,
    split,
)


@inlined
def _opening(tables: Tables, track: int, piece: Piece) -> tuple[float, float]:
    """Return the speed at the start of a walk, and for how long it surely lasts."""
    _, _, week, per_unit = tables
    n_slots = week.shape[1] - 1
    _, slot, part = split(piece.place + SLOT_ROUNDING, n_slots)
    length = (1 - part + 2 * SLOT_ROUNDING) / per_unit if n_slots > 1 else np.inf
    return piece.level * per_unit * week[track, slot, 0], min(length, piece.last.wait)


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
    out = sizes.copy()
    guess = 0
    for row in range(len(lanes)):
        track = lanes[row, 0]
        for column in range(sizes.shape[1]):
            start, size = starts[row, column], sizes[row, column]
            if not 0 <= size < endless or not np.isfinite(start) or (to_working and size == 0):
                continue
            piece = begin(tables, track, lanes[row, 1], lanes[row, 2], guess, start)
            guess = piece.shared
            speed, length = _opening(tables, track, piece)
            slack = ROUNDING * (abs(start) + size)
            # Within the first slot no sums are subtracted, so even a nanosecond comes out right.
            if to_working and size <= length + slack:
                out[row, column] = size * speed
            elif to_working:
                while piece.last.wait + slack < size:
                    piece = follow(tables, track, piece, start)
                out[row, column] = max(at_wait(tables, track, piece, size).working, 0.0)
            elif size < length * speed:
                out[row, column] = size / speed
            else:
                while piece.last.working <= size:
                    piece = follow(tables, track, piece, start)
                out[row, column] = at_working(tables, track, piece, size).wait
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
    sequences: IntArray,
    out: FloatArray,
) -> None:
    """Write the working time from some sequences' starts to their records, both `shift` later."""
    guess = 0
    for sequence in sequences:
        start = starts[sequence] / stamps_per_unit + shift
        piece = begin(tables, 0, lanes[sequence, 1], lanes[sequence, 2], guess, start)
        guess = piece.shared
        working = 0.0
        for record in range(offsets[sequence], offsets[sequence + 1]):
            wait = (times[record] - starts[sequence]) / stamps_per_unit
            while piece.last.wait < wait:
                piece = follow(tables, 0, piece, start)
            if wait > 0:
                working = max(working, at_wait(tables, 0, piece, wait).working)
            out[record] = working


@compiled
def locate(tables: Tables, lanes: IntArray, moments: FloatArray, n_slots: int) -> IntArray:
    """Return each moment's shared piece, own piece, and slot in a period of `n_slots`."""
    pieces, n_shared, _, per_unit = tables
    out = np.empty((3, len(lanes), moments.shape[1]), np.int32)
    shared = 0
    for row in range(len(lanes)):
        low, high = lanes[row, 1], lanes[row, 2]
        for column in range(moments.shape[1]):
            moment = moments[row, column]
            shared = find_piece(pieces, 0, n_shared, shared, moment)
            place = moment * per_unit + pieces[shared, 2] + SLOT_ROUNDING
            out[0, row, column] = shared
            out[1, row, column] = find_piece(pieces, low, high, low, moment)
            out[2, row, column] = split(place, n_slots)[1]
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
    pieces, _, _, per_unit = tables
    n_slots = by_slot.shape[1]
    by_piece = np.zeros(len(pieces))
    below = np.zeros((len(by_slot), n_slots + 1))  # What all the slots before each are still owed.
    guess = 0
    for row in range(len(lanes)):
        start, width, group = starts[row], widths[row], groups[row]
        piece = begin(tables, 0, lanes[row, 1], lanes[row, 2], guess, start)
        guess = piece.shared
        while True:
            is_last = width <= piece.last.wait + ROUNDING * (abs(start) + width)
            last = at_wait(tables, 0, piece, width) if is_last else piece.last
            gain = weights[row] * (last.working - piece.first.working)
            by_piece[piece.shared] += gain
            by_piece[piece.own] += gain
            for wait, sign in ((piece.first.wait, -1), (last.wait, 1)):
                level = sign * weights[row] * piece.level
                place = (start + wait) * per_unit + pieces[piece.shared, 2]
                periods, slot, part = split(place, n_slots)
                below[group, n_slots] += level * periods
                below[group, slot] += level
                by_slot[group, slot] += level * part
            if is_last:
                break
            piece = follow(tables, 0, piece, start)
    for group in range(len(by_slot)):
        owed = 0.0
        for slot in range(n_slots - 1, -1, -1):
            owed += below[group, slot + 1]
            by_slot[group, slot] += owed
    return by_piece
