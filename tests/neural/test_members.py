"""Averaging members: what the average is, and how they are trained."""

from copy import copy
from itertools import combinations

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from skorch.callbacks import Callback, Freezer

from sktpp import GapMixtureEstimator, SAHPEstimator, THPEstimator, VNTPPEstimator
from sktpp.history.table import read_rows
from sktpp.training.batches import hold_out
from tests.support import answers, event_log, quick, table_for

WAITS = [0.01, 0.3, 2.0]


def fit(cls=GapMixtureEstimator, **params):
    model = quick(cls, **{"n_members": 3, "learning_rate": 0.05, **params})
    X, y = table_for(model)
    return model.fit(X, y), X


def singles(model):
    """Return an estimator for each member."""
    found = [copy(model) for _ in model.module_]
    for single, network in zip(found, model.module_, strict=True):
        single.module_ = network
    return found


def test_mixtures_average_their_densities():
    model, X = fit(calendar=False)
    members = singles(model)
    fresh = X[read_rows(X).elapsed == 0]
    scores = np.array([each.score_samples(fresh, resolution=0) for each in members])
    assert np.ptp(scores, axis=0).mean() > 0.01
    assert_allclose(np.exp(model.score_samples(fresh, resolution=0)), np.exp(scores).mean(0), 1e-6)
    survivals = [each.survival(fresh, WAITS) for each in members]
    assert_allclose(model.survival(fresh, WAITS), np.mean(survivals, axis=0), 1e-6)


@pytest.mark.parametrize("cls", [THPEstimator, SAHPEstimator, VNTPPEstimator])
def test_intensities_average_their_rates(cls):
    model, X = fit(cls, calendar=False)
    rates = np.array([each.intensity(X, WAITS) for each in singles(model)])
    assert rates.std(axis=0).mean() > 0.001
    assert_allclose(model.intensity(X, WAITS), rates.mean(axis=0), 1e-6)


def test_the_loss_is_the_mean_of_the_members():
    model, X = fit(max_epochs=1, learning_rate=1e-12, dropout=0, validation_fraction=0)
    scores = [each.score(X) + np.log(model.tokenizer_.scale) for each in singles(model)]
    assert model.history_[0, "train_loss"] == pytest.approx(-np.mean(scores), abs=1e-4)


def test_members_hold_out_different_sequences():
    rows = read_rows(table_for(GapMixtureEstimator(), event_log(400))[0])
    held = [hold_out(rows, 0.1, np.random.default_rng(0), turn) for turn in range(4)]
    assert_allclose(np.mean(held, axis=1), 0.1, atol=0.01)
    assert max((one & other).mean() for one, other in combinations(held, 2)) < 0.02


@pytest.mark.parametrize(
    ("model", "n_rows", "expected"),
    [
        (GapMixtureEstimator(), 500, 4),
        (GapMixtureEstimator(), 50_000, 2),
        (GapMixtureEstimator(), 1_000_000, 1),
        (THPEstimator(), 500, 3),
        (VNTPPEstimator(shortcuts=False), 500, 1),
        (THPEstimator(n_members=7), 1_000_000, 7),
    ],
)
def test_small_logs_get_more_members(model, n_rows, expected):
    assert model._count_members(n_rows) == expected


@pytest.mark.parametrize("n_members", [0, -1, 1.5, "all", None])
def test_a_wrong_number_of_members_is_refused(n_members):
    with pytest.raises(ValueError, match="n_members"):
        fit(n_members=n_members)


def test_a_warm_start_keeps_the_members():
    model, X = fit(warm_start=True)
    before = answers(model, X)
    model.set_params(n_members=1).fit(X)
    assert len(model.module_) == 3
    assert (answers(model, X) != before).any()


def test_one_pattern_freezes_every_member():
    start, _ = fit(learning_rate=1e-30)
    model, _ = fit(callbacks=[Freezer("encoder.lstm.*")])
    for one, other in zip(start.module_, model.module_, strict=True):
        torch.testing.assert_close(one.encoder.state_dict(), other.encoder.state_dict())
        assert not torch.allclose(one.head.timing.weight, other.head.timing.weight)


class Interrupt(Callback):
    def on_epoch_end(self, net, **kwargs):
        raise KeyboardInterrupt(torch.get_num_threads())


def test_threads_change_no_answer_and_are_given_back():
    alone, X = fit()
    torch.set_num_threads(2)
    try:
        threaded, _ = fit()
        with pytest.raises(KeyboardInterrupt, match="1"):
            fit(callbacks=[Interrupt()])
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert_array_equal(threaded.history_[:, "valid_loss"], alone.history_[:, "valid_loss"])
    assert_allclose(answers(threaded, X), answers(alone, X), 1e-5)
