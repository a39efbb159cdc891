"""What all estimators that train through skorch share."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from skorch.callbacks import Callback, EarlyStopping

from sktpp import GapMixtureEstimator, THPEstimator
from sktpp.neural import BaseNeuralProcess
from sktpp.training.model import NeuralModel
from sktpp.training.noise import Dropout
from tests.support import answers, each, fitted, quick, table_for


class Interrupt(Callback):
    def on_epoch_end(self, net, **kwargs):
        raise KeyboardInterrupt


class Poison(Callback):
    def on_epoch_end(self, net, **kwargs):
        self.is_due = True

    def on_batch_end(self, net, **kwargs):
        if hasattr(self, "is_due"):
            for weight in net.module_.parameters():
                weight.data.fill_(np.nan)


@each(NeuralModel)
@pytest.mark.parametrize(
    ("callback", "error"), [(Interrupt, KeyboardInterrupt), (Poison, FloatingPointError)]
)
def test_a_broken_fit_leaves_nothing_fitted(estimator, callback, error):
    X, y = table_for(estimator)
    estimator.fit(X, y).set_params(callbacks=[callback()])
    with pytest.raises(error):
        estimator.fit(X, y)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_early_stopping_keeps_the_best_epoch():
    model = quick(GapMixtureEstimator, max_epochs=300, learning_rate=0.05, patience=3)
    X, y = table_for(model)
    losses = model.fit(X, y).history_[:, "valid_loss"]
    best = int(np.argmin(losses)) + 1
    assert len(losses) == model.n_iter_ == best + 3
    assert_array_equal(answers(fitted(model, X, y, max_epochs=best), X), answers(model, X))


def test_the_training_loss_is_per_event():
    model = quick(THPEstimator, max_epochs=1, learning_rate=1e-12, dropout=0, validation_fraction=0)
    X, y = table_for(model)
    score = model.fit(X, y).score(X, y) + np.log(model.tokenizer_.scale)
    assert model.history_[0, "train_loss"] == pytest.approx(-score, abs=1e-4)


def test_a_users_callback_can_stop_early_and_is_not_changed():
    stopper = EarlyStopping("train_loss", patience=1, threshold=10, threshold_mode="abs")
    before, model = (
        dict(vars(stopper)),
        quick(THPEstimator, max_epochs=9, callbacks=[("stop", stopper)]),
    )
    assert model.fit(*table_for(model)).n_iter_ == 2
    assert vars(stopper) == before


@each(NeuralModel)
def test_a_warm_start_goes_on(estimator):
    X, y = table_for(estimator)
    model = estimator.set_params(warm_start=True, validation_fraction=0, dropout=0).fit(X, y)
    model = pickle.loads(pickle.dumps(model)).fit(X, y)
    assert model.history_[:, "epoch"] == [1, 2, 3, 4]
    assert model.history_[2, "train_loss"] < model.history_[0, "train_loss"]


@pytest.mark.parametrize(
    ("verbose", "bar", "table"), [("auto", 0, 0), (0, 0, 0), (1, 1, 0), (2, 0, 1)]
)
def test_what_a_fit_prints(capsys, verbose, bar, table):
    model = quick(THPEstimator, verbose=verbose)
    model.fit(*table_for(model))
    printed = capsys.readouterr()
    assert ("THPEstimator" in printed.err, "valid_loss" in printed.out) == (bar, table)


def test_dropout_drops_its_share():
    dropout = Dropout(0.1)
    dropout.generator = torch.Generator().manual_seed(0)
    result = dropout(torch.ones(333, 601))
    assert_allclose([(result == 0).float().mean(), result.mean()], [0.1, 1], atol=0.003)


def test_an_absent_gpu_is_named_in_fit_and_skipped_in_predict():
    model = quick(THPEstimator)
    X, y = table_for(model)
    expected = answers(model.fit(X, y), X)
    assert_array_equal(answers(model.set_params(device="cuda:99"), X), expected)
    with pytest.raises(ValueError, match="device='cuda:99'"):
        model.fit(X, y)


class SeeDevice(Callback):
    def on_batch_end(self, net, loss, **kwargs):
        assert loss.is_cuda


@pytest.mark.gpu
@each(NeuralModel)
@pytest.mark.parametrize("mixed_precision", [False, True])
def test_a_gpu_fit_is_repeatable_and_portable(estimator, mixed_precision):
    X, y = table_for(estimator)
    X["x"] = X["sequence"] % 3
    estimator.set_params(device="auto", mixed_precision=mixed_precision, callbacks=[SeeDevice()])
    state = torch.cuda.get_rng_state()
    model = fitted(estimator, X, y)
    on_gpu = answers(model, X)
    assert_array_equal(answers(fitted(estimator, X, y), X), on_gpu)
    assert torch.equal(state, torch.cuda.get_rng_state())
    assert not torch.are_deterministic_algorithms_enabled()
    assert_allclose(answers(model, X[5:9]), on_gpu[5:9], rtol=1e-4, atol=1e-5)
    assert b"cuda" not in pickle.dumps(model)
    assert_allclose(answers(model.set_params(device="cpu"), X), on_gpu, rtol=1e-4, atol=1e-5)


@pytest.mark.gpu
@each(BaseNeuralProcess)
def test_a_gpu_simulates_what_the_cpu_does(estimator):
    X, y = table_for(estimator)
    model = estimator.fit(X, y)
    on_cpu = model.forecast(X[:40], 2)
    assert_allclose(model.set_params(device="cuda").forecast(X[:40], 2), on_cpu, atol=0.1)
    assert_allclose(
        model.score_samples(X), model.set_params(device="cpu").score_samples(X), atol=1e-3
    )
