"""Runs `calendar_figures`.

Every script in this folder finds this file before Python's own `calendar`, which pandas needs. So
when it is imported, it hands that module over.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from sysconfig import get_path

if __name__ == "calendar":
    spec = PathFinder.find_spec("calendar", [get_path("stdlib")])
    sys.modules["calendar"] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules["calendar"])
elif __name__ == "__main__":
    from calendar_figures import main

    main()
