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
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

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
    (tmp_path / "fit.py").write_text(SHARED)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    settings = {"PYTHONPATH": str(Path(__file__).parents[1]), "CUDA_VISIBLE_DEVICES": ""}
    command = [*launcher, *local, tmp_path / "fit.py", tmp_path]
    subprocess.run(command, check=True, timeout=300, env=os.environ | settings)

    (first, refusal), (second, _) = (pickle.loads((tmp_path / rank).read_bytes()) for rank in "01")
    found = [answers(model, X) for (model, _), (_, X, _) in zip(first, fits, strict=True)]
    for (model, _), (_, X, _), expected in zip(second, fits, found, strict=True):
        assert_array_equal(answers(model, X), expected)
    for (model, X, y), shared in zip(fits[:3], found, strict=False):
        assert_allclose(shared, answers(fitted(model, X, y, device="cpu"), X), rtol=2e-3, atol=1e-4)
    assert first[-1][1] == "2"
    assert_array_equal(found[-1], found[-2])
    assert "different tables" in refusal
