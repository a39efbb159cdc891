"""Compiled steps through a timeline's pieces, and through the week within each.

Working time passes at the speed ``week[track, slot] * shared level * own level``.

- `week` has the shape ``(n_tracks, n_slots + 1, 4)``. For each slot it holds the speed, the speed's
  integral and first moment over the slots before, and where to start looking for an integral.
- `pieces` has a line for each stretch with one level: its end, its level, and what turns a moment
  times `slots_per_unit` into slots since a Monday. The first `n_shared` are for all sequences.
- A row's *lane* is its track, and the first and past-the-last of its sequence's own pieces.

A walk counts from its own start, so a short wait keeps its digits beside a large date.
"""

from typing import NamedTuple

import numpy as np

from sktpp._utils.arrays import FloatArray
from sktpp._utils.compilation import inlined

type Tables = tuple[FloatArray, int, FloatArray, float]
"""`pieces`, `n_shared`, `week` and `slots_per_unit`."""

ROUNDING = 1e-15
"""A moment within this share of a piece's end, which is a few floats, is taken to be at it."""
SLOT_ROUNDING = 2e-9
"""The same for the end of a slot, in slots."""


class Totals(NamedTuple):
    """The time since a walk's start, the working time, and the latter's moment about the start."""

    wait: float
    working: float
    moment: float


class Piece(NamedTuple):
    """The part of a shared and an own piece that a walk crosses, from `first` to `last`."""

    shared: int
    own: int
    first: Totals
    last: Totals
    level: float
    """The working time in a slot of speed 1."""
    # Where `first` lies in its week, and the speed's integral and moment from Monday to there.
    place: float
    integral: float
    moment: float


@inlined
def find_piece(pieces: FloatArray, low: int, high: int, guess: int, moment: float) -> int:
    """Return the piece from `low` up to `high` that holds a moment. It is often `guess`."""
    moment += ROUNDING * abs(moment)
    if pieces[guess, 0] > moment and (guess == low or pieces[guess - 1, 0] <= moment):
        return guess
    size = high - low
    while size > 1:
        half = size >> 1
        low += half * (pieces[low + half - 1, 0] <= moment)
        size -= half
    return low


@inlined
def split(place: float, n_slots: int) -> tuple[float, int, float]:
    """Return the whole periods before a place, its slot, and how far into that it lies."""
    periods = np.floor(place / n_slots)
    rest = place - periods * n_slots
    slot = min(max(int(rest), 0), n_slots - 1)
    return periods, slot, rest - slot


@inlined
def week_sums(
    week: FloatArray, track: int, weeks: float, slot: int, part: float
) -> tuple[float, float]:
    """Return the speed's integral and first moment, from a Monday to a place that `split` gives."""
    n_slots = week.shape[1] - 1
    total = week[track, n_slots, 1]
    in_slot = week[track, slot, 0] * part
    in_week = week[track, slot, 1] + in_slot
    moment = weeks * (week[track, n_slots, 2] + n_slots * ((weeks - 1) / 2 * total + in_week))
    return weeks * total + in_week, moment + week[track, slot, 2] + in_slot * (slot + part / 2)


@inlined
def _totals(piece: Piece, per_unit: float, wait: float, integral: float, moment: float) -> Totals:
    """Return the totals at a wait in the piece, given the `week_sums` there."""
    gain = integral - piece.integral
    about_first = (moment - piece.moment - piece.place * gain) / per_unit
    first = piece.first
    moment = first.moment + piece.level * (gain * first.wait + about_first)
    return Totals(wait, first.working + piece.level * gain, moment)


@inlined
def at_wait(tables: Tables, track: int, piece: Piece, wait: float) -> Totals:
    """Return the totals at a wait that lies in the piece."""
    _, _, week, per_unit = tables
    place = piece.place + (wait - piece.first.wait) * per_unit
    integral, moment = week_sums(week, track, *split(place, week.shape[1] - 1))
    return _totals(piece, per_unit, wait, integral, moment)


@inlined
def at_working(tables: Tables, track: int, piece: Piece, working: float) -> Totals:
    """Return the totals at a working time that lies in the piece, which is then no pause."""
    _, _, week, per_unit = tables
    n_slots = week.shape[1] - 1
    total = week[track, n_slots, 1]
    integral = piece.integral + (working - piece.first.working) / piece.level
    weeks, guess, _ = split(integral * (n_slots / total), n_slots)
    integral -= weeks * total
    slot = int(week[track, guess, 3])
    while slot < n_slots - 1 and week[track, slot + 1, 1] <= integral:
        slot += 1
    part = min(max((integral - week[track, slot, 1]) / week[track, slot, 0], 0.0), 1.0)
    length = max((weeks * n_slots + slot - piece.place) + part, 0.0) / per_unit
    integral, moment = week_sums(week, track, weeks, slot, part)
    return _totals(piece, per_unit, piece.first.wait + length, integral, moment)


@inlined
def enter(tables: Tables, track: int, shared: int, own: int, start: float, first: Totals) -> Piece:
    """Return the piece at ``start + first.wait``. `shared` and `own` are at or before it."""
    pieces, _, week, per_unit = tables
    n_slots = week.shape[1] - 1
    now = start + first.wait
    nudged = now + ROUNDING * max(abs(now), abs(start))
    while pieces[shared, 0] <= nudged:
        shared += 1
    while pieces[own, 0] <= nudged:
        own += 1
    _, slot, part = split(now * per_unit + pieces[shared, 2] if n_slots > 1 else 0.0, n_slots)
    integral, moment = week_sums(week, track, 0.0, slot, part)
    level = pieces[shared, 1] * pieces[own, 1] / per_unit
    last = Totals(np.inf, np.inf, np.inf)
    piece = Piece(shared, own, first, last, level, slot + part, integral, moment)
    end = min(pieces[shared, 0], pieces[own, 0])
    if end < np.inf:
        last = at_wait(tables, track, piece, end - start)
    return Piece(shared, own, first, last, level, slot + part, integral, moment)


@inlined
def follow(tables: Tables, track: int, piece: Piece, start: float) -> Piece:
    """Return the next piece of a walk from `start`."""
    return enter(tables, track, piece.shared, piece.own, start, piece.last)


@inlined
def begin(tables: Tables, track: int, low: int, high: int, guess: int, start: float) -> Piece:
    """Return the first piece of a walk from `start`, in a lane. `guess` is a shared piece."""
    pieces, n_shared, _, _ = tables
    shared = find_piece(pieces, 0, n_shared, guess, start)
    own = find_piece(pieces, low, high, low, start)
    return enter(tables, track, shared, own, start, Totals(0.0, 0.0, 0.0))
