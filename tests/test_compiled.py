"""numba's cache is used while the package is unchanged, and never after."""

import shutil
import subprocess
import sys
from pathlib import Path

import sktpp

CALLEE = """
from sktpp._utils.compilation import compiled

OFFSET = {offset}

@compiled
def scale(x):
    return {factor} * x
"""
CALLER = """
from sktpp._utils.compilation import compiled
from sktpp._utils.callee import OFFSET, scale

@compiled
def call(x):
    return scale(x) + OFFSET
"""
PROGRAM = "from sktpp.caller import call; print(call(1), len(call.stats.cache_hits))"


def test_an_upgrade_of_another_file_reaches_a_cached_function(tmp_path):
    package = shutil.copytree(
        Path(sktpp.__file__).parent,
        tmp_path / "sktpp",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    (package / "caller.py").write_text(CALLER)

    def run():
        printed = subprocess.check_output([sys.executable, "-B", "-c", PROGRAM], cwd=tmp_path)
        return [int(word) for word in printed.split()]

    (package / "_utils" / "callee.py").write_text(CALLEE.format(factor=2, offset=10))
    assert run() == [12, 0]
    assert run() == [12, 1]
    (package / "_utils" / "callee.py").write_text(CALLEE.format(factor=3, offset=20))
    assert run() == [23, 0]
