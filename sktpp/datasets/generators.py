"""Simulated logs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from sktpp._utils.parameters import COUNT, Seed, make_rng
from sktpp.hawkes.estimators import HawkesExpEstimator
from sktpp.hawkes.parameters import read_parameters, split_by_decay
from sktpp.hawkes.simulation import simulate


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


_SYNTHETIC = {
    1: ([0.15, 0.1], [[0.45, 0.2], [0.1, 0.4]], [[1.0, 0.5], [0.5, 2.0]], 9960, 58.47),
    2: (
        [0.1, 0.08, 0.06],
        [[0.4, 0.1, 0.15], [0.2, 0.3, 0.05], [0.05, 0.25, 0.3]],
        [[1.0, 0.5, 2.0], [2.0, 1.0, 0.5], [0.5, 2.0, 1.0]],
        9868,
        65.71,
    ),
}
"""Our baseline, adjacency and decays, then the paper's number of sequences and mean length."""


def make_synthetic(number: int, n_sequences: int | None = None, random_state: Seed = None) -> Bunch:
    """Simulate Synthetic 1 or 2 of the VNTPP paper: Hawkes processes of two and three types.

    The paper gives the numbers of types and sequences and their mean length, but no kernels.
    These are ours, with ``[i, j]`` the effect of type j on type i:

    ====== ================ ================================== ================================
    number baseline         adjacency                          decay
    ====== ================ ================================== ================================
    1      0.15, 0.1        0.45, 0.2; 0.1, 0.4                1, 0.5; 0.5, 2
    2      0.1, 0.08, 0.06  0.4, 0.1, 0.15; 0.2, 0.3, 0.05;    1, 0.5, 2; 2, 1, 0.5; 0.5, 2, 1
                            0.05, 0.25, 0.3
    ====== ================ ================================== ================================

    Parameters
    ----------
    number : {1, 2}
    n_sequences : int, optional
        The default is the paper's 9,960 or 9,868.
    random_state : int, generator or None, default=None
        Seed.

    Returns
    -------
    data : Bunch
        `records` as from `make_hawkes`, watched from 0 to `end`, and the true `process`, a
        fitted `HawkesExpEstimator` whose `intensity` is the truth.
    """
    if number not in _SYNTHETIC:
        raise ValueError(f"Got number={number!r}, but number must be 1 or 2.")
    baseline, adjacency, decays, n_published, mean_length = _SYNTHETIC[number]
    rates = np.linalg.solve(np.eye(len(baseline)) - adjacency, baseline)
    end = round(mean_length / rates.sum()) + 2  # A process takes about that long to warm up.
    process = HawkesExpEstimator.from_parameters(baseline, *split_by_decay(adjacency, decays))
    records = process.simulate(end, n_sequences or n_published, random_state)
    return Bunch(records=records, end=end, process=process)


def make_tickets(n_tickets: int = 600, random_state: Seed = None) -> pd.DataFrame:
    """Simulate a help desk's log, as it would be exported at the start of 1 June 2024.

    Tickets open from January on. The desk answers and the customer replies, until the ticket is
    closed; after two replies it is usually escalated first. The latest tickets are still open.

    Parameters
    ----------
    n_tickets : int, default=600
    random_state : int, generator or None, default=None
        Seed.

    Returns
    -------
    records : DataFrame
        The columns `case`, `when` and `activity`, in order of time.
    """
    COUNT.check("n_tickets", n_tickets)
    rng = make_rng(random_state)
    first, last = pd.Timestamp("2024-01-01"), pd.Timestamp("2024-06-01")
    span = (last - first) / pd.Timedelta(hours=1)
    openings = np.sort(rng.uniform(0, span, n_tickets))
    steps = [(case, *step) for case, hour in enumerate(openings, 1) for step in _ticket(hour, rng)]
    log = pd.DataFrame(steps, columns=["case", "when", "activity"])
    log["when"] = (first + pd.to_timedelta(log["when"], "h")).dt.floor("s")
    return log[log["when"] <= last].sort_values("when", kind="stable", ignore_index=True)


def _ticket(hour: float, rng: np.random.Generator) -> Iterator[tuple[float, str]]:
    """Yield one ticket's hours and activities. The chances and the median gaps are made up."""
    activity = "Opened"
    n_replies = 0
    while activity != "Closed":
        yield hour, activity
        if activity == "Answered":
            activity, median_gap = ("Replied", 8) if rng.random() < 0.65 else ("Closed", 48)
        elif activity == "Escalated":
            activity, median_gap = "Closed", 90
        elif n_replies >= 2 and rng.random() < 0.85:
            activity, median_gap = "Escalated", 20
        else:
            activity, median_gap = "Answered", 2
        n_replies += activity == "Replied"
        hour += median_gap * rng.lognormal(0, 0.6)
    yield hour, activity
