"""Splitters that keep a row's future out of its training set."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator, GroupKFold

from sktpp._utils.arrays import BoolArray, IntArray, StampArray
from sktpp._utils.messages import preview
from sktpp._utils.parameters import COUNT, FLAG, NONE, Seed, at_least, make_rng
from sktpp._utils.storage import Stored
from sktpp.history.reading.times import read_times
from sktpp.history.rows import Rows
from sktpp.history.table import read_rows, read_sequences

Splits = Iterator[tuple[IntArray, IntArray]]
_DEFAULT_N_SPLITS = 5  # As in scikit-learn's splitters.


def _group_codes(X: pd.DataFrame, groups: Any) -> IntArray:
    """Number the groups to hold out, each of which must be whole sequences."""
    rows = read_rows(X)
    name = "Column 'sequence'" if groups is None else "groups"
    codes = pd.factorize(read_sequences(X) if groups is None else pd.Series(groups))[0]
    if len(codes) != len(rows):
        raise ValueError(f"Got {len(codes)} groups for {len(rows)} rows. Pass one for each row.")
    group_of = np.zeros(len(rows.store.ids), codes.dtype)
    group_of[rows.sequence] = codes
    wrong = (codes < 0) | (group_of[rows.sequence] != codes)
    if wrong.any():
        raise ValueError(
            f"{name} is missing, or varies, within the log's sequences "
            f"{preview(rows.store.ids[np.unique(rows.sequence[wrong])])}. Give all rows of a "
            "sequence one value, since its histories hold its earlier outcomes."
        )
    # Numbering by the first sequence keeps the folds the same in any order of the rows.
    firsts = np.full(codes.max(initial=0) + 1, len(group_of))
    np.minimum.at(firsts, codes, rows.sequence)
    return firsts[codes]


class SequenceKFold(Stored, BaseCrossValidator):
    """K folds of whole sequences, to measure how a model does on new cases.

    To hold out several together, such as all of one customer's, put that id in the `sequence`
    column of `X`, or pass it as `groups`.

    Parameters
    ----------
    n_splits : int, default=5
        Number of folds.
    shuffle : bool, default=False
        Whether to deal the sequences at random. Otherwise folds get about equally many rows.
    random_state : int, generator or None, default=None
        Seed for `shuffle`.
    """

    def __init__(
        self, n_splits: int = 5, *, shuffle: bool = False, random_state: Seed = None
    ) -> None:
        at_least(2).check("n_splits", n_splits)
        FLAG.check("shuffle", shuffle)
        if random_state is not None and not shuffle:
            raise ValueError("random_state has no effect without shuffle. Pass shuffle=True.")
        self.n_splits = n_splits
        self.shuffle = shuffle
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Splits:
        """Yield the positions of each fold's training and test rows."""
        codes = _group_codes(X, groups)
        n_sequences = np.count_nonzero(np.bincount(codes))
        if n_sequences < self.n_splits:
            raise ValueError(
                f"Got n_splits={self.n_splits}, but the table has {n_sequences} sequence(s). "
                "Use fewer folds, or TemporalSplit."
            )
        seed = int(make_rng(self.random_state).integers(2**31)) if self.shuffle else None
        folds = GroupKFold(self.n_splits, shuffle=self.shuffle, random_state=seed)
        yield from folds.split(codes, groups=codes)


def _stands_before(rows: Rows, date: Any) -> BoolArray:
    """Return which rows are predictions made before `date`. That never depends on an outcome."""
    if rows.store.may_tie and date in rows.store.cutoffs:  # The date is then its tick's end.
        return np.where(rows.knows_tick, rows.cutoff < date, rows.cutoff <= date)
    return rows.cutoff < date


class TemporalSplit(Stored, BaseCrossValidator):
    """Train on the outcomes up to a date, and test on the predictions made from then on.

    Each test set holds the rows up to the next date, and the last those to the end of the table.
    `sktpp.metrics` follows their waits beyond it. A row that is predicted before a date and
    answered after it is in neither set of that split. Dropping such waits from several event
    sequences would overstate rates, so those split only at the table's `cutoffs`, where no wait
    spans the date.

    Parameters
    ----------
    n_splits : int, optional
        Number of dates: the last of the table's `cutoffs` or, if it has none, dates that cut
        the rows into equal parts. The default is all of the table's, or else 5.
    cutoffs : time or list of times, optional
        The dates themselves, instead of `n_splits`. Unless they are one whole number, they may
        be passed first, without the keyword.
    """

    def __init__(self, n_splits: Any = None, *, cutoffs: Any = None) -> None:
        if cutoffs is None and not isinstance(n_splits, Integral):
            n_splits, cutoffs = None, n_splits
        if not (NONE | COUNT).accepts(n_splits) or not (n_splits is None or cutoffs is None):
            raise ValueError(
                f"Got n_splits={n_splits!r}. Pass either a whole number of at least 1 as "
                "n_splits, or dates as cutoffs=[...]."
            )
        self.n_splits = n_splits
        self.cutoffs = cutoffs

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits; `X` is needed if neither parameter was given."""
        if self.cutoffs is not None:
            return len(read_times(self.cutoffs, "cutoffs").unique())
        return self.n_splits or len(self._find_dates(read_rows(X))[1])

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Splits:
        """Yield the positions of each date's training and test rows."""
        rows, dates = self._find_dates(read_rows(X))
        for position, date in enumerate(dates):
            is_earlier = _stands_before(rows, date)
            train = is_earlier & (rows.until <= date)
            test = ~is_earlier
            if position + 1 < len(dates):
                test &= _stands_before(rows, dates[position + 1])
            if not train.any() or not test.any():
                raise ValueError(
                    f"Splitting at {rows.store.clock.to_times(dates)[position]} leaves no "
                    f"{'test' if train.any() else 'training'} rows. Use dates well inside the "
                    "table's span, or fewer splits."
                )
            yield np.flatnonzero(train), np.flatnonzero(test)

    def _find_dates(self, rows: Rows) -> tuple[Rows, StampArray]:
        """Return the dates as stamps, and the rows on a clock that holds them."""
        if rows.store.schema.target == "remaining":
            raise ValueError(
                "TemporalSplit cannot split remaining times: cases open at the date would show "
                "their finish, and dropping them would keep only the quick ones. Use "
                "SequenceKFold, or build the training table with end=<the date>."
            )
        if not len(rows):
            raise ValueError("X has no rows, so there is nothing to split. Check its filters.")
        codes = pd.factorize(rows.store.ids)[0][rows.sequence]  # A joined table may repeat an id.
        needs_cutoffs = not rows.store.is_series and codes.min() < codes.max()
        fix = (
            "With several event sequences, dropping the waits that span a date would overstate "
            "rates. Pass the dates to make_xy as cutoffs=[...], or use SequenceKFold."
        )
        if self.cutoffs is not None:
            times = read_times(self.cutoffs, "cutoffs")
            rows = rows.on(rows.store.clock.holding(times, "cutoffs"))
            dates = rows.store.clock.to_stamps(times)
            foreign = ~np.isin(dates, rows.store.cutoffs)
            if needs_cutoffs and foreign.any():
                raise ValueError(f"The table has no cutoff at {preview(times[foreign])}. {fix}")
            return rows, np.unique(dates)
        dates = rows.store.cutoffs
        informs = (rows.until > rows.cutoff) | (rows.outcome >= 0)
        first = rows.until[informs].min(initial=rows.until.max())
        dates = dates[(dates >= first) & (dates < rows.until.max()) & (dates <= rows.cutoff.max())]
        if len(dates) >= (self.n_splits or 1):
            return rows, dates[-(self.n_splits or len(dates)) :]
        if needs_cutoffs:
            raise ValueError(f"The table has {len(dates)} cutoffs to split at, too few. {fix}")
        n_parts = (self.n_splits or _DEFAULT_N_SPLITS) + 1
        return rows, np.sort(rows.cutoff)[np.arange(1, n_parts) * len(rows) // n_parts]
