"""What a family of Hawkes kernels provides, and the records that it is summed over."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace

from sktpp._utils.arrays import Array
from sktpp.base import Hazard, Rows, State

Bookmarks = dict[Hashable, tuple[Array, ...]]
"""Where a kernel notes how far it has read, so that the next sorted rows go on from there."""


@dataclass(frozen=True)
class Sources:
    """The records as causes of later events.

    Attributes
    ----------
    codes : ndarray
        Maps the store's vocabulary to the model's types; `n_types` excites nothing.
    strengths : ndarray of shape (n_records,), or empty
        How much each record's marks scale its excitation; empty without marks.
    """

    codes: Array
    n_types: int
    strengths: Array


class HawkesHazard(Hazard):
    """A hazard that holds all that its process remembers."""

    @abstractmethod
    def excited(self, gaps: Array, types: Array, strengths: Array) -> HawkesHazard:
        """Return the hazard after one more event in each row."""


@dataclass(frozen=True)
class HawkesState(State):
    """A hazard, and the function that turns marks into strengths."""

    current: HawkesHazard
    strengths: Callable[[Array], Array]

    def hazard(self) -> Hazard:
        return self.current

    def after(self, which: Array, gaps: Array, types: Array, marks: Array) -> HawkesState:
        return replace(
            self, current=self.current[which].excited(gaps, types, self.strengths(marks))
        )


class Kernel(ABC):
    """A few densities over the lag, of which each pair of types has its own mix."""

    n_parts: int

    @abstractmethod
    def densities(self, lags: Array) -> Array:
        """Return each part's density, along a new last axis."""

    @abstractmethod
    def fill(
        self, rows: Rows, sources: Sources, weights: Array, slots: Array, out: Array, scale: float
    ) -> Array:
        """Sum the kernels over each sorted row's history.

        The sums at a row's outcome, times `scale`, go to its slot of `out`, whose shape is
        ``(n_tiles, 1 + n_parts * n_types, tile)``, from column 1 on. A slot out of range is
        skipped. Returns the weighted integrals over all rows' waits, as ``(n_parts, n_types)``;
        with empty `weights` they are not wanted, and are 0.
        """

    @abstractmethod
    def hazard(
        self, rows: Rows, sources: Sources, baseline: Array, components: Array, bookmarks: Bookmarks
    ) -> HawkesHazard:
        """Return the hazard of sorted rows, given each row's baseline per class."""

    @abstractmethod
    def candidates(
        self, rows: Rows, sources: Sources, latest: Array
    ) -> Iterator[tuple[Array, Array]]:
        """Yield some rows and a record each, until each row's likeliest parent has been among them.

        `latest` is the last record strictly before each row's outcome, or -1.
        """
