"""What a model's state says of some rows, beyond the time and the class of their next event."""

from abc import ABC, abstractmethod
from typing import Any, Self

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp.process.events import Events


class Outlook(ABC):
    """A `Hazard` may carry one. Where it answers None, the shared mechanism answers alone."""

    @abstractmethod
    def __getitem__(self, rows: Any) -> Self:
        """Return the outlook of some rows, which may repeat."""

    @abstractmethod
    def mark_tilts(self, classes: IntArray) -> FloatArray | None:
        """Return the `Tilts` of the next events' marks, if they are of these classes."""

    @abstractmethod
    def finish_chances(self, events: Events, n_earlier: IntArray) -> FloatArray | None:
        """Return the chance that each of these next events finishes its sequence."""

    @abstractmethod
    def remaining_chances(self, silences: FloatArray) -> FloatArray:
        """Return the chance of each of the model's `RemainingBins`, given `describe_silences`."""
