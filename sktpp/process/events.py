"""The one record of events, as a model reads them from a log or a simulation draws them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray, ParallelArrays
from sktpp.history.store import Store


@dataclass(frozen=True)
class Events(ParallelArrays):
    """Some events."""

    gaps: FloatArray
    """The time since the record before, in the model's unit and in working time."""
    types: IntArray
    """Positions in the model's `types_`. A simulated event's type is also its class."""
    marks: FloatArray  # (n_events, n_marks)

    @classmethod
    def read(cls, store: Store, records: IntArray, firsts: IntArray, codes: IntArray) -> Self:
        """Read some records, given their sequences' first ones and `Vocabulary.type_codes`."""
        earlier = np.maximum(records - 1, firsts)
        gaps = store.clock.between(store.times[earlier], store.times[records])
        return cls(gaps, codes[store.types[records]], store.values[records])
