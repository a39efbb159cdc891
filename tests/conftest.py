import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from sklearn.base import clone

from tests.pretend_device import pretending
from tests.support import ESTIMATORS

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture
def pretend_device():
    """Pretend to have a GPU, even beside a real one. It counts `uploads` and `waits`."""
    with pretending() as device:
        yield device


@pytest.fixture(autouse=True)
def _device_for_gpu_tests(request):
    if request.node.get_closest_marker("gpu") and not torch.cuda.is_available():
        request.getfixturevalue("pretend_device")


@pytest.fixture(scope="session")
def data_dir():
    if "SKTPP_DATA" not in os.environ:
        pytest.skip("needs the real data: set SKTPP_DATA")
    return Path(os.environ["SKTPP_DATA"])


@pytest.fixture
def estimator(request):
    return clone(ESTIMATORS[request.param])
