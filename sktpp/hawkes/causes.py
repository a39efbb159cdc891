"""Attributing each event to the baseline, or to the earlier event that likeliest caused it."""

from typing import cast

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.ragged import search_runs
from sktpp._utils.scaling import divide
from sktpp.base import FittedProcess, Rows, Table
from sktpp.hawkes.kernel import HawkesHazard, Kernel, Sources


def find_causes(
    process: FittedProcess,
    table: Table,
    classes: IntArray,
    kernel: Kernel,
    sources: Sources,
    components: FloatArray,
) -> pd.DataFrame:
    """Return the columns that `BaseHawkes.causes` describes."""
    events = np.flatnonzero(classes >= 0)
    explained = table[events]
    parents = np.full(len(table), -1)
    parents[events], excitations = _likeliest_parents(
        explained.rows, classes[events], kernel, sources, components
    )
    background, chance = np.full((2, len(table)), np.nan)
    gaps = explained.rows.gaps
    for positions, own in process.hazards(explained, 1):
        hazard = cast(HawkesHazard, own.hazard)
        rows = events[positions]
        cells = np.arange(len(rows)), classes[rows]
        # Lags run between timestamps, so the rate is read there too. `intensity` adds the room.
        rates = hazard.rates(gaps[positions, None])[:, 0][cells]
        background[rows] = np.where(rates > 0, divide(hazard.baseline[cells], rates), 1)
        chance[rows] = divide(excitations[positions], rates)
    return pd.DataFrame(
        {
            "event": table.rows.store.label_of(table.rows.outcome),
            "background": background,
            "parent": table.rows.store.label_of(parents),
            "parent_probability": chance,
        }
    )


def _likeliest_parents(
    rows: Rows, classes: IntArray, kernel: Kernel, sources: Sources, components: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Return the record that adds most to the rate of each row's event, or -1, and how much."""
    latest = search_runs(sources.times, rows.first, rows.stop, rows.until) - 1
    components = np.pad(components, ((0, 0), (0, 0), (0, 1)))  # An unknown type adds nothing.
    parents = np.full(len(rows), -1)
    best = np.zeros(len(rows))
    for which, records in kernel.candidates(rows, sources, latest):
        lags = rows.store.clock.between(sources.times[records], rows.until[which])
        pairs = components[:, classes[which], sources.codes[sources.types[records]]]
        excitations = (kernel.densities(lags) * pairs.T).sum(axis=1)
        excitations *= sources.strengths[records] if len(sources.strengths) else 1
        wins = excitations > best[which]
        best[which[wins]] = excitations[wins]
        parents[which[wins]] = records[wins]
    return parents, best
