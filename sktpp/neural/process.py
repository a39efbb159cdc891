"""What neural point processes share. A model only assembles an encoder and a head."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, ClassVar, Literal, cast

import numpy as np
import torch
from scipy.special import exprel
from torch import Tensor, nn

from sktpp._utils.arrays import Array
from sktpp._utils.parameters import Seed
from sktpp.base import BasePointProcess, Hazard, Rows, Spans, Table, Ticks
from sktpp.history.rows import CENSORED
from sktpp.history.targets import event_gaps
from sktpp.neural.continuation import NeuralState, recall
from sktpp.neural.encoders import Encoder
from sktpp.neural.heads import ClassScores
from sktpp.neural.inference import NumpyHazard, row_states
from sktpp.neural.network import Embedding, Latent, Network
from sktpp.neural.tape import Tape, Tokens
from sktpp.neural.tokens import Tokenizer
from sktpp.neural.windows import Windows
from sktpp.process.row_hazard import RowHazard
from sktpp.training.batches import to_tensor
from sktpp.training.trainer import TRAINING_RULES, placed_module, train

_MOST_PACED = 50_000
"""With more rows than this, enough are held out to pin the overall rate to about 1%."""
_TRIAL = 0.06
"""The change in the pace's logarithm that is tried, which is about its usual error."""
_LEAST_RESPONSE = 0.7
"""How far the expected count must follow the pace; for a steady rate it does so in full. Where it
hardly does, as with customers who leave, a change of pace would inflate long forecasts."""


@dataclass(kw_only=True, eq=False, repr=False)
class BaseNeuralProcess(BasePointProcess):
    """Base of neural point processes, which implement `_build_encoder` and `_build_head`.

    The parameters are as in `THPEstimator`. A model with more declares them as fields of a
    dataclass like this one, or lists them all in its own `__init__`.
    """

    _learns_gaps = True
    _uses_covariates = True
    _uses_values = True
    _rules: ClassVar = TRAINING_RULES

    hidden_size: int = 64
    dropout: float = 0.1
    shortcuts: bool = True
    calendar: bool = True
    max_epochs: int = 200
    patience: int = 6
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

    def _fit_room(self, rows: Rows, ticks: Ticks) -> float:
        return _fit_room(rows, ticks.step) if ticks.is_coarse else super()._fit_room(rows, ticks)

    def _fit(self, table: Table, classes: Array, weights: Array) -> None:
        rows = table.rows
        if not hasattr(self, "tokenizer_"):
            gaps = event_gaps(rows)
            self.tokenizer_ = Tokenizer.learn(rows, gaps, self.vocabulary_, self.calendar)
        spans = table.spans(classes).divided_by(self.tokenizer_.scale)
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

        train(self, lambda: self._build_network(table, spans), table, (classes, weights), windows)
        self.module_.pace = 1.0
        if self.shortcuts and self.validation_fraction and len(rows) <= _MOST_PACED:
            self.module_.pace = self._fit_pace(table, classes, weights)

    def _fit_pace(self, table: Table, classes: Array, weights: Array) -> float:
        """Return the factor by which to speed the hazards up, so that they expect the events seen.

        A few held-out rows choose the epoch, so on a small log the overall rate can be a tenth off.
        This one number is set on all the rows, and kept only if it makes them likelier.
        """

        def expected(hazard: RowHazard, waits: Array, classes: Array) -> Array:
            silence, tick = hazard.exposures(waits, classes).T
            # The mean of the integral up to an event that lies somewhere in its tick.
            return silence + (1 - 1 / exprel(tick)) * (classes != CENSORED)

        def totals(measure: Callable[[RowHazard, Array, Array], Array], pace: float) -> Array:
            """Return the measure's weighted sums as trained, and at this pace."""
            sums = np.zeros(2)
            for rows, own, *seen in self.process_.observe(table, classes):
                faster = replace(own, hazard=cast(NumpyHazard, own.hazard).sped_up(pace))
                sums += [weights[rows] @ measure(each, *seen) for each in (own, faster)]
            return sums

        same, faster = np.log(totals(expected, np.exp(_TRIAL)))
        if not faster - same > _LEAST_RESPONSE * _TRIAL:
            return 1.0
        change = _TRIAL * (np.log(weights @ (classes != CENSORED)) - same) / (faster - same)
        pace = float(np.exp(np.clip(change, -4 * _TRIAL, 4 * _TRIAL)))
        before, after = totals(RowHazard.log_likelihood, pace)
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
        network, device = placed_module(self)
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
        (network, device), rows = placed_module(self), table.rows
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
