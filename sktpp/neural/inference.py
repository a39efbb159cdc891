"""Running a trained network: each sequence once, in pieces, with its memory carried along."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sktpp._utils.arrays import Array
from sktpp._utils.ragged import run_ranges
from sktpp.base import Hazard, Spans
from sktpp.neural.network import Network
from sktpp.neural.tape import Tape
from sktpp.neural.windows import pack
from sktpp.training.batches import to_tensor

BUDGET = 2**12


def row_states(
    network: Network, tape: Tape, openings: Array, lasts: Array
) -> Iterator[tuple[Array, Tensor]]:
    """Yield the positions of some sorted rows and the encoder's state at their last tokens."""
    device, reach = tape.device, network.encoder.reach
    # Tokens beyond an encoder's reach change nothing, so distant rows can start afresh.
    is_fresh = (np.diff(openings, prepend=-1) != 0) | (np.diff(lasts, prepend=0) > reach)
    is_fresh |= np.diff(lasts // max(8 * reach, 1), prepend=0) != 0 if reach < np.inf else False
    edges = np.append(np.flatnonzero(is_fresh), len(lasts))
    starts = np.maximum(openings[edges[:-1]], lasts[edges[:-1]] - reach).astype(np.int64)
    lengths = lasts[edges[1:] - 1] - starts + 1
    piece = 512 if reach == np.inf else max(network.encoder.window, 32)

    found: list[tuple[Array, Tensor]] = []
    for members in pack(np.minimum(lengths, piece), np.argsort(-lengths, kind="stable"), BUDGET):
        n_rows = np.diff(edges)[members]
        rows = run_ranges(edges[members], n_rows)
        owners = np.repeat(np.arange(len(members)), n_rows)
        offsets = lasts[rows] - starts[members][owners]
        order = np.argsort(offsets // piece, kind="stable")
        rows, owners, offsets = rows[order], owners[order], offsets[order]
        longest, memory = lengths[members[0]], None
        bounds = np.searchsorted(offsets // piece, np.arange(longest // piece + 2))
        for step, first in enumerate(range(0, longest, piece)):
            going = members[lengths[members] > first]
            steps = np.arange(first, min(first + piece, longest))
            index = starts[going, None] + np.minimum(steps, lengths[going, None] - 1)
            memory = memory and tuple(each[: len(going)] for each in memory)
            widths = (
                torch.full((len(going),), piece, device=device) if first + piece < longest else None
            )
            states, memory = network.encode(tape.at(index), memory, widths)
            wanted = slice(bounds[step], bounds[step + 1])
            places = owners[wanted] * len(steps) + offsets[wanted] - first
            found.append((rows[wanted], states.flatten(0, 1)[to_tensor(places, device)]))
            if sum(len(each) for each, _ in found) >= 4 * BUDGET:
                yield _merge(found)
                found = []
    if found:
        yield _merge(found)


def _merge(found: list[tuple[Array, Tensor]]) -> tuple[Array, Tensor]:
    positions, states = zip(*found, strict=True)
    return np.concatenate(positions), torch.cat(states)


class NumpyHazard(Hazard):
    """A head's hazard, seen from outside: in NumPy arrays and in the model's unit."""

    def __init__(self, inner: Hazard, scale: float, device: torch.device) -> None:
        self.inner, self.scale, self.device = inner, scale, device
        fastest = getattr(inner, "fastest", None)
        self.first_step = None if fastest is None else 6 * scale / fastest.cpu().numpy()

    def __getitem__(self, rows: Any) -> NumpyHazard:
        part = copy.copy(self)
        part.first_step = None if self.first_step is None else self.first_step[rows]
        part.inner = self.inner[rows if isinstance(rows, slice) else to_tensor(rows, self.device)]
        return part

    def sped_up(self, factor: float) -> NumpyHazard:
        """Return the hazard of the same events, with all waits shorter by this factor."""
        return NumpyHazard(self.inner, self.scale / factor, self.device)

    def _call(self, method: str, *times: Array) -> Array:
        scaled = (to_tensor(each / self.scale, self.device) for each in times)
        return getattr(self.inner, method)(*scaled).cpu().numpy()

    def rates(self, times: Array) -> Array:
        return self._call("rates", times) / self.scale

    def total(self, times: Array) -> Array:
        return self._call("total", times) / self.scale

    def panel(self, times: Array) -> tuple[Array, Callable[[Array], Array]]:
        total, mix = self.inner.panel(to_tensor(times / self.scale, self.device))
        return (
            total.cpu().numpy() / self.scale,
            lambda weights: mix(to_tensor(weights / self.scale, self.device)).cpu().numpy(),
        )

    def integral(self, start: Array, width: Array) -> Array:
        return self._call("integral", start, width)

    def smooth_for(self, times: Array) -> Array:
        steps = np.inf if self.first_step is None else self.first_step + 5 * times
        to_kink = getattr(self.inner, "limit", np.inf) * self.scale - times
        return np.where(to_kink > 1e-9 * times, np.minimum(steps, to_kink), 5 * times)

    def moments(self, elapsed: Array, scale: float, n_classes: int) -> tuple[Array, Array]:
        if not self.inner.is_closed_form:
            return super().moments(elapsed, scale, n_classes)
        inside = to_tensor(elapsed / self.scale, self.device)
        mean, chances = self.inner.moments(inside, scale / self.scale, n_classes)
        return mean.cpu().numpy() * self.scale, chances.cpu().numpy()

    def still_to_come(self, begin: Array, waits: Array, scale: float) -> Array:
        if not self.inner.is_closed_form:
            return super().still_to_come(begin, waits, scale)
        start, widths = (to_tensor(each / self.scale, self.device) for each in (begin, waits))
        return self.inner.still_to_come(start, widths, scale / self.scale).cpu().numpy()

    def draw(
        self, owners: Array, start: Array, width: Array, uniforms: Array, scale: float
    ) -> tuple[Array, Array, Array]:
        if not self.inner.is_closed_form:
            return super().draw(owners, start, width, uniforms, scale)
        given = (owners, start / self.scale, width / self.scale, uniforms)
        rows, begin, length, numbers = (to_tensor(each, self.device) for each in given)
        found = self.inner.draw(rows, begin, length, numbers, scale / self.scale)
        happens, times, chances = (each.cpu().numpy() for each in found)
        return happens, times * self.scale, chances

    def log_likelihood(self, spans: Spans) -> Array:
        inside = spans.divided_by(self.scale).map(lambda each: to_tensor(each, self.device))
        scores = self.inner.log_likelihood(inside).cpu().numpy()
        return scores - np.log(self.scale) * spans.has_event
