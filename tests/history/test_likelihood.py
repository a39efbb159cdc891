"""Random tables against likelihoods worked out by brute force."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import poisson

from sktpp import HawkesExpEstimator, PoissonEstimator, make_xy
from tests.support import hawkes_log_likelihood

COLUMNS = {"sequence": "case", "time": "when", "event": "what"}
RECORDS = st.lists(
    st.tuples(st.integers(0, 2), st.integers(0, 40).map(lambda n: n / 4), st.integers(0, 1)),
    min_size=1,
    max_size=25,
)
CUTOFFS = st.sets(st.sampled_from([1, 3, 3.6, 9, 20])).map(sorted)


@given(
    RECORDS,
    st.sampled_from([0, 2.5]),
    st.sampled_from([7, 11.5]),
    CUTOFFS,
    st.lists(st.floats(0.01, 2), min_size=6, max_size=6),
    st.floats(-3, 3).map(lambda power: 10**power),
)
def test_hawkes_rows_sum_to_the_textbook_likelihood(records, start, end, cutoffs, numbers, decay):
    log = pd.DataFrame(records, columns=["case", "when", "what"])
    parameters = np.array(numbers[:2]), np.reshape(numbers[2:], (2, 2)), decay
    X, _ = make_xy(log, **COLUMNS, start=start, end=end, cutoffs=cutoffs)
    scores = pd.Series(HawkesExpEstimator.from_parameters(*parameters).score_samples(X))
    for case, found in scores.groupby(X["sequence"]).sum().items():
        own = log[(log["case"] == case) & (log["when"] <= end)]
        expected = hawkes_log_likelihood(own["when"], own["what"], start, end, *parameters)
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-9)
    assert set(X["sequence"]) == set(log["case"])


@given(RECORDS, CUTOFFS)
def test_a_poisson_fit_reaches_the_closed_form_maximum(records, cutoffs):
    log = pd.DataFrame(records, columns=["case", "when", "what"])
    X, y = make_xy(log, **COLUMNS, start=0, end=10, cutoffs=cutoffs, resolution=0)
    counts, watched = log["what"].value_counts(), 10 * log["case"].nunique()
    expected = (counts * np.log(counts / watched) - counts).sum()
    assert PoissonEstimator().fit(X, y).score_samples(X).sum() == pytest.approx(expected)


@given(RECORDS, CUTOFFS, st.sampled_from([0.25, 1, 5]))
def test_a_poisson_process_scores_the_counts_of_its_ticks(records, cutoffs, step):
    log = pd.DataFrame(records, columns=["case", "when", "what"])
    log["when"] = log["when"] // step * step
    X, y = make_xy(log, **COLUMNS, start=0, end=10, cutoffs=cutoffs, resolution=step)
    model, n_ticks = PoissonEstimator().fit(X, y), (10 / step + 1) * log["case"].nunique()
    per_tick = log["what"].value_counts().sort_index() / n_ticks
    assert model.rates_ * step == pytest.approx(per_tick.to_numpy())
    # The chance of a tick's events in their order is that of its count, times each type's share.
    counts, mean = log.groupby(["case", "when"]).size(), per_tick.sum()
    expected = poisson.logpmf(counts, mean).sum() - mean * (n_ticks - len(counts))
    expected += np.log(per_tick[log["what"]] / mean / step).sum()
    assert model.score_samples(X).sum() == pytest.approx(expected)
