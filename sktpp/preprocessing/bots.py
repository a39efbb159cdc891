"""Event sequences that are far busier than the rest."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest

from sktpp._utils.arrays import Array
from sktpp.base import Rows
from sktpp.history.targets import distinct_waits


def find_bots(rows: Rows, grow: Callable[[Array], IsolationForest], is_auto: bool) -> pd.Index:
    """Return the ids of the sequences whose rate and number of events stand apart.

    `grow` fits a forest. Unless `is_auto`, that alone decides.
    """
    rows, _ = distinct_waits(rows)  # A count table's rows hold many events each, and may overlap.
    codes, ids = pd.factorize(rows.store.ids)
    present, codes = np.unique(codes[rows.sequence], return_inverse=True)
    counts = np.bincount(codes, rows.outcome >= 0)
    watched = np.bincount(codes, rows.waits)
    if len(present) < 10 or not counts.any() or not watched.any():
        return ids[:0]
    # One typical event is added to each, so that a few quick events are no high rate.
    typical = np.median((watched / np.maximum(counts, 1))[watched > 0])
    rates = (counts + 1) / (watched / typical + 1)
    points = np.log(np.column_stack([rates, counts + 1]))
    if not is_auto:
        return ids[present[grow(points).predict(points) < 0]]
    # Busy sequences in a long tail belong to the process. Those beyond a gap in it do not.
    ranked = np.sort(rates)[int(0.8 * len(rates)) - 1 :]
    gaps = np.flatnonzero((ranked[1:] > 2.5 * ranked[:-1]) & (ranked[1:] > 5 * ranked[0]))
    if not len(gaps):
        return ids[:0]
    suspects = np.flatnonzero((rates > ranked[gaps[0]]) & (counts >= 20))
    isolated = grow(points).predict(points[suspects]) < 0 if len(suspects) else suspects
    return ids[present[suspects[isolated]]]
