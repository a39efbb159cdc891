"""What one model adds to a point process. All else is written once, on top of this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp.process.hazard import Hazard
from sktpp.process.table import Table


class State(ABC):
    """What a model remembers of some histories: enough to go on without reading them again."""

    @abstractmethod
    def hazard(self) -> Hazard:
        """Return the hazard of each history's next event."""

    @abstractmethod
    def after(
        self, which: IntArray, gaps: FloatArray, types: IntArray, marks: FloatArray
    ) -> "State":
        """Return the histories `which`, repeats allowed, after one more of `Events` each.

        A history that came from `after` is continued once only, so its memory may be reused.
        """


@dataclass(frozen=True)
class Dynamics:
    """A fitted model's hooks, which `BasePointProcess` describes under the same names."""

    hazards: Callable[[Table], Iterator[tuple[IntArray, Hazard]]]
    start: Callable[[Table], State]
    expected_counts: Callable[[Table, FloatArray], FloatArray | None]
    paths_at_once: int
    sees_timestamps: bool
