"""Training batches: windows of tokens, of about equal length, under a budget."""

from typing import Any

import numpy as np
import torch

from sktpp._utils.arrays import Array
from sktpp._utils.ragged import run_ranges
from sktpp.base import Spans
from sktpp.neural.tape import Tape
from sktpp.training.batches import Batches, to_tensor


def pack(lengths: Array, order: Array, budget: int) -> list[Array]:
    """Cut `order`, which runs from long to short, into batches of about `budget` padded tokens."""
    batches, first = [], 0
    while first < len(order):
        size = max(1, round(budget / lengths[order[first]]))
        batches.append(order[first : first + size])
        first += size
    return batches


class Windows(Batches):
    """Sorted rows, grouped into windows that are encoded without memory.

    A sequence longer than `window` is cut up, and each later window starts with a quarter of
    its length that only serves as context. `openings` and `lasts` are each row's first and
    last token.
    """

    def __init__(
        self,
        tape: Tape,
        openings: Array,
        lasts: Array,
        covariates: Array,
        spans: Spans,
        weights: Array,
        window: int,
        budget: int,
        rng: np.random.Generator | None,
    ) -> None:
        self.tape, self.lasts, self.budget, self.rng = tape, lasts, budget, rng
        self.device = tape.device
        self.total = float(weights[spans.classes >= 0].sum() or weights.sum())
        self.covariates, self.weights = (
            to_tensor(each, self.device, torch.float32) for each in (covariates, weights)
        )
        self.spans = spans.map(
            lambda each: to_tensor(
                each, self.device, torch.int64 if each is spans.classes else torch.float32
            )
        )
        context, stride = window // 4, window - window // 4
        starts = openings + np.maximum(lasts - openings - context, 0) // stride * stride
        edges = np.flatnonzero(np.diff(starts, prepend=-1, append=-1))
        self.first_rows, self.n_rows = edges[:-1], np.diff(edges)
        self.starts = starts[self.first_rows]
        self.lengths = lasts[edges[1:] - 1] - self.starts + 1

    def plan(self) -> list[Array]:
        if self.rng is None:
            return pack(self.lengths, np.argsort(-self.lengths, kind="stable"), 4 * self.budget)
        # Blurring the lengths varies the batches, and mixes short sequences of all outcomes.
        noise = self.rng.random((2, len(self.lengths)))
        blurred = self.lengths * (1 + 0.15 * noise[0]) + 6 * noise[1]
        batches = pack(self.lengths + 1, np.argsort(-blurred), self.budget)
        return [batches[index] for index in self.rng.permutation(len(batches))]

    def gather(self, members: Array) -> dict[str, Any]:
        starts, lengths, n_rows = self.starts[members], self.lengths[members], self.n_rows[members]
        width = lengths.max()
        # Encoders are causal, so a window can be padded with its own last token.
        index = starts[:, None] + np.minimum(np.arange(width), lengths[:, None] - 1)
        rows = run_ranges(self.first_rows[members], n_rows)
        places = self.lasts[rows] + np.repeat(np.arange(len(members)) * width - starts, n_rows)
        chosen = to_tensor(rows, self.device)
        return {
            "tokens": self.tape.at(index),
            "places": to_tensor(places, self.device),
            "covariates": self.covariates[chosen],
            "spans": self.spans[chosen],
            "weights": self.weights[chosen],
        }
