"""Exponential kernels, whose sums over a history follow a recursion."""

from collections.abc import Iterator

import numpy as np

from sktpp._utils.arrays import Array, take_or
from sktpp._utils.compilation import compiled
from sktpp.base import Rows
from sktpp.hawkes.exponential_hazard import ExponentialHazard
from sktpp.hawkes.kernel import Bookmarks, Kernel, Sources

_FORGOTTEN = 200.0
"""After this many time constants a record counts as 0, which keeps subnormal numbers out."""


@compiled
def _walk(
    records: tuple[Array, ...],
    rows: tuple[Array, ...],
    bookmark: tuple[Array, ...],
    jumps: Array,
    decay: float,
    with_ties: bool,
    out: Array,
    column: int,
    scale: float,
    mass: Array,
) -> None:
    """Carry each type's decayed count along the records, and read it off at each row.

    Writes the count at the end of a row's wait, times `scale`, to `out`; records at that very time
    count only `with_ties`. Given weights, adds the kernels' integral over the wait to `mass`. Given
    `jumps`, a record adds its type's row of them instead of 1. The walk goes on from `bookmark`,
    and leaves it where it ends.
    """
    times, types, offsets, codes, strengths = records
    sequences, stops, cutoffs, untils, weights, slots = rows
    (state, place, moment), size, width = bookmark, len(mass), out.shape[2]
    shift, n_slots = int(np.log2(width)), len(out) * width
    least = 1e-18 if out.itemsize == 4 else 0.0
    current, position, now = place[0], place[1], moment[0]
    # The counts are `state * level`, so that fading costs the same however many types there are.
    level, known_lag, known_fade = 1.0, 0.0, 1.0
    for row in range(len(stops)):
        stop, cutoff, until = stops[row], cutoffs[row], untils[row]
        if sequences[row] != current:
            current = sequences[row]
            position, now, level = offsets[current], cutoff, 1.0
            for kind in range(size):
                state[kind] = 0.0
        leap = (stop - position) >> 1
        while leap > 8:  # Skip what the row has forgotten, by bisection.
            is_old = decay * (times[stop - 1] - times[min(position + leap, stop - 1)]) >= _FORGOTTEN
            position, leap = position + leap * is_old, leap >> 1
        while position < stop and (with_ties or times[position] < until):
            time = times[position]
            if position + 1 == stop or decay * (times[stop - 1] - time) < _FORGOTTEN:
                lag = decay * (time - now)
                if lag > 0:
                    level *= known_fade if lag == known_lag else np.exp(-min(lag, _FORGOTTEN))
                if level < 1e-40:
                    for kind in range(size):
                        faded = state[kind] * level
                        state[kind] = faded if faded > 1e-86 else 0.0
                    level = 1.0
                code = codes[types[position]]
                strength = (strengths[position] if len(strengths) else 1.0) / level
                if not len(jumps):
                    state[code] += strength
                elif code < len(jumps):
                    for kind in range(size):
                        state[kind] += strength * jumps[code, kind]
                now = time
            position += 1

        lead, span = decay * max(cutoff - now, 0), decay * (until - cutoff)
        before = level if lead == 0 else level * np.exp(-lead) if lead < _FORGOTTEN else 0.0
        known_lag, known_fade = span, np.exp(-min(span, _FORGOTTEN))
        if len(weights):
            spent = span * (1 - span / 2 * (1 - span / 3)) if span < 1e-4 else 1 - known_fade
            spent *= before * weights[row]
            for kind in range(size):
                mass[kind] += spent * state[kind]
        slot = slots[row]
        if 0 <= slot < n_slots:
            factor = before * known_fade * scale
            target = out[slot >> shift, column : column + size, slot & (width - 1)]
            for kind in range(size):
                value = state[kind] * factor
                target[kind] = value if value > least else 0.0
    place[0], place[1], moment[0] = current, position, now
    for kind in range(size):
        state[kind] *= level


@compiled
def _stronger_before(types: Array, strengths: Array, n_kinds: int) -> Array:
    """Return, for each record, the latest earlier one of its type that is stronger, or -1."""
    stronger, last = np.empty(len(types), np.int64), np.full(n_kinds, -1)
    for position in range(len(types)):
        other = last[types[position]]
        while other >= 0 and strengths[other] <= strengths[position]:
            other = stronger[other]
        stronger[position], last[types[position]] = other, position
    return stronger


class ExponentialKernel(Kernel):
    r"""The densities :math:`\beta e^{-\beta t}`, one for each of `decays`."""

    def __init__(self, decays: Array) -> None:
        self.decays = np.atleast_1d(np.asarray(decays, np.float64))
        self.n_parts = len(self.decays)

    def densities(self, lags: Array) -> Array:
        return self.decays * np.exp(-self.decays * lags[..., None])

    def fill(
        self, rows: Rows, sources: Sources, weights: Array, slots: Array, out: Array, scale: float
    ) -> Array:
        mass = np.zeros((self.n_parts, sources.n_types))
        records, per_tick = self._prepare(rows, sources)
        waits = _frozen(rows.sequence, rows.stop, rows.cutoff, rows.until, weights, slots)
        for part, decay in enumerate(self.decays):
            start, column = _opening(rows, sources.n_types), 1 + part * sources.n_types
            where = (out, column, decay * scale, mass[part])
            _walk(records, waits, start, np.zeros((0, 0)), per_tick[part], False, *where)
        return mass

    def _prepare(self, rows: Rows, sources: Sources) -> tuple[tuple[Array, ...], Array]:
        store = rows.store
        records = _frozen(store.times, store.types, store.offsets, sources.codes, sources.strengths)
        return records, self.decays / store.clock.stamps_per_unit

    def hazard(
        self, rows: Rows, sources: Sources, baseline: Array, components: Array, bookmarks: Bookmarks
    ) -> ExponentialHazard:
        origin, n_classes = rows.origin, components.shape[1]
        records, per_tick = self._prepare(rows, sources)
        slots = np.arange(len(rows), dtype=np.int32)
        waits = _frozen(rows.sequence, rows.stop, origin, origin, np.zeros(0), slots)
        if "jumps" not in bookmarks:
            bookmarks["jumps"] = tuple(np.array(each.T, order="C") for each in components)
        jumps = bookmarks["jumps"]

        def excitation(with_ties: bool) -> Array:
            sums = np.empty((len(rows), self.n_parts * n_classes, 1))
            for part in range(self.n_parts):
                start = bookmarks.setdefault((part, with_ties), _opening(rows, n_classes))
                where = (sums, part * n_classes, self.decays[part], np.zeros(n_classes))
                _walk(records, waits, start, jumps[part], per_tick[part], with_ties, *where)
            return sums.reshape(len(rows), self.n_parts, n_classes)

        at_zero = baseline + np.einsum("rdk->rk", excitation(False))
        return ExponentialHazard(self.decays, components, baseline, excitation(True), at_zero)

    def candidates(
        self, rows: Rows, sources: Sources, latest: Array
    ) -> Iterator[tuple[Array, Array]]:
        # The kernels only fall, so a record can beat a later one of its type only by its marks.
        store, first = rows.store, rows.first
        stronger = np.full(len(store.types), -1)
        if len(sources.strengths):
            stronger = _stronger_before(store.types, sources.strengths, len(sources.codes))
        for kind in np.flatnonzero(sources.codes < sources.n_types):
            members = np.flatnonzero(store.types == kind)
            records = take_or(members, np.searchsorted(members, latest, side="right") - 1, -1)
            which = np.arange(len(rows))
            while (valid := records >= first[which]).any():
                which, records = which[valid], records[valid]
                yield which, records
                records = stronger[records]


def _opening(rows: Rows, size: int) -> tuple[Array, ...]:
    """Return the bookmark of a walk yet to start: its state, sequence and position, and time."""
    return np.zeros(size + 1), np.array([-1, 0]), np.zeros(1, rows.cutoff.dtype)


def _frozen(*arrays: Array) -> tuple[Array, ...]:
    """Return read-only contiguous views, so that one compiled version serves memory maps too."""
    views = tuple(np.ascontiguousarray(array).view() for array in arrays)
    for view in views:
        view.flags.writeable = False
    return views
