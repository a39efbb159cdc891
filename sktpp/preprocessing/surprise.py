"""How far each value of a column lies from what the values before it led one to expect."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sktpp._utils.arrays import Array
from sktpp._utils.compilation import compiled
from sktpp._utils.scaling import median_gap
from sktpp._utils.storage import Stored

THRESHOLD = 5.0
"""The default number of deviations that makes an outlier. The end of a long tail counts as this."""

_N_LAGS = 15
_WARM_UP = 3
_MEMORY = 40
"""How many errors the local size averages: enough to estimate it within an eighth."""
_LONG = 4.0
"""A wait of more typical gaps than this may have moved the level."""
_FINE_STEP = 2 ** (1 / 8)
"""The grid of stored sizes. Rounding to it moves one by 4% at most, about its sampling error."""


@compiled
def _track(
    values: Array,
    times: Array,
    hidden: Array,
    offsets: Array,
    is_code: Array,
    coefs: Array,
    usual: float,
    early: float,
    usual_gap: float,
    threshold: float,
    tail_size: float,
    is_restless: bool,
    design: Array,
    errors: Array,
) -> Array:
    """Return each value's error over its expected size, predicting from cleaned earlier values.

    A value past `threshold` is replaced by its prediction for later steps. If the next is off by
    about as much, or a third in a row is off at all, the level has changed and is taken up.

    Placeholders get infinity. They are the codes and, if the column `is_restless`, exact repeats
    of an odd value. After a run of them the lags are stale, so the sequence starts afresh.

    If `design` has rows, each gets its regressors and last its cleaned change, or NaN. If `errors`
    has cells, each gets its error in the column's unit, unless its value is the same as the last.
    """
    surprises, lags, inputs = np.zeros(len(values)), np.empty(_N_LAGS), np.empty(len(coefs))
    for sequence in range(len(offsets) - 1):
        n_seen, n_odd, odd_error, local, previous = 0, 0, 0.0, usual, 0.0
        last_value = np.nan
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
                    for lag in range(_N_LAGS):
                        lags[lag] = value
                    n_seen, n_odd, local, previous = 1, 0, usual, times[record]
                    last_value = value
                    was_broken = is_stale
                    was_code = False
                    is_stale = False
                continue
            stretch = (times[record] - previous) / usual_gap
            inputs[0], inputs[_N_LAGS], expected = 1, min(stretch, _LONG) - 1, lags[0]
            for lag in range(1, _N_LAGS):
                inputs[lag] = lags[lag] - lags[0]
            for index in range(len(coefs)):
                expected += coefs[index] * inputs[index]
            # The longer the wait, the further a random walk or a trend can have gone.
            error, doubt = value - expected, np.sqrt(max(1.0, stretch / _LONG))
            size = max(local, 0.6 * usual if n_seen > _N_LAGS else early) * doubt
            if was_broken and n_seen < _N_LAGS + _MEMORY:
                # The local size rests on few errors yet, and may be too small by chance.
                size = max(size, usual * doubt)
            size += 0.4 * abs(inputs[_N_LAGS - 1]) / _N_LAGS * max(stretch - 1, 0)
            size = max(size, tail_size * doubt)
            is_odd = is_placeholder or (n_seen >= _WARM_UP and abs(error) > threshold * size)
            is_confirmed = n_odd > 1 or (n_odd == 1 and abs(error - odd_error) < 4 * size)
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
            previous = times[record]
            was_code = is_placeholder
            if is_placeholder:  # Its prediction keeps the lags in step, but its error says nothing.
                continue
            if len(errors) and value != last_value:
                errors[record] = error / doubt
            counted = abs(error) / doubt
            local = min(local, 3 * usual) if n_seen == _N_LAGS and local < 2 * early else local
            counted = min(counted, 3 * size / doubt) if n_seen >= _WARM_UP else counted
            # Errors made while the lags were still filling are soon forgotten.
            local += (1.25 * counted - local) / min(max(n_seen - _N_LAGS, 3), _MEMORY)
            n_odd, odd_error = (n_odd + 1) * (is_odd and not is_shift), error
            n_seen += 1
            last_value = value
    return surprises


@dataclass(frozen=True)
class Column:
    """One column of some sequences' records. `times` count from each sequence's start."""

    values: Array
    times: Array
    hidden: Array
    offsets: Array

    def known(self, is_code: Array) -> Array:
        """Return the values that are neither missing nor codes."""
        return self.values[~np.isnan(self.values) & ~is_code]


@dataclass(frozen=True)
class Tracker(Stored):
    """An autoregression on a column's last values, which follows trends and short cycles.

    Attributes
    ----------
    coefs : ndarray
        Of a constant, each earlier value's difference from the last, and the gap.
    usual, early : float
        The typical size of its errors in training, and of those while a sequence is too short
        to fill the lags.
    tail_size : float
        A floor for the size of errors, which keeps a long tail within `THRESHOLD` of them.
    is_restless : bool
        Whether values mostly differ from the one before, so that a real new level would vary too.
    """

    coefs: Array
    usual: float
    early: float
    usual_gap: float
    threshold: float
    tail_size: float = 0.0
    is_restless: bool = False

    @classmethod
    def learn(cls, column: Column, is_code: Array, threshold: float, is_restless: bool) -> Tracker:
        """Fit by least squares, in rounds that each leave out what the last found odd."""
        usual_gap = median_gap(np.diff(column.times))
        largest = abs(column.known(is_code)).max(initial=0)
        least = magnitude(1e-9 * largest + 1e-150)
        tracker = cls(np.zeros(_N_LAGS + 1), 1e150, 1e150, usual_gap, min(threshold, 3.5))
        tracker = replace(tracker, is_restless=is_restless)
        for round_ in range(5):
            design = np.full((len(column.values), _N_LAGS + 2), np.nan)
            tracker.surprises(column, is_code, design=design)
            design = design[~np.isnan(design[:, -1])]
            if not len(design):
                break
            inputs, changes, coefs = design[:, :-1], design[:, -1], tracker.coefs
            if not round_:
                least = max(least, _least_size(changes))
                tracker = replace(tracker, early=max(robust_size(changes), least))
            elif len(design) > 3 * _N_LAGS:
                gram = inputs.T @ inputs
                coefs = np.linalg.solve(
                    gram + np.diag(1e-4 * np.diag(gram) + 1e-150), changes @ inputs
                )
            usual = max(robust_size(changes - inputs @ coefs), least)
            tracker = replace(tracker, coefs=coefs, usual=usual)
        return replace(
            tracker, usual=coarsen(tracker.usual), early=coarsen(tracker.early), threshold=threshold
        )

    def errors(self, column: Column, is_code: Array) -> Array:
        """Return the errors in the column's unit; NaN for a placeholder, first value or repeat."""
        errors = np.full(len(column.values), np.nan)
        self.surprises(column, is_code, errors=errors)
        return errors

    def allowing(self, error: float) -> Tracker:
        """Return a tracker to which errors up to this size are within `THRESHOLD` deviations."""
        return replace(self, tail_size=coarsen(error / THRESHOLD) if error else 0.0)

    def surprises(
        self,
        column: Column,
        is_code: Array,
        *,
        design: Array | None = None,
        errors: Array | None = None,
    ) -> Array:
        """Return each value's signed surprise.

        It is infinite for a placeholder, and 0 where the value is missing or too early to judge.
        """
        arrays = (
            np.array(each) for each in (column.values, column.times, column.hidden, column.offsets)
        )
        return _track(
            *arrays,
            is_code,
            self.coefs,
            self.usual,
            self.early,
            self.usual_gap,
            self.threshold,
            self.tail_size,
            self.is_restless,
            np.zeros((0, 0)) if design is None else design,
            np.zeros(0) if errors is None else errors,
        )


def coarsen(size: float) -> float:
    """Round a positive size to a geometric grid, so that it gives no record's value away."""
    return float(_FINE_STEP ** np.round(np.log(size) / np.log(_FINE_STEP)))


def magnitude(size: float) -> float:
    """Round a positive size up to a power of e: all that is stored of a single largest one."""
    return float(np.exp(np.ceil(np.log(size))))


def robust_size(errors: Array) -> float:
    """Estimate a standard deviation that spikes do not inflate."""
    return float(np.quantile(abs(errors), 0.85, method="lower") / 1.44)


def _least_size(changes: Array) -> float:
    """Return a floor for that estimate. In a column that mostly rests, its usual moves set it."""
    sizes = abs(changes)
    calm, rare = np.quantile(sizes, [0.5, 0.99], method="lower")
    is_intermittent = calm == 0 and np.count_nonzero(sizes >= rare) > 4
    return float(rare / 2.58) if is_intermittent else 0.05 * robust_size(changes)
