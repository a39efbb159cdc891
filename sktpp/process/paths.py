"""The types that remain of each sequence: predicting them, and scoring that."""

from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray, IntArray, sum_by
from sktpp._utils.ragged import run_offsets, run_ranges
from sktpp.process.similarity import similarities
from sktpp.process.simulation import Continuations, Stream


def central_paths(stream: Stream, n_rows: int, n_samples: int) -> list[IntArray]:
    """Return the types of each row's finishing path that is most like its others; none if none."""
    result: list[IntArray] = [np.zeros(0, np.int64)] * n_rows
    for rows, found in stream:
        codes, starts, lengths, owners, weights = _distinct_paths(found, n_samples)
        # Each pair of a row's paths is compared once.
        places = np.arange(len(owners))
        n_later = owners.searchsorted(owners, "right") - places - 1
        ones, others = np.repeat(places, n_later), run_ranges(places + 1, n_later)
        codes = codes[run_ranges(starts, lengths)]
        offsets = run_offsets(lengths)
        alike = similarities(codes, offsets, ones, others)
        scores = weights + sum_by(ones, alike * weights[others], len(places))
        scores += sum_by(others, alike * weights[ones], len(places))
        order = np.lexsort((-scores, owners))
        for best in order[np.diff(owners, prepend=-1) > 0]:
            result[rows[owners[best]]] = codes[offsets[best] : offsets[best + 1]]
    return result


def _distinct_paths(
    found: Continuations, n_samples: int
) -> tuple[IntArray, IntArray, IntArray, IntArray, FloatArray]:
    """Return all types by path; and each distinct finished path's start, length, row and weight."""
    order = np.argsort(found.paths, kind="stable")
    paths, codes = found.paths[order], found.events.types[order].astype(np.int64)
    lasts = np.flatnonzero(found.finishes[order])
    starts = paths.searchsorted(paths[lasts])
    steps = np.arange(len(paths)) - paths.searchsorted(paths)
    hashes = np.append(np.uint64(0), pd.util.hash_array((steps << 16) + codes).cumsum())
    owners = paths[lasts] // n_samples
    keys = hashes[lasts + 1] - hashes[starts] + pd.util.hash_array(~owners)
    groups = pd.factorize(keys)[0]
    kept = np.unique(groups, return_index=True)[1]
    weights = sum_by(groups, found.weights[order][lasts])
    return codes, starts[kept], (lasts + 1 - starts)[kept], owners[kept], weights


def compare_paths(
    ones: Sequence[Collection[object]], others: Sequence[Collection[object]]
) -> FloatArray:
    """Return the similarity of each path of labels to its counterpart."""
    paths = [*ones, *others]
    codes = pd.factorize(np.fromiter(chain.from_iterable(paths), object))[0].astype(np.int64)
    offsets = run_offsets(np.array([len(path) for path in paths], np.int64))
    pairs = np.arange(len(ones))
    return similarities(codes, offsets, pairs, pairs + len(ones))
