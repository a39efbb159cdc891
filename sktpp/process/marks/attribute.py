"""A categorical mark, such as an owner: a recent value of its own sequence, or anyone's.

The next value is one of these *options*, in this order: the same as the last; each of the recent
values, in proportion to its uses; each of the commonest values; another; or missing. The first two
kinds are *pointers*. They need no name, and so serve for values that training never saw.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray, pick, sum_by, take_or
from sktpp._utils.storage import Stored
from sktpp.history.codebook import Codebook
from sktpp.history.store import Store
from sktpp.process.marks.history import N_SLOTS

N_POINTERS = 1 + N_SLOTS
_MOST_NAMED = 254
"""So many of the commonest values are options of their own."""
_N_ROUNDS = 25
"""Rounds of expectation-maximisation."""
_MOST_SAMPLED = 100_000
"""They run on a sample of so many events."""
_PRIOR_EVENTS = 2.0
"""A class's shares and weights are shrunk towards those of all classes as if by so many events."""


@dataclass(frozen=True, eq=False, repr=False)
class Attribute(Stored):
    """The distribution of one attribute. `recent` and `uses` are those of a `MarkHistory`."""

    codebook: Codebook
    other_shares: FloatArray
    """How the option "another" is shared among the codebook's rarer values, and lastly new ones."""
    shares: FloatArray  # (n_classes, n_options - N_POINTERS)
    """The weights of the options that are no pointers, which sum to 1."""
    pointer_weights: FloatArray  # (n_classes, N_POINTERS)
    n_records: int

    @classmethod
    def unfitted(cls, codebook: Codebook) -> Self:
        """Return an attribute that has its codebook. `fitted` learns the rest."""
        shares = np.zeros((0, min(len(codebook), _MOST_NAMED) + 2))
        return cls(codebook, np.ones(1), shares, np.zeros((0, N_POINTERS)), 0)

    def fitted(
        self, codes: IntArray, classes: IntArray, n_classes: int, recent: IntArray, uses: IntArray
    ) -> Self:
        """Learn from events' codes, their classes and their histories."""
        n_rare = len(self.codebook) - self._n_named
        is_other = (codes >= self._n_named) & ~self.hits(codes, recent).any(axis=1)
        counts = np.bincount((codes[is_other] - self._n_named).clip(max=n_rare), None, n_rare + 1)
        other_shares = (counts + 0.5) / (counts + 0.5).sum()
        counted = replace(self, other_shares=other_shares, n_records=len(codes))
        return counted._maximise(codes, classes, n_classes, recent, uses)

    def _maximise(
        self, codes: IntArray, classes: IntArray, n_classes: int, recent: IntArray, uses: IntArray
    ) -> Self:
        """Maximise the likelihood, by sharing each event among the options that give its value."""
        options = self.options(codes) - N_POINTERS
        seen = np.bincount(options, minlength=self.shares.shape[1]) / len(options)
        some = slice(None, None, len(codes) // _MOST_SAMPLED + 1)
        codes, classes = codes[some], classes[some]
        hits, sizes = self.hits(codes, recent[some]), _pointer_sizes(uses[some])
        within = self.within(codes, hits.any(axis=1))
        cells = classes * self.shares.shape[1] + options[some]
        shares, weights = np.tile(seen, (n_classes, 1)), np.full((n_classes, N_POINTERS), 0.2)

        def by_class(values: FloatArray) -> FloatArray:
            sums = np.column_stack([sum_by(classes, each, len(shares)) for each in values.T])
            return sums + _PRIOR_EVENTS * values.mean(axis=0) + 1e-9

        for _ in range(_N_ROUNDS):
            pointers = weights[classes] * sizes
            named = shares.ravel()[cells] * within
            totals = np.einsum("rp,rp->r", pointers, hits) + named
            expected = pointers / (1 + pointers.sum(axis=1, keepdims=True))
            weights = weights * by_class(pointers * hits / totals[:, None]) / by_class(expected)
            counts = sum_by(cells, named / totals, shares.size).reshape(shares.shape)
            counts += _PRIOR_EVENTS * seen
            shares = counts / counts.sum(axis=1, keepdims=True)
        return replace(self, shares=shares, pointer_weights=weights)

    @property
    def name(self) -> Hashable:
        """The column's name."""
        return self.codebook.name

    @property
    def n_options(self) -> int:
        """The number of options, pointers included."""
        return N_POINTERS + self.shares.shape[1]

    @property
    def _n_named(self) -> int:
        return self.shares.shape[1] - 2

    def options(self, codes: IntArray) -> IntArray:
        """Return the option, apart from pointers, that gives each value."""
        return N_POINTERS + np.where(codes < 0, self._n_named + 1, codes.clip(max=self._n_named))

    def within(self, codes: IntArray, is_recent: BoolArray | bool) -> FloatArray:
        """Return each value's share of that option. All new values count as one.

        A value without a name that `is_recent` is not new, so only a pointer gives it.
        """
        shares = take_or(self.other_shares, codes.clip(max=len(self.codebook)) - self._n_named, 1.0)
        return np.where(is_recent & (codes >= len(self.codebook)), 0, shares)

    def hits(self, codes: IntArray, recent: IntArray) -> BoolArray:
        """Return which pointers give each value."""
        return (_pointed(recent) == codes[:, None]) & (codes[:, None] >= 0)

    def pointers(self, classes: IntArray, uses: IntArray) -> FloatArray:
        """Return the pointers' weights."""
        return self.pointer_weights[classes] * _pointer_sizes(uses)

    def weights(self, classes: IntArray, uses: IntArray) -> FloatArray:
        """Return the relative chances of all options."""
        weights = self._padded_shares.take(classes, axis=0)
        weights[:, :N_POINTERS] = self.pointers(classes, uses)
        return weights

    @cached_property
    def _padded_shares(self) -> FloatArray:
        # A simulation spends its time on these rows, so they are float32.
        return np.pad(self.shares, ((0, 0), (N_POINTERS, 0))).astype(np.float32)

    def draw(
        self, chances: FloatArray, recent: IntArray, uniforms: FloatArray, store: Store
    ) -> IntArray:
        """Draw a code for each event, from its options' chances and one uniform number."""
        options, places = pick(chances, uniforms)
        others = self._draw_others(places, store)
        pointed = _pointed(recent)[np.arange(len(options)), options.clip(max=N_POINTERS - 1)]
        named = options - N_POINTERS
        kinds = [named < 0, named < self._n_named, named == self._n_named]
        return np.select(kinds, [pointed, named, others], -1).astype(np.int32)

    def _draw_others(self, uniforms: FloatArray, store: Store) -> IntArray:
        """Draw values for "another". A new one is the store's, or else one of the rarer half."""
        new = self.codebook.new_codes(store)
        if not len(new):
            new = np.arange(len(self.codebook) // 2, len(self.codebook))
        reached = self.other_shares[:-1].cumsum()
        rare = reached.searchsorted(uniforms)
        picks = (len(new) * (1 - uniforms) / self.other_shares[-1]).astype(np.intp)
        return np.where(rare < len(reached), self._n_named + rare, take_or(new, picks.clip(0), -1))

    def likeliest(self, chances: FloatArray, recent: IntArray) -> IntArray:
        """Return the code of each row's likeliest value; -1 if that is a missing one."""
        rows = np.arange(len(chances))
        by_name = chances[rows[:, None], self.options(recent)] * self.within(recent, True)
        of_recent = (chances[:, 1:N_POINTERS] + by_name) * (recent >= 0)
        of_recent[:, 0] += chances[:, 0]
        # The other options stand for their own values, the commonest rare one, and a missing one.
        rare = np.append(self.other_shares[:-1], 0)
        of_rest = chances[:, N_POINTERS:].copy()
        of_rest[:, -2] *= rare.max()
        best_rare = self._n_named + rare.argmax() if rare.any() else -1
        rest = np.append(np.arange(self._n_named), [best_rare, -1])
        codes = np.hstack([recent, np.broadcast_to(rest, of_rest.shape)])
        return codes[rows, np.hstack([of_recent, of_rest]).argmax(axis=1)]

    def log_likelihood(self, codes: IntArray, chances: FloatArray, recent: IntArray) -> FloatArray:
        """Return each value's log chance. One record's worth is spread evenly over the options."""
        surprise = 1 / (self.n_records + 2)
        chances = (1 - surprise) * chances + surprise / self.n_options
        named = chances[np.arange(len(codes)), self.options(codes)]
        hits = self.hits(codes, recent)
        pointed = np.einsum("rp,rp->r", chances[:, :N_POINTERS], hits)
        return np.log(named * self.within(codes, hits.any(axis=1)) + pointed)


def _pointed(recent: IntArray) -> IntArray:
    return np.hstack([recent[:, :1], recent])


def _pointer_sizes(uses: IntArray) -> FloatArray:
    return np.hstack([uses[:, :1] > 0, uses], dtype=np.float64)
