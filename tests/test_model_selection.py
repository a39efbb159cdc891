import numpy as np
import pandas as pd
import pytest

from sktpp import PoissonEstimator, SequenceKFold, TemporalSplit, make_xy
from sktpp.datasets import make_hawkes
from tests.support import series_log

LOG = make_hawkes(0.3, 0, 1, 10, 2000, random_state=0)
COLUMNS = {"sequence": "sequence", "time": "time", "start": 0, "end": 10}


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "random_state": 0}])
def test_sequence_folds_keep_sequences_whole(options):
    X, _ = make_xy(LOG, **COLUMNS)
    X = X.sample(frac=1, random_state=0)
    folds = list(SequenceKFold(3, **options).split(X))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(X)))
    for train, test in folds:
        assert not set(X["sequence"].iloc[train]) & set(X["sequence"].iloc[test])


def test_one_sequence_cannot_be_folded():
    with pytest.raises(ValueError, match="1 sequence.*TemporalSplit"):
        list(SequenceKFold(2).split(make_xy(LOG.dropna(), time="time")[0]))


@pytest.mark.parametrize(
    "splitter",
    [TemporalSplit(), TemporalSplit(2), TemporalSplit([4, 7]), TemporalSplit(cutoffs=[4, 7])],
)
def test_a_temporal_split_is_the_log_as_it_stood(splitter):
    X, _ = make_xy(LOG, **COLUMNS, cutoffs=[4, 7])
    assert splitter.get_n_splits(X) == 2
    for (train, test), (date, following) in zip(splitter.split(X), [(4, 7), (7, 10)], strict=True):
        for rows, low, high in [(train, 0, date), (test, date, following)]:
            rate = LOG["time"].between(low, high).sum() / 2000 / (high - low)
            assert PoissonEstimator().fit(X.iloc[rows]).rates_ == pytest.approx(rate)


@pytest.mark.parametrize("splitter", [TemporalSplit(), TemporalSplit(cutoffs=5)])
def test_several_event_sequences_split_only_at_cutoffs(splitter):
    with pytest.raises(ValueError, match=r"cutoffs=\[...\]"):
        list(splitter.split(make_xy(LOG, **COLUMNS)[0]))


def test_no_training_target_of_a_series_follows_a_test_cutoff():
    X, _ = make_xy(series_log(), sequence="case", time="when", values="u", horizon=[1, 9])
    answered = X["cutoff"] + pd.to_timedelta(X["horizon"], "D")
    splits = list(TemporalSplit(3).split(X))
    assert len(splits) == 3
    for train, test in splits:
        assert answered.iloc[train].max() <= X["cutoff"].iloc[test].min()


def test_an_empty_table_and_too_few_groups_are_named():
    X, _ = make_xy(LOG, **COLUMNS, cutoffs=[5])
    with pytest.raises(ValueError, match="X has no rows"):
        list(TemporalSplit().split(X[:0]))
    with pytest.raises(ValueError, match=f"3 groups for {len(X)} rows"):
        list(SequenceKFold().split(X, groups=[1, 2, 3]))
