"""Searches on a Dask cluster and fits shared by two processes, with real local workers."""

import os
import pickle
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from skorch.callbacks import Checkpoint, Freezer, Initializer, LRScheduler

import sktpp
from sktpp import HawkesExpEstimator, IsolationForestFilter, SequenceKFold, dask_backend
from tests.support import answers, event_log, fitted, quick, table_for
from tests.test_checkpoints import Crash


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as running:
        yield running


def search(model, grid, **options):
    X, y = table_for(model[-1], event_log(100))
    found = GridSearchCV(model, grid, cv=SequenceKFold(3), error_score="raise", **options)
    return found.fit(X, y).cv_results_


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (HawkesExpEstimator(), {"hawkesexpestimator__l1": [0, 5]}),
        (quick(sktpp.THPEstimator), {"thpestimator__n_layers": [1, 2]}),
    ],
)
def test_workers_find_what_one_process_finds(client, model, grid):
    model = make_pipeline(quick(IsolationForestFilter), model)
    expected = search(model, grid)["mean_test_score"]
    assert_allclose(search(model, grid, n_jobs=2)["mean_test_score"], expected, rtol=1e-9)
    with dask_backend(client):
        assert_allclose(search(model, grid)["mean_test_score"], expected, rtol=1e-9)


def test_each_worker_gets_the_store_once(client):
    def identify(model, X, y):
        copy = vars(X["history"].array.rows.store).setdefault("copy", uuid.uuid4().int % 2**40)
        return {"worker": os.getpid(), "copy": copy}

    model, grid = make_pipeline(HawkesExpEstimator(2)), {"hawkesexpestimator__l1": range(8)}
    with dask_backend(client):
        found = search(model, grid, scoring=identify, refit=False)
    workers, copies = (
        np.ravel([found[f"split{fold}_test_{name}"] for fold in range(3)])
        for name in ("worker", "copy")
    )
    assert os.getpid() not in workers
    assert len(set(zip(workers, copies, strict=True))) == len(set(workers))


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_worker_costs_only_time(client, tmp_path):
    def score_or_die(model, X, y):
        if model[-1].l1 == 1 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return model.score(X, y)

    model, grid = make_pipeline(HawkesExpEstimator(2)), {"hawkesexpestimator__l1": range(6)}
    with dask_backend(client):
        found = search(model, grid, scoring=score_or_die)
    assert (tmp_path / "killed").exists()
    assert_allclose(found["mean_test_score"], search(model, grid)["mean_test_score"], rtol=1e-9)


SHARED = """
import os, pickle, sys, pathlib, sklearn
folder, rank = pathlib.Path(sys.argv[1]), int(os.environ["RANK"])
results = []
for model, X, y in pickle.loads((folder / "fits").read_bytes()):
    for attempt in ("2", "never"):  # A fit with the Crash callback fails once, and resumes.
        os.environ.update(CRASH_AT=attempt, FIRST_EPOCH="99")
        try:
            results.append((model.fit(X, y), os.environ["FIRST_EPOCH"]))
            break
        except MemoryError:
            pass
try:
    sklearn.clone(model).fit(X[rank::2], y[rank::2])
except ValueError as error:
    (folder / str(rank)).write_bytes(pickle.dumps((results, str(error))))
"""


def launch_two(program, folder):
    (folder / "fit.py").write_text(program)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    settings = {"PYTHONPATH": str(Path(__file__).parents[1]), "CUDA_VISIBLE_DEVICES": ""}
    command = [*launcher, *local, folder / "fit.py", folder]
    subprocess.run(command, check=True, timeout=300, env=os.environ | settings)


def test_two_processes_share_a_fit(tmp_path):
    plain = [sktpp.GapMixtureEstimator, sktpp.THPEstimator, sktpp.AttentionLSTMRegressor]
    models = [quick(cls, dropout=0, max_epochs=3) for cls in plain]
    models += [
        quick(sktpp.VNTPPEstimator, random_state=None, reconstruction_weight=0, batch_size=10),
        quick(sktpp.SAHPEstimator, max_epochs=3),
        quick(sktpp.SAHPEstimator, max_epochs=3, checkpoint=tmp_path, callbacks=[Crash()]),
    ]
    fits = [(model.set_params(device="accelerate"), *table_for(model)) for model in models]
    (tmp_path / "fits").write_bytes(pickle.dumps(fits))
    launch_two(SHARED, tmp_path)

    (first, refusal), (second, _) = (pickle.loads((tmp_path / rank).read_bytes()) for rank in "01")
    found = [answers(model, X) for (model, _), (_, X, _) in zip(first, fits, strict=True)]
    for (model, _), (_, X, _), expected in zip(second, fits, found, strict=True):
        assert_array_equal(answers(model, X), expected)
    for (model, X, y), shared in zip(fits[:3], found, strict=False):
        assert_allclose(shared, answers(fitted(model, X, y, device="cpu"), X), rtol=2e-3, atol=1e-4)
    assert first[-1][1] == "2"
    assert_array_equal(found[-1], found[-2])
    assert "different tables" in refusal


STATE_FIRST = """
import os, pickle, sys, pathlib, accelerate, torch
accelerate.PartialState()
folder = pathlib.Path(sys.argv[1])
model, X, y = pickle.loads((folder / "fit").read_bytes())
model.fit(X, y)
n_processes = torch.distributed.get_world_size()
(folder / os.environ["RANK"]).write_bytes(pickle.dumps((model, n_processes)))
torch.distributed.destroy_process_group()
"""


def test_processes_train_together_with_callbacks_after_the_user_made_a_state(tmp_path):
    callbacks = [
        Initializer("encoder.*bias*", fn=torch.nn.init.normal_),
        Freezer("encoder.*", at=2),
        LRScheduler("StepLR", step_size=1, gamma=0.5),
        Checkpoint("train_loss_best", dirname=str(tmp_path), load_best=True),
    ]
    model = quick(sktpp.GapMixtureEstimator, dropout=0, max_epochs=3, callbacks=callbacks)
    model.set_params(validation_fraction=0)
    X, y = table_for(model)
    (tmp_path / "fit").write_bytes(pickle.dumps((model.set_params(device="accelerate"), X, y)))
    launch_two(STATE_FIRST, tmp_path)
    (first, n_processes), (second, _) = (
        pickle.loads((tmp_path / rank).read_bytes()) for rank in "01"
    )
    assert n_processes == 2
    assert len(first.history_) > 1
    assert first.history_ == second.history_  # Both hold the durations that the first one saved.
    assert_array_equal(answers(first, X), answers(second, X))
    alone = fitted(model, X, y, device="cpu")
    assert_allclose(answers(first, X), answers(alone, X), rtol=2e-3, atol=1e-4)


@pytest.fixture
def forget_accelerate():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.mark.usefixtures("forget_accelerate")
def test_a_fit_is_silent_and_leaves_the_users_accelerate_settings_alone(capsys):
    model = quick(sktpp.GapMixtureEstimator, verbose=False)
    X, y = table_for(model)
    expected = answers(fitted(model, X, y), X)
    model.set_params(device="accelerate").fit(X, y)
    accelerator = Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=4)
    model.fit(X, y).set_params(device="cpu")
    assert accelerator.mixed_precision == "bf16"
    assert accelerator.gradient_accumulation_steps == 4
    assert_array_equal(answers(model, X), expected)
    assert capsys.readouterr().out == ""
