"""Heads for all but the next time and class: marks, finishing, and the time until the finish.

Each starts at what the training rows show without a network, and learns a correction.
"""

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor, nn
from torch.nn import functional as F

from sktpp._utils.arrays import Array, FloatArray, IntArray
from sktpp._utils.storage import Stored
from sktpp.base import Rows, Table
from sktpp.neural.heads import small_linear
from sktpp.process.marks.attribute import N_POINTERS
from sktpp.process.marks.model import Marks
from sktpp.process.remaining import RemainingBins, describe_silences, known_lengths, later_rows
from sktpp.process.vocabulary import Vocabulary

Targets = dict[str, Tensor]
"""What the heads learn from, by name, with an entry for each row."""

_WIDTH = 64
_SIDE_WEIGHT = 0.3
"""The weight of the marks' loss, and of the remaining time's, beside that of the next event. On
validation folds of process logs, lower ones predicted those worse, and little else better."""
_SMOOTHED_BINS = 4
"""A weight of the remaining time's head reaches about so many bins to either side."""
_MOST_TILT = 30
_IMPOSSIBLE = 1e-30
"""Stands for a weight of 0, so that its logarithm is finite."""
_SILENCE_KNOTS = np.arange(-7.0, 5.0)
"""Log silences, in mean gaps, between which the head can bend."""


def mark_targets(
    marks: Marks, rows: Rows, classes: IntArray, vocabulary: Vocabulary
) -> dict[str, Array]:
    """Return each event's options, its pointers' log weights, and its values' parts in those."""
    options = np.zeros((len(rows), len(marks)), np.int64)
    pointers = np.zeros((*options.shape, N_POINTERS), np.float32)
    hits = np.zeros(pointers.shape, bool)
    within = np.ones(options.shape, np.float32)
    events = np.flatnonzero(classes >= 0)
    rows, classes = rows[events], classes[events]
    history = marks.histories(rows, vocabulary)
    values, codes = marks.read(rows.store, rows.outcome)
    for column, amount in enumerate(marks.amounts):
        own = amount.options(values[:, column], classes, *history.of_amount(column))
        options[events, column] = N_POINTERS + own
    for column, attribute in enumerate(marks.attributes):
        mark = len(marks.amounts) + column
        recent, uses = history.of_attribute(column)
        options[events, mark] = attribute.options(codes[:, column])
        pointers[events, mark] = attribute.pointers(classes, uses)
        hits[events, mark] = attribute.hits(codes[:, column], recent)
        within[events, mark] = attribute.within(codes[:, column], hits[events, mark].any(axis=1))
    # How much of each pointer's chance, and lastly of the option's, is that of the true value.
    parts = np.concatenate([hits, within[..., None]], axis=2)
    logs = {"pointers": np.log(pointers + _IMPOSSIBLE), "parts": np.log(parts + _IMPOSSIBLE)}
    return {"options": options, **logs}


class MarkHead(Stored, nn.Module):
    """Tilts each mark's options, pointers first, by the state and the event's class."""

    def __init__(self, marks: Marks, size: int) -> None:
        super().__init__()
        tables = [amount.shares for amount in marks.amounts]
        tables += [attribute.shares for attribute in marks.attributes]
        shares = np.zeros((len(tables[0]), len(tables), max(each.shape[1] for each in tables)))
        for mark, table in enumerate(tables):
            shares[:, mark, : table.shape[1]] = table
        self.log_shares: Tensor
        self.register_buffer("log_shares", torch.tensor(np.log(shares + _IMPOSSIBLE)).float())
        self.of_state = nn.Linear(size, _WIDTH)
        self.of_class = nn.Parameter(torch.zeros(len(shares), _WIDTH))
        self.out = small_linear(_WIDTH, len(tables) * (N_POINTERS + shares.shape[2]))

    def forward(self, states: Tensor, classes: Tensor) -> Tensor:
        hidden = F.silu(self.of_state(states) + 4 * F.embedding(classes, self.of_class))
        tilts = self.out(hidden).unflatten(1, (self.log_shares.shape[1], -1))
        return tilts.clamp_(-_MOST_TILT, _MOST_TILT)

    def loss(self, states: Tensor, classes: Tensor, targets: Targets) -> Tensor:
        """Return each row's weighted loss."""
        own = classes.clamp(min=0)
        scores = self(states, own)
        scores = scores + torch.cat([targets["pointers"], self.log_shares[own]], dim=2)
        named = scores.gather(2, targets["options"][..., None])
        right = torch.cat([scores[..., :N_POINTERS], named], dim=2) + targets["parts"]
        losses = (scores.logsumexp(2) - right.logsumexp(2)).mean(1)
        return _SIDE_WEIGHT * losses * (classes >= 0)


def finish_targets(rows: Rows) -> dict[str, Array]:
    """Return which rows end in their sequence's finish."""
    return {"finishes": rows.ends_in_finish.astype(np.float32)}


class FinishHead(Stored, nn.Module):
    """The log odds that an event finishes, from the state before it and its own embedding."""

    def __init__(self, by_type: FloatArray, size: int, token_size: int) -> None:
        super().__init__()
        self.offsets: Tensor
        odds = logit(np.append(by_type, by_type[-1]).clip(1e-6, 1 - 1e-6))  # And an opening's.
        self.register_buffer("offsets", torch.tensor(odds).float())
        self.hidden = nn.Linear(size + token_size, _WIDTH)
        self.out = small_linear(_WIDTH, 1)

    def forward(self, states: Tensor, embedded: Tensor, types: Tensor) -> Tensor:
        hidden = F.silu(self.hidden(torch.cat([states, embedded], dim=1)))
        return self.offsets[types] + 3 * self.out(hidden)[:, 0]

    def loss(
        self, states: Tensor, embedded: Tensor, types: Tensor, classes: Tensor, targets: Targets
    ) -> Tensor:
        """Return each row's loss."""
        odds = self(states, embedded, types)
        losses = F.binary_cross_entropy_with_logits(odds, targets["finishes"], reduction="none")
        return losses * (classes >= 0)


def remaining_targets(bins: RemainingBins, table: Table) -> dict[str, Array]:
    """Return what is known of the remaining time at each row's cutoff, and later in its wait."""
    later, weights = later_rows(table)
    parts = []
    for rows in (table.rows, later):
        lengths, has_finished = known_lengths(table, rows)
        silences = describe_silences(rows, table.ticks.mean_gap).astype(np.float32)
        own, shares = bins.locate(lengths, has_finished)
        parts.append((silences, own, shares.astype(np.float32), ~has_finished))
    names = "silences", "bins", "bin_shares", "is_open"
    targets = {name: np.stack(pair, 1) for name, *pair in zip(names, *parts, strict=True)}
    targets["moment_weights"] = np.column_stack([np.ones(len(weights)), weights]).astype(np.float32)
    return targets


class RemainingHead(Stored, nn.Module):
    """Scores the bins of the remaining time, from the state and the silence since."""

    def __init__(self, n_bins: int, size: int, targets: dict[str, Array]) -> None:
        super().__init__()
        counts = np.bincount(targets["bins"][:, 0][~targets["is_open"][:, 0]], minlength=n_bins)
        counts = np.append(counts[:-1] + 0.5, 0.1 * targets["is_open"][:, 0].sum() + 1e-6)
        self.offsets: Tensor
        self.register_buffer("offsets", torch.tensor(np.log(counts / counts.sum())).float())
        self.knots: Tensor
        self.register_buffer("knots", torch.tensor(_SILENCE_KNOTS).float())
        self.of_state = nn.Linear(size, _WIDTH)
        self.of_silence = nn.Linear(len(_SILENCE_KNOTS) + 1, _WIDTH, bias=False)
        self.out = small_linear(_WIDTH, n_bins)
        # Each weight moves a run of neighbouring bins, so that few rows suffice to learn a shift.
        places = torch.arange(n_bins)
        near = 0.5 * torch.exp(-(places[:, None] - places).abs() / _SMOOTHED_BINS)
        self.smoothing: Tensor
        self.register_buffer("smoothing", near + 0.5 * torch.eye(n_bins))

    def forward(self, states: Tensor, silences: Tensor) -> Tensor:
        """Return scores as ``(rows, moments, bins)``, given silences as ``(rows, moments, 2)``."""
        passed = (silences[..., :1] - self.knots).clamp(0, 1)
        of_silence = self.of_silence(torch.cat([passed, silences[..., 1:]], dim=2))
        hidden = F.silu(self.of_state(states)[:, None] + of_silence)
        return self.offsets + self.out(hidden) @ self.smoothing

    def loss(self, states: Tensor, targets: Targets) -> Tensor:
        """Return each row's weighted loss. An open sequence may finish in any later bin."""
        chances = self(states, targets["silences"]).softmax(2)
        bins = targets["bins"][..., None]
        own = chances.gather(2, bins)[..., 0]
        is_later = torch.arange(chances.shape[2], device=bins.device) > bins
        possible = own * targets["bin_shares"] + (chances * is_later).sum(2) * targets["is_open"]
        losses = -(possible + 1e-12).log()
        return _SIDE_WEIGHT * (losses * targets["moment_weights"]).sum(1)
