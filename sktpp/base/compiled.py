"""Compiling loops with numba, and running them on threads."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

import numba

# Sums may be reordered, but infinities and NaN keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first use, with a cache on disk wherever numba can write one.

    Machine code includes the functions and constants that it uses from other files, but numba
    checks only the function's own file. So the cache is tied to the source of the whole package.
    """
    try:
        dispatcher: Any = numba.njit(cache=True, **_OPTIONS)(function)
        index = dispatcher._cache._cache_file  # numba has no public way to extend its check.
        index._source_stamp = (index._source_stamp, _hash_package())
    except (RuntimeError, AttributeError):
        # No folder is writable, or this numba keeps its cache in a way that we cannot check.
        return numba.njit(**_OPTIONS)(function)
    return dispatcher


@cache
def _hash_package() -> bytes:
    return _hash_sources(files("sktpp"))


def _hash_sources(folder: Traversable) -> bytes:
    """Return a hash of the Python files in a package's folder and in those below it."""
    digest = hashlib.sha256()
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py") and entry.is_file():
            digest.update(entry.read_bytes())
        elif entry.name != "__pycache__" and entry.is_dir():
            digest.update(_hash_sources(entry))
    return digest.digest()


def count_threads(n_jobs: int | None) -> int:
    """Return how many threads to use: `n_jobs`, but no more than this worker's share of cores.

    joblib and Dask tell worker processes their share through ``NUMBA_NUM_THREADS``, or run
    their tasks on threads, which then get one core each by default.
    """
    share = int(numba.config.NUMBA_NUM_THREADS)
    if n_jobs is None:
        return share if threading.current_thread() is threading.main_thread() else 1
    return max(1, share + 1 + n_jobs) if n_jobs < 0 else min(n_jobs, share)


def run_all(function: Callable[[Any], Any], items: Iterable[Any], n_threads: int) -> list[Any]:
    """Return ``[function(item) for item in items]``, computed on threads."""
    if n_threads == 1:
        return list(map(function, items))
    return list(_pool(n_threads, os.getpid()).map(function, items))


@cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """Keep threads between calls, since starting them costs as much as a small fit's step.

    Threads do not survive a fork, so each `process` has its own.
    """
    return ThreadPoolExecutor(n_threads, thread_name_prefix="sktpp")
