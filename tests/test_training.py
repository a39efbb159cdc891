"""What all estimators that train through skorch share."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from skorch.callbacks import Callback, EarlyStopping

from sktpp import GapMixtureEstimator, THPEstimator, make_xy, metrics
from sktpp.datasets import make_tickets
from sktpp.neural import BaseNeuralProcess
from sktpp.training.noise import Dropout
from tests.support import NEURAL, answers, each, fitted, quick, table_for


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


@each(NEURAL)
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


@each(NEURAL)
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


def test_a_gpu_that_torch_cannot_start_counts_as_absent(monkeypatch):
    model = quick(THPEstimator)
    X, y = table_for(model)
    expected = answers(fitted(model, X, y), X)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert_array_equal(answers(model.set_params(device="auto").fit(X, y), X), expected)
    assert_array_equal(answers(model.set_params(device="cuda"), X), expected)
    with pytest.raises(ValueError, match="can use 0 CUDA devices"):
        model.fit(X, y)


@each(NEURAL)
def test_a_broken_warm_start_leaves_the_last_network_and_history_alone(estimator):
    X, y = table_for(estimator)
    module = estimator.fit(X, y).module_
    history = estimator.history_
    expected = copy.deepcopy((module.state_dict(), history))
    with pytest.raises(KeyboardInterrupt):
        estimator.set_params(warm_start=True, callbacks=[Interrupt()]).fit(X, y)
    torch.testing.assert_close(module.state_dict(), expected[0], rtol=0, atol=0)
    assert history == expected[1]
    assert not module.training


@pytest.fixture
def restore_default_dtype():
    yield
    torch.set_default_dtype(torch.float32)


def use_in_every_way(estimator):
    X, y = table_for(estimator)
    X["x"] = X["sequence"] % 3
    quantiles = {"quantiles": [0.1, 0.9]} if hasattr(estimator, "quantiles") else {}
    model = fitted(estimator, X, y, warm_start=True, max_epochs=1, **quantiles)
    model = pickle.loads(pickle.dumps(model)).fit(X, y)
    results = [answers(model, X[:20]), model.history_[:, "train_loss"]]
    if isinstance(model, BaseNeuralProcess):
        results += [model.score_samples(X), model.forecast(X[:5], 2)]
    else:
        results.append(model.predict_quantiles(X))
    if hasattr(model, "intensity_band"):
        results.append(model.intensity_band(X[:3], [0.1, 1.0], random_state=0))
    return results


@each(NEURAL)
@pytest.mark.usefixtures("restore_default_dtype")
def test_the_default_dtype_changes_nothing(estimator):
    expected = use_in_every_way(estimator)
    for dtype in (torch.float64, torch.float16):
        torch.set_default_dtype(dtype)
        for found, wanted in zip(use_in_every_way(estimator), expected, strict=True):
            assert_array_equal(found, wanted)
        assert torch.get_default_dtype() == dtype


@pytest.mark.usefixtures("restore_default_dtype")
def test_other_threads_keep_their_default_dtype_while_a_network_is_built():
    seen = []

    class Watched(THPEstimator):
        def _build_encoder(self):
            with ThreadPoolExecutor(1) as pool:
                seen.append(pool.submit(torch.zeros, 1).result().dtype)
            return super()._build_encoder()

    torch.set_default_dtype(torch.float64)
    model = quick(Watched)
    model.fit(*table_for(model))
    assert seen == [torch.float64]


class SeeDevice(Callback):
    def on_batch_end(self, net, loss, **kwargs):
        assert loss.is_cuda


@pytest.mark.gpu
@each(NEURAL)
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
@pytest.mark.parametrize("cls", [GapMixtureEstimator, THPEstimator])
def test_a_gpu_learns_whole_records(cls):
    log = make_tickets(250, random_state=0).assign(cost=1.5)
    log["owner"] = np.where(log["when"] > log["when"].median(), "late", "early")
    columns = {"sequence": "case", "time": "when", "event": "activity", "terminal": True}
    X, y = make_xy(log, **columns, attributes="owner", values="cost")
    X["shop"] = [f"shop {row % 220}" for row in range(len(X))]
    model = quick(cls, device="cuda").fit(X, y)
    assert model.tokenizer_.drift is not None

    on_cpu = copy.copy(model).set_params(device="cpu")
    for ask, slack in [
        (lambda model: model.predict_remaining(X[:9]), 1e-3),
        (lambda model: metrics.log_likelihood(model, X, part="marks"), 1e-3),
        (lambda model: model.forecast(X[:9], 5, n_samples=200), 0.1),
    ]:
        assert_allclose(ask(model), ask(on_cpu), atol=slack)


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
