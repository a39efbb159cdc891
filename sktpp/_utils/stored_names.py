"""The stable names under which our classes are stored, wherever they are defined."""

from importlib import import_module

CLASSES: dict[str, type] = {}
"""Each stored class that has been imported, by its name."""

_LIGHT_PACKAGES = ("model_selection", "baselines", "meta", "metrics", "preprocessing")
"""Where to look for the others."""
_HEAVY_PACKAGES = ("hawkes", "series", "neural", "plot")
"""Where to look last, so that only a network loads torch."""


def find_class(name: str) -> type:
    """Return the class that is stored under this name."""
    for package in _LIGHT_PACKAGES + _HEAVY_PACKAGES:
        if name in CLASSES:
            break
        import_module(f"sktpp.{package}")
    return CLASSES[name]
