"""Several networks that are trained as one: in step, but each on batches of its own."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import torch
from torch import nn
from torch.utils.data import Dataset

from sktpp._utils.storage import Stored
from sktpp.training.batches import Batch, Batches


class Members(Stored, nn.ModuleList):
    """Networks of one shape. They share no weight, and their loss is the mean of theirs."""

    def named_parameters(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Parameter]]:
        """Name each weight as its own network does, so that one pattern reaches all members."""
        for member in self:
            yield from member.named_parameters(*args, **kwargs)


def members_of(module: nn.Module) -> list[Any]:
    """Return the networks in a trained module, which may be a single one."""
    return list(module) if isinstance(module, Members) else [module]


class JointBatches(Dataset[Any]):
    """Steps that hold a batch for each member, or None once it has had all of its own."""

    def __init__(self, parts: Sequence[Batches]) -> None:
        self.parts = parts

    def reshuffle(self) -> None:
        """Drop the last epoch's batches."""
        for part in self.parts:
            part.reshuffle()

    def __len__(self) -> int:
        return max(map(len, self.parts))

    def __iter__(self) -> Iterator[tuple[Batch, None]]:
        streams = [self._weighted(part) for part in self.parts]
        for batches in zip_longest(*streams):
            yield Batch({"batches": batches}, 1.0), None

    def _weighted(self, part: Batches) -> Iterator[Batch]:
        """Weight a member's batches so that the steps' summed losses average to the mean loss."""
        for batch, _ in part:
            share = len(self) / len(part) / len(self.parts)
            yield replace(batch, factor=batch.factor * share)


@contextmanager
def threaded_map(n_members: int, device: torch.device) -> Iterator[Callable[..., Any]]:
    """Yield a `map` that shares torch's threads among the members, which are too small for all.

    A fit that runs on a thread itself, as in a search, leaves the number of threads alone.
    """
    n_threads = torch.get_num_threads()
    n_workers = min(n_members, n_threads)
    is_main = threading.current_thread() is threading.main_thread()
    if n_workers == 1 or device.type != "cpu" or not is_main:
        yield map
        return
    torch.set_num_threads(n_threads // n_workers)
    try:
        with ThreadPoolExecutor(n_workers, thread_name_prefix="sktpp") as pool:
            yield pool.map
    finally:
        torch.set_num_threads(n_threads)
