"""Exact simulation of Hawkes processes with exponential kernels."""

from typing import Any

import numpy as np
import pandas as pd
from numba import uint64

from sktpp._utils.arrays import Array
from sktpp._utils.compilation import compiled
from sktpp._utils.parameters import COUNT, NONE, POSITIVE, Seed, make_rng
from sktpp.hawkes.parameters import spectral_radius

MAX_EVENTS = 10_000_000
"""The default limit, unless a stable process is expected to need more."""

_WORD = 2**32
"""Each choice is made with this many equally likely values."""
_DRAWS, _POOLS, _LIMIT = 1, 2, 3
_COLUMNS = pd.Index(["sequence", "time", "event"])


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
    return (keep * _WORD + 0.5).astype(np.int64).ravel(), other.ravel()


@compiled
def _many_children(mean: float, draw: float) -> int:
    """Invert the Poisson distribution from 2 up; `draw` is what is left of a uniform number."""
    children = 2
    if mean < 500:  # Otherwise the first chances underflow, and logarithms are needed.
        chance = np.exp(-mean) * mean * mean / 2
        while draw > 0 and (children < mean or chance > 1e-13):
            children += 1
            chance *= mean / children
            draw -= chance
        return children
    log_mean = np.log(mean)
    log_chance = 2 * log_mean - mean - np.log(2)
    while draw > 0 and (children < mean or log_chance > -30) and children < 2**28:
        children += 1
        log_chance += log_mean - np.log(children)
        draw -= np.exp(log_chance)
    return children


@compiled
def _run(
    rate: float,
    decays: tuple[float, ...],
    broods: Array,
    causes: Array,
    end: float,
    limit: int,
    ends: Array,
    times: Array,
    types: Array,
    bits: Array,
    pools: Array,
) -> int:
    """Simulate until all `ends` are known, and return 0; or else what ran out.

    An event draws its number of children at once. An exponential delay has no memory, so the
    unborn need no times: they wait in a pool per decay, and each is born at that decay's rate.
    An event then costs a few random numbers, whatever the number of types. `times` comes filled
    with exponential draws and `types` with random bits; both are overwritten as they are used.
    """
    (n_decays, n_types), (keep, other) = (len(decays), broods.shape[1]), _alias_tables(causes)
    below = np.empty((3, n_decays * n_types), np.int64)  # Chances of up to 0, 1 and 2 children.
    for cause, mean in enumerate(broods.ravel()):
        for most, terms in enumerate((1.0, 1 + mean, 1 + mean + mean * mean / 2)):
            below[most, cause] = np.exp(-mean) * terms * _WORD + 0.5
    waiting, count, used = np.zeros(n_decays, np.int64), 0, 0
    for sequence in range(len(ends)):
        time, total = 0.0, rate
        for part in range(n_decays):
            waiting[part] = 0
        while True:
            if used == len(times):
                return _DRAWS
            time += times[uint64(used)] / total
            word, used = types[uint64(used)], used + 1
            if not time <= end:
                break
            if count == limit:
                return _LIMIT
            # Each event waits for the last, so what follows is kept short and free of branches.
            # A pool holds where its members' rows of the alias tables start; slot 0 is a dummy.
            share, passed, row = (word & _WORD - 1) / _WORD, rate, n_decays * n_types * n_types
            for part in range(n_decays):
                size, inverse = waiting[part], 1 / decays[part]
                slot = int(share * inverse * total + (1 - passed * inverse))
                is_hit = uint64(slot - 1) < uint64(size)
                slot &= -is_hit
                row ^= (row ^ pools[part, uint64(slot)]) & -is_hit
                pools[part, uint64(slot)], waiting[part] = pools[part, uint64(size)], size - is_hit
                passed += size * decays[part]
            scaled = (word >> 32 & _WORD - 1) * n_types
            column = scaled >> 32
            is_moved = scaled & _WORD - 1 >= keep[uint64(row + column)]
            born = column ^ ((column ^ other[uint64(row + column)]) & -is_moved)
            times[uint64(count)], types[uint64(count)] = time, born
            count += 1

            total = rate
            for part in range(n_decays):
                size, draw, cause = (
                    waiting[part],
                    bits[uint64(used - 1), part],
                    part * n_types + born,
                )
                children = (draw >= below[0, uint64(cause)]) + (draw >= below[1, uint64(cause)])
                if size + 4 > pools.shape[1]:
                    return _POOLS
                pools[part, uint64(size + 1)] = pools[part, uint64(size + 2)] = cause * n_types
                if draw >= below[2, uint64(cause)]:
                    rest = (draw - below[2, cause] + 0.5) / _WORD
                    children = _many_children(broods[part, born], rest)
                    if size + children + 1 > pools.shape[1]:
                        return _POOLS
                    for child in range(3, children + 1):
                        pools[part, size + child] = cause * n_types
                waiting[part] = size + children
                total += (size + children) * decays[part]
        ends[sequence] = count
    return 0


def _draw(rng: np.random.Generator, size: int, n_decays: int) -> tuple[Array, Array, Array]:
    words = rng.bit_generator.random_raw
    bits = words(-(-size * n_decays // 2)).view(np.uint32)[: size * n_decays]
    return rng.standard_exponential(size), words(size).view(np.int64), bits.reshape(size, -1)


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
    limit = max_events or int(min(max(4 * (expected or 0), MAX_EVENTS), 2**28))
    causes = np.concatenate([*components.swapaxes(1, 2), baseline[None]])
    model = (
        baseline.sum(),
        tuple(decays.tolist()),
        components.sum(axis=1),
        causes,
        float(end),
        limit,
    )

    guess = min(expected or immigrants.sum(), max(limit, MAX_EVENTS))
    sizes, room = [int(guess + 12 * guess**0.5) + n_sequences + 50], 4096
    seed, ends = make_rng(random_state).integers(2**63), np.empty(n_sequences, np.int64)
    while immigrants.sum() < 2 * limit + 1000:
        # A run that lacks room is repeated on the same random numbers, so room biases nothing.
        rng = np.random.Generator(np.random.SFC64(seed))
        blocks = [_draw(rng, size, len(decays)) for size in sizes]
        draws = (
            blocks[0] if len(blocks) == 1 else tuple(map(np.concatenate, zip(*blocks, strict=True)))
        )
        short = _run(*model, ends, *draws, np.zeros((len(decays), room), np.int32))
        if not short:
            return _to_records(ends, draws[0][: ends[-1]], draws[1][: ends[-1]])
        if short == _DRAWS:
            sizes.append(2 * sum(sizes))
        elif short == _POOLS and room < max(limit, MAX_EVENTS):
            room *= 8
        else:
            break
    radius = spectral_radius(adjacency)
    raise RuntimeError(
        f"The simulation stopped at its limit of max_events={limit:,}. The adjacency's spectral "
        f"radius is {radius:.3g}, so the process {'explodes' if radius >= 1 else 'is stable'}. "
        "Use an earlier end, a spectral radius below 1, or a higher max_events."
    )


def _to_records(ends: Array, times: Array, types: Any) -> pd.DataFrame:
    counts = ends.copy()
    counts[1:] -= ends[:-1]
    if not counts.all():
        places = ends[counts == 0]
        times, types = np.insert(times, places, np.nan), np.insert(types, places, -1)
        types = pd.arrays.IntegerArray(types, types < 0)
    sequences = np.zeros(len(times), np.int64)
    if len(ends) > 1:
        sequences = np.repeat(np.arange(len(ends)), np.maximum(counts, 1))
    records = pd.DataFrame(dict(enumerate([sequences, times, types])), copy=False)
    records.columns = _COLUMNS.copy()  # Naming the columns afresh costs as much as 2,000 events.
    return records


def _expected_count(adjacency: Array, immigrants: Array) -> float | None:
    """Return the size of all the immigrants' families, or None if the process explodes."""
    try:
        families = np.linalg.solve(np.eye(len(adjacency)) - adjacency.T, np.ones(len(adjacency)))
    except np.linalg.LinAlgError:
        return None
    return float(families @ immigrants) if families.min() > 0 else None
