"""The code in the README and the manual runs. A page's blocks run in order, as one script."""

import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

import sktpp

ROOT = Path(__file__).parents[1]
SCRIPTS = {
    page.name: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_page_runs_and_prints(name, tmp_path, monkeypatch, capsys):
    if name == "scaling.md":  # It starts workers, and sets up Accelerate for the whole process.
        assert subprocess.check_output([sys.executable, "-c", SCRIPTS[name]], cwd=tmp_path)
        return
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    exec(SCRIPTS[name], {"__name__": "__main__"})
    assert capsys.readouterr().out


def test_the_api_page_lists_every_public_name():
    public = {*sktpp.__all__, *sktpp.datasets.__all__, *sktpp.plot.__all__}
    assert public <= set((ROOT / "docs" / "api.rst").read_text().split())
