"""Describing records to a network, in numbers that do not depend on the clock's unit or origin."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sktpp._utils.arrays import FloatArray, IntArray, slices
from sktpp._utils.compilation import compiled
from sktpp._utils.ragged import run_offsets, run_ranges
from sktpp._utils.scaling import standardise
from sktpp._utils.storage import Stored
from sktpp.base import Rows, Table
from sktpp.process.calendar.dates import waves, weekdays
from sktpp.process.drift import Drift
from sktpp.process.events import Events
from sktpp.process.marks.blurring import blurred_quantiles
from sktpp.process.marks.history import N_SLOTS
from sktpp.process.marks.model import Marks
from sktpp.process.vocabulary import Vocabulary
from sktpp.training.batches import to_tensor

_TIME_CONSTANTS = np.array([2.0, 12.0, 100.0])
"""How long the decayed counts last, in mean gaps: a short, a middling and a long time."""
_LONGEST = 256
"""Position and age count up to this many events and mean gaps, so long sequences look alike."""
_MOST_TRACKED = 24
"""Only so many classes have decayed counts, so that a token's size is bounded. Chosen by hand."""
_BLOCK = 2**15
"""So many tokens are built at once, which keeps the temporary arrays small."""


class Tokens(NamedTuple):
    """A network's inputs: an opening token per sequence, then one per record.

    `types` are positions in the vocabulary, followed by "unknown" and "opening". `ages` are the
    times since the first record, in mean gaps and float64. The first of `features` is the
    standardised log gap, and `counts` holds decayed counts by class and time constant. `labels`
    are the attributes' rows in a table of embeddings, and `dates` the places in a `Drift`'s span.
    """

    types: Tensor
    ages: Tensor
    features: Tensor
    counts: Tensor
    labels: Tensor
    dates: Tensor


@compiled
def _count_decayed(
    groups: IntArray, gaps: FloatArray, saved: FloatArray, stride: int, wanted: IntArray
) -> FloatArray:
    """Return the decayed counts after the tokens `wanted`, given those before each `stride`th."""
    out = np.empty((len(wanted), saved.shape[1], saved.shape[2]), np.float32)
    counts = saved[0].copy()
    position = 0
    for place, target in enumerate(wanted):
        if target < position - 1 or target // stride * stride >= position:
            position = target // stride * stride
            for group in range(len(counts)):
                for k in range(len(_TIME_CONSTANTS)):
                    counts[group, k] = saved[target // stride, group, k]
        for token in range(position, target + 1):
            for k in range(len(_TIME_CONSTANTS)):
                fade = np.exp(-gaps[token] / _TIME_CONSTANTS[k])
                for group in range(len(counts)):
                    count = counts[group, k] * fade + (group == groups[token])
                    counts[group, k] = count * (count > 1e-9)  # Subnormal floats are slow.
        position = target + 1
        for group in range(len(counts)):
            for k in range(len(_TIME_CONSTANTS)):
                out[place, group, k] = counts[group, k]
    return out


@dataclass(frozen=True)
class TokenBuffer:
    """Consecutive tokens, kept small and on the host until some are wanted on `device`.

    `groups` are their positions among the tracked classes, or -1. An opening's gap is infinite.
    Counts would take most of the memory, so only those before every `stride`th token are `saved`.
    """

    types: IntArray
    groups: IntArray
    gaps: FloatArray
    ages: FloatArray
    features: FloatArray
    labels: IntArray
    dates: FloatArray
    saved: FloatArray
    stride: int
    device: torch.device

    def saving_every(self, stride: int) -> Self:
        """Return the buffer with its counts saved at another stride."""
        wanted = np.arange(stride - 1, len(self.types), stride)
        counts = _count_decayed(self.groups, self.gaps, self.saved, self.stride, wanted)
        return replace(self, saved=np.concatenate([self.saved[:1], counts]), stride=stride)

    def at(self, positions: IntArray) -> Tokens:
        """Return the tokens at these positions, in the same shape."""
        counts = _count_decayed(self.groups, self.gaps, self.saved, self.stride, positions.ravel())
        parts = (
            self.types.take(positions).astype(np.int64),
            self.ages.take(positions),
            self.features.take(positions, axis=0),
            counts.reshape(*positions.shape, *self.saved.shape[1:]),
            self.labels.take(positions, axis=0),
            self.dates.take(positions),
        )
        return Tokens(*(to_tensor(each, self.device) for each in parts))


@dataclass(frozen=True)
class Tokenizer(Stored):
    """The scales learned in training, and the tokens that follow from them."""

    scale: float
    """The mean gap: the unit of all times inside a network."""
    shortest: float
    """Added to gaps before their logarithm is taken, in mean gaps."""
    # Mean and deviation of those logarithms.
    gap_centre: float
    gap_spread: float
    mark_centres: FloatArray  # (n_marks,)
    mark_spreads: FloatArray  # (n_marks,)
    calendar: bool
    class_of_token: IntArray  # (n_types + 2,)
    """The class that each type of token stands for, or -1."""
    tracked: IntArray
    """The commonest classes, whose decayed counts are inputs."""
    n_labels: tuple[int, ...] = ()
    """How many values of each attribute are known by name."""
    drift: Drift | None = None

    @classmethod
    def learn(
        cls,
        rows: Rows,
        gaps: FloatArray,
        vocabulary: Vocabulary,
        calendar: bool,
        marks: Marks,
        drift: Drift | None,
    ) -> Self:
        """Learn from the training rows and their gaps."""
        positive = gaps[gaps > 0]
        scale = float(gaps.mean()) if len(positive) else 1.0
        # Ties count as half of a very short gap: not of the shortest, which may be a stray.
        shortest = float(np.quantile(positive, 0.001) / 2 / scale) if len(positive) else 1.0
        logs = np.log(gaps / scale + shortest)
        centres, spreads = _find_scales(rows.store.values[rows.known_records()])
        classes = np.full(len(vocabulary.types) + 2, -1)
        if vocabulary.class_of_type is not None:
            classes[:-2] = np.maximum(vocabulary.class_of_type, -1)
        return cls(
            scale=scale,
            shortest=shortest,
            gap_centre=float(logs.mean()),
            gap_spread=max(float(logs.std()), 0.1),  # Gaps may be all alike.
            mark_centres=centres,
            mark_spreads=2 * spreads,  # The interquartile range, if the marks are symmetric.
            calendar=calendar,
            class_of_token=classes,
            tracked=np.sort(np.argsort(-vocabulary.counts, kind="stable")[:_MOST_TRACKED]),
            n_labels=tuple(len(each.codebook) for each in marks.attributes),
            drift=drift,
        )

    @property
    def n_features(self) -> int:
        """The width of `Tokens.features`, whose columns `_build` lists."""
        of_marks = 2 * len(self.mark_centres) + (N_SLOTS + 2) * len(self.n_labels)
        return 5 + of_marks + 9 * self.calendar

    @property
    def reads_dates(self) -> bool:
        """Whether tokens need their events' days."""
        return self.calendar or self.drift is not None

    @property
    def counts_shape(self) -> tuple[int, int]:
        """The shape of one token's `counts`."""
        return len(self.tracked), len(_TIME_CONSTANTS)

    def read(
        self, table: Table, vocabulary: Vocabulary, marks: Marks, device: torch.device
    ) -> tuple[TokenBuffer, IntArray, IntArray]:
        """Return the tokens that sorted rows know, and each row's opening and last token."""
        rows = table.rows
        store, dated = rows.store, table.real_rows.store
        codes = vocabulary.type_codes(store)
        sequences, lengths = rows.reach()
        offsets = run_offsets(lengths + 1)
        n_earlier = run_ranges(-1, lengths + 1, np.int32)  # An opening has -1.
        firsts = np.repeat(store.offsets[sequences].astype(np.int32), lengths + 1)

        size = offsets[-1]
        arrays = (  # All tokens start as openings.
            np.full(size, len(self.class_of_token) - 1, np.int16),
            np.full(size, -1, np.int8),
            np.full(size, np.inf),
            np.zeros(size),
            np.zeros((size, self.n_features), np.float32),
            np.zeros((size, len(self.n_labels)), np.int32),
            np.zeros(size, np.float32),
        )
        if self.drift is not None:
            opening_days = dated.clock.wall_days(dated.starts[sequences])
            arrays[-1][offsets[:-1]] = self.drift.places(opening_days)
        labels, ranks = marks.ranked_codes(store, sequences, lengths)
        n_read = 0
        for block in slices(size, _BLOCK):
            at = block.start + np.flatnonzero(n_earlier[block] >= 0)
            records = firsts[at] + n_earlier[at]
            own = slice(n_read, n_read + len(at))
            n_read = own.stop
            earlier = np.maximum(records - 1, firsts[at])
            gaps = store.clock.between(store.times[earlier], store.times[records])
            days = dated.clock.wall_days(dated.times[records]) if self.reads_dates else None
            types = codes[store.types[records]]
            events = Events(gaps, types, store.values[records], labels[own], ranks[own], days)
            ages = store.clock.between(store.times[firsts[at]], store.times[records]) / self.scale
            built = self._build(events, ages, n_earlier[at])
            for whole, part in zip(arrays, built, strict=True):
                whole[at] = part
        no_counts = np.zeros((1, *self.counts_shape), np.float32)
        # At this stride the counts take at most 18 bytes a token, and are quick to work out again.
        buffer = TokenBuffer(*arrays, no_counts, size, device).saving_every(16)
        openings = offsets[np.searchsorted(sequences, rows.sequence)]
        return buffer, openings, openings + rows.stop - rows.first

    def after(self, last: Tokens, which: Tensor, events: Events, n_earlier: IntArray) -> Tokens:
        """Return the tokens of events that follow the tokens ``last[which]``, one each."""
        events = replace(events, gaps=np.where(n_earlier > 0, events.gaps, 0))  # No record, no gap.
        ages = last.ages[which].cpu().numpy() + events.gaps / self.scale
        counts = last.counts[which].cpu().numpy()
        buffer = TokenBuffer(*self._build(events, ages, n_earlier), counts, 1, which.device)
        return buffer.at(np.arange(len(which)))

    def _build(
        self, events: Events, ages: FloatArray, n_earlier: IntArray
    ) -> tuple[IntArray, IntArray, FloatArray, FloatArray, FloatArray, IntArray, FloatArray]:
        """Return a `TokenBuffer`'s arrays for events, given how many records precede each."""
        ranks = np.arange(1, len(self.tracked) + 1, dtype=np.int8)
        group_of_type = (self.class_of_token[:, None] == self.tracked) @ ranks - 1
        gaps = events.gaps / self.scale
        logs = (np.log(gaps + self.shortest) - self.gap_centre) / self.gap_spread
        columns = [  # The numbers, chosen by hand, keep each within a few units of 0.
            np.where(n_earlier > 0, logs.clip(-6, 6), 0),
            np.log1p(gaps).clip(max=6),
            n_earlier == 0,
            np.log1p(np.minimum(n_earlier, _LONGEST)) / 2 - 1,
            np.log1p(np.minimum(ages, _LONGEST)) / 2 - 1,
            *np.arcsinh(standardise(events.values, self.mark_centres, self.mark_spreads)).T,
            *np.isnan(events.values).T,
            *(own == rank for own in events.ranks.T for rank in range(N_SLOTS + 2)),
        ]
        days, dates = events.days, np.zeros(len(gaps), np.float32)
        if days is not None and self.calendar:  # The weekend, and two waves each for day and week.
            columns += [weekdays(days) >= 5, *waves(days, (1 / 2, 1, 7 / 2, 7)).T]
        if days is not None and self.drift is not None:
            dates[:] = self.drift.places(days)
        features = np.stack(columns, axis=1, dtype=np.float32)
        labels = embedding_rows(events.codes, self.n_labels)
        return events.types, group_of_type[events.types], gaps, ages, features, labels, dates


def embedding_rows(codes: IntArray, n_labels: tuple[int, ...]) -> IntArray:
    """Return codes' rows in one table for all columns. Row 0 is for missing and unknown values."""
    if not n_labels:
        return codes
    firsts = 1 + np.cumsum(n_labels) - n_labels
    return np.where((codes >= 0) & (codes < n_labels), firsts + codes, 0).astype(np.int32)


def _find_scales(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's median, and the median distance from it, as blurred quantiles."""
    centres, spreads = np.zeros((2, values.shape[1]))
    for column, own in enumerate(values.T):
        known = own[~np.isnan(own)]
        centres[column] = np.nan_to_num(blurred_quantiles(known, 0.5))
        distances = abs(known - centres[column])
        spread = blurred_quantiles(distances[distances > 0], 0.5)
        # If one value alone stands apart, any scale tells it from the rest.
        spreads[column] = np.nan_to_num(spread, nan=1.0) if distances.any() else np.inf
    return centres, spreads
