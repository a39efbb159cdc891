"""Simulated logs whose true process is known."""

from __future__ import annotations

import pandas as pd
from numpy.typing import ArrayLike

from sktpp.hawkes.simulation import read_parameters, simulate
from sktpp.parameters import Seed


def make_hawkes(
    baseline: ArrayLike,
    adjacency: ArrayLike,
    decay: ArrayLike,
    end: float,
    n_sequences: int = 1,
    random_state: Seed = None,
    *,
    max_events: int | None = None,
) -> pd.DataFrame:
    """Simulate a Hawkes process with exponential kernels, exactly, from time 0 to `end`.

    Parameters
    ----------
    baseline, adjacency, decay
        As in `HawkesExpEstimator.from_parameters`.
    end : float
        When each sequence stops.
    n_sequences : int, default=1
        Number of independent sequences.
    random_state : int, generator or None, default=None
        Seed.
    max_events : int, optional
        Raise a RuntimeError rather than pass this many events. The default is 10,000,000, or
        four times the number expected of a stable process if that is more, up to 2**28.

    Returns
    -------
    records : DataFrame
        The columns `sequence`, `time` and `event`, in that order of sorting. A sequence without
        events has one record with no time or type, so that ``make_xy(..., start=0, end=end)``
        counts its silence.
    """
    parameters = read_parameters(baseline, adjacency, decay)
    return simulate(*parameters, end, n_sequences, random_state, max_events)
