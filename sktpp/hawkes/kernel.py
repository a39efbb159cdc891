"""What a family of Hawkes kernels provides, and the records that it is summed over."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from sktpp._utils.arrays import FloatArray, IntArray, StampArray
from sktpp.base import Hazard, Rows, State


@dataclass(frozen=True)
class Sources:
    """The records as causes of later events. The first three arrays are as in `Store`."""

    times: StampArray
    types: IntArray
    offsets: IntArray
    codes: IntArray
    """Maps `types` to the model's types; `n_types` excites nothing."""
    strengths: FloatArray  # (n_records,)
    """How much each record's marks scale its excitation; empty without marks."""
    n_types: int
    stamps_per_unit: float


class Output(NamedTuple):
    """Where rows' kernel sums go, times `scale`. A row whose slot is out of range is skipped."""

    features: FloatArray  # (n_tiles, 1 + n_parts * n_types, tile); column 0 is the baseline's.
    slots: IntArray
    scale: float


class HawkesHazard(Hazard):
    """A hazard that holds all that its process remembers."""

    baseline: FloatArray

    @abstractmethod
    def excited(self, gaps: FloatArray, types: IntArray, strengths: FloatArray) -> Self:
        """Return the hazard after one more event in each row."""


@dataclass(frozen=True)
class HawkesState(State):
    """A hazard, and the function that turns marks into strengths."""

    current: HawkesHazard
    strengths: Callable[[FloatArray], FloatArray]

    def hazard(self) -> Hazard:
        return self.current

    def after(self, which: IntArray, gaps: FloatArray, types: IntArray, marks: FloatArray) -> Self:
        hazard = self.current[which].excited(gaps, types, self.strengths(marks))
        return replace(self, current=hazard)


Reader = Callable[[Rows, FloatArray], HawkesHazard]
"""Makes the hazard of rows and their baselines. The rows are sorted, also from call to call."""
Parents = tuple[IntArray, IntArray]
"""The positions of some rows, and of one record for each."""


class Kernel(ABC):
    """A few densities over the lag, its parts, of which each pair of types has its own mix."""

    n_parts: int

    @abstractmethod
    def densities(self, lags: FloatArray) -> FloatArray:
        """Return each part's density, along a new last axis."""

    @abstractmethod
    def fill(self, rows: Rows, sources: Sources, weights: FloatArray, out: Output) -> FloatArray:
        """Sum the kernels over each sorted row's history, at its outcome, into `out`.

        Returns the integrals over all rows' waits for each column of `weights`, as
        ``(n_columns, n_parts, n_types)``. With no rows of `weights` they are not wanted, and are 0.
        """

    @abstractmethod
    def reader(self, sources: Sources, components: FloatArray) -> Reader:
        """Return a reader that starts at the first record."""

    @abstractmethod
    def candidates(self, rows: Rows, sources: Sources, latest: IntArray) -> Iterator[Parents]:
        """Yield possible parents, until each row's likeliest has been among them.

        `latest` is the last record strictly before each row's outcome, or -1.
        """
