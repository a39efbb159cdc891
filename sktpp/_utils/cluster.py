"""Running joblib's tasks on Dask so that a lost worker costs only time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import joblib


def _same(value: Any) -> Any:
    return value


class _Durable:
    """A client that scatters a value as a task's result, which the scheduler can make again.

    Dask cannot recover scattered data, and joblib scatters each fold's positions to one worker.
    """

    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    async def scatter(self, value: Any, **options: Any) -> Any:
        return self._client.submit(partial(_same, value), pure=False)


@contextmanager
def dask_backend(client: Any) -> Iterator[None]:
    """Run searches and cross-validation on a Dask cluster, through joblib's backend for it.

    Each worker gets the table once. Unlike with ``joblib.parallel_config("dask")``, the scheduler
    keeps a copy too, so the work of a worker that dies is done again elsewhere.

    Parameters
    ----------
    client : distributed.Client
        Its workers need sktpp installed.

    Examples
    --------
    >>> with dask_backend(Client()):  # doctest: +SKIP
    ...     search.fit(X, y)
    """
    import dask

    # Dask would advise scattering a large table, which is what loses it.
    quiet = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
    with dask.config.set(quiet), joblib.parallel_config("dask", client=_Durable(client)):
        yield
