"""What neural point processes share. A model only assembles an encoder and a head."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from os import PathLike
from typing import Any, ClassVar, Literal, cast

import numpy as np
import torch
from scipy.special import exprel
from torch import Tensor, nn

from sktpp._utils.arrays import Array
from sktpp._utils.parameters import FLAG, Seed
from sktpp.base import Hazard
from sktpp.base.estimator import Table
from sktpp.base.gaps import GapProcess
from sktpp.history.rows import CENSORED, Rows
from sktpp.neural.continuation import NeuralState, recall
from sktpp.neural.encoders import Encoder
from sktpp.neural.heads import ClassScores
from sktpp.neural.inference import NumpyHazard, row_states
from sktpp.neural.network import Embedding, Latent, Network
from sktpp.neural.tape import Tape, Tokens
from sktpp.neural.tokens import Tokenizer
from sktpp.neural.windows import Windows
from sktpp.process.ticks import Spans, event_gaps
from sktpp.training.batches import to_tensor
from sktpp.training.model import NeuralModel

_MOST_PACED = 50_000
"""With more rows than this, enough are held out to pin the overall rate to about 1%."""
_TRIAL = 0.06
"""The change in the pace's logarithm that is tried, which is about its usual error."""
_LEAST_RESPONSE = 0.7
"""How far the expected count must follow the pace; for a steady rate it does so in full. Where it
hardly does, as with customers who leave, a change of pace would inflate long forecasts."""


class BaseNeuralProcess(NeuralModel, GapProcess):
    """Base of neural point processes, which implement `_build_encoder` and `_build_head`.

    The parameters are as in `THPEstimator`. A model with more lists them all in its own `__init__`.
    """

    _rules: ClassVar = {"shortcuts": FLAG, **NeuralModel._rules}

    def __init__(
        self,
        *,
        hidden_size: int = 64,
        dropout: float = 0.1,
        shortcuts: bool = True,
        calendar: bool = True,
        max_epochs: int = 200,
        patience: int = 6,
        validation_fraction: float = 0.1,
        learning_rate: float = 0.005,
        weight_decay: float = 0.2,
        batch_size: int | Literal["auto"] = "auto",
        warm_start: bool = False,
        callbacks: list[Any] | None = None,
        checkpoint: str | PathLike[str] | None = None,
        device: str = "auto",
        mixed_precision: bool = False,
        random_state: Seed = None,
        verbose: int | Literal["auto"] = "auto",
    ) -> None:
        self.hidden_size = hidden_size
        self.dropout = dropout
        self.shortcuts = shortcuts
        self.calendar = calendar
        self.max_epochs = max_epochs
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.warm_start = warm_start
        self.callbacks = callbacks
        self.checkpoint = checkpoint
        self.device = device
        self.mixed_precision = mixed_precision
        self.random_state = random_state
        self.verbose = verbose

    @abstractmethod
    def _build_encoder(self) -> Encoder:
        """Return an encoder of width `hidden_size`."""

    @abstractmethod
    def _build_head(self, scores: ClassScores, size: int, spans: Spans) -> nn.Module:
        """Return a head for states of this size, given the training spans in typical gaps."""

    def _build_latent(self) -> Latent | None:
        """Return the latent variable between the encoder and the head, if the model has one."""
        return None

    @property
    def _reads_calendar(self) -> bool:
        return hasattr(self, "tokenizer_") and self.tokenizer_.calendar

    def _learn_ticks(self, rows: Rows) -> None:
        super()._learn_ticks(rows)
        if self._ticks(self.resolution_).is_coarse:
            self._room_share_ = _fit_room(rows, self.resolution_)

    def _fit(self, table: Table, classes: Array, weights: Array) -> None:
        rows = table.rows
        if not hasattr(self, "tokenizer_"):
            gaps = event_gaps(rows)
            self.tokenizer_ = Tokenizer.learn(rows, gaps, self.vocabulary_, self.calendar)
        spans = Spans.of(rows, classes, table.ticks, self._room_share_ * table.ticks.width)
        spans = spans.divided_by(self.tokenizer_.scale)
        tape, openings, lasts = self._tokenize(table, torch.device("cpu"))
        budget = self.batch_size
        if isinstance(budget, str):
            budget = int(np.clip(4.5 * len(tape.types) ** 0.5, 128, 8192))

        def windows(
            chosen: Array, rng: np.random.Generator | None, device: torch.device
        ) -> Windows:
            own = (openings[chosen], lasts[chosen], table.covariates[chosen], spans[chosen])
            window, placed = self.module_.encoder.window, replace(tape, device=device)
            return Windows(placed, *own, weights[chosen], window, budget, rng)

        self._train(lambda: self._build_network(table, spans), table, (classes, weights), windows)
        self.module_.pace = 1.0
        if self.shortcuts and self.validation_fraction and len(rows) <= _MOST_PACED:
            self.module_.pace = self._fit_pace(table, classes, weights)

    def _fit_pace(self, table: Table, classes: Array, weights: Array) -> float:
        """Return the factor by which to speed the hazards up, so that they expect the events seen.

        A few held-out rows choose the epoch, so on a small log the overall rate can be a tenth off.
        This one number is set on all the rows, and kept only if it makes them likelier.
        """

        def expected(hazard: Hazard, spans: Spans) -> Array:
            silence, tick = spans.integrals(hazard)
            # The mean of the integral up to an event that lies somewhere in its tick.
            return silence + (1 - 1 / exprel(tick)) * spans.has_event

        def totals(measure: Callable[[Hazard, Spans], Array], pace: float) -> Array:
            """Return the measure's weighted sums as trained, and at this pace."""
            sums = np.zeros(2)
            for rows, hazard, spans in self._spans(table, classes):
                trials = hazard, cast(NumpyHazard, hazard).sped_up(pace)
                sums += [weights[rows] @ measure(each, spans) for each in trials]
            return sums

        same, faster = np.log(totals(expected, np.exp(_TRIAL)))
        if not faster - same > _LEAST_RESPONSE * _TRIAL:
            return 1.0
        change = _TRIAL * (np.log(weights @ (classes != CENSORED)) - same) / (faster - same)
        pace = float(np.exp(np.clip(change, -4 * _TRIAL, 4 * _TRIAL)))
        before, after = totals(lambda hazard, spans: hazard.log_likelihood(spans), pace)
        return pace if after > before else 1.0

    def _build_network(self, table: Table, spans: Spans) -> Network:
        tokenizer, latent = self.tokenizer_, self._build_latent()
        size = self.hidden_size if latent is None else latent.lift.in_features
        counts = self.vocabulary_.counts + 0.1
        watched = (spans.silence + spans.width * spans.has_event / 2).sum()
        shares = counts / counts.sum() * np.count_nonzero(spans.classes >= 0) / watched
        last = tokenizer.class_of_token[self.vocabulary_.last_types(table.rows)]
        by_chance = np.sum((counts / counts.sum()) ** 2)
        seen = np.mean((last == spans.classes)[spans.classes >= 0])
        repeats = (seen - by_chance) / (1.001 - by_chance)
        tracked = torch.tensor(tokenizer.tracked) if self.shortcuts else None
        scores = ClassScores(
            size, torch.tensor(shares).float(), tracked, tokenizer.counts_shape[1], repeats
        )
        return Network(
            tokenizer,
            Embedding(tokenizer, self.hidden_size, self.shortcuts),
            self._build_encoder(),
            latent,
            self._build_head(scores, size, spans),
            size,
            table.covariates.shape[1],
            float((spans.low + spans.width).max()),
        )

    def _tokenize(self, table: Table, device: torch.device) -> tuple[Tape, Array, Array]:
        codes = self.vocabulary_.type_codes(table.rows.store)
        return self.tokenizer_.read(table.rows, codes, device)

    @torch.inference_mode()
    def _states(self, table: Table) -> Iterator[tuple[Array, Network, Tensor, Tokens, Tensor]]:
        """Yield some sorted rows, the network, and their states, last tokens and covariates."""
        if not len(table.rows):
            return
        network, device = self._placed_module()
        tape, openings, lasts = self._tokenize(table, device)
        size = max(1, 2**21 // len(self.classes_))
        for positions, states in row_states(network, tape, openings, lasts):
            for first in range(0, len(positions), size):
                part = positions[first : first + size]
                covariates = to_tensor(table.covariates[part], device, torch.float32)
                last = tape.at(lasts[part])
                yield part, network, states[first : first + size], last, covariates

    @torch.inference_mode()
    def _hazards(self, table: Table) -> Iterator[tuple[Array, Hazard]]:
        for positions, network, states, last, covariates in self._states(table):
            hazard = network.hazard(network.summarise(states), last, covariates, torch.float64)
            yield (
                positions,
                NumpyHazard(hazard, self.tokenizer_.scale / network.pace, states.device),
            )

    @torch.inference_mode()
    def _start(self, table: Table) -> NeuralState:
        (network, device), rows = self._placed_module(), table.rows
        tape, openings, lasts = self._tokenize(table, device)
        states, *memory = recall(network, tape, openings, lasts)
        return NeuralState(
            network=network,
            tokenizer=self.tokenizer_,
            clock=rows.store.clock,
            last=tape.at(lasts),
            states=states,
            memory=tuple(memory),
            covariates=to_tensor(table.covariates, device, torch.float32),
            places=lasts - openings,
            origins=rows.origin,
            waits=np.zeros(len(rows)),
        )


def _fit_room(rows: Rows, step: float) -> float:
    """Return the share of a step in which the rate of the next tick gives ties their chance.

    A smooth rate could not otherwise tell that a clock of days has no ties, or a great many.
    """
    has_event = rows.outcome >= 0
    first = np.rint(rows.elapsed / step) + rows.knows_tick
    last = np.rint(rows.gaps / step)
    integrals = []
    for tick, imagined in ((0, 0.5), (1, 1.0)):  # Without evidence, the share is a half.
        n_at_risk = np.count_nonzero((first <= tick) & (last >= tick))
        n_events = np.count_nonzero(has_event & (first <= tick) & (last == tick))
        integrals.append(-np.log1p(-(n_events + imagined) / (n_at_risk + 2)))
    return float(min(integrals[0] / integrals[1], 1))
