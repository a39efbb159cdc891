"""Describing records to a network, in numbers that do not depend on the clock's unit or origin."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from sktpp._utils.arrays import Array
from sktpp._utils.ragged import run_offsets, run_ranges
from sktpp._utils.storage import Stored
from sktpp.base import Rows
from sktpp.neural.tape import MEMORIES, Tape
from sktpp.process.calendar import require_dates, waves, weekdays
from sktpp.process.marks import blurred_quantiles
from sktpp.process.vocabulary import Vocabulary

_LONGEST = 256
"""Position and age count up to this many events and typical gaps, so long sequences look alike."""
_MOST_TRACKED = 24
_BLOCK = 2**15


@dataclass(frozen=True)
class Tokenizer(Stored):
    """The scales learned in training, and the tokens that follow from them.

    Attributes
    ----------
    scale : float
        The typical gap: the unit of all times inside a network.
    shortest : float
        Added to gaps before their logarithm is taken, in typical gaps.
    gap_centre, gap_spread : float
        Mean and deviation of those logarithms.
    mark_centres, mark_spreads : ndarray of shape (n_marks,)
    class_of_token : ndarray of shape (n_types + 2,)
        The class that each kind of token stands for, or -1.
    tracked : ndarray
        The commonest classes, whose decayed counts are inputs.
    """

    scale: float
    shortest: float
    gap_centre: float
    gap_spread: float
    mark_centres: Array
    mark_spreads: Array
    calendar: bool
    class_of_token: Array
    tracked: Array

    @classmethod
    def learn(cls, rows: Rows, gaps: Array, vocabulary: Vocabulary, calendar: bool) -> Tokenizer:
        """Learn from the training rows and their gaps."""
        positive = gaps[gaps > 0]
        scale = float(gaps.mean()) if len(positive) else 1.0
        shortest = float(np.quantile(positive, 0.001) / 2 / scale) if len(positive) else 1.0
        logs = np.log(gaps / scale + shortest)
        centres, spreads = np.zeros((2, rows.store.values.shape[1]))
        for column in range(len(centres)):
            marks = rows.store.values[rows.known_records(), column]
            marks = marks[~np.isnan(marks)]
            centres[column] = np.nan_to_num(blurred_quantiles(marks, 0.5))
            distances = abs(marks - centres[column])
            spread = blurred_quantiles(distances[distances > 0], 0.5)
            # If one value alone stands apart, any scale tells it from the rest.
            spreads[column] = np.nan_to_num(spread, nan=1.0) if distances.any() else np.inf
        classes = np.full(len(vocabulary.types) + 2, -1)
        if vocabulary.class_of_type is not None:
            classes[:-2] = np.maximum(vocabulary.class_of_type, -1)
        return cls(
            scale=scale,
            shortest=shortest,
            gap_centre=float(logs.mean()),
            gap_spread=max(float(logs.std()), 0.1),
            mark_centres=centres,
            mark_spreads=2 * spreads,
            calendar=calendar and rows.store.clock.is_dated,
            class_of_token=classes,
            tracked=np.sort(np.argsort(-vocabulary.counts, kind="stable")[:_MOST_TRACKED]),
        )

    @property
    def n_features(self) -> int:
        """The width of `Tokens.features`."""
        return 5 + 2 * len(self.mark_centres) + 9 * self.calendar

    @property
    def counts_shape(self) -> tuple[int, int]:
        """The shape of one token's `counts`."""
        return len(self.tracked), len(MEMORIES)

    @property
    def groups(self) -> Array:
        """The place of each kind of token among the tracked classes, or -1."""
        places = np.arange(1, len(self.tracked) + 1, dtype=np.int8)
        return (self.class_of_token[:, None] == self.tracked) @ places - 1

    def read(self, rows: Rows, codes: Array, device: torch.device) -> tuple[Tape, Array, Array]:
        """Return the tokens that sorted rows know, and each row's opening and last token."""
        store = rows.store
        if self.calendar:
            require_dates(store.clock)
        sequences, lengths = rows.reach()
        firsts = run_offsets(lengths + 1)
        size, all_positions = firsts[-1], run_ranges(-1, lengths + 1, np.int32)
        all_heads = np.repeat(store.offsets[sequences].astype(np.int32), lengths + 1)

        types = np.full(size, len(self.class_of_token) - 1, np.int16)
        gaps, ages = np.full(size, np.inf), np.zeros(size)
        features = np.zeros((size, self.n_features), np.float32)
        for first in range(0, size, _BLOCK):
            places = first + np.flatnonzero(all_positions[first : first + _BLOCK] >= 0)
            positions, heads = all_positions[places], all_heads[places]
            records = heads + positions
            times, earlier = store.times[records], store.times[np.maximum(records - 1, heads)]
            types[places] = codes[store.types[records]]
            gaps[places] = store.clock.between(earlier, times) / self.scale
            ages[places] = store.clock.between(store.times[heads], times) / self.scale
            days = store.clock.wall_days(times) if self.calendar else None
            features[places] = self.describe(
                gaps[places], ages[places], positions, store.values[records], days
            )
        tape = Tape.of(types, ages, features, self.groups[types], gaps, len(self.tracked), device)
        openings = firsts[np.searchsorted(sequences, rows.sequence)]
        return tape, openings, openings + rows.stop - rows.first

    def describe(
        self, gaps: Array, ages: Array, positions: Array, marks: Array, days: Array | None
    ) -> Array:
        """Return the features of records, given how many came before each and any wall days."""
        logs = (np.log(gaps + self.shortest) - self.gap_centre) / self.gap_spread
        columns = [
            np.where(positions > 0, logs.clip(-6, 6), 0),
            np.log1p(gaps).clip(max=6),
            positions == 0,
            np.log1p(np.minimum(positions, _LONGEST)) / 2 - 1,
            np.log1p(np.minimum(ages, _LONGEST)) / 2 - 1,
            *np.nan_to_num(np.arcsinh((marks - self.mark_centres) / self.mark_spreads)).T,
            *np.isnan(marks).T,
        ]
        if days is not None:
            columns += [weekdays(days) >= 5, *waves(days, (1 / 2, 1, 7 / 2, 7)).T]
        return np.stack(columns, axis=1, dtype=np.float32)
