"""skorch's stock callbacks, alone, with a warm start and with a checkpoint."""

import io
import json
import pickle
import threading

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from skorch import callbacks as stock
from skorch.callbacks import LRScheduler
from torch.optim import lr_scheduler

from sktpp import AttentionLSTMRegressor, GapMixtureEstimator
from tests.support import answers, event_log, fitted, quick, table_for
from tests.test_checkpoints import Crash, crash, first_epoch

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
both_families = pytest.mark.parametrize("cls", [GapMixtureEstimator, AttentionLSTMRegressor])


def fit(*callbacks, cls=GapMixtureEstimator, **params):
    # With this seed, each of the first epochs validates better than the one before.
    model = quick(cls, callbacks=list(callbacks), random_state=1, **params)
    return model.fit(*table_for(model))


def refit(model, *callbacks):
    return model.set_params(warm_start=True, callbacks=list(callbacks)).fit(*table_for(model))


def weights(model, prefix=""):
    named = model.module_.named_parameters()
    return np.concatenate(
        [each.detach().ravel() for name, each in named if name.startswith(prefix)]
    )


def mean_loss(net, X, y):
    return np.mean([net.validation_step(batch)["loss"].item() for batch in X])


def batch_loss(net, X, y):
    return net.validation_step((X, y))["loss"].item()


class NoteRates(stock.Callback):
    def on_batch_begin(self, net, training, **kwargs):
        if training:
            net.history[-1].setdefault("rates", []).append(net.optimizer_.param_groups[0]["lr"])


SCHEDULES = {
    "step": LRScheduler("StepLR", step_size=2),
    "milestones": LRScheduler("MultiStepLR", milestones=[1, 3]),
    "cosine": LRScheduler("CosineAnnealingLR", T_max=4),
    "restarts": LRScheduler(),
    "function": LRScheduler("LambdaLR", lr_lambda=lambda epoch: 1 / (1 + epoch)),
    "cyclic": LRScheduler("CyclicLR", base_lr=1e-3, max_lr=1e-2, step_every="batch"),
    "one cycle": LRScheduler(
        lr_scheduler.OneCycleLR, max_lr=0.01, total_steps=99, step_every="batch"
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_warm_start_continues_the_schedule(name):
    schedule = SCHEDULES[name]
    model = refit(fit(schedule, NoteRates(), validation_fraction=0), schedule, NoteRates())
    by_epoch = model.history_[:, "rates"]
    is_by_batch = schedule.step_every == "batch"
    rates = np.concatenate(by_epoch) if is_by_batch else [each[0] for each in by_epoch]
    assert len(by_epoch) == 4
    assert_allclose(rates, schedule.simulate(len(rates), model.learning_rate))


def test_a_finished_cycle_is_refused_or_begun_again():
    cycle = {"policy": lr_scheduler.OneCycleLR, "max_lr": 0.01, "total_steps": 2}
    rates = refit(fit(LRScheduler(**cycle)), LRScheduler(**cycle, last_epoch=-1)).history_
    assert rates[2:, "event_lr"] == rates[:2, "event_lr"]
    with pytest.raises(ValueError, match="last_epoch=-1"):
        refit(fit(LRScheduler(**cycle)), LRScheduler(**cycle))


def all_others(folder):
    best = stock.Checkpoint(dirname=folder, f_params="{last_epoch[epoch]}.pt", load_best=True)
    return [
        stock.LoadInitState(best),
        best,
        stock.TrainEndCheckpoint(dirname=folder, sink=lambda text: None),
        stock.EarlyStopping(load_best=True),
        stock.ProgressBar(),
        stock.Freezer("encoder.*", at=2),
        stock.Unfreezer("encoder.*", at=4),
        stock.Initializer("*.bias", fn=torch.nn.init.normal_, at=4),
        stock.GradientNormClipping(0.5),
        stock.PrintLog(),
        stock.EpochTimer(),
        stock.EpochScoring(mean_loss, on_train=True),
        stock.BatchScoring(batch_loss),
        stock.PassthroughScoring("batch_loss"),
        LRScheduler("ReduceLROnPlateau", patience=0, threshold=0.9, factor=0.9),
    ]


@both_families
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_fit_with_all_of_them_resumes_exactly(cls, is_warm, tmp_path, monkeypatch):
    def prepare(folder):
        model = fit(cls=cls, max_epochs=1) if is_warm else quick(cls, random_state=1)
        callbacks = [Crash(), *all_others(str(folder)), SCHEDULES["function"], SCHEDULES["cyclic"]]
        return model.set_params(warm_start=is_warm, max_epochs=5, callbacks=callbacks)

    unbroken = prepare(tmp_path / "unbroken")
    X, y = table_for(unbroken)
    monkeypatch.setenv("FIRST_EPOCH", "99")
    unbroken.fit(X, y)
    crash(prepare(tmp_path / "broken").set_params(checkpoint=tmp_path), X, y, 3, monkeypatch)
    resumed = prepare(tmp_path / "broken").set_params(checkpoint=tmp_path).fit(X, y)
    assert first_epoch() == 3
    assert resumed.n_iter_ == unbroken.n_iter_ == 5
    assert resumed.history_[:, "train_loss"] == unbroken.history_[:, "train_loss"]
    assert_array_equal(answers(resumed, X), answers(unbroken, X))


def test_neither_the_model_nor_the_files_hold_records(tmp_path):
    savers = [cls(dirname=str(tmp_path)) for cls in (stock.Checkpoint, stock.TrainEndCheckpoint)]
    watchers = [stock.ProgressBar(), stock.EpochScoring(mean_loss), stock.BatchScoring(batch_loss)]
    model = quick(GapMixtureEstimator, callbacks=[*savers, *watchers])
    sizes = []
    for n_sequences in (24, 240):
        X, y = table_for(model, event_log(n_sequences))
        stored = pickle.dumps(model.set_params(batch_size=25 * n_sequences).fit(X, y))
        assert_array_equal(answers(pickle.loads(stored), X[:9]), answers(model, X[:9]))
        sizes.append(len(stored) + sum(path.stat().st_size for path in tmp_path.iterdir()))
    assert sizes[1] - sizes[0] < len(X)  # Less than a byte a record.


@both_families
def test_stopping_early_keeps_the_last_epoch_if_it_is_the_best(cls):
    stopper = stock.EarlyStopping(patience=2, threshold=10, threshold_mode="abs")
    stopped = fit(stopper, cls=cls, max_epochs=9)
    assert stopped.history_[:, "valid_loss_best"] == [True, True, True]
    assert_array_equal(weights(stopped), weights(fit(cls=cls, max_epochs=3)))


def test_the_users_choice_of_the_best_epoch_is_kept(tmp_path):
    first = weights(fit(max_epochs=1))
    assert not np.array_equal(weights(fit(max_epochs=3)), first)
    stopper = stock.EarlyStopping(threshold=10, load_best=True)
    assert_array_equal(weights(fit(stopper, max_epochs=3)), first)
    saver = stock.Checkpoint(
        lambda net: len(net.history) == 1, dirname=str(tmp_path), load_best=True
    )
    model = fit(saver, max_epochs=3)
    assert_array_equal(weights(model), first)
    assert model.n_iter_ == 3


@both_families
def test_the_final_files_hold_the_fitted_model_and_start_another(cls, tmp_path):
    saver = stock.TrainEndCheckpoint(dirname=str(tmp_path))
    model = fit(saver, cls=cls, max_epochs=99, learning_rate=0.1, patience=1)
    assert not model.history_[-1, "valid_loss_best"]
    assert len(json.loads((tmp_path / "train_end_history.json").read_text())) == model.n_iter_
    standstill = LRScheduler("LambdaLR", lr_lambda=lambda epoch: 0)
    loaded = fit(stock.LoadInitState(saver), standstill, cls=cls)
    assert_array_equal(weights(loaded), weights(model))
    assert loaded.n_iter_ == 2
    assert len(loaded.history_) == model.n_iter_ + 2


def test_a_frozen_weight_keeps_its_value():
    before = fit(validation_fraction=0)
    after = fit(stock.Freezer("encoder.*", at=3), max_epochs=4, validation_fraction=0)
    assert_array_equal(weights(after, "encoder"), weights(before, "encoder"))
    assert not np.array_equal(weights(after, "head"), weights(before, "head"))


def test_a_warm_start_freezes_and_unfreezes():
    model = fit()
    before = weights(model, "encoder")
    assert_array_equal(weights(refit(model, stock.Freezer("encoder.*")), "encoder"), before)
    assert (weights(refit(model, stock.Unfreezer("encoder.*")), "encoder") != before).all()


@pytest.mark.parametrize("epoch", [1, 2])
def test_an_initializer_sets_the_weights_that_are_trained_and_kept(epoch):
    ones = stock.Initializer("encoder.*", fn=torch.nn.init.ones_, at=epoch)
    model = fit(ones, learning_rate=1e-9, validation_fraction=0)
    assert_allclose(weights(model, "encoder"), 1, atol=1e-6)


def test_an_initializer_follows_random_state():
    state = torch.get_rng_state()
    drawn = stock.Initializer("encoder.*", fn=torch.nn.init.normal_)
    assert_array_equal(weights(fit(drawn)), weights(fit(drawn)))
    assert torch.equal(torch.get_rng_state(), state)


class NoteNorm(stock.Callback):
    def on_grad_computed(self, net, named_parameters, **kwargs):
        gradients = [each.grad.ravel() for _, each in named_parameters if each.grad is not None]
        net.history[-1].setdefault("norms", []).append(torch.cat(gradients).norm().item())


@pytest.mark.parametrize("limit", [0.01, 1.5])
def test_the_users_limit_on_the_gradient_holds(limit):
    model = fit(stock.GradientNormClipping(limit), NoteNorm(), learning_rate=0.5)
    assert np.concatenate(model.history_[:, "norms"]).max() == pytest.approx(limit, rel=1e-3)


@both_families
def test_scoring_sees_the_batches_and_leaves_the_fit_alone(cls):
    model = fit(
        stock.EpochScoring(mean_loss),
        stock.EpochScoring(mean_loss, on_train=True, name="on_train"),
        stock.BatchScoring(batch_loss),
        cls=cls,
    )
    for name in ("mean_loss", "batch_loss"):
        assert_allclose(model.history_[:, name], model.history_[:, "valid_loss"], rtol=1e-6)
    assert_array_equal(weights(model), weights(fit(cls=cls)))


class CheckedBar(stock.ProgressBar):
    def on_epoch_end(self, net, **kwargs):
        net.history.record("bar", (self.pbar_.n, self.pbar_.total))
        super().on_epoch_end(net, **kwargs)


@both_families
def test_the_progress_bar_counts_the_batches(cls):
    for epoch in fit(CheckedBar(), cls=cls).history_:
        n_batches = epoch["train_batch_count"] + epoch["valid_batch_count"]
        assert epoch["bar"] == (n_batches, n_batches)


@pytest.mark.parametrize(("verbose", "n_tables"), [("auto", 1), (2, 1), (0, 0)])
def test_the_users_print_log_prints_once(verbose, n_tables, capsys):
    fit(stock.PrintLog(), verbose=verbose)
    assert capsys.readouterr().out.count("valid_loss") == n_tables


class Writer:
    """Like TensorBoard's, it cannot be copied."""

    def __init__(self):
        self.lock = threading.Lock()
        self.logged = []

    def add_scalar(self, tag, scalar_value, global_step):
        if tag == "Loss/train_loss":
            self.logged.append(scalar_value)


def test_callbacks_write_to_the_users_own_logger_and_file(tmp_path):
    writer = Writer()
    file = io.BytesIO()
    saver = stock.TrainEndCheckpoint(file, f_optimizer=None, f_criterion=None, f_history=None)
    model = fit(stock.TensorBoard(writer, close_after_train=False), saver, checkpoint=tmp_path)
    assert writer.logged == model.history_[:, "train_loss"]
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    torch.testing.assert_close(saved, model.module_.state_dict())


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (stock.InputShapeSetter(), "Remove it"),
        (stock.Checkpoint(f_pickle="net.pkl"), "pickle the fitted estimator"),
        (stock.EpochScoring("accuracy"), "your own function"),
        (stock.BatchScoring(r2_score), "your own function"),
        (stock.EpochScoring(lambda net, X, y: net.predict(X), on_train=True), "validation_step"),
        (stock.EarlyStopping(), "Raise validation_fraction"),
        (stock.Checkpoint(), "monitor='train_loss_best'"),
        (stock.Freezer("*"), "narrower pattern"),
    ],
)
def test_what_cannot_work_is_explained(callback, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A Checkpoint that is let through writes here.
    model = quick(GapMixtureEstimator, validation_fraction=0)
    with pytest.raises(ValueError, match=message):
        fitted(model, *table_for(model), callbacks=[callback])
