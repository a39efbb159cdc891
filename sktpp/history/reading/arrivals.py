"""Telling whether the sequences of a log can all have existed since one `start`."""

from typing import Any

import numpy as np
import pandas as pd

from sktpp._utils.arrays import Array
from sktpp._utils.messages import preview

_FEWEST = 4
"""Fewer sequences than this show no pattern."""


def check_existence(
    codes: Array, waits: Array, types: Array, future: pd.Index, start: Any, end_name: str
) -> None:
    """Refuse to count the `future` sequences as silent if they plainly did not exist yet.

    Each record has its sequence's code, its wait since `start`, and its type's code.
    """
    sign = _find_sign_of_arrivals(codes, waits, types)
    if sign:
        raise ValueError(
            f"Got start={start!r}, which says that every sequence existed by then. But {sign}, "
            f"and the sequences {preview(future)} have records only after {end_name}. Pass since "
            "instead, so that each begins at its first record; or, if all did exist, give start "
            "as a column."
        )


def _find_sign_of_arrivals(codes: Array, waits: Array, types: Array) -> str | None:
    """Say what shows that sequences begin with their first record, if anything does."""
    records = pd.DataFrame({"code": codes, "wait": waits, "type": types})
    records = records.sort_values("wait", kind="stable")
    is_later = records["code"].duplicated()
    first, later = records[~is_later], records[is_later]
    if len(first) < _FEWEST:
        return None
    if len(later) and not first["type"].isin(later["type"]).any():
        return "each opens with a type that never occurs later"
    # Among sequences that all exist, first events thin out, and the waits for them spread at least
    # as an exponential's do: by their mean, give or take 1 / sqrt(n). Steady arrivals give 0.58.
    silences = first["wait"][first["wait"] > 0]
    least_spread = min(1 - 2 / np.sqrt(max(len(silences), 1)), 0.7)
    if silences.std() < least_spread * silences.mean():
        return "new ones keep appearing throughout the log"
    return None
