"""The time until a sequence finishes, as a histogram whose chances a model learns directly.

Lengths are in working time from a row's cutoff, so pauses and the calendar act on them too.
"""

from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from sktpp._utils.arrays import BoolArray, FloatArray, IntArray, take_or
from sktpp._utils.storage import Stored
from sktpp.history.rows import Rows
from sktpp.process.calendar.timeline import WorkingClock
from sktpp.process.fitted import FittedProcess
from sktpp.process.outlook import Outlook
from sktpp.process.table import Table

_LEVELS = np.append(np.arange(36) / 36, [0.99, 0.995, 0.999, 1])
"""The bins end at these quantiles of the lengths that ended in a finish."""
_LATER_LEVELS = (np.arange(16) + 0.5) / 16
"""And at these of the lengths from `later_rows`, which fall between those where waits repeat."""
_TAIL_LEVEL = 0.9
"""Past the longest of those, the rate of finishing stays what it was from this quantile on."""
_MOST_MISSED, _MISSED_SHARE = 5.0, 0.1
"""If that rate promises so many finishes that never came, and such a share of those that did,
sequences that have been open for so long never finish."""
_SHORTEST_SILENCE = 1e-3
"""In mean gaps. Shorter silences are all alike to a model."""
_GOLDEN = (5**0.5 - 1) / 2
"""Its multiples spread evenly from 0 to 1, and so stand in for random numbers."""


def known_lengths(table: Table, rows: Rows) -> tuple[FloatArray, BoolArray]:
    """Return how long `rows` are known to have gone on, and whether they finished then.

    Only what the rows of `table` know counts, since its store may hold a test set's future.
    """
    own = table.rows
    until = np.full(len(own.store.ids), own.until.min())
    np.maximum.at(until, own.sequence, own.until)
    outcomes = np.full(len(until), -1, own.outcome.dtype)
    np.maximum.at(outcomes, own.sequence, np.maximum(own.outcome, own.stop - 1))
    finishing = rows.finishing
    finishing[finishing > outcomes[rows.sequence]] = -1
    ends = take_or(own.store.times, finishing, until[rows.sequence])
    return own.store.clock.between(rows.cutoff, ends).clip(0), finishing >= 0


def describe_silences(rows: Rows, mean_gap: float) -> FloatArray:
    """Return each row's log silence so far, and whether it has outlasted its last record's tick."""
    elapsed = rows.elapsed / mean_gap
    return np.column_stack([np.log(elapsed + _SHORTEST_SILENCE), rows.knows_tick | (elapsed > 0)])


def later_rows(table: Table) -> tuple[Rows, FloatArray]:
    """Return the rows moved to a moment inside their waits, and a weight for each.

    Live rows stand in a silence, as few training rows do. With the weights, these are as if each
    had been looked at after a silence that is uniform on a logarithmic scale, if it lasted so long.
    """
    rows = table.real_rows
    unit = max(table.ticks.step, 10 * _SHORTEST_SILENCE * table.ticks.mean_gap)
    low, high = np.log1p(rows.elapsed / unit), np.log1p(rows.gaps / unit)
    places = np.arange(len(rows)) * _GOLDEN % 1
    waits = table.ticks.floor(unit * np.expm1(low + places * (high - low)) - rows.elapsed)
    stamps = np.maximum(waits, 0) * rows.store.clock.stamps_per_unit
    stamps = stamps if rows.cutoff.dtype.kind == "f" else np.rint(stamps).astype(np.int64)
    cutoff = np.minimum(rows.cutoff + stamps, rows.until)
    later = replace(rows, cutoff=cutoff, knows_tick=np.ones(len(rows), bool))
    weights = (high - low) / (high.max() or 1) * (cutoff < rows.until)
    return later if table.timeline is None else table.timeline.warp(later), weights


@dataclass(frozen=True, eq=False)
class RemainingBins(Stored):
    """Bins between `edges`, within which a length is uniform, and one more past the last."""

    edges: FloatArray
    tail: float
    """The mean of the exponential excess in that last bin; infinite if it means never."""

    @classmethod
    def learn(cls, table: Table) -> Self | None:
        """Learn from the training rows in working time; None if no finish is known."""
        lengths, has_finished = known_lengths(table, table.rows)
        if not has_finished.any():
            return None
        ends = np.quantile(lengths[has_finished], _LEVELS, method="lower")
        later, weights = later_rows(table)
        weights = weights * has_finished
        if weights.any():
            shorter = known_lengths(table, later)[0]
            more = np.quantile(shorter, _LATER_LEVELS, weights=weights, method="inverted_cdf")
            ends = np.append(ends, more)
        ends, step = np.unique(ends), table.ticks.step
        late = float(np.quantile(lengths[has_finished], _TAIL_LEVEL))
        late = late if late < ends[-1] else 0.0
        n_late = max(int(np.sum(has_finished & (lengths > late))), 1)
        tail = float((lengths.clip(late, ends[-1]) - late).sum()) / n_late
        n_missed = (lengths - ends[-1]).clip(0).sum() / (tail or 1)
        is_never = n_missed > max(_MOST_MISSED, _MISSED_SHARE * n_late)
        return cls(np.append(-step / 2, ends + step / 2), np.inf if is_never else tail)

    def __len__(self) -> int:
        return len(self.edges)

    def locate(self, lengths: FloatArray, has_finished: BoolArray) -> tuple[IntArray, FloatArray]:
        """Return each length's bin, and the share of that bin which it leaves possible."""
        bins = self.edges[1:].searchsorted(lengths)
        upper, widths = np.append(self.edges[1:], np.inf), np.diff(self.edges, append=np.inf)
        is_partial = ~has_finished & (bins < len(self) - 1)
        shares = np.ones(len(bins))
        own = bins[is_partial]
        shares[is_partial] = (upper[own] - lengths[is_partial]) / np.maximum(widths[own], 1e-300)
        return bins, shares

    def quantiles(self, chances: FloatArray, levels: FloatArray) -> FloatArray:
        """Return each row's quantiles, as columns, given a finish."""
        if self.tail == np.inf:
            chances = chances[:, :-1]
        reached = chances.cumsum(axis=1)
        targets = reached[:, -1:] * levels
        bins = np.column_stack([(reached < each[:, None]).sum(axis=1) for each in targets.T])
        cells = np.arange(len(bins))[:, None], bins
        left = (reached[cells] - targets) / chances[cells]
        inside = self.edges[bins] + (1 - left) * np.diff(self.edges, append=self.edges[-1])[bins]
        is_beyond = bins == len(self) - 1
        inside[is_beyond] -= self.tail * np.log(left[is_beyond].clip(1e-300, 1))
        return inside.clip(0)

    def middles(self) -> FloatArray:
        """Return each bin's mean length; of the last only if it means a finish."""
        inside = (self.edges[1:] + self.edges[:-1]).clip(0) / 2
        return inside if self.tail == np.inf else np.append(inside, self.edges[-1] + self.tail)


def predict_directly(
    process: FittedProcess, bins: RemainingBins, table: Table, quantile: Any
) -> FloatArray:
    """Return the mean wait until the finish, or its quantiles, as columns in the model's unit."""
    ticks, rows = table.ticks, table.rows
    result = np.empty((len(table), np.size(quantile)))
    if not len(table):
        return result
    silences = describe_silences(table.in_working_time().rows, ticks.mean_gap)
    for positions, hazard in process.hazards(table):
        chances = cast(Outlook, hazard.hazard.outlook).remaining_chances(silences[positions])
        if quantile is None:
            waits = np.tile(bins.middles(), (len(positions), 1))
        else:
            waits = bins.quantiles(chances, np.ravel(quantile))
        if table.timeline is not None:
            lanes = table.timeline.history_lanes(rows.sequence[positions])
            origins = ticks.middles(rows.cutoff[positions], rows.store.clock)
            waits = WorkingClock(table.timeline, lanes, origins).to_time(0.0, waits)
        if quantile is None:
            waits = np.average(waits, axis=1, weights=chances[:, : waits.shape[1]])[:, None]
        else:
            waits = ticks.floor(waits + ticks.step / 2)
        result[positions] = np.maximum(waits, ticks.step * rows.knows_tick[positions, None])
        # Few finishes follow a long silence, so there the next event's wait is the better guide.
        if silences[positions, 1].any():
            levels = [None] if quantile is None else np.ravel(quantile)
            least = np.column_stack([hazard.wait(each) for each in levels])
            least[silences[positions, 1] == 0] = 0
            result[positions] = np.maximum(result[positions], least)
    return result
