"""The pretend device's rules and counts, and the package's public methods on a device.

The rules are marked `gpu`, so where there is a real one they are checked against CUDA itself.
"""

import copy
import io
import pickle
from contextlib import suppress

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from skorch.callbacks import Callback
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from sktpp import (
    AttentionLSTMRegressor,
    GapMixtureEstimator,
    HawkesGaussianEstimator,
    THPEstimator,
    VNTPPEstimator,
    make_xy,
)
from sktpp.base import BaseSeriesRegressor
from sktpp.datasets import make_hawkes
from sktpp.neural import BaseNeuralProcess
from tests.kinds import KINDS
from tests.pretend_device import pretending
from tests.support import answers, each, fitted, quick, table_for


def cases(name, table):
    return pytest.mark.parametrize(name, table.values(), ids=table)


def one_on_each_side():
    return torch.ones(3), torch.ones(3, device="cuda")


MIXED = {
    "sum": lambda host, device: host + device,
    "list": lambda host, device: torch.cat([device, host]),
    "keyword": lambda host, device: torch.add(device, other=host),
    "view": lambda host, device: device[1:] * host[1:],
    "result": lambda host, device: device.exp() * host,
    "device scalar": lambda host, device: host * device.sum(),
    "stacked scalar": lambda host, device: torch.stack([device.sum(), host.sum()]),
    "written scalar": lambda host, device: host.sum().add_(device.sum()),
    "module": lambda host, device: nn.Linear(3, 1)(device),
    "recurrent module": lambda host, device: nn.LSTM(3, 1)(device[None]),
    "assignment": lambda host, device: device.__setitem__([0, 1, 2], host),
    "device index": lambda host, device: host[device.long()],
    "device mask": lambda host, device: host[device > 0],
    "assignment at a device index": lambda host, device: host.__setitem__(device.long(), 0),
    "index_select": lambda host, device: device.index_select(0, host.long()),
}


@pytest.mark.gpu
@cases("mix", MIXED)
def test_mixing_sides_raises(mix):
    host, device = one_on_each_side()
    mix(host, host.clone())  # The sides are all that is wrong.
    with pytest.raises(RuntimeError, match="same device"):
        mix(host, device)


@pytest.mark.gpu
@pytest.mark.parametrize("convert", [np.asarray, lambda tensor: tensor.numpy()])
def test_numpy_takes_only_host_tensors(convert):
    device = torch.ones(3, device="cuda")
    assert_array_equal(convert(device.cpu()), [1, 1, 1])
    with pytest.raises(TypeError, match="numpy"):
        convert(device)


@pytest.mark.gpu
@pytest.mark.parametrize(("side", "other"), [("cpu", "cuda"), ("cuda", "cpu")])
@pytest.mark.parametrize(
    "draw",
    [
        lambda side, generator: torch.rand(3, device=side, generator=generator),
        lambda side, generator: torch.empty(3, device=side).normal_(generator=generator),
    ],
)
def test_a_generator_serves_only_its_side(draw, side, other):
    assert draw(side, torch.Generator(side).manual_seed(0)).device.type == side
    with pytest.raises(RuntimeError, match="generator"):
        draw(side, torch.Generator(other))


@pytest.mark.gpu
def test_a_generators_state_stays_on_the_host():
    generator = torch.Generator("cuda")
    generator.set_state(generator.get_state())
    with pytest.raises(TypeError, match="state"):
        generator.set_state(generator.get_state().cuda())


@pytest.mark.gpu
def test_a_draw_without_a_generator_changes_the_global_state():
    before = torch.cuda.get_rng_state()
    torch.rand(3, device="cuda")
    assert not torch.equal(torch.cuda.get_rng_state(), before)


@pytest.mark.gpu
def test_packed_lengths_stay_on_the_host():
    inputs, lengths = torch.ones(3, 2, 1, device="cuda"), torch.tensor([2, 3])
    packed = pack_padded_sequence(inputs, lengths, enforce_sorted=False)
    states, found = pad_packed_sequence(nn.LSTM(1, 4).cuda()(packed)[0])
    assert states.is_cuda
    assert found.is_cpu
    with pytest.raises(RuntimeError, match="lengths"):
        pack_padded_sequence(inputs, lengths.cuda(), enforce_sorted=False)


# Each legal use, with the side of its result, its uploads and its waits.
LEGAL = {
    "sum": (lambda host, device: device + device, "cuda", 0, 0),
    "host sum": (lambda host, device: host + host, "cpu", 0, 0),
    "host scalar": (lambda host, device: host.sum() * device, "cuda", 0, 0),
    "new zeros": (lambda host, device: device.new_zeros(2), "cuda", 0, 0),
    "like": (lambda host, device: torch.ones_like(device, device="cpu"), "cpu", 0, 0),
    "deep copy": (lambda host, device: copy.deepcopy(device), "cuda", 0, 0),
    "to a type": (lambda host, device: device.to(torch.float64), "cuda", 0, 0),
    "to its own side": (lambda host, device: device.to("cuda"), "cuda", 0, 0),
    "to the device": (lambda host, device: host.to("cuda"), "cuda", 1, 0),
    "to by keyword": (lambda host, device: host.to(device="cuda"), "cuda", 1, 0),
    "to a tensor": (lambda host, device: host.to(device), "cuda", 1, 0),
    "to the host": (lambda host, device: device.cpu(), "cpu", 0, 1),
    "as tensor": (lambda host, device: torch.as_tensor(host, device="cuda"), "cuda", 1, 0),
    "new tensor": (lambda host, device: device.new_tensor([1, 2]), "cuda", 1, 0),
    "copy up": (lambda host, device: device.copy_(host), "cuda", 1, 0),
    "copy down": (lambda host, device: host.copy_(device), "cpu", 0, 1),
    "item": (lambda host, device: host * device.sum().item(), "cpu", 0, 1),
    "condition": (lambda host, device: host if device.any() else device, "cpu", 0, 1),
    "device index": (lambda host, device: device[device.long()], "cuda", 0, 0),
    "host index": (lambda host, device: device[host.long()], "cuda", 1, 0),
    "numpy index": (lambda host, device: device[np.arange(2)], "cuda", 1, 0),
    "device mask": (lambda host, device: device[device > 0], "cuda", 0, 1),
    "device number as index": (lambda host, device: host[device.argmax()], "cpu", 0, 1),
    "filled slice": (lambda host, device: fill(device, host), "cuda", 1, 0),
}


def fill(target, source):
    target[:] = source
    return target


@pytest.mark.gpu
@cases("case", LEGAL)
def test_legal_use_passes_and_moves_no_operand(case):
    use, side, _, _ = case
    host, device = one_on_each_side()
    assert use(host, device).device.type == side
    assert host.is_cpu
    assert device.is_cuda


@cases("case", LEGAL)
def test_uploads_and_waits_are_counted(case, pretend_device):
    use, _, uploads, waits = case
    use(*one_on_each_side())
    assert (pretend_device.uploads, pretend_device.waits) == (uploads, waits)


def test_a_training_step_stays_on_the_device(pretend_device):
    module = nn.Linear(3, 1).to("cuda")
    optimizer = torch.optim.AdamW(module.parameters(), fused=True)
    module(torch.ones(3, device="cuda")).sum().backward()
    assert nn.utils.clip_grad_norm_(module.parameters(), 1.0, foreach=True).is_cuda
    optimizer.step()
    assert module.weight.grad.is_cuda
    assert (pretend_device.uploads, pretend_device.waits) == (2, 0)  # The weight and the bias.


@pytest.mark.gpu
def test_saving_keeps_the_side_unless_told_otherwise():
    host, device = one_on_each_side()
    assert b"cuda" in pickle.dumps(device)
    assert b"cuda" not in pickle.dumps(host)
    file = io.BytesIO()
    torch.save([host, device], file)
    for target, sides in [(None, [False, True]), ("cpu", [False] * 2), ("cuda", [True] * 2)]:
        loaded = torch.load(io.BytesIO(file.getvalue()), target, weights_only=True)
        assert [tensor.is_cuda for tensor in loaded] == sides


@pytest.mark.gpu
def test_autocast_lowers_the_precision():
    square = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        assert (square @ square).dtype == torch.bfloat16


def state_of_torch():
    modules = [torch, torch._C, torch.cuda, torch.serialization]
    members = [dict(vars(module)) for module in modules]
    return members, torch.backends.cudnn.enabled, torch.backends.mkldnn.enabled


def test_nothing_is_left_behind_even_after_an_error():
    with pretending():
        pass  # The first use imports parts of torch.
    before = state_of_torch()
    with suppress(KeyError), pretending():
        tensor = torch.ones(3, device="cuda")
        assert state_of_torch() != before
        raise KeyError
    assert state_of_torch() == before
    assert tensor.is_cpu
    with pretending():
        assert tensor.is_cpu


# The package's public methods, beyond the fits and forecasts of test_training.py.


def assert_the_device_agrees(model, ask):
    """Ask a fitted model the same on both sides."""
    on_host = ask(model.set_params(device="cpu"))
    on_device = ask(model.set_params(device="cuda"))
    assert_allclose(on_device, on_host, rtol=1e-3, atol=1e-4)


@pytest.mark.gpu
@each(BaseNeuralProcess)
def test_a_process_answers_on_the_device(estimator):
    X, y = KINDS["cases"].table(estimator)
    model = estimator.set_params(device="cuda", max_epochs=1).fit(X, y)
    rows = X[:6]
    assert_the_device_agrees(model, lambda model: answers(model, rows))
    assert_the_device_agrees(model, lambda model: model.intensity(rows, [0.1, 1]))
    assert_the_device_agrees(model, lambda model: model.survival(rows, [0.1, 1]))
    assert_the_device_agrees(model, lambda model: model.predict_within(rows, 1, n_samples=4))
    assert_the_device_agrees(model, lambda model: model.predict_remaining(rows[:2], n_samples=2))
    assert_the_device_agrees(model, lambda model: len(model.sample(rows, 1, random_state=0)))


@pytest.mark.gpu
def test_the_latent_is_read_on_the_device():
    model = quick(VNTPPEstimator, max_epochs=1)
    X, y = table_for(model)
    model.fit(X, y)
    assert_the_device_agrees(model, lambda model: model.transform(X[:6]))
    assert_the_device_agrees(model, lambda model: model.intensity_band(X[:6], [0.1, 1], 3))


@pytest.mark.gpu
@pytest.mark.parametrize("cls", [GapMixtureEstimator, THPEstimator])
def test_long_histories_are_read_in_pieces_on_the_device(cls):
    log = make_hawkes([1.0], [[0.3]], 2.0, 450, 2, 0)
    X, y = make_xy(log, sequence="sequence", time="time", event="event", start=0, end=450)
    model = quick(cls, device="cuda", max_epochs=1).fit(X, y)
    assert_the_device_agrees(model, lambda model: model.score_samples(X))
    assert_the_device_agrees(model, lambda model: model.forecast(X[::300], 1, n_samples=2))


@pytest.mark.gpu
@each(BaseSeriesRegressor, where=lambda estimator: hasattr(estimator, "device"))
def test_a_regressor_answers_on_the_device(estimator):
    X, y = table_for(estimator)
    model = estimator.set_params(device="cuda", max_epochs=1, quantiles=[0.1, 0.9]).fit(X, y)
    assert_the_device_agrees(model, lambda model: model.predict_quantiles(X))
    if model.attention:
        assert_the_device_agrees(model, lambda model: model.attention_weights(X)["weight"])


@pytest.mark.gpu
def test_a_gaussian_hawkes_fit_on_the_device_is_the_compiled_fit():
    model = HawkesGaussianEstimator(3)
    X, _ = table_for(model)
    assert_the_device_agrees(model, lambda model: model.fit(X).score(X))


class Stop(Callback):
    """Notes each epoch that begins, and fails the first time that the second does."""

    epochs = None

    def on_epoch_begin(self, net, **kwargs):
        Stop.epochs.append(len(net.history))
        if Stop.epochs == [1, 2]:
            raise MemoryError


@pytest.mark.gpu
@pytest.mark.parametrize("cls", [VNTPPEstimator, AttentionLSTMRegressor])
def test_a_fit_resumes_and_goes_on_on_the_device(cls, tmp_path, monkeypatch):
    monkeypatch.setattr(Stop, "epochs", [])
    model = quick(cls, device="cuda", checkpoint=tmp_path, callbacks=[Stop()], warm_start=True)
    X, y = table_for(model)
    with pytest.raises(MemoryError):
        model.fit(X, y)
    model.fit(X, y)
    assert Stop.epochs == [1, 2, 2]
    unbroken = fitted(model, X, y, checkpoint=None)
    assert_array_equal(answers(model, X), answers(unbroken, X))
    assert model.fit(X, y).history_[:, "epoch"] == [1, 2, 3, 4]
