"""A network's memory of some histories, carried forward one simulated event at a time."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from sktpp._utils.arrays import FloatArray, IntArray, StampArray
from sktpp.base import Hazard, State
from sktpp.history.clock import Clock
from sktpp.neural.inference import EncodedRows
from sktpp.neural.token_buffer import Tokens
from sktpp.process.events import Events
from sktpp.training.batches import to_tensor


@dataclass(frozen=True)
class NeuralState(State):
    """Encoded histories, whose last records came `waits` after the stamps `origins`."""

    rows: EncodedRows
    memory: Any
    n_records: IntArray
    clock: Clock
    origins: StampArray
    waits: FloatArray

    @torch.inference_mode()
    def hazard(self) -> Hazard:
        return self.rows.hazard()

    @torch.inference_mode()
    def after(self, which: IntArray, gaps: FloatArray, types: IntArray, marks: FloatArray) -> Self:
        rows = self.rows
        chosen = to_tensor(which, rows.states.device)
        n_earlier = self.n_records[which]
        origins = self.origins[which]
        waits = self.waits[which] + gaps
        days = self.clock.wall_days_after(origins, waits) if rows.tokenizer.calendar else None
        events = Events(np.where(n_earlier > 0, gaps, 0), types, marks)  # No record, no gap.
        last = rows.tokenizer.after(rows.last, chosen, events, n_earlier, days)
        tokens = Tokens(*(each[:, None] for each in last))
        inputs = rows.network.embedding(tokens)
        states, memory = rows.network.encoder.step(inputs, tokens.ages, self.memory, which)
        rows = replace(rows, states=states[:, 0], last=last, covariates=rows.covariates[chosen])
        return type(self)(rows, memory or (), n_earlier + 1, self.clock, origins, waits)
