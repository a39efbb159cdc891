"""The one record of events, as a model reads them from a log or a simulation draws them."""

from dataclasses import dataclass

from sktpp._utils.arrays import FloatArray, IntArray, ParallelArrays


@dataclass(frozen=True)
class Events(ParallelArrays):
    """Some events."""

    gaps: FloatArray
    """The time since the record before, in the model's unit and in working time."""
    types: IntArray
    """Positions in the model's `types_`. A simulated event's type is also its class."""
    values: FloatArray  # (n_events, n_values)
    codes: IntArray  # (n_events, n_attributes)
    """The attributes, as `Codebook.codes`."""
    ranks: IntArray
    """How recently each of those last came, as `move_to_front` says."""
    days: FloatArray | None = None
    """The days on the wall clock, for a model that reads dates."""
