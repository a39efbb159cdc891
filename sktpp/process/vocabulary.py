"""Classes, which come from `y`, and event types, which come from the histories."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from sktpp._utils.arrays import CACHE_BLOCK, Array, FloatArray, IntArray, slices, take_or
from sktpp._utils.limits import MAX_TYPES, check_types
from sktpp._utils.messages import preview
from sktpp._utils.storage import Stored
from sktpp.history.labels import match_labels, plain_labels
from sktpp.history.reading.codes import read_codes
from sktpp.history.rows import CENSORED, Rows
from sktpp.history.store import Store

UNSEEN = -2
"""The class of an event whose class did not occur in training."""


@dataclass(frozen=True)
class Vocabulary(Stored):
    """A fitted model's classes and event types."""

    classes: pd.Index
    """What the model predicts, sorted."""
    counts: FloatArray  # (n_classes,)
    """Weight of each class in training."""
    types: pd.Index
    """What it knows in histories. Types that stand for one class each come first, in the order of
    `classes`."""
    class_of_type: IntArray | None  # (n_types,)
    """The class of each type, or `UNSEEN`; None if the type does not settle the class."""

    @classmethod
    def learn(cls, rows: Rows, y: pd.Series | None, weights: FloatArray) -> tuple[Self, IntArray]:
        """Learn from the training rows alone, and return each row's class too."""
        store = rows.store
        if rows.outcome.max() < 0:
            raise ValueError(
                "Every training row is censored, so there is no event to learn from. "
                "Pass more of the log."
            )
        outcomes = take_or(store.types, rows.outcome, CENSORED)
        if len(store.vocabulary) > MAX_TYPES:  # Refuse a column of ids before sorting it.
            check_types(store.schema.event, int(np.count_nonzero(np.bincount(outcomes + 1)[1:])))
        classes, codes = _find_classes(store, outcomes, y)
        class_of_type, counts, is_settled = _match(
            outcomes, codes, weights, len(store.vocabulary), len(classes)
        )

        is_known = class_of_type >= 0
        if not is_known.all():
            by_name = classes.get_indexer(plain_labels(store.vocabulary))
            if is_settled and np.array_equal(by_name[is_known], class_of_type[is_known]):
                # A category that never occurred still stands for the type of its name.
                class_of_type = np.where(by_name < 0, UNSEEN, by_name)
                is_known = class_of_type >= 0
            is_known[store.types[rows.known_records()]] = True
        known = np.flatnonzero(is_known)
        check_types(store.schema.event, max(len(known), len(classes)))
        rank = np.where(class_of_type[known] < 0, len(classes), class_of_type[known])
        known = known[np.argsort(rank, kind="stable")]
        types = plain_labels(store.vocabulary)[known]
        return cls(classes, counts, types, class_of_type[known] if is_settled else None), codes

    def with_counts_of(self, later: Self) -> Self:
        """Return this vocabulary for a warm start, on rows whose own is `later`."""
        if not later.classes.isin(self.classes).all():
            raise ValueError(
                f"warm_start cannot add classes: {list(later.classes)} are not all among "
                f"{list(self.classes)}. Refit with warm_start=False, or make the event column "
                "categorical with every type among its categories."
            )
        counts = self.counts.copy()
        counts[self.classes.get_indexer(later.classes)] = later.counts
        return replace(self, counts=counts)

    @classmethod
    def of_types(cls, types: pd.Index, counts: FloatArray) -> Self:
        """Return the vocabulary in which each of these types is a class."""
        return cls(plain_labels(types), counts, plain_labels(types), np.arange(len(types)))

    @property
    def is_one_to_one(self) -> bool:
        """Whether each class stands for exactly one type, at the same position in `types`."""
        if self.class_of_type is None:
            return False
        predicted = self.class_of_type[self.class_of_type >= 0]
        return np.array_equal(predicted, np.arange(len(self.classes)))

    def require_one_to_one(self) -> None:
        """Refuse to go on from a predicted class, if it does not say which type came."""
        if not self.is_one_to_one:
            raise ValueError(
                "Simulation needs each class to stand for one event type, but y merged or split "
                "them. Merge the types in the log's event column instead, and refit."
            )

    def type_codes(self, store: Store) -> IntArray:
        """Map a store's vocabulary to positions in `types`; an unknown type comes after them."""
        known = plain_labels(store.vocabulary)
        if self.types.equals(known):
            return np.arange(len(known), dtype=np.int32)
        codes = match_labels(known, self.types, store.schema.event)
        return np.where(codes < 0, len(self.types), codes).astype(np.int32)

    def last_types(self, rows: Rows) -> IntArray:
        """Return each row's last type as `type_codes` would; an empty history's is unknown."""
        last = take_or(rows.store.types, rows.latest, -1)
        return take_or(self.type_codes(rows.store), last, len(self.types)).astype(np.intp)

    def _class_codes(self, store: Store) -> IntArray:
        """Map a store's vocabulary to positions in `classes`, or to `UNSEEN`."""
        if self.class_of_type is None:
            raise ValueError(
                "The model's classes do not follow from the event types, so the outcomes in X "
                "cannot be scored alone. Pass y."
            )
        return np.append(self.class_of_type, UNSEEN)[self.type_codes(store)]

    def class_names(self, store: Store) -> Array:
        """Map a store's vocabulary to classes. A type without one keeps its own name."""
        codes = self._class_codes(store)
        own = np.asarray(store.vocabulary).astype(object)
        names = np.where(codes < 0, own, self.classes.to_numpy(object)[codes.clip(0)])
        return np.asarray(pd.Index(names, tupleize_cols=False).infer_objects())

    def encode(self, rows: Rows, y: pd.Series | None) -> IntArray:
        """Return each row's class, warning once about classes that training did not have."""
        if y is not None:
            codes, labels = pd.factorize(y)
            labels = plain_labels(labels)
            lookup = self.classes.get_indexer(labels)
        else:
            codes = take_or(rows.store.types, rows.outcome, CENSORED)
            labels = rows.store.vocabulary
            lookup = self._class_codes(rows.store)
        lookup = np.where(take_or(self.counts, lookup, 0) > 0, lookup, UNSEEN).astype(np.int32)
        classes = take_or(lookup, codes, CENSORED)
        if np.any(classes == UNSEEN):
            unseen = labels[np.unique(codes[classes == UNSEEN])]
            warnings.warn(
                f"The event types {preview(unseen, 10)} were not among the training outcomes, so "
                "only the times of those events are scored.",
                stacklevel=2,
            )
        return classes


def _match(
    types: IntArray, codes: IntArray, weights: FloatArray, n_types: int, n_classes: int
) -> tuple[IntArray, FloatArray, bool]:
    """Return a class of each type, each class's weight, and whether no type has two classes."""
    class_of_type = np.full(n_types + 1, UNSEEN, np.int32)  # Censored rows use the last place.
    counts = np.zeros(n_classes + 1)
    is_settled = True
    for block in slices(len(types), CACHE_BLOCK):
        own = types[block].astype(np.intp)
        classes = codes[block]
        known = class_of_type[own]
        if not np.array_equal(known, classes):
            class_of_type[own] = classes
            is_settled &= bool(np.all((known == classes) | (known == UNSEEN)))
            is_settled &= np.array_equal(class_of_type[own], classes)
        counts += np.bincount(classes + 1, weights[block], n_classes + 1)
    return class_of_type[:-1], counts[1:], is_settled


def _find_classes(
    store: Store, outcomes: IntArray, y: pd.Series | None
) -> tuple[pd.Index, IntArray]:
    """Return the sorted classes and each row's position in them."""
    if y is None:
        labels, codes = store.vocabulary, outcomes
        if not isinstance(labels, pd.CategoricalIndex):
            present = np.zeros(len(labels) + 1, bool)
            present[outcomes] = True
            if not present[:-1].all():
                labels = labels[present[:-1]]
                codes = take_or(present.cumsum(dtype=np.int32) - 1, codes, CENSORED)
    elif isinstance(y.dtype, pd.CategoricalDtype):
        labels, codes = y.cat.categories, y.cat.codes.to_numpy(np.int32)
    else:
        codes, labels = read_codes(y)
    labels = plain_labels(labels)
    if labels.is_monotonic_increasing:
        return labels, codes
    ranks, labels = pd.factorize(labels, sort=True)
    return labels, take_or(ranks.astype(np.int32), codes, CENSORED)
