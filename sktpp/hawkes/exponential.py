"""Exponential kernels, whose sums over a history follow a recursion."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from sktpp._utils.arrays import Array, FloatArray, IntArray, StampArray, take_or
from sktpp._utils.compilation import compiled
from sktpp.base import Rows
from sktpp.hawkes.exponential_hazard import ExponentialHazard
from sktpp.hawkes.kernel import Kernel, Output, Parents, Reader, Sources

_FORGOTTEN = 200.0
"""After this many time constants a record counts as 0, which keeps subnormal numbers out."""
ScanState = tuple[FloatArray, IntArray, StampArray]
"""How far `_scan` has read, so that the next sorted rows go on from there: the decayed counts, the
sequence with the position of its next record, and the time to which the counts are decayed."""


def _start_scan(sources: Sources, size: int) -> ScanState:
    """Return the state of `size` counts before any sequence. One more takes the unknown types."""
    return np.zeros(size + 1), np.array([-1, 0]), np.zeros(1, sources.times.dtype)


@compiled
def _scan(
    records: tuple[Array, ...],
    rows: tuple[Array, ...],
    state: ScanState,
    jumps: FloatArray,
    decay: float,
    with_ties: bool,
    out: FloatArray,
    column: int,
    scale: float,
    mass: FloatArray,
) -> None:
    """Carry each type's decayed count along the records, and read it off at each row.

    Writes the count at the end of a row's wait, times `scale`, to `out`; records at that very time
    count only `with_ties`. Adds the kernels' integral over the wait to a row of `mass` for each
    column of weights. Given `jumps`, a record adds its type's row of them instead of 1. `state` is
    updated in place.
    """
    times, types, offsets, codes, strengths = records
    sequences, stops, cutoffs, untils, weights, slots = rows
    counts, place, moment = state
    size = mass.shape[1]
    width = out.shape[2]
    shift = int(np.log2(width))
    least = 1e-18 if out.itemsize == 4 else 0.0  # The square of less underflows in float32.
    sequence, position, now = place[0], place[1], moment[0]
    level = 1.0  # A factor of all counts, so that fading costs the same for any number of types.
    known_lag, known_fade = 0.0, 1.0  # A row's wait is often the next record's gap.
    for row in range(len(stops)):
        stop, cutoff, until = stops[row], cutoffs[row], untils[row]
        if sequences[row] != sequence:
            sequence = sequences[row]
            position = offsets[sequence]
            now = cutoff
            level = 1.0
            for index in range(size):
                counts[index] = 0.0
        leap = (stop - position) >> 1
        while leap > 8:  # Skip all but a few of the forgotten records, by bisection.
            is_old = decay * (times[stop - 1] - times[min(position + leap, stop - 1)]) >= _FORGOTTEN
            position += leap * is_old
            leap >>= 1
        while position < stop and (with_ties or times[position] < until):
            time = times[position]
            if position + 1 == stop or decay * (times[stop - 1] - time) < _FORGOTTEN:
                lag = decay * (time - now)
                if lag > 0:
                    level *= known_fade if lag == known_lag else np.exp(-min(lag, _FORGOTTEN))
                if level < 1e-40:  # Apply the factor long before it could underflow.
                    for index in range(size):
                        faded = counts[index] * level
                        counts[index] = faded if faded > 1e-86 else 0.0  # About exp(-_FORGOTTEN).
                    level = 1.0
                code = codes[types[position]]
                strength = (strengths[position] if len(strengths) else 1.0) / level
                if not len(jumps):
                    counts[code] += strength
                elif code < len(jumps):
                    for index in range(size):
                        counts[index] += strength * jumps[code, index]
                now = time
            position += 1

        age = decay * max(cutoff - now, 0)
        wait = decay * (until - cutoff)
        before = level if age == 0 else level * np.exp(-age) if age < _FORGOTTEN else 0.0
        known_lag, known_fade = wait, np.exp(-min(wait, _FORGOTTEN))
        if len(weights):
            # For a short wait, 1 - exp(-wait) loses digits that its series keeps.
            spent = wait * (1 - wait / 2 * (1 - wait / 3)) if wait < 1e-4 else 1 - known_fade
            for calendar in range(len(mass)):
                weighted = spent * before * weights[row, calendar]
                for index in range(size):
                    mass[calendar, index] += weighted * counts[index]
        slot = slots[row]
        if 0 <= slot < len(out) * width:
            factor = before * known_fade * scale
            target = out[slot >> shift, column : column + size, slot & (width - 1)]
            for index in range(size):
                value = counts[index] * factor
                target[index] = value if value > least else 0.0
    place[0], place[1], moment[0] = sequence, position, now
    for index in range(size):
        counts[index] *= level


@compiled
def _stronger_before(types: IntArray, strengths: FloatArray, n_types: int) -> IntArray:
    """Return, for each record, the latest earlier one of its type that is stronger, or -1."""
    stronger = np.empty(len(types), np.int64)
    last = np.full(n_types, -1)
    for position in range(len(types)):
        other = last[types[position]]
        while other >= 0 and strengths[other] <= strengths[position]:
            other = stronger[other]
        stronger[position] = other
        last[types[position]] = position
    return stronger


class ExponentialKernel(Kernel):
    r"""The densities :math:`\beta e^{-\beta t}`, one for each of `decays`."""

    def __init__(self, decays: ArrayLike) -> None:
        self.decays = np.atleast_1d(np.asarray(decays, np.float64))
        self.n_parts = len(self.decays)

    def densities(self, lags: FloatArray) -> FloatArray:
        return self.decays * np.exp(-self.decays * lags[..., None])

    def fill(self, rows: Rows, sources: Sources, weights: FloatArray, out: Output) -> FloatArray:
        mass = np.zeros((self.n_parts, weights.shape[1], sources.n_types))
        records = _records(sources)
        waits = _frozen(rows.sequence, rows.stop, rows.cutoff, rows.until, weights, out.slots)
        for part, decay in enumerate(self.decays):
            state = _start_scan(sources, sources.n_types)
            output = out.features, 1 + part * sources.n_types, decay * out.scale, mass[part]
            per_stamp = decay / sources.stamps_per_unit
            _scan(records, waits, state, np.zeros((0, 0)), per_stamp, False, *output)
        return mass.swapaxes(0, 1)

    def reader(self, sources: Sources, components: FloatArray) -> Reader:
        records = _records(sources)
        per_stamp = self.decays / sources.stamps_per_unit
        jumps = np.array(components.swapaxes(1, 2), order="C")
        n_classes = components.shape[1]
        states = {
            with_ties: [_start_scan(sources, n_classes) for _ in self.decays]
            for with_ties in (False, True)
        }

        def excitation(waits: tuple[Array, ...], with_ties: bool) -> FloatArray:
            sums = np.empty((len(waits[0]), self.n_parts * n_classes, 1))
            for part, state in enumerate(states[with_ties]):
                output = sums, part * n_classes, self.decays[part], np.zeros((0, n_classes))
                _scan(records, waits, state, jumps[part], per_stamp[part], with_ties, *output)
            return sums.reshape(len(sums), self.n_parts, n_classes)

        def read(rows: Rows, baseline: FloatArray) -> ExponentialHazard:
            origin = rows.origin
            slots = np.arange(len(rows), dtype=np.int32)
            waits = _frozen(rows.sequence, rows.stop, origin, origin, np.zeros((0, 0)), slots)
            at_zero = baseline + np.einsum("rdk->rk", excitation(waits, with_ties=False))
            after_zero = excitation(waits, with_ties=True)
            return ExponentialHazard(self.decays, components, baseline, after_zero, at_zero)

        return read

    def candidates(self, rows: Rows, sources: Sources, latest: IntArray) -> Iterator[Parents]:
        # The kernels only fall, so a record can beat a later one of its type only by its marks.
        first = rows.first
        stronger = np.full(len(sources.types), -1)
        if len(sources.strengths):
            stronger = _stronger_before(sources.types, sources.strengths, len(sources.codes))
        for known_type in np.flatnonzero(sources.codes < sources.n_types):
            members = np.flatnonzero(sources.types == known_type)
            records = take_or(members, np.searchsorted(members, latest, side="right") - 1, -1)
            which = np.arange(len(rows))
            while (valid := records >= first[which]).any():
                which, records = which[valid], records[valid]
                yield which, records
                records = stronger[records]


def _records(sources: Sources) -> tuple[Array, ...]:
    return _frozen(sources.times, sources.types, sources.offsets, sources.codes, sources.strengths)


def _frozen(*arrays: Array) -> tuple[Array, ...]:
    """Return read-only contiguous views, so that one compiled version serves memory maps too."""
    views = tuple(np.ascontiguousarray(array).view() for array in arrays)
    for view in views:
        view.flags.writeable = False
    return views
