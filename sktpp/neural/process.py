"""What neural point processes share. A model only assembles an encoder and a head."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any, ClassVar, Literal, cast

import numpy as np
import pandas as pd
import torch
from torch import nn

from sktpp._utils.arrays import Array, FloatArray, IntArray, slices
from sktpp._utils.parameters import COUNT, Seed, one_of
from sktpp.base import BasePointProcess, Hazard, Rows, Spans, Table, Ticks
from sktpp.history.targets import event_gaps
from sktpp.neural.calibration import MOST_PACED, fit_pace, fit_room
from sktpp.neural.embedding import Embedding
from sktpp.neural.encoders import Encoder
from sktpp.neural.ensemble import Ensemble
from sktpp.neural.heads import ClassScores
from sktpp.neural.inference import EncodedRows, NeuralState, row_memories, row_states
from sktpp.neural.network import Latent, Network
from sktpp.neural.segments import SegmentBatches
from sktpp.neural.side_heads import (
    FinishHead,
    MarkHead,
    RemainingHead,
    finish_targets,
    mark_targets,
    remaining_targets,
)
from sktpp.neural.tokens import TokenBuffer, Tokenizer, embedding_rows
from sktpp.neural.warp import warp_if_needed
from sktpp.process.drift import Drift
from sktpp.process.endings import Endings
from sktpp.process.remaining import RemainingBins
from sktpp.training.batches import to_tensor
from sktpp.training.members import members_of
from sktpp.training.trainer import TRAINING_RULES, placed_module, train

_MOST_SCORES = 2**21
"""How many scores, one a row and class, a head makes at once. Each array takes 16 megabytes."""
_MOST_CACHED = 2**27
"""How many numbers a simulation's memories may take, which is half a gigabyte."""
_ROWS_OF_ALL_MEMBERS = 100_000
"""By default the members train on about so many rows together. Seeds matter little with more."""


@dataclass(kw_only=True, eq=False, repr=False)
class BaseNeuralProcess(BasePointProcess):
    """Base of neural point processes, which implement `_build_encoder` and `_build_head`.

    The parameters are as in `THPEstimator`. A model with more declares them as fields of a
    dataclass like this one, or lists them all in its own `__init__`.
    """

    _learns_gaps = True
    _uses_covariates = True
    _uses_values = True
    _uses_attributes = True
    _rules: ClassVar = {"n_members": one_of("auto") | COUNT, **TRAINING_RULES}
    _most_members: ClassVar[int] = 1
    """The most members of "auto". To be averaged, a head's hazard needs `integrals`."""

    hidden_size: int = 64
    dropout: float = 0.1
    shortcuts: bool = True
    calendar: bool = True
    n_members: int | Literal["auto"] = "auto"
    max_epochs: int = 200
    patience: int | Literal["auto"] = "auto"
    validation_fraction: float = 0.1
    learning_rate: float = 0.005
    weight_decay: float = 0.2
    batch_size: int | Literal["auto"] = "auto"
    warm_start: bool = False
    callbacks: list[Any] | None = None
    checkpoint: str | PathLike[str] | None = None
    device: str = "auto"
    mixed_precision: bool = False
    random_state: Seed = None
    verbose: int | Literal["auto"] = "auto"

    @abstractmethod
    def _build_encoder(self) -> Encoder:
        """Return an encoder of width `hidden_size`, such as a `RecurrentEncoder`."""

    @abstractmethod
    def _build_head(self, scores: ClassScores, size: int, spans: Spans) -> nn.Module:
        """Return a module that maps a `Context`, whose states have this size, to a torch `Hazard`.

        `scores` maps the context to a log rate per class. `spans` are the training rows' times, in
        mean gaps.
        """

    def _warp(self, head: nn.Module, scores: ClassScores, size: int, spans: Spans) -> nn.Module:
        """Return an intensity's head behind a warp of the wait, if `shortcuts` and the gaps ask."""
        return warp_if_needed(head, size, spans, scores.level) if self.shortcuts else head

    def _build_latent(self) -> Latent | None:
        """Return the latent variable between the encoder and the head, if the model has one."""
        return None

    @property
    def _reads_dates(self) -> bool:
        return hasattr(self, "tokenizer_") and self.tokenizer_.reads_dates

    @property
    def _reads_calendar(self) -> bool:
        # Whether a table is refused must not hang on whether a cycle happened to be found.
        has_dates = self._clock_ is not None and self._clock_.is_dated
        return (self.calendar and has_dates) or super()._reads_calendar

    def _to_table(self, X: pd.DataFrame, rows: Rows) -> Table:
        """Follow the covariates with the `embedding_rows` of those that have many categories."""
        table = super()._to_table(X, rows)
        if not (n_labels := self.covariates_.n_labels):
            return table
        labels = embedding_rows(self.covariates_.codes(X), n_labels)
        return replace(table, covariates=np.hstack([table.covariates, labels]))

    @property
    def _networks(self) -> Ensemble:
        return Ensemble(members_of(self.module_))

    def _placed_networks(self) -> tuple[Ensemble, torch.device]:
        module, device = placed_module(self)
        return Ensemble(members_of(module)), device

    def _count_members(self, n_rows: int) -> int:
        if not isinstance(self.n_members, str):
            return self.n_members
        most = self._most_members if self.shortcuts else 1
        return int(np.clip(round(_ROWS_OF_ALL_MEMBERS / n_rows), 1, most))

    def _paths_at_once(self) -> int:
        n_cached = sum(each.encoder.n_cached for each in self._networks.members)
        per_path = 2 * self.hidden_size * n_cached
        return min(super()._paths_at_once(), max(1, _MOST_CACHED // per_path))

    def _fit_room(self, rows: Rows, ticks: Ticks) -> float:
        return fit_room(rows, ticks.step) if ticks.is_coarse else super()._fit_room(rows, ticks)

    def _fit(self, table: Table, classes: IntArray, weights: FloatArray) -> None:
        rows = table.rows
        if not hasattr(self, "tokenizer_"):
            self._learn_inputs(table, classes)
        spans = table.spans(classes).divided_by(self.tokenizer_.scale)
        targets = self._make_targets(table, classes)
        # The network reads an event's own token only to tell whether it finishes.
        known = rows
        if "finishes" in targets:
            known = replace(rows, stop=np.maximum(rows.stop, rows.outcome + 1))
        buffer, openings, lasts = self._read_tokens(replace(table, rows=known), torch.device("cpu"))
        lasts -= known.stop - rows.stop
        budget = self.batch_size
        if isinstance(budget, str):  # The factor and the bounds were chosen by hand.
            budget = int(np.clip(4.5 * len(buffer.types) ** 0.5, 128, 8192))

        def batches(part: IntArray, rng: Any, device: torch.device) -> SegmentBatches:
            own = openings[part], lasts[part], table.covariates[part], spans[part], weights[part]
            wanted = {name: each[part] for name, each in targets.items()}
            window = self._networks.first.encoder.window
            return SegmentBatches(replace(buffer, device=device), *own, wanted, window, budget, rng)

        wanted = classes, weights, *targets.values()
        build = partial(self._build_network, table, spans, targets)
        train(self, build, table, wanted, batches, self._count_members(len(rows)))
        self._set_pace(1.0)
        if self.shortcuts and self.validation_fraction and len(rows) <= MOST_PACED:
            self._set_pace(fit_pace(self.process_, table.in_real_time(), classes, weights))

    def _set_pace(self, pace: float) -> None:
        for network in self._networks.members:
            network.pace = pace

    def _learn_inputs(self, table: Table, classes: IntArray) -> None:
        """Learn all that a warm start keeps, apart from the network."""
        rows, vocabulary = table.rows, self.vocabulary_
        drift = None
        if self.calendar and self.shortcuts and table.real_rows.store.clock.is_dated:
            drift = Drift.learn(table.real_rows, vocabulary.last_types(rows), classes)
        has_week = self.calendar_.week is not None  # Without a cycle, the hour is only noise.
        gaps = event_gaps(rows)
        self.tokenizer_ = Tokenizer.learn(rows, gaps, vocabulary, has_week, self.marks_, drift)
        if self.shortcuts and rows.store.schema.terminal:
            self.remaining_bins_ = RemainingBins.learn(table)

    def _make_targets(self, table: Table, classes: IntArray) -> dict[str, Array]:
        """Return what the side heads learn from: those of the last fit, or all that are of use."""
        if hasattr(self, "module_"):
            network = self._networks.first
            has_marks, has_finish = network.marks is not None, network.finish is not None
        else:
            has_marks = self.shortcuts and bool(self.marks_)
            has_finish = self.shortcuts and table.rows.store.schema.terminal is True
        targets: dict[str, Array] = {}
        if has_marks:
            targets |= mark_targets(self.marks_, table.rows, classes, self.vocabulary_)
        if has_finish:
            targets |= finish_targets(table.rows)
        if self.remaining_bins_ is not None:
            targets |= remaining_targets(self.remaining_bins_, table)
        return targets

    def _read_tokens(
        self, table: Table, device: torch.device
    ) -> tuple[TokenBuffer, IntArray, IntArray]:
        return self.tokenizer_.read(table, self.vocabulary_, self.marks_, device)

    def _build_network(self, table: Table, spans: Spans, targets: dict[str, Array]) -> Network:
        latent = self._build_latent()
        size = self.hidden_size if latent is None else latent.lift.in_features
        scores = self._build_scores(size, table.rows, spans)
        embedding = Embedding(self.tokenizer_, self.hidden_size, self.shortcuts)
        parts = embedding, self._build_encoder(), latent, self._build_head(scores, size, spans)
        longest = float((spans.low + spans.width).max())
        network = Network(
            self.tokenizer_, *parts, size, self.covariates_, longest, len(self.classes_)
        )
        if "options" in targets:
            network.marks = MarkHead(self.marks_, size)
        if "finishes" in targets:
            chances = cast(Endings, self.endings_).by_type
            network.finish = FinishHead(chances, size, self.hidden_size)
        if self.remaining_bins_ is not None:
            network.remaining = RemainingHead(len(self.remaining_bins_), size, targets)
        return network

    def _build_scores(self, size: int, rows: Rows, spans: Spans) -> ClassScores:
        """Return scores that start at the training rows' rates, and their chance of a repeat."""
        tokenizer = self.tokenizer_
        counts = self.vocabulary_.counts + 0.1  # No class starts at a rate of 0.
        shares = counts / counts.sum()
        watched = (spans.silence + spans.width * spans.has_event / 2).sum()
        rates = torch.tensor(shares * np.count_nonzero(spans.classes >= 0) / watched).float()
        last = tokenizer.class_of_token[self.vocabulary_.last_types(rows)]
        seen = np.mean((last == spans.classes)[spans.classes >= 0])
        by_chance = np.sum(shares**2)
        repeats = (seen - by_chance) / (1.001 - by_chance)  # With one class, `by_chance` is 1.
        tracked = torch.tensor(tokenizer.tracked) if self.shortcuts else None
        return ClassScores(size, rates, tracked, tokenizer.counts_shape[1], repeats)

    @torch.inference_mode()
    def _encode(self, table: Table) -> Iterator[tuple[IntArray, EncodedRows]]:
        """Yield the positions of some of the sorted rows and their states, until all are done."""
        if not len(table):
            return
        networks, device = self._placed_networks()
        buffer, openings, lasts = self._read_tokens(table, device)
        n_scores = len(self.classes_) * len(networks.members)
        for positions, states in row_states(networks, buffer, openings, lasts):
            for chunk in slices(len(positions), _MOST_SCORES // n_scores):
                rows = positions[chunk]
                last = buffer.at(lasts[rows])
                covariates = to_tensor(table.covariates[rows], device, torch.float32)
                yield rows, EncodedRows(networks, self.tokenizer_, states[chunk], last, covariates)

    @torch.inference_mode()
    def _hazards(self, table: Table) -> Iterator[tuple[IntArray, Hazard]]:
        for positions, encoded in self._encode(table):
            yield positions, encoded.hazard()

    @torch.inference_mode()
    def _start(self, table: Table) -> NeuralState:
        networks, device = self._placed_networks()
        buffer, openings, lasts = self._read_tokens(table, device)
        states, memory = row_memories(networks, buffer, openings, lasts)
        covariates = to_tensor(table.covariates, device, torch.float32)
        encoded = EncodedRows(networks, self.tokenizer_, states, buffer.at(lasts), covariates)
        return NeuralState(encoded, networks.split_memory(memory), lasts - openings)
