"""Exact simulation of Hawkes processes with exponential kernels."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sktpp.base.compiled import compiled
from sktpp.history.runs import Array
from sktpp.parameters import COUNT, NONE, POSITIVE, Seed, list_of, make_rng

MAX_EVENTS = 10_000_000
"""The default limit, unless a stable process is expected to need more."""


def read_parameters(
    baseline: ArrayLike, adjacency: ArrayLike, decay: ArrayLike
) -> tuple[Array, Array, Array]:
    """Check parameters, and return them with the shapes ``(k,)``, ``(d, k, k)`` and ``(d,)``."""
    (POSITIVE | list_of(POSITIVE)).check("decay", decay)
    rates, components, decays = (
        np.array(each, np.float64, ndmin=1) for each in (baseline, adjacency, decay)
    )
    for name, values in (("baseline", rates), ("adjacency", components)):
        wrong = ~(np.isfinite(values) & (values >= 0))
        if wrong.any():
            raise ValueError(f"{name} holds {values[wrong][0]}, but must be finite and at least 0.")
    shape = (len(decays), rates.size, rates.size)
    if (
        rates.ndim > 1
        or not rates.size
        or components.squeeze().shape != np.empty(shape).squeeze().shape
    ):
        raise ValueError(
            f"With baseline of shape {rates.shape} and {len(decays)} decay(s), adjacency must have "
            f"the shape {shape if len(decays) > 1 else shape[1:]}, not {components.shape}."
        )
    return rates, components.reshape(shape), decays


@compiled
def _alias_tables(weights: Array) -> tuple[Array, Array]:
    """Build Walker's tables, with which one uniform number picks a column of a row."""
    n_rows, size = weights.shape
    keep, other = np.ones((n_rows, size)), np.zeros((n_rows, size), np.int64)
    small, large = np.empty(size, np.int64), np.empty(size, np.int64)
    for row in range(n_rows):
        total, n_small, n_large = 1e-300, 0, 0
        for column in range(size):
            total += weights[row, column]
        for column in range(size):
            keep[row, column], other[row, column] = weights[row, column] * size / total, column
            small[n_small] = large[n_large] = column
            n_small += keep[row, column] < 1
            n_large += keep[row, column] >= 1
        while n_small and n_large:
            poor, rich = small[n_small - 1], large[n_large - 1]
            other[row, poor] = rich
            keep[row, rich] -= 1 - keep[row, poor]
            if keep[row, rich] < 1:
                small[n_small - 1] = rich
                n_large -= 1
            else:
                n_small -= 1
    return keep, other


@compiled
def _run(
    rng: np.random.Generator,
    rate: float,
    decays: Array,
    broods: Array,
    keep: Array,
    other: Array,
    end: float,
    ends: Array,
    times: Array,
    types: Array,
    pools: Array,
) -> int:
    """Simulate until all `ends` are known; return 1 if `times` ran out, and 2 if `pools` did.

    An event draws its number of children at once. An exponential delay has no memory, so the
    unborn need no times: they wait in a pool per decay, and each is born at that decay's rate.
    An event then costs a few random numbers, whatever the number of types.
    """
    n_decays, n_types = broods.shape
    none = np.exp(-broods)
    waiting, count = np.zeros(n_decays, np.int64), 0
    for sequence in range(len(ends)):
        time, total = 0.0, rate
        for part in range(n_decays):
            waiting[part] = 0
        while True:
            time += rng.standard_exponential() / total
            if not time <= end:
                break
            if count == len(times):
                return 1
            place, cause = rng.random() * total - rate, n_decays * n_types
            for part in range(n_decays):
                size = waiting[part]
                if 0 <= place < size * decays[part]:
                    index = min(int(place / decays[part]), size - 1)
                    cause = part * n_types + pools[part, index]
                    pools[part, index], waiting[part] = pools[part, size - 1], size - 1
                place -= size * decays[part]
            draw = rng.random() * n_types
            kind = int(draw)
            kind = kind if draw - kind < keep[cause, kind] else other[cause, kind]
            times[count], types[count] = time, kind
            count += 1

            total = rate
            for part in range(n_decays):
                mean, size = broods[part, kind], waiting[part]
                draw, first = rng.random(), none[part, kind]
                second = first * mean
                third = second * mean / 2
                children = (draw > first) + (draw > first + second)
                draw -= first + second + third
                if mean > 30:
                    children = rng.poisson(mean)
                else:
                    while draw > 0 and third > 1e-300:
                        children += 1
                        third *= mean / children
                        draw -= third
                if size + children + 2 > pools.shape[1]:
                    return 2
                pools[part, size] = pools[part, size + 1] = kind
                for child in range(2, children):
                    pools[part, size + child] = kind
                waiting[part] = size + children
                total += waiting[part] * decays[part]
        ends[sequence] = count
    return 0


def simulate(
    baseline: Array,
    components: Array,
    decays: Array,
    end: float,
    n_sequences: int,
    random_state: Seed,
    max_events: int | None,
) -> pd.DataFrame:
    """Simulate from checked parameters, as `sktpp.datasets.make_hawkes` describes."""
    POSITIVE.check("end", end)
    COUNT.check("n_sequences", n_sequences)
    (NONE | COUNT).check("max_events", max_events)
    adjacency, immigrants = components.sum(axis=0), baseline * end * n_sequences
    expected = _expected_count(adjacency, immigrants)
    limit = max_events or int(np.clip(4 * (expected or 0), MAX_EVENTS, 2**28))
    causes = np.vstack([components.swapaxes(1, 2).reshape(-1, len(baseline)), baseline])
    model = (baseline.sum(), decays, components.sum(axis=1), *_alias_tables(causes), float(end))

    rng = make_rng(random_state)
    state, ends = rng.bit_generator.state, np.empty(n_sequences, np.int64)
    sizes = [min(int(1.1 * (expected or immigrants.sum())) + 4000, limit), 4096]
    while True:
        times, types = np.empty(sizes[0]), np.empty(sizes[0], np.int64)
        pools = np.empty((len(decays), sizes[1]), np.int32)
        short = _run(rng, *model, ends, times, types, pools)
        if not short:
            break
        if sizes[short - 1] >= (limit if short == 1 else max(limit, MAX_EVENTS)):
            radius = spectral_radius(adjacency)
            raise RuntimeError(
                f"The simulation stopped at its limit of max_events={limit:,}. The adjacency's "
                f"spectral radius is {radius:.3g}, so the process "
                f"{'explodes' if radius >= 1 else 'is stable'}. Use an earlier end, a spectral "
                "radius below 1, or a higher max_events."
            )
        # The same random numbers are run again with more room, so that room biases nothing.
        sizes[short - 1] = min(8 * sizes[short - 1], limit if short == 1 else 2**31)
        rng.bit_generator.state = state
    return _to_records(ends, times[: ends[-1]], types[: ends[-1]])


def _to_records(ends: Array, times: Array, types: Any) -> pd.DataFrame:
    counts = ends.copy()
    counts[1:] -= ends[:-1]
    if not counts.all():
        places = ends[counts == 0]
        times, types = np.insert(times, places, np.nan), np.insert(types, places, -1)
        types = pd.arrays.IntegerArray(types, types < 0)
    sequences = np.repeat(np.arange(len(ends)), np.maximum(counts, 1))
    return pd.DataFrame({"sequence": sequences, "time": times, "event": types}, copy=False)


def _expected_count(adjacency: Array, immigrants: Array) -> float | None:
    """Return the size of all the immigrants' families, or None if the process explodes."""
    try:
        families = np.linalg.solve(np.eye(len(adjacency)) - adjacency.T, np.ones(len(adjacency)))
    except np.linalg.LinAlgError:
        return None
    return float(families @ immigrants) if families.min() > 0 else None


def spectral_radius(adjacency: Array) -> float:
    """Return the largest modulus among a square matrix's eigenvalues."""
    return float(abs(np.linalg.eigvals(adjacency)).max())
