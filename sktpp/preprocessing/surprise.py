"""How far each value of a column lies from what the values before it led one to expect."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sktpp.base.compiled import compiled
from sktpp.base.ticks import median_gap
from sktpp.history.runs import Array

_N_LAGS = 15
_WARM_UP = 3
_LONG = 4.0
"""A wait of more typical gaps than this may have moved the level."""


@compiled
def _track(
    values: Array,
    times: Array,
    hidden: Array,
    offsets: Array,
    coefs: Array,
    usual: float,
    early: float,
    usual_gap: float,
    threshold: float,
    design: Array,
) -> Array:
    """Return each value's error over its expected size, predicting from cleaned earlier values.

    A value past `threshold` is replaced by its prediction for later steps. If the next is off by
    about as much, or a third in a row is off at all, the level has changed and is taken up. If
    `design` has rows, each gets its regressors and last its cleaned change, or NaN.
    """
    surprises, lags, inputs = np.zeros(len(values)), np.empty(_N_LAGS), np.empty(len(coefs))
    for sequence in range(len(offsets) - 1):
        n_seen, n_odd, odd_error, local, previous = 0, 0, 0.0, usual, 0.0
        for record in range(offsets[sequence], offsets[sequence + 1]):
            value = values[record]
            if np.isnan(value):
                continue
            if n_seen == 0:
                for lag in range(_N_LAGS):
                    lags[lag] = value
                n_seen, previous = 1 - hidden[record], times[record]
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
            size += 0.4 * abs(inputs[_N_LAGS - 1]) / _N_LAGS * max(stretch - 1, 0)
            is_odd = n_seen >= _WARM_UP and abs(error) > threshold * size
            is_shift = is_odd and (n_odd > 1 or (n_odd == 1 and abs(error - odd_error) < 4 * size))
            if n_seen >= _WARM_UP and not is_shift:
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
            counted = abs(error) / doubt
            local = min(local, 3 * usual) if n_seen == _N_LAGS and local < 2 * early else local
            counted = min(counted, 3 * size / doubt) if n_seen >= _WARM_UP else counted
            # Errors made while the lags were still filling are soon forgotten.
            local += (1.25 * counted - local) / min(max(n_seen - _N_LAGS, 3), 40)
            n_odd, odd_error = (n_odd + 1) * (is_odd and not is_shift), error
            n_seen, previous = n_seen + 1, times[record]
    return surprises


@dataclass(frozen=True)
class Column:
    """One column of some sequences' records. `times` count from each sequence's start."""

    values: Array
    times: Array
    hidden: Array
    offsets: Array


@dataclass(frozen=True)
class Tracker:
    """An autoregression on a column's last values, which follows trends and short cycles.

    Attributes
    ----------
    coefs : ndarray
        Of a constant, each earlier value's difference from the last, and the gap.
    usual, early : float
        The typical size of its errors in training, and of those while a sequence is too short
        to fill the lags.
    """

    coefs: Array
    usual: float
    early: float
    usual_gap: float
    threshold: float

    @classmethod
    def learn(cls, column: Column, threshold: float) -> Tracker:
        """Fit by least squares, in rounds that each leave out what the last found odd."""
        usual_gap = median_gap(np.diff(column.times))
        least = 1e-9 * np.abs(np.nan_to_num(column.values)).max(initial=0) + 1e-150
        tracker = cls(np.zeros(_N_LAGS + 1), 1e150, 1e150, usual_gap, min(threshold, 3.5))
        for round_ in range(5):
            design = np.full((len(column.values), _N_LAGS + 2), np.nan)
            tracker.surprises(column, design)
            design = design[~np.isnan(design[:, -1])]
            if not len(design):
                break
            inputs, changes, coefs = design[:, :-1], design[:, -1], tracker.coefs
            if not round_:
                least = max(least, _least_size(changes))
                tracker = replace(tracker, early=max(_size(changes), least))
            elif len(design) > 3 * _N_LAGS:
                gram = inputs.T @ inputs
                coefs = np.linalg.solve(
                    gram + np.diag(1e-4 * np.diag(gram) + 1e-150), changes @ inputs
                )
            usual = max(_size(changes - inputs @ coefs), least)
            tracker = replace(tracker, coefs=coefs, usual=usual)
        return replace(tracker, threshold=threshold)

    def surprises(self, column: Column, design: Array | None = None) -> Array:
        """Return each value's signed surprise; 0 where it is missing or too early to judge."""
        arrays = (
            np.array(each) for each in (column.values, column.times, column.hidden, column.offsets)
        )
        design = np.zeros((0, 0)) if design is None else design
        return _track(
            *arrays, self.coefs, self.usual, self.early, self.usual_gap, self.threshold, design
        )


def _size(errors: Array) -> float:
    """Estimate a standard deviation that spikes do not inflate."""
    return float(np.quantile(abs(errors), 0.85, method="lower") / 1.44)


def _least_size(changes: Array) -> float:
    """Return a floor for that estimate. In a column that mostly rests, its usual moves set it."""
    sizes = abs(changes)
    calm, rare = np.quantile(sizes, [0.5, 0.99], method="lower")
    is_intermittent = calm == 0 and np.count_nonzero(sizes >= rare) > 4
    return float(rare / 2.58) if is_intermittent else 0.05 * _size(changes)
