"""Exact simulation of Hawkes processes with exponential kernels."""

from typing import Any

import numpy as np
import pandas as pd
from numba import uint64

from sktpp._utils.arrays import Array, FloatArray, IntArray
from sktpp._utils.compilation import compiled
from sktpp._utils.parameters import COUNT, NONE, POSITIVE, Seed, make_rng
from sktpp.hawkes.parameters import spectral_radius

MAX_EVENTS = 10_000_000
"""The default limit, unless a stable process is expected to need more."""

_WORD = 2**32
"""Each choice is made with this many equally likely values."""
_DONE, _NEEDS_DRAWS, _NEEDS_POOLS, _AT_LIMIT = range(4)
_MOST_EVER = 2**28
"""A ceiling on the default limit and on one event's children, since each takes memory."""
_COLUMNS = pd.Index(["sequence", "time", "event"])


@compiled
def _build_aliases(weights: FloatArray) -> tuple[IntArray, IntArray]:
    """Prepare Walker's alias method, in which one uniform number picks a column of a row.

    Returns the chance of keeping each column, in `_WORD`ths, and the column to take otherwise.
    """
    n_rows, size = weights.shape
    keep = np.ones((n_rows, size))
    alias = np.zeros((n_rows, size), np.int64)
    small, large = np.empty(size, np.int64), np.empty(size, np.int64)
    for row in range(n_rows):
        total = 1e-300
        n_small, n_large = 0, 0
        for column in range(size):
            total += weights[row, column]
        for column in range(size):
            keep[row, column] = weights[row, column] * size / total
            alias[row, column] = column
            small[n_small] = large[n_large] = column
            n_small += keep[row, column] < 1
            n_large += keep[row, column] >= 1
        while n_small and n_large:
            under, over = small[n_small - 1], large[n_large - 1]
            alias[row, under] = over
            keep[row, over] -= 1 - keep[row, under]
            if keep[row, over] < 1:
                small[n_small - 1] = over
                n_large -= 1
            else:
                n_small -= 1
    return (keep * _WORD + 0.5).astype(np.int64).ravel(), alias.ravel()


@compiled
def _many_children(mean: float, draw: float) -> int:
    """Invert the Poisson distribution from 2 up; `draw` is what is left of a uniform number."""
    children = 2
    if mean < 500:  # Otherwise the first chances underflow, and logarithms are needed.
        chance = np.exp(-mean) * mean * mean / 2
        while draw > 0 and (children < mean or chance > 1e-13):  # Far below 1 / _WORD.
            children += 1
            chance *= mean / children
            draw -= chance
        return children
    log_mean = np.log(mean)
    log_chance = 2 * log_mean - mean - np.log(2)
    while draw > 0 and (children < mean or log_chance > -30) and children < _MOST_EVER:
        children += 1
        log_chance += log_mean - np.log(children)
        draw -= np.exp(log_chance)
    return children


@compiled
def _run(
    rate: float,
    decays: tuple[float, ...],
    mean_children: FloatArray,
    type_weights: FloatArray,
    end: float,
    limit: int,
    ends: IntArray,
    times: FloatArray,
    types: IntArray,
    bits: IntArray,
    pools: IntArray,
) -> int:
    """Simulate until the `ends` of all sequences are known or something runs out, and say which.

    An event draws its number of children at once. An exponential delay has no memory, so pending
    children need no times: they wait in a pool per decay, and each occurs at that decay's rate.
    An event then costs a few random numbers, whatever the number of types. `times` comes filled
    with exponential draws and `types` with random bits; both are overwritten as they are used.
    `type_weights` has a row for each decay and parent's type, and a last one for the baseline.
    """
    n_decays = len(decays)
    n_types = mean_children.shape[1]
    keep, alias = _build_aliases(type_weights)
    below = np.empty((3, n_decays * n_types), np.int64)  # Chances of up to 0, 1 and 2 children.
    for cause, mean in enumerate(mean_children.ravel()):
        for most, terms in enumerate((1.0, 1 + mean, 1 + mean + mean * mean / 2)):
            below[most, cause] = np.exp(-mean) * terms * _WORD + 0.5
    waiting = np.zeros(n_decays, np.int64)
    count = 0
    used = 0
    for sequence in range(len(ends)):
        time = 0.0
        total = rate
        for part in range(n_decays):
            waiting[part] = 0
        while True:
            if used == len(times):
                return _NEEDS_DRAWS
            time += times[uint64(used)] / total  # numba indexes faster with unsigned numbers.
            word = types[uint64(used)]
            used += 1
            if not time <= end:
                break
            if count == limit:
                return _AT_LIMIT
            # The word's low half picks a pending child or the baseline, and its high half the type.
            # A pool holds where its members' rows of `keep` start; slot 0 is a dummy. Branches
            # would be mispredicted, so ``a ^ ((a ^ b) & -flag)`` stands for ``b if flag else a``.
            share = (word & _WORD - 1) / _WORD
            passed = rate
            row = n_decays * n_types * n_types
            for part in range(n_decays):
                size = waiting[part]
                inverse = 1 / decays[part]
                slot = int(share * inverse * total + (1 - passed * inverse))
                is_hit = uint64(slot - 1) < uint64(size)
                slot &= -is_hit
                row ^= (row ^ pools[part, uint64(slot)]) & -is_hit
                pools[part, uint64(slot)] = pools[part, uint64(size)]
                waiting[part] = size - is_hit
                passed += size * decays[part]
            scaled = (word >> 32 & _WORD - 1) * n_types
            column = scaled >> 32
            is_moved = scaled & _WORD - 1 >= keep[uint64(row + column)]
            code = column ^ ((column ^ alias[uint64(row + column)]) & -is_moved)
            times[uint64(count)], types[uint64(count)] = time, code
            count += 1

            total = rate
            for part in range(n_decays):
                size = waiting[part]
                draw = bits[uint64(used - 1), part]
                cause = part * n_types + code
                children = (draw >= below[0, uint64(cause)]) + (draw >= below[1, uint64(cause)])
                if size + 4 > pools.shape[1]:  # Two children are written even if there are fewer.
                    return _NEEDS_POOLS
                pools[part, uint64(size + 1)] = pools[part, uint64(size + 2)] = cause * n_types
                if draw >= below[2, uint64(cause)]:
                    rest = (draw - below[2, cause] + 0.5) / _WORD
                    children = _many_children(mean_children[part, code], rest)
                    if size + children + 1 > pools.shape[1]:
                        return _NEEDS_POOLS
                    for child in range(3, children + 1):
                        pools[part, size + child] = cause * n_types
                waiting[part] = size + children
                total += (size + children) * decays[part]
        ends[sequence] = count
    return _DONE


def _draw(seed: int, sizes: list[int], n_decays: int) -> tuple[Array, ...]:
    """Return the `times`, `types` and `bits` for `_run`. Further sizes only add to their ends."""
    rng = np.random.Generator(np.random.SFC64(seed))
    words = rng.bit_generator.random_raw
    blocks = []
    for size in sizes:
        bits = words((size * n_decays + 1) // 2).view(np.uint32)[: size * n_decays]
        times = rng.standard_exponential(size)
        blocks.append((times, words(size).view(np.int64), bits.reshape(size, -1)))
    return blocks[0] if len(blocks) == 1 else tuple(map(np.concatenate, zip(*blocks, strict=True)))


def simulate(
    baseline: FloatArray,
    components: FloatArray,
    decays: FloatArray,
    end: float,
    n_sequences: int,
    random_state: Seed,
    max_events: int | None,
) -> pd.DataFrame:
    """Simulate from checked parameters, as `sktpp.datasets.make_hawkes` describes."""
    POSITIVE.check("end", end)
    COUNT.check("n_sequences", n_sequences)
    (NONE | COUNT).check("max_events", max_events)
    adjacency = components.sum(axis=0)
    background = baseline * end * n_sequences
    expected = _expected_count(adjacency, background)
    limit = max_events or int(min(max(4 * (expected or 0), MAX_EVENTS), _MOST_EVER))
    type_weights = np.concatenate([*components.swapaxes(1, 2), baseline[None]])
    model = baseline.sum(), tuple(decays.tolist()), components.sum(axis=1), type_weights

    # The sizes are generous guesses. A run that needs more is repeated on the same random numbers,
    # so that they bias nothing. They do decide which events a seed gives.
    guess = min(expected or background.sum(), max(limit, MAX_EVENTS))
    sizes = [int(guess + 12 * guess**0.5) + n_sequences + 50]
    pool_size = 4096
    seed = int(make_rng(random_state).integers(2**63))
    ends = np.empty(n_sequences, np.int64)
    is_feasible = background.sum() < 2 * limit + 1000  # Or the baseline alone passes the limit.
    while is_feasible:
        times, types, bits = _draw(seed, sizes, len(decays))
        pools = np.zeros((len(decays), pool_size), np.int32)
        status = _run(*model, float(end), limit, ends, times, types, bits, pools)
        if status == _DONE:
            return _to_records(ends, times[: ends[-1]], types[: ends[-1]])
        if status == _NEEDS_DRAWS:
            sizes.append(2 * sum(sizes))
        elif status == _NEEDS_POOLS and pool_size < max(limit, MAX_EVENTS):
            pool_size *= 8
        else:
            break
    radius = spectral_radius(adjacency)
    raise RuntimeError(
        f"The simulation stopped at its limit of max_events={limit:,}. The adjacency's spectral "
        f"radius is {radius:.3g}, so the process {'explodes' if radius >= 1 else 'is stable'}. "
        "Use an earlier end, a spectral radius below 1, or a higher max_events."
    )


def _to_records(ends: IntArray, times: FloatArray, types: Any) -> pd.DataFrame:
    counts = ends.copy()
    counts[1:] -= ends[:-1]
    if not counts.all():  # An empty sequence gets one record without a time.
        positions = ends[counts == 0]
        times, types = np.insert(times, positions, np.nan), np.insert(types, positions, -1)
        types = pd.arrays.IntegerArray(types, types < 0)
    sequences = np.zeros(len(times), np.int64)
    if len(ends) > 1:
        sequences = np.repeat(np.arange(len(ends)), np.maximum(counts, 1))
    records = pd.DataFrame(dict(enumerate([sequences, times, types])), copy=False)
    records.columns = _COLUMNS.copy()  # Naming the columns afresh costs as much as 2,000 events.
    return records


def _expected_count(adjacency: FloatArray, background: FloatArray) -> float | None:
    """Return the mean count of background events and their descendants, or None if infinite."""
    try:
        clusters = np.linalg.solve(np.eye(len(adjacency)) - adjacency.T, np.ones(len(adjacency)))
    except np.linalg.LinAlgError:
        return None
    return float(clusters @ background) if clusters.min() > 0 else None
