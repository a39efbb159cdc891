"""How far each value of a column lies from what the values before it led one to expect.

The numbers here were chosen by hand, except where a comment derives one.
"""

from dataclasses import astuple, dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray
from sktpp._utils.compilation import compiled
from sktpp._utils.scaling import median_gap
from sktpp._utils.storage import Stored

THRESHOLD = 5.0
"""The default number of deviations that makes an outlier. The end of a long tail counts as this."""

_N_LAGS = 15
"""How many earlier values predict the next: two weeks of daily records, and one more."""
_WARM_UP = 3
"""So many first values of a sequence are not judged."""
_MEMORY = 40
"""How many errors the local size averages: enough to estimate it within an eighth."""
_LONG = 4.0
"""A gap of more median gaps than this may have moved the level."""
_FINE_STEP = 2 ** (1 / 8)
"""The grid of stored sizes. Rounding to it moves one by 4% at most, about its sampling error."""
_TINY = 1e-150
"""Keeps a size above 0, even when it is squared."""


@compiled
def _track(
    values: FloatArray,
    times: FloatArray,
    hidden: BoolArray,
    offsets: IntArray,
    is_code: BoolArray,
    coefs: FloatArray,
    usual: float,
    early: float,
    usual_gap: float,
    threshold: float,
    tail_size: float,
    is_restless: bool,
    design: FloatArray,
    errors: FloatArray,
) -> FloatArray:
    """Return each value's error over its expected size, predicting from cleaned earlier values.

    A value past `threshold` is odd, and later steps read its prediction instead. If the next is off
    by as much, within 4 sizes, or a third in a row is odd, the level has changed and is taken up.

    Placeholders get infinity. They are the codes and, if the column `is_restless`, exact repeats
    of an odd value. After a run of them the lags are stale, so the sequence starts afresh.

    The arguments are the fields of a `Column`, then those of a `Tracker`, then two outputs.
    If `design` has rows, each gets its regressors and last its cleaned change, or NaN. If `errors`
    has cells, each gets its error in the column's unit, unless its value is the same as the last.
    """
    surprises = np.zeros(len(values))
    lags = np.empty(_N_LAGS)
    inputs = np.ones(len(coefs))  # The first stays 1, for the constant.
    for sequence in range(len(offsets) - 1):
        n_seen = 0
        n_odd = 0
        last_error = 0.0
        last_time = 0.0
        last_value = np.nan
        local = usual  # The size of the sequence's recent errors.
        was_code = False
        is_stale = False
        was_broken = False
        for record in range(offsets[sequence], offsets[sequence + 1]):
            value = values[record]
            if np.isnan(value):
                continue
            is_stuck = is_restless and value == last_value
            is_placeholder = is_code[record] or (is_stuck and n_odd > 0)
            if is_placeholder:
                surprises[record] = np.inf
            # A repeat of a value that came too early to judge may be a placeholder too.
            is_unsure = is_stuck and n_seen <= _WARM_UP
            if (is_placeholder and (was_code or is_stuck or is_stale)) or is_unsure:
                is_stale = is_stale or not hidden[record]
                continue
            if n_seen == 0 or is_stale:
                if not is_placeholder and not hidden[record]:
                    lags[:] = value
                    n_seen = 1
                    n_odd = 0
                    local = usual
                    last_time = times[record]
                    last_value = value
                    was_broken = is_stale
                    was_code = False
                    is_stale = False
                continue
            stretch = (times[record] - last_time) / usual_gap
            for lag in range(1, _N_LAGS):
                inputs[lag] = lags[lag] - lags[0]
            inputs[_N_LAGS] = min(stretch, _LONG) - 1
            expected = lags[0]
            for index in range(len(coefs)):
                expected += coefs[index] * inputs[index]
            error = value - expected
            doubt = np.sqrt(max(1.0, stretch / _LONG))  # A random walk goes further in a long gap.
            # A calm stretch may lower the size, but not far below that of training.
            size = max(local, 0.6 * usual if n_seen > _N_LAGS else early) * doubt
            if was_broken and n_seen < _N_LAGS + _MEMORY:
                # The local size rests on few errors yet, and may be too small by chance.
                size = max(size, usual * doubt)
            # Allow for a part of what the lags' trend would add over the skipped records.
            size += 0.4 * abs(inputs[_N_LAGS - 1]) / _N_LAGS * max(stretch - 1, 0)
            size = max(size, tail_size * doubt)
            is_odd = is_placeholder or (n_seen >= _WARM_UP and abs(error) > threshold * size)
            is_confirmed = n_odd > 1 or (n_odd == 1 and abs(error - last_error) < 4 * size)
            is_shift = is_odd and is_confirmed and not is_placeholder
            if n_seen >= _WARM_UP and not is_shift and not is_placeholder:
                surprises[record] = error / size
            if hidden[record]:
                continue
            if len(design) and not is_odd:
                for index in range(len(coefs)):
                    design[record, index] = inputs[index]
                design[record, -1] = value - lags[0]
            jump = error if is_shift or (stretch > _LONG and not is_odd) else 0.0
            for lag in range(_N_LAGS - 1, 0, -1):
                lags[lag] = lags[lag - 1] + jump
            lags[0] = expected if is_odd and not is_shift else value
            last_time = times[record]
            was_code = is_placeholder
            if is_placeholder:  # Its prediction keeps the lags in step, but its error says nothing.
                continue
            if len(errors) and value != last_value:
                errors[record] = error / doubt
            # Errors made while the lags were still filling are soon forgotten.
            local = min(local, 3 * usual) if n_seen == _N_LAGS and local < 2 * early else local
            # An error counts for 3 sizes at most. A normal deviation is 1.25 mean absolute errors.
            counted = abs(error) / doubt
            counted = min(counted, 3 * size / doubt) if n_seen >= _WARM_UP else counted
            local += (1.25 * counted - local) / min(max(n_seen - _N_LAGS, 3), _MEMORY)
            n_odd = n_odd + 1 if is_odd and not is_shift else 0
            last_error = error
            n_seen += 1
            last_value = value
    return surprises


class Column(NamedTuple):
    """One column of some sequences' records. `times` count from each sequence's start."""

    values: FloatArray
    times: FloatArray
    hidden: BoolArray
    offsets: IntArray
    is_code: BoolArray

    def known(self) -> FloatArray:
        """Return the values that are neither missing nor codes."""
        return self.values[~np.isnan(self.values) & ~self.is_code]


@dataclass(frozen=True)
class Tracker(Stored):
    """An autoregression on a column's last values, which follows trends and short cycles."""

    coefs: FloatArray
    """Of a constant, each earlier value's difference from the last, and the gap."""
    # The typical size of its errors in training, and of those while a sequence is too short to fill
    # the lags.
    usual: float
    early: float
    usual_gap: float
    threshold: float
    tail_size: float
    """A floor for the size of errors, which keeps a long tail within `THRESHOLD` of them."""
    is_restless: bool
    """Whether values mostly differ from the one before, so that a real new level would vary too."""

    @classmethod
    def learn(cls, column: Column, threshold: float, is_restless: bool) -> Self:
        """Fit by least squares, in rounds that each leave out what the last found odd."""
        usual_gap = median_gap(np.diff(column.times))
        least = magnitude(1e-9 * abs(column.known()).max(initial=0) + _TINY)  # Above rounding.
        strict = min(threshold, 3.5)  # Doubtful values are left out of the fit too.
        tracker = cls(np.zeros(_N_LAGS + 1), 1e150, 1e150, usual_gap, strict, 0.0, is_restless)
        for round_ in range(5):  # The first, with those huge sizes, finds nothing odd.
            design = np.full((len(column.values), _N_LAGS + 2), np.nan)
            _track(*column, *astuple(tracker), design, np.zeros(0))
            design = design[~np.isnan(design[:, -1])]
            if not len(design):
                break
            inputs, changes = design[:, :-1], design[:, -1]
            if not round_:
                least = max(least, _least_size(changes))
                tracker = replace(tracker, early=max(robust_size(changes), least))
            elif len(design) > 3 * _N_LAGS:  # With fewer, it would fit noise.
                gram = inputs.T @ inputs
                gram += np.diag(1e-4 * np.diag(gram) + _TINY)  # A slight ridge keeps it solvable.
                tracker = replace(tracker, coefs=np.linalg.solve(gram, changes @ inputs))
            usual = max(robust_size(changes - inputs @ tracker.coefs), least)
            tracker = replace(tracker, usual=usual)
        return replace(
            tracker, usual=coarsen(tracker.usual), early=coarsen(tracker.early), threshold=threshold
        )

    def errors(self, column: Column) -> FloatArray:
        """Return the errors in the column's unit; NaN for a placeholder, first value or repeat."""
        errors = np.full(len(column.values), np.nan)
        _track(*column, *astuple(self), np.zeros((0, 0)), errors)
        return errors

    def surprises(self, column: Column) -> FloatArray:
        """Return the signed surprises: infinite for a placeholder, 0 if missing or too early."""
        return _track(*column, *astuple(self), np.zeros((0, 0)), np.zeros(0))


def coarsen(size: float) -> float:
    """Round a positive size to a geometric grid, so that it gives no record's value away."""
    return float(_FINE_STEP ** np.round(np.log(size) / np.log(_FINE_STEP)))


def magnitude(size: float | np.floating) -> float:
    """Round a positive size up to a power of e: all that is stored of a single largest one."""
    return float(np.exp(np.ceil(np.log(size))))


def robust_size(errors: FloatArray) -> float:
    """Estimate a standard deviation that spikes do not inflate: 85% of normal errors are < 1.44."""
    return float(np.quantile(abs(errors), 0.85, method="lower") / 1.44)


def _least_size(changes: FloatArray) -> float:
    """Return a floor for that estimate. In a column that mostly rests, its usual moves set it."""
    sizes = abs(changes)
    calm, rare = np.quantile(sizes, [0.5, 0.99], method="lower")
    is_intermittent = calm == 0 and np.count_nonzero(sizes >= rare) > 4
    # 99% of normal errors are within 2.58 deviations.
    return float(rare / 2.58) if is_intermittent else 0.05 * robust_size(changes)
