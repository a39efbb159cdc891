"""Running compiled loops on threads."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba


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
