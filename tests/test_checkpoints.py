"""A fit that is killed resumes to the model of an unbroken fit."""

import os
import pickle
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from skorch.callbacks import Callback, Freezer, Initializer, LRScheduler

from sktpp import GapMixtureEstimator, VNTPPEstimator
from tests.support import NEURAL, answers, each, event_log, fitted, quick, table_for


class Crash(Callback):
    """Fails in the epoch that the environment names, and notes there the first that ran."""

    def on_batch_end(self, net, **kwargs):
        os.environ["FIRST_EPOCH"] = str(
            min(len(net.history), int(os.environ.get("FIRST_EPOCH", 99)))
        )
        if str(len(net.history)) == os.environ.get("CRASH_AT"):
            raise MemoryError


def crash(model, X, y, epoch, monkeypatch):
    monkeypatch.setenv("CRASH_AT", str(epoch))
    monkeypatch.setenv("FIRST_EPOCH", "99")
    with pytest.raises(MemoryError):
        model.fit(X, y)
    monkeypatch.delenv("CRASH_AT")
    monkeypatch.setenv("FIRST_EPOCH", "99")


def first_epoch():
    return int(os.environ["FIRST_EPOCH"])


@each(NEURAL)
def test_a_resumed_fit_is_the_unbroken_fit(estimator, tmp_path, monkeypatch):
    X, y = table_for(estimator)
    schedule = LRScheduler("StepLR", step_size=3, gamma=0.7)
    estimator.set_params(max_epochs=6, patience=6, learning_rate=0.03)
    estimator.set_params(callbacks=[Crash(), schedule])
    crash(estimator.set_params(checkpoint=tmp_path / "new"), X, y, 3, monkeypatch)
    estimator.fit(X, y)
    assert first_epoch() == 3
    unbroken = fitted(estimator, X, y, checkpoint=None)
    assert_array_equal(answers(estimator, X), answers(unbroken, X))
    assert estimator.history_[:, "train_loss"] == unbroken.history_[:, "train_loss"]
    assert estimator.n_iter_ == 6
    assert not list((tmp_path / "new").iterdir())


def test_early_stopping_remembers_its_best_epoch(tmp_path, monkeypatch):
    model = quick(GapMixtureEstimator, max_epochs=300, learning_rate=0.05, callbacks=[Crash()])
    X, y = table_for(model)
    monkeypatch.setenv("FIRST_EPOCH", "99")
    unbroken = fitted(model, X, y)
    crash(model.set_params(checkpoint=tmp_path), X, y, unbroken.n_iter_ - 1, monkeypatch)
    assert model.fit(X, y).n_iter_ == unbroken.n_iter_ < 300
    assert_array_equal(answers(model, X), answers(unbroken, X))


@pytest.mark.parametrize("change", ["data", "y", "weights", "parameter", "nothing"])
def test_only_the_same_fit_resumes(change, tmp_path, monkeypatch):
    model = quick(GapMixtureEstimator, checkpoint=tmp_path, callbacks=[Crash()], random_state=None)
    X, y = table_for(model)
    crash(model, X, y, 2, monkeypatch)
    arguments = {
        "data": table_for(model, event_log(seed=1)),
        "y": (X, y.replace("c", "a")),
        "weights": (X, y, 1.0 + X.index % 2),
    }
    model.set_params(dropout=0.2 if change == "parameter" else model.dropout)
    model.fit(*arguments.get(change, (X, y)))
    assert first_epoch() == (2 if change == "nothing" else 1)


def decay_by(rate):
    return LRScheduler("LambdaLR", lr_lambda=lambda epoch: rate**epoch)


def decay_by_global(rate):
    return LRScheduler("LambdaLR", lr_lambda=eval("lambda epoch: RATE**epoch", {"RATE": rate}))


class Decay:
    def __init__(self, rates):
        self.rates = rates

    def __call__(self, epoch):
        return self.rates[len(self.rates) // 2] ** epoch


def decay_by_object(rate):
    rates = np.ones(5000)
    rates[2500] = rate  # An array's repr leaves this out.
    return LRScheduler("LambdaLR", lr_lambda=Decay(rates))


SETTINGS = {
    "list": lambda n: LRScheduler("MultiStepLR", milestones=[n]),
    "set": lambda n: LRScheduler("MultiStepLR", milestones={n, 9}),
    "code": lambda n: LRScheduler("LambdaLR", lr_lambda=eval(f"lambda epoch: {n}**epoch")),
    "closure": decay_by,
    "global": decay_by_global,
    "object": decay_by_object,
    "partial": lambda n: Initializer("*.bias", fn=partial(torch.nn.init.constant_, val=n)),
    "patterns": lambda n: Freezer([f"encoder.*{n}", lambda name: name in {"a", "b", "c", "d"}]),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_every_setting_of_a_callback_identifies_the_fit(name, tmp_path, monkeypatch):
    model = quick(GapMixtureEstimator, checkpoint=tmp_path, callbacks=[Crash(), SETTINGS[name](1)])
    X, y = table_for(model)
    crash(model, X, y, 2, monkeypatch)
    for setting, expected in [(2, 1), (1, 2)]:
        monkeypatch.setenv("FIRST_EPOCH", "99")
        fitted(model, X, y, callbacks=[Crash(), SETTINGS[name](setting)])
        assert first_epoch() == expected


RESUMED = """
import sys
from tests.test_checkpoints import *
callbacks = [Crash(), *(make(1) for make in SETTINGS.values())]
model = quick(GapMixtureEstimator, checkpoint=sys.argv[1], callbacks=callbacks)
model.fit(*table_for(model))
print(first_epoch())
"""


def test_another_process_resumes_a_fit_with_such_settings(tmp_path, monkeypatch):
    callbacks = [Crash(), *(make(1) for make in SETTINGS.values())]
    model = quick(GapMixtureEstimator, checkpoint=tmp_path, callbacks=callbacks)
    crash(model, *table_for(model), 2, monkeypatch)
    command = [sys.executable, "-c", RESUMED, tmp_path]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[1]).split() == [b"2"]


def test_frozen_weights_stay_frozen_in_a_resumed_fit(tmp_path, monkeypatch):
    model = quick(GapMixtureEstimator, max_epochs=3, validation_fraction=0)
    model.set_params(callbacks=[Crash(), Freezer("encoder.*")])
    X, y = table_for(model)
    crash(model.set_params(checkpoint=tmp_path), X, y, 2, monkeypatch)
    resumed = answers(model.fit(X, y), X)
    assert first_epoch() == 2
    assert_array_equal(resumed, answers(fitted(model, X, y, checkpoint=None), X))


@pytest.mark.parametrize("damage", ["empty", "cut short", "one bit"])
def test_a_damaged_file_is_replaced(damage, tmp_path, monkeypatch):
    model = quick(GapMixtureEstimator, checkpoint=tmp_path, callbacks=[Crash()])
    X, y = table_for(model)
    crash(model, X, y, 2, monkeypatch)
    (path,) = tmp_path.iterdir()
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle] ^= 1
    path.write_bytes({"empty": b"", "cut short": content[:middle], "one bit": content}[damage])
    with pytest.warns(UserWarning, match="was damaged"):
        model.fit(X, y)
    assert_array_equal(answers(model, X), answers(fitted(model, X, y, checkpoint=None), X))
    assert not list(tmp_path.iterdir())


KILLED = """
import io, os, pickle, signal, sys, torch
torch.set_num_threads(1)
save, calls = torch.save, []

def die_while_writing(state, file):
    calls.append(1)
    if len(calls) == 3:
        file.write(b"half a checkpoint")
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    save(state, file)

torch.save = die_while_writing
model, X, y = pickle.load(sys.stdin.buffer)
model.fit(X, y)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_kill_9_in_the_middle_of_a_write(tmp_path, monkeypatch):
    model = quick(VNTPPEstimator, max_epochs=5, checkpoint=tmp_path)
    X, y = table_for(model)
    killed = subprocess.run([sys.executable, "-c", KILLED], input=pickle.dumps((model, X, y)))
    assert killed.returncode == -signal.SIGKILL
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".part", ".pt"]
    save, saves = torch.save, []
    monkeypatch.setattr(torch, "save", lambda *given: saves.append(save(*given)))
    assert_array_equal(
        answers(model.fit(X, y), X), answers(fitted(model, X, y, checkpoint=None), X)
    )
    assert len(saves) == 3
    assert not list(tmp_path.iterdir())
