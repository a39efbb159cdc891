"""Telling whether the sequences of a log can all have existed since one `start`."""

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.messages import preview
from sktpp.history.reading.bounds import Timing

_FEWEST = 4
"""Fewer sequences than this show no pattern."""


def check_existence(
    codes: IntArray, waits: FloatArray, types: IntArray, future: pd.Index, timing: Timing
) -> None:
    """Refuse to count the `future` sequences as silent if they plainly did not exist yet.

    Each record has its sequence's code, its wait since `start`, and its type's code.
    """
    records = pd.DataFrame({"code": codes, "wait": waits, "type": types})
    records = records.sort_values("wait", kind="stable")
    is_later = records["code"].duplicated()
    first, later = records[~is_later], records[is_later]
    if len(first) < _FEWEST:
        return
    # Among sequences that all exist, first events thin out, and the waits for them spread at least
    # as an exponential's do: by their mean, give or take 1 / sqrt(n). Steady arrivals give 0.58.
    silences = first["wait"][first["wait"] > 0]
    least_spread = min(1 - 2 / np.sqrt(max(len(silences), 1)), 0.7)  # By hand, between the two.
    if len(later) and not first["type"].isin(later["type"]).any():
        sign = "each opens with a type that never occurs later"
    elif silences.std() < least_spread * silences.mean():
        sign = "new ones keep appearing throughout the log"
    else:
        return
    raise ValueError(
        f"Got start={timing.start!r}, which says that every sequence existed by then. But {sign}, "
        f"and the sequences {preview(future)} have records only after {timing.end_name}. Pass "
        "since instead, so that each begins at its first record; or, if all did exist, give start "
        "as a column."
    )
