"""The values of a categorical column that a model knows by name."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from sktpp._utils.arrays import IntArray, Selection, take_or
from sktpp._utils.limits import MAX_LABELS
from sktpp._utils.storage import Stored
from sktpp.history.labels import MOST_COMPARED, plain_labels, spelling
from sktpp.history.store import Store

_MANY_SEQUENCES = 20
"""Among so many sequences, a value that only one has is as good as its id."""


@dataclass(frozen=True, eq=False, repr=False)
class Codebook(Stored):
    """Values that recurred in training, commonest first. The rest are neither learned nor kept."""

    name: Hashable
    labels: pd.Index

    @classmethod
    def learn(cls, name: Hashable, codes: IntArray, labels: pd.Index, sequences: IntArray) -> Self:
        """Take some records' codes, which are -1 where missing, and their sequences."""
        is_known = codes >= 0
        counts = np.bincount(codes[is_known], minlength=len(labels))
        is_kept = counts > 1
        if np.count_nonzero(np.bincount(sequences)) >= _MANY_SEQUENCES:
            owners = np.zeros(len(labels), sequences.dtype)
            owners[codes[is_known]] = sequences[is_known]
            is_shared = owners[codes[is_known]] != sequences[is_known]
            is_kept = np.bincount(codes[is_known][is_shared], minlength=len(labels)) > 0
        kept = np.flatnonzero(is_kept)
        kept = kept[np.argsort(-counts[kept], kind="stable")[:MAX_LABELS]]
        return cls(name, plain_labels(labels)[kept])

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _by_spelling(self) -> pd.Series:
        codes = pd.Series(np.arange(len(self)), spelling(self.labels))
        return codes[~codes.index.duplicated()]

    def lookup(self, labels: pd.Index) -> IntArray:
        """Return each label's code, however spelt. A new one's is its position, past the end."""
        labels = plain_labels(labels)
        codes = self.labels.get_indexer(labels)
        new = np.flatnonzero(codes < 0)
        codes[new] = len(self) + new
        if 0 < len(new) <= MOST_COMPARED:
            respelt = self._by_spelling.index.get_indexer(spelling(labels[new]))
            codes[new] = take_or(self._by_spelling.to_numpy(), respelt, codes[new])
        return codes.astype(np.int32)

    def codes(self, store: Store, records: Selection) -> IntArray:
        """Return these records' codes, as `lookup` gives them; -1 where they are missing."""
        if self.name not in store.schema.attributes:
            return np.full(len(store.types[records]), -1, np.int32)
        return take_or(self._lookup_in(store), store.attribute(self.name)[0][records], -1)

    def _lookup_in(self, store: Store) -> IntArray:
        return store.remember(self, lambda: self.lookup(store.attribute(self.name)[1]))

    def new_codes(self, store: Store) -> IntArray:
        """Return the codes of the store's values that have no name here."""
        if self.name not in store.schema.attributes:
            return np.zeros(0, np.int32)
        codes = self._lookup_in(store)
        return codes[codes >= len(self)]

    def labels_in(self, store: Store) -> pd.Index:
        """Return what those codes stand for."""
        if self.name not in store.schema.attributes:
            return self.labels
        own = plain_labels(store.attribute(self.name)[1])
        if own.dtype == self.labels.dtype:
            return self.labels.append(own)
        return pd.Index([*self.labels, *own], tupleize_cols=False)


def learn_codebooks(store: Store, records: IntArray) -> list[Codebook]:
    """Return each attribute's codebook, from these records."""
    if not store.schema.attributes:
        return []
    sequences = store.sequence_of(records)
    columns = store.schema.attributes, store.attributes[records].T, store.attribute_labels
    return [Codebook.learn(*each, sequences) for each in zip(*columns, strict=True)]
