"""Install the built wheel, and then the last commit, afresh, and run the README's example."""

import re
import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
CHECK = """
import pathlib, sys, sktpp
home = pathlib.Path(sktpp.__file__).parent
assert home.is_relative_to(sys.prefix) and (home / "py.typed").exists(), home
"""

(wheel,) = (ROOT / "dist").glob("*.whl")
for url in (wheel.as_uri(), f"git+file://localhost{ROOT}"):  # Older pips want a host.
    print(f"Installing {url}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        python = Path(folder, "bin", "python")
        pip = ["-m", "pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt"]
        subprocess.run([python, *pip, f"sktpp[plot] @ {url}"], check=True)
        subprocess.run([python, "-I", "-c", CHECK + EXAMPLE], cwd=folder, check=True)
