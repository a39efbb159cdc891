"""All the marks of a process. Given an event's class and its history, they are independent."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sktpp._utils.arrays import FloatArray, IntArray, take_or
from sktpp._utils.ragged import run_offsets, run_ranges
from sktpp._utils.storage import Stored
from sktpp.history.codebook import learn_codebooks
from sktpp.history.labels import take_labels
from sktpp.history.rows import Rows
from sktpp.history.store import Store
from sktpp.process.marks.amount import Amount
from sktpp.process.marks.attribute import N_POINTERS, Attribute
from sktpp.process.marks.history import MarkHistory
from sktpp.process.vocabulary import Vocabulary

Tilts = FloatArray | None
"""What a network adds to the log chances of the options, as ``(rows, marks, most options)``.
Every mark's begin with `N_POINTERS` for pointers, which an amount does not use."""


@dataclass(frozen=True, eq=False, repr=False)
class Marks(Stored):
    """The distributions of the values, and then of the attributes."""

    amounts: tuple[Amount, ...] = ()
    attributes: tuple[Attribute, ...] = ()

    def __len__(self) -> int:
        return len(self.amounts) + len(self.attributes)

    @property
    def names(self) -> list[Hashable]:
        """The columns' names."""
        return [each.name for each in self.amounts] + [each.name for each in self.attributes]

    @classmethod
    def learn(cls, rows: Rows, classes: IntArray, vocabulary: Vocabulary) -> Self:
        """Learn from the training rows and their classes."""
        store, schema = rows.store, rows.store.schema
        if not (schema.values or schema.attributes):
            return cls()
        known = rows.with_outcomes().known_records()
        types, n_types = vocabulary.type_codes(store)[store.types[known]], len(vocabulary.types)
        amounts = tuple(
            Amount.of_types(name, column, types, n_types)
            for name, column in zip(schema.values, store.values[known].T, strict=True)
        )
        attributes = tuple(map(Attribute.unfitted, learn_codebooks(store, known)))
        rows, classes = rows[classes >= 0], classes[classes >= 0].astype(np.intp)
        unfitted = cls(amounts, attributes)
        history = unfitted.histories(rows, vocabulary)
        values, codes = unfitted.read(store, rows.outcome)
        n_classes = len(vocabulary.classes)
        return cls(
            tuple(
                each.fitted(values[:, column], classes, n_classes, *history.of_amount(column))
                for column, each in enumerate(amounts)
            ),
            tuple(
                each.fitted(codes[:, column], classes, n_classes, *history.of_attribute(column))
                for column, each in enumerate(attributes)
            ),
        )

    def read(
        self, store: Store, records: IntArray, as_logged: bool = False
    ) -> tuple[FloatArray, IntArray]:
        """Return these records' values and attributes' codes; missing if the table has none."""
        source = store.logged if as_logged else store.values
        values = np.full((len(records), len(self.amounts)), np.nan)
        for target, amount in zip(values.T, self.amounts, strict=True):
            if amount.name in store.schema.values:
                target[:] = source[records, store.schema.values.index(amount.name)]
        codes = np.empty((len(records), len(self.attributes)), np.int32)
        for column, attribute in enumerate(self.attributes):
            codes[:, column] = attribute.codebook.codes(store, records)
        return values, codes

    def to_columns(self, store: Store, values: FloatArray, codes: IntArray) -> dict[Hashable, Any]:
        """Undo `read`: return the columns by name, with the attributes' labels."""
        labels = [
            take_labels(attribute.codebook.labels_in(store), own)
            for attribute, own in zip(self.attributes, codes.T, strict=True)
        ]
        return dict(zip(self.names, [*values.T, *labels], strict=True))

    def _deviations(self, values: FloatArray, types: IntArray) -> FloatArray:
        deviations = np.empty(values.shape)
        for column, amount in enumerate(self.amounts):
            deviations[:, column] = amount.deviations(values[:, column], types)
        return deviations

    def histories(self, rows: Rows, vocabulary: Vocabulary) -> MarkHistory:
        """Return what each row knows."""
        store = rows.store
        sequences, lengths = rows.reach()
        records = run_ranges(store.offsets[sequences], lengths)
        offsets = run_offsets(lengths)[:-1]
        values, codes = self.read(store, records)
        deviations = self._deviations(values, vocabulary.type_codes(store)[store.types[records]])
        history, _ = MarkHistory.along(deviations, codes, np.repeat(offsets, lengths))
        n_known = rows.stop - rows.first
        lasts = np.where(n_known, offsets[sequences.searchsorted(rows.sequence)] + n_known - 1, -1)
        counts, sums = take_or(history.counts, lasts, 0), take_or(history.sums, lasts, 0)
        recent, uses = take_or(history.recent, lasts, -1), take_or(history.uses, lasts, 0)
        return MarkHistory(counts, sums, recent, uses)

    def ranked_codes(
        self, store: Store, sequences: IntArray, lengths: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Return the attributes' codes and ranks for the first records of some sequences."""
        if not self.attributes:
            return (np.zeros((lengths.sum(), 0), np.int32),) * 2
        codes = self.read(store, run_ranges(store.offsets[sequences], lengths))[1]
        firsts = np.repeat(run_offsets(lengths)[:-1], lengths)
        return codes, MarkHistory.along_codes(codes, firsts)[1]

    def after(
        self, history: MarkHistory, types: IntArray, values: FloatArray, codes: IntArray
    ) -> tuple[MarkHistory, IntArray]:
        """Return `MarkHistory.after` of these events."""
        return history.after(self._deviations(values, types), codes)

    def chances(
        self, classes: IntArray, history: MarkHistory, tilts: Tilts
    ) -> tuple[list[FloatArray | None], list[FloatArray]]:
        """Return the chances of each amount's options, if they are tilted, and each attribute's."""

        def tilted(weights: FloatArray, mark: int, first: int = 0) -> FloatArray:
            if tilts is not None:
                weights *= np.exp(tilts[:, mark, first : first + weights.shape[1]])
            weights /= np.einsum("ro->r", weights)[:, None]
            return weights

        of_amounts = [
            None if tilts is None else tilted(amount.shares[classes], mark, N_POINTERS)
            for mark, amount in enumerate(self.amounts)
        ]
        of_attributes = [
            tilted(attribute.weights(classes, history.uses[:, column]), len(self.amounts) + column)
            for column, attribute in enumerate(self.attributes)
        ]
        return of_amounts, of_attributes

    def draw(
        self,
        classes: IntArray,
        history: MarkHistory,
        tilts: Tilts,
        uniforms: FloatArray,
        store: Store,
    ) -> tuple[FloatArray, IntArray]:
        """Draw events' values and codes, from one uniform number a mark."""
        of_amounts, of_attributes = self.chances(classes, history, tilts)
        values = np.empty((len(classes), len(self.amounts)))
        for column, (amount, chances) in enumerate(zip(self.amounts, of_amounts, strict=True)):
            known = history.of_amount(column)
            values[:, column] = amount.draw(classes, *known, chances, uniforms[:, column])
        codes = np.empty((len(classes), len(self.attributes)), np.int32)
        for column, attribute in enumerate(self.attributes):
            numbers = uniforms[:, len(self.amounts) + column]
            codes[:, column] = attribute.draw(
                of_attributes[column], history.recent[:, column], numbers, store
            )
        return values, codes

    def log_likelihood(
        self, rows: Rows, classes: IntArray, history: MarkHistory, tilts: Tilts
    ) -> FloatArray:
        """Return the log-likelihood of the marks of the events that these rows end in."""
        values, codes = self.read(rows.store, rows.outcome, as_logged=True)
        of_amounts, of_attributes = self.chances(classes, history, tilts)
        scores = np.zeros(len(rows))
        for column, (amount, chances) in enumerate(zip(self.amounts, of_amounts, strict=True)):
            known = history.of_amount(column)
            scores += amount.log_likelihood(values[:, column], classes, *known, chances)
        for column, attribute in enumerate(self.attributes):
            recent = history.recent[:, column]
            scores += attribute.log_likelihood(codes[:, column], of_attributes[column], recent)
        return scores
