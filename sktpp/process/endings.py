"""The chance that an event finishes its sequence."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from sktpp._utils.arrays import FloatArray, IntArray, take_or
from sktpp._utils.storage import Stored
from sktpp.history.rows import Rows
from sktpp.process.vocabulary import Vocabulary

_PLACES = np.unique(np.geomspace(1, 1e9, 220).astype(np.int64))
"""Edges of the bins of an event's place: one bin each at first, then a tenth wider each."""
_PRIOR_EVENTS = 2
"""A finer chance is shrunk towards the coarser as if by so many events, as in Laplace's rule."""
_OVER_LONGEST, _OVER_USUAL = 2, 15
"""A path may have so many times the longest sequence's events, or those that a finish takes on
average. At a steady chance of finishing, one in three million has more."""


@dataclass(frozen=True)
class Endings(Stored):
    """The chance by type, refined by the event's place and then by the type before it."""

    by_type: FloatArray  # (n_types + 1,)
    """1 for terminal types and 0 for others, unless the table had ``terminal=True``."""
    refinements: list[pd.Series]
    """Chances by ever finer keys, each shrunk towards the one before."""
    most_events: float = np.inf
    """A path that has not finished after so many events is in a loop that training never showed."""

    @classmethod
    def learn(cls, rows: Rows, weights: FloatArray, vocabulary: Vocabulary) -> Self | None:
        """Learn from the training rows; None if the table has no finishes."""
        store = rows.store
        size = len(vocabulary.types) + 1
        if not store.schema.terminal:
            return None
        is_event = rows.outcome >= 0
        is_finish = rows.ends_in_finish
        longest = ((rows.stop - rows.first) * is_event).max() + 1
        n_finishes = np.count_nonzero(is_finish)
        usual = np.count_nonzero(is_event) / n_finishes if n_finishes else np.inf
        most_events = float(max(_OVER_LONGEST * longest, _OVER_USUAL * usual))
        if store.schema.terminal is not True:
            by_type = np.append(vocabulary.types.isin(store.schema.terminal), 0.0)
            return cls(by_type, [], most_events)
        rows, weights, finishes = rows[is_event], weights[is_event], is_finish[is_event]
        types = vocabulary.type_codes(store)[store.types[rows.outcome]]
        hits = weights * finishes
        overall = hits.sum() / weights.sum()
        totals = np.bincount(types, weights, size)
        by_type = (np.bincount(types, hits, size) + overall) / (totals + 1)
        chances = by_type[types]
        refinements = []
        for keys in _keys(types, vocabulary.last_types(rows), rows.stop - rows.first, size):
            groups = pd.DataFrame({"hits": hits, "all": weights, "prior": chances}).groupby(keys)
            sums = groups.sum()
            imagined = _PRIOR_EVENTS * groups["prior"].first()
            refinements.append((sums["hits"] + imagined) / (sums["all"] + _PRIOR_EVENTS))
            chances = refinements[-1].loc[keys].to_numpy()
        return cls(by_type, refinements, most_events)

    def chance(self, types: IntArray, last_types: IntArray, n_records: IntArray) -> FloatArray:
        """Return the chance for events of these types, given what came before each."""
        chances = self.by_type[types]
        all_keys = _keys(types, last_types, n_records, len(self.by_type))
        for keys, finer in zip(all_keys, self.refinements, strict=False):
            chances = take_or(finer.to_numpy(), finer.index.get_indexer(keys), chances)
        return chances


def _keys(types: IntArray, last_types: IntArray, n_records: IntArray, size: int) -> list[IntArray]:
    """Return a code for each event's type and place, and one for those and the type before."""
    placed = np.searchsorted(_PLACES, n_records, side="right") * size + types
    return [placed, placed * size + last_types]
