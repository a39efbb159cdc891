"""Segments of tokens, and batches of them that have about equal lengths."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from sktpp._utils.arrays import Array, FloatArray, IntArray, ParallelArrays
from sktpp._utils.ragged import run_ranges
from sktpp.base import Spans
from sktpp.neural.tokens import TokenBuffer, Tokens
from sktpp.training.batches import Batches, to_tensor


@dataclass(frozen=True)
class Segments(ParallelArrays):
    """Stretches of a token buffer. Each serves the sorted rows that end in it, from its first."""

    starts: IntArray
    lengths: IntArray
    first_rows: IntArray

    @classmethod
    def of(cls, starts: IntArray, lasts: IntArray, first_rows: IntArray) -> Self:
        """Return a segment for each run of rows, from its first's start to its last's end."""
        ends = np.append(lasts[first_rows[1:] - 1], lasts[-1])
        return cls(starts[first_rows], ends - starts[first_rows] + 1, first_rows)

    def tokens(self, buffer: TokenBuffer) -> Tokens:
        """Return a batch of the segments. Encoders are causal, so any padding at the end serves."""
        steps = np.minimum(np.arange(self.lengths.max()), self.lengths[:, None] - 1)
        return buffer.at(self.starts[:, None] + steps)

    def find_rows(self, lasts: IntArray) -> tuple[IntArray, IntArray]:
        """Return the rows served, and their last tokens' positions in the flattened batch."""
        low = np.maximum(np.searchsorted(lasts, self.starts), self.first_rows)
        n_rows = np.maximum(np.searchsorted(lasts, self.starts + self.lengths) - low, 0)
        rows = run_ranges(low, n_rows)
        shifts = np.arange(len(low)) * self.lengths.max() - self.starts
        return rows, lasts[rows] + np.repeat(shifts, n_rows)


def pack(lengths: IntArray, keys: IntArray | FloatArray, budget: int) -> list[IntArray]:
    """Sort by falling `keys`, and cut that order into batches of about `budget` padded tokens."""
    order = np.argsort(-keys, kind="stable")
    batches: list[IntArray] = []
    while len(order):
        size = max(1, round(budget / lengths[order[0]]))
        batches.append(order[:size])
        order = order[size:]
    return batches


class SegmentBatches(Batches):
    """Sorted training rows, grouped into segments that are encoded without memory.

    A sequence longer than `window` is cut up, and each later segment starts with a quarter of its
    length that only serves as context. `openings` and `lasts` are each row's first and last token.
    """

    def __init__(
        self,
        buffer: TokenBuffer,
        openings: IntArray,
        lasts: IntArray,
        covariates: FloatArray,
        spans: Spans,
        weights: FloatArray,
        targets: dict[str, Array],
        window: int,
        budget: int,
        rng: np.random.Generator | None,
    ) -> None:
        self.buffer = buffer
        self.lasts = lasts
        self.budget = budget
        self.rng = rng
        self.total = float(weights[spans.classes >= 0].sum() or weights.sum())

        def placed(values: Any) -> torch.Tensor:
            dtype = torch.int64 if values is spans.classes else torch.float32
            return to_tensor(values, buffer.device, dtype)

        self.covariates = placed(covariates)
        self.weights = placed(weights)
        self.spans = spans.map(placed)
        self.targets = {name: to_tensor(each, buffer.device) for name, each in targets.items()}
        self.next_tokens = lasts + (spans.classes >= 0) if "finishes" in targets else None
        context = window // 4
        stride = window - context
        starts = openings + np.maximum(lasts - openings - context, 0) // stride * stride
        self.segments = Segments.of(starts, lasts, np.flatnonzero(np.diff(starts, prepend=-1)))

    def plan(self) -> list[IntArray]:
        lengths = self.segments.lengths
        if self.rng is None:  # Validation keeps no gradients, so its batches can be larger.
            return pack(lengths, lengths, 4 * self.budget)
        # Noise, sized by hand, varies the batches and mixes short sequences of all outcomes.
        noise = self.rng.random((2, len(lengths)))
        batches = pack(lengths + 1, lengths * (1 + 0.15 * noise[0]) + 6 * noise[1], self.budget)
        return [batches[index] for index in self.rng.permutation(len(batches))]

    def gather(self, members: IntArray) -> dict[str, Any]:
        segments = self.segments[members]
        served, flat = segments.find_rows(self.lasts)
        rows, places = (to_tensor(each, self.buffer.device) for each in (served, flat))
        return {
            "tokens": segments.tokens(self.buffer),
            "places": places,
            "covariates": self.covariates[rows],
            "spans": self.spans[rows],
            "weights": self.weights[rows],
            "targets": {name: each[rows] for name, each in self.targets.items()},
            "following": None
            if self.next_tokens is None
            else self.buffer.at(self.next_tokens[served]),
        }
