"""Each attribute's latest distinct values in a sequence, which is how an unseen one can recur."""

import numpy as np

from sktpp._utils.arrays import BoolArray, IntArray
from sktpp._utils.compilation import compiled


@compiled
def move_to_front(
    codes: IntArray, continues: BoolArray, recent: IntArray, uses: IntArray
) -> IntArray:
    """Put each record's values first among the `recent`, and count their `uses`, in place.

    Both have the shape ``(records, attributes, slots)``. A record that `continues` the one before
    it starts from that one's. Returns each value's former slot: the number of slots if it had
    none, and one more if it is missing.
    """
    n_slots = recent.shape[2]
    ranks = np.empty(codes.shape, np.int8)
    for record in range(len(codes)):
        for column in range(codes.shape[1]):
            own, counts = recent[record, column], uses[record, column]
            if continues[record]:
                for slot in range(n_slots):
                    own[slot] = recent[record - 1, column, slot]
                    counts[slot] = uses[record - 1, column, slot]
            code = codes[record, column]
            if code < 0:
                ranks[record, column] = n_slots + 1
                continue
            rank = 0
            while rank < n_slots and own[rank] != code:
                rank += 1
            count = counts[rank] if rank < n_slots else 0
            for slot in range(min(rank, n_slots - 1), 0, -1):
                own[slot] = own[slot - 1]
                counts[slot] = counts[slot - 1]
            own[0] = code
            counts[0] = count + 1
            ranks[record, column] = rank
    return ranks
