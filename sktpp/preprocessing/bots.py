"""Event sequences that are far busier than the rest. The limits here were chosen by hand."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest

from sktpp._utils.arrays import FloatArray
from sktpp._utils.scaling import median_gap
from sktpp.base import Rows
from sktpp.history.targets import distinct_waits


def find_bots(rows: Rows, grow: Callable[[FloatArray], IsolationForest], is_auto: bool) -> pd.Index:
    """Return the ids of the event sequences whose rate and number of events stand apart.

    `grow` fits a forest. Unless `is_auto`, that alone decides.
    """
    if rows.store.is_series:
        return rows.store.ids[:0]
    rows, _ = distinct_waits(rows)  # A count table's rows hold many events each, and may overlap.
    codes, ids = pd.factorize(rows.store.ids)
    present, codes = np.unique(codes[rows.sequence], return_inverse=True)
    counts = np.bincount(codes, rows.outcome >= 0)
    watched = np.bincount(codes, rows.waits)
    if len(present) < 10 or not counts.any() or not watched.any():  # Too little to compare.
        return ids[:0]
    # Each gets one more event and one more median gap, so that a few quick ones are no high rate.
    rates = (counts + 1) / (watched / median_gap(watched / np.maximum(counts, 1)) + 1)
    points = np.log(np.column_stack([rates, counts + 1]))
    if not is_auto:
        return ids[present[grow(points).predict(points) < 0]]
    # A long tail belongs to the process. Bots lie past a jump in the busiest fifth of the rates,
    # far above where that fifth begins, and have too many events for their rate to be chance.
    ranked = np.sort(rates)[int(0.8 * len(rates)) - 1 :]
    is_jump = (ranked[1:] > 2.5 * ranked[:-1]) & (ranked[1:] > 5 * ranked[0])
    is_bot = (rates > ranked[:-1][is_jump].min(initial=np.inf)) & (counts >= 20)
    if is_bot.any():
        is_bot[is_bot] = grow(points).predict(points[is_bot]) < 0
    return ids[present[is_bot]]
