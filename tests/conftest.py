import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from sklearn.base import clone

from tests.support import ESTIMATORS

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def data_dir():
    if "SKTPP_DATA" not in os.environ:
        pytest.skip("needs the real data: set SKTPP_DATA")
    return Path(os.environ["SKTPP_DATA"])


@pytest.fixture
def estimator(request):
    return clone(ESTIMATORS[request.param])
