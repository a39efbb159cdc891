"""What the marks of a sequence's records so far say about its next ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray, ParallelArrays, plain

N_SLOTS = 4
"""So many of an attribute's latest distinct values are remembered."""


@dataclass(frozen=True)
class MarkHistory(ParallelArrays):
    """A summary of each of some histories."""

    counts: FloatArray  # (n_histories, n_amounts)
    """How many records had a size: a value that is neither missing nor 0."""
    sums: FloatArray
    """The sum of those records' `Amount.deviations`."""
    recent: IntArray  # (n_histories, n_attributes, N_SLOTS), int32
    """The codes of the latest distinct values, latest first, and -1 in empty slots."""
    uses: IntArray
    """How often each has come since it took a slot."""

    @classmethod
    def along(
        cls, deviations: FloatArray, codes: IntArray, firsts: IntArray
    ) -> tuple[Self, IntArray]:
        """Return the history after each record, and the `move_to_front` ranks of its attributes.

        `firsts` holds the position of each record's sequence's first.
        """
        totals = []
        for each in (~np.isnan(deviations), np.nan_to_num(deviations)):
            running = each.cumsum(axis=0, dtype=np.float64)
            totals.append(running - (running - each)[firsts])
        recent = np.full((*codes.shape, N_SLOTS), -1, np.int32)
        history = cls(totals[0], totals[1], recent, np.zeros_like(recent))
        return history, history._note(codes, firsts < np.arange(len(firsts)))

    @classmethod
    def along_codes(cls, codes: IntArray, firsts: IntArray) -> tuple[Self, IntArray]:
        """Return the same for attributes alone."""
        return cls.along(np.zeros((len(codes), 0)), codes, firsts)

    def after(self, deviations: FloatArray, codes: IntArray) -> tuple[Self, IntArray]:
        """Return the same, after one more record in each of these histories."""
        totals = self.counts + ~np.isnan(deviations), self.sums + np.nan_to_num(deviations)
        history = type(self)(*totals, self.recent.copy(), self.uses.copy())
        return history, history._note(codes, np.zeros(len(codes), bool))

    def of_amount(self, column: int) -> tuple[FloatArray, FloatArray]:
        """Return one value column's counts and sums."""
        return self.counts[:, column], self.sums[:, column]

    def of_attribute(self, column: int) -> tuple[IntArray, IntArray]:
        """Return one attribute's recent values and their uses."""
        return self.recent[:, column], self.uses[:, column]

    def _note(self, codes: IntArray, continues: BoolArray) -> IntArray:
        if not codes.size:
            return np.zeros(codes.shape, np.int8)
        from sktpp.process.marks.recency import move_to_front  # It loads numba.

        return move_to_front(plain(codes, np.int32), continues, self.recent, self.uses)
