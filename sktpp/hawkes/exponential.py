"""Exponential kernels, whose sums over a history follow a recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import expm

from sktpp.base.compiled import compiled
from sktpp.hawkes.kernel import HawkesHazard, Kernel, Sources
from sktpp.history.rows import Rows
from sktpp.history.runs import Array, take_or

_FORGOTTEN = 200.0
"""After this many time constants a record counts as 0, which keeps subnormal numbers out."""


@compiled
def _walk(
    records: tuple[Array, ...],
    rows: tuple[Array, ...],
    decay: float,
    with_ties: bool,
    out: Array,
    column: int,
    scale: float,
    mass: Array,
) -> None:
    """Carry each type's decayed count along the records, and read it off at each row.

    Adds the kernels' integral over each row's wait to `mass`, and writes the count at its end,
    times `scale`, to `out`. Records at that very time count only `with_ties`.
    """
    times, types, offsets, codes, strengths = records
    sequences, stops, cutoffs, untils, weights, slots = rows
    n_types, width = len(mass), out.shape[2]
    shift, n_slots = int(np.log2(width)), len(out) * width
    least = 1e-18 if out.itemsize == 4 else 0.0
    state = np.zeros(n_types + 1)
    current, position, now = -1, 0, times[0]
    known_lag, known_fade = 0.0, 1.0
    for row in range(len(stops)):
        stop, cutoff, until = stops[row], cutoffs[row], untils[row]
        if sequences[row] != current:
            current = sequences[row]
            position, now = offsets[current], cutoff
            for kind in range(n_types):
                state[kind] = 0.0
        while position < stop and (with_ties or times[position] < until):
            time = times[position]
            if position + 1 == stop or decay * (times[stop - 1] - time) < _FORGOTTEN:
                lag = decay * (time - now)
                if lag > 0:
                    fade = known_fade if lag == known_lag else np.exp(-min(lag, _FORGOTTEN))
                    for kind in range(n_types):
                        faded = state[kind] * fade
                        state[kind] = faded if faded > 1e-86 else 0.0
                state[codes[types[position]]] += strengths[position] if len(strengths) else 1.0
                now = time
            position += 1

        lead, span = decay * max(cutoff - now, 0), decay * (until - cutoff)
        before = 1.0 if lead == 0 else np.exp(-lead) if lead < _FORGOTTEN else 0.0
        known_lag, known_fade = span, np.exp(-min(span, _FORGOTTEN))
        spent = span * (1 - span / 2 * (1 - span / 3)) if span < 1e-4 else 1 - known_fade
        spent *= before * weights[row]
        for kind in range(n_types):
            mass[kind] += spent * state[kind]
        slot = slots[row]
        if 0 <= slot < n_slots:
            level = before * known_fade * scale
            target = out[slot >> shift, column : column + n_types, slot & (width - 1)]
            for kind in range(n_types):
                value = state[kind] * level
                target[kind] = value if value > least else 0.0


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
        waits = (rows.cutoff, rows.until, weights, slots)
        return self._sum(rows, sources, waits, False, out, scale)

    def _sum(
        self,
        rows: Rows,
        sources: Sources,
        waits: tuple[Array, ...],
        with_ties: bool,
        out: Array,
        scale: float,
    ) -> Array:
        store, mass = rows.store, np.zeros((self.n_parts, sources.n_types))
        if not len(store.times):
            out[:, 1:] = 0
            return mass
        records = _frozen(store.times, store.types, store.offsets, sources.codes, sources.strengths)
        views = _frozen(rows.sequence, rows.stop, *waits)
        for part, decay in enumerate(self.decays):
            per_tick, column = decay / store.clock.ticks_per_unit, 1 + part * sources.n_types
            _walk(records, views, per_tick, with_ties, out, column, decay * scale, mass[part])
        return mass

    def hazard(
        self, rows: Rows, sources: Sources, baseline: Array, components: Array
    ) -> ExponentialHazard:
        origin = rows.origin
        waits = (origin, origin, np.zeros(len(rows)), np.arange(len(rows), dtype=np.int32))

        def excitation(with_ties: bool) -> Array:
            sums = np.empty((len(rows), 1 + self.n_parts * sources.n_types, 1))
            self._sum(rows, sources, waits, with_ties, sums, 1.0)
            parts = sums[:, 1:, 0].reshape(len(rows), self.n_parts, -1).swapaxes(0, 1)
            return (parts @ components.swapaxes(1, 2)).swapaxes(0, 1)

        at_zero = baseline + excitation(False).sum(axis=1)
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


def _frozen(*arrays: Array) -> tuple[Array, ...]:
    """Return read-only contiguous views, so that one compiled version serves memory maps too."""
    views = tuple(np.ascontiguousarray(array).view() for array in arrays)
    for view in views:
        view.flags.writeable = False
    return views


class ExponentialHazard(HawkesHazard):
    """Rates ``baseline + sum(excitation * exp(-decays * t))``.

    `excitation` has the shape ``(n_rows, n_decays, n_classes)``. At time 0 the rates are
    `at_zero`, since simultaneous events do not excite each other.
    """

    per_row = ("baseline", "excitation", "at_zero")

    def __init__(
        self, decays: Array, components: Array, baseline: Array, excitation: Array, at_zero: Array
    ) -> None:
        self.decays, self.components, self.baseline = decays, components, baseline
        self.excitation, self.at_zero = excitation, at_zero

    def _fade(self, times: Array) -> Array:
        return np.exp(np.maximum(-self.decays * times[..., None], -600))

    def _fade_integral(self, start: Array, width: Array) -> Array:
        return self._fade(start) * -np.expm1(-self.decays * width[..., None]) / self.decays

    def _totals(self, fade: Array, level: Array | float) -> Array:
        excited = np.einsum("rnd,rd->rn", fade, np.einsum("rdk->rd", self.excitation))
        return np.einsum("rk->r", self.baseline)[:, None] * level + excited

    def rates(self, times: Array) -> Array:
        rates = self.baseline[:, None] + self._fade(times) @ self.excitation
        return np.where(times[..., None] == 0, self.at_zero[:, None], rates)

    def integrals(self, start: Array, width: Array) -> Array:
        excited = self._fade_integral(start, width) @ self.excitation
        return self.baseline[:, None] * width[..., None] + excited

    def total(self, times: Array) -> Array:
        return self._totals(self._fade(times), 1.0)

    def integral(self, start: Array, width: Array) -> Array:
        return self._totals(self._fade_integral(start, width), width)

    def panel(self, times: Array) -> tuple[Array, Callable[[Array], Array]]:
        fade = self._fade(times)

        def mix(weights: Array) -> Array:
            faded = np.einsum("rn,rnd->rd", weights, fade)
            excited = np.einsum("rd,rdk->rk", faded, self.excitation)
            return self.baseline * np.einsum("rn->r", weights)[:, None] + excited

        return self._totals(fade, 1.0), mix

    def excited(self, gaps: Array, types: Array, strengths: Array) -> ExponentialHazard:
        faded = self.excitation * self._fade(gaps)[..., None]
        jumps = (
            self.components.transpose(2, 0, 1)[types]
            * (strengths[:, None] * self.decays)[..., None]
        )
        at_zero = self.baseline + faded.sum(axis=1)
        return ExponentialHazard(
            self.decays, self.components, self.baseline, faded + jumps, at_zero
        )

    def expected_counts(self, start: Array, width: float) -> Array:
        """Return each class's expected number of events in a window, offspring included.

        The mean excitations, the baseline and the counts follow one linear differential equation.
        """
        n_decays, n_classes = self.components.shape[:2]
        size, eye = n_decays * n_classes, np.eye(n_classes)
        to_rates = np.hstack([*[eye] * (n_decays + 1), 0 * eye])
        jumps = (self.components[..., :n_classes] * self.decays[:, None, None]).reshape(size, -1)
        system = np.vstack([jumps, 0 * eye, eye]) @ to_rates
        system[np.diag_indices(size)] -= np.repeat(self.decays, n_classes)
        initial = (self.excitation * self._fade(start)[..., None]).reshape(len(start), size)
        # Rates are measured per window, so that the matrix does not depend on the unit.
        system[:-n_classes] *= width
        with np.errstate(all="ignore"):
            return (
                np.hstack([initial, self.baseline])
                * width
                @ expm(system)[-n_classes:, :-n_classes].T
            )

    def smooth_for(self, times: Array) -> Array:
        lengths = np.where(self.decays * times[:, None] < 40, 5 / self.decays, np.inf)
        return lengths.min(axis=1) + 2 * times
