"""Compiling loops with numba."""

import hashlib
from collections.abc import Callable
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

import numba

# Sums may be reordered, but infinities and NaN keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a small step into the loops that call it, which then pass it no arrays."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first use, with a cache on disk wherever numba can write one.

    Machine code includes the functions and constants that it uses from other files, but numba
    checks only the function's own file. So the cache is tied to the source of the whole package.
    """
    try:
        dispatcher: Any = numba.njit(cache=True, **_OPTIONS)(function)
        index = dispatcher._cache._cache_file  # numba has no public way to extend its check.
        index._source_stamp = (index._source_stamp, _PACKAGE_HASH)
    except RuntimeError, AttributeError:
        # No folder is writable, or this numba keeps its cache in a way that we cannot check.
        return numba.njit(**_OPTIONS)(function)
    return dispatcher


def _hash_sources(folder: Traversable) -> bytes:
    """Return a hash of the Python files in a package's folder and in those below it."""
    digest = hashlib.sha256()
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py") and entry.is_file():
            digest.update(entry.read_bytes())
        elif entry.name != "__pycache__" and entry.is_dir():
            digest.update(_hash_sources(entry))
    return digest.digest()


_PACKAGE_HASH = _hash_sources(files("sktpp"))
