"""How alike paths of event types are: one less their edit distance over the longer one's length.

An edit inserts, deletes or replaces a type, or swaps two neighbours, and no part is edited twice.
Paths are runs of one array of codes, between `offsets`.
"""

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.compilation import compiled


@compiled
def _similarity(one: IntArray, other: IntArray) -> float:
    longest = max(len(one), len(other))
    # The distances from the last three beginnings of `one` to each beginning of `other`.
    table = np.empty((3, len(other) + 1), np.int64)
    for j in range(len(other) + 1):
        table[0, j] = j
    for i in range(1, len(one) + 1):
        now, before, earlier = i % 3, (i - 1) % 3, (i - 2) % 3
        table[now, 0] = i
        for j in range(1, len(other) + 1):
            best = table[before, j - 1] + (one[i - 1] != other[j - 1])
            best = min(best, table[before, j] + 1, table[now, j - 1] + 1)
            if i > 1 and j > 1 and one[i - 1] == other[j - 2] and one[i - 2] == other[j - 1]:
                best = min(best, table[earlier, j - 2] + 1)
            table[now, j] = best
    return 1 - table[len(one) % 3, len(other)] / max(longest, 1)


@compiled
def similarities(
    codes: IntArray, offsets: IntArray, ones: IntArray, others: IntArray
) -> FloatArray:
    """Return the similarity of each of the paths `ones` to its counterpart in `others`."""
    result = np.empty(len(ones))
    for pair in range(len(ones)):
        one, other = ones[pair], others[pair]
        result[pair] = _similarity(
            codes[offsets[one] : offsets[one + 1]], codes[offsets[other] : offsets[other + 1]]
        )
    return result
