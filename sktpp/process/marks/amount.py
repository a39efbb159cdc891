r"""A numeric mark, such as a price: each class's own distribution, scaled to the sequence.

With :math:`d` the logarithm of a value's size less its type's mean, and :math:`n` earlier records,

.. math:: m = \frac{\sum d}{n + \kappa}, \qquad \rho = \sqrt{1 + \frac{1}{n + \kappa}}

are the shift and the widening of the next one's :math:`d`, as in a model of random effects. The
shape is the data's own, so zeros, signs, missing values and heavy tails come as they did.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit

from sktpp._utils.arrays import FloatArray, IntArray, pick, sum_by
from sktpp._utils.ragged import search_runs
from sktpp._utils.scaling import divide
from sktpp._utils.storage import Stored
from sktpp.process.marks.bins import (
    EDGES,
    LEVELS,
    N_BINS,
    N_KINDS,
    WEIGHTS,
    kinds_of,
    quantiles_by_class,
)
from sktpp.process.marks.blurring import GROUP, blurred_quantiles

_OPTION_EDGES = np.concatenate([[0.01, 0.03], np.arange(1, 16) / 16, [0.97, 0.99]])
"""A network reweights runs of bins, its *options*. They are cut here, and at each new kind."""
_PRIOR_RECORDS = np.geomspace(1e-3, 1e3, 61)
"""The values of kappa that are tried."""
_LEAST_GAIN = 8.0
"""By how much log-likelihood one of them must beat having no effect of the sequence."""
_MOST_SAMPLED = 100_000
_LEAST_BANDWIDTH = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class Amount(Stored):
    """The distribution of one value column. `counts` and `sums` are those of a `MarkHistory`."""

    name: Hashable
    quantiles: FloatArray  # (n_classes, N_BINS)
    """For a history of average size and endless length. Missing values come last."""
    is_whole: bool
    n_records: int = 100
    prior_records: float = np.inf
    """Kappa; infinite if sequences do not differ."""
    type_centres: FloatArray | None = None  # (n_types + 1,)
    """The mean logarithm of the size, by type and by class, if they do."""
    class_centres: FloatArray | None = None
    limits: tuple[float, float] = (-np.inf, np.inf)
    """How far from the shift a deviation can fall."""

    n_options = len(_OPTION_EDGES) + N_KINDS

    @classmethod
    def of_types(cls, name: Hashable, values: FloatArray, types: IntArray, n_types: int) -> Self:
        """Learn from all known records what `deviations` needs. `fitted` learns the rest."""
        known = values[~np.isnan(values)]
        centres = _centres(_log_sizes(values), types, n_types + 1)
        return cls(name, np.zeros((0, N_BINS)), not np.any(known % 1), type_centres=centres)

    def fitted(
        self,
        values: FloatArray,
        classes: IntArray,
        n_classes: int,
        counts: FloatArray,
        sums: FloatArray,
    ) -> Self:
        """Learn from events' values, their classes and their histories."""
        centres = _centres(_log_sizes(values), classes, n_classes)
        deviations = _log_sizes(values) - centres[classes]
        has_size = ~np.isnan(deviations)
        prior = _choose_prior(deviations[has_size], counts[has_size], sums[has_size])
        amount = replace(self, n_records=len(values), prior_records=prior)
        if prior == np.inf:
            quantiles = quantiles_by_class(values, classes, n_classes)
            quantiles = np.rint(quantiles) if self.is_whole else quantiles
            return replace(amount, quantiles=quantiles, type_centres=None)
        misses = (deviations - sums / (counts + prior))[has_size]
        low, high = blurred_quantiles(misses, np.array([0.0, 1.0]))
        amount = replace(amount, class_centres=centres, limits=(float(low), float(high)))
        standard = amount._standardise(values, classes, counts, sums)
        return replace(amount, quantiles=quantiles_by_class(standard, classes, n_classes))

    def deviations(self, values: FloatArray, types: IntArray) -> FloatArray:
        """Return each record's d; NaN if it has no size, or sizes say nothing of later ones."""
        if self.type_centres is None:
            return np.full(len(values), np.nan)
        return _log_sizes(values) - self.type_centres[types]

    def _effect(
        self, classes: IntArray, counts: FloatArray, sums: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the classes' centres, the shifts and the widenings."""
        centres = (
            np.zeros(len(classes)) if self.class_centres is None else self.class_centres[classes]
        )
        weights = counts + self.prior_records
        return centres, sums / weights, np.sqrt(1 + 1 / weights)

    def _standardise(
        self, values: FloatArray, classes: IntArray, counts: FloatArray, sums: FloatArray
    ) -> FloatArray:
        """Return the values on the scale of `quantiles`."""
        if self.prior_records == np.inf:
            return values
        centres, shifts, widenings = self._effect(classes, counts, sums)
        logs = centres + (_log_sizes(values) - centres - shifts) / widenings
        return np.sign(values) * np.exp(np.nan_to_num(logs))

    def _restore(
        self, standard: FloatArray, classes: IntArray, counts: FloatArray, sums: FloatArray
    ) -> FloatArray:
        """Undo `_standardise` for a row of values in each history, without rounding them."""
        if self.prior_records == np.inf:
            return standard
        centres, shifts, widenings = (each[:, None] for each in self._effect(classes, counts, sums))
        misses = ((_log_sizes(standard) - centres) * widenings).clip(*self.limits)
        return np.sign(standard) * np.exp(np.nan_to_num(centres + shifts + misses))

    def _rounded(self, values: FloatArray) -> FloatArray:
        return np.sign(values) * np.rint(abs(values)).clip(1) if self.is_whole else values

    @cached_property
    def _bin_options(self) -> IntArray:
        """Each class's bins' options, which rise along a row. Equal values share one."""
        quantiles = self.quantiles
        kinds = kinds_of(quantiles)
        is_new = (np.diff(quantiles, prepend=-np.inf) > 0) | (np.diff(kinds, prepend=-1) > 0)
        levels = np.maximum.accumulate(LEVELS * is_new, axis=1)
        return _OPTION_EDGES.searchsorted(levels) + kinds

    @cached_property
    def shares(self) -> FloatArray:
        """Each class's chance of each option."""
        cells = self._bin_options + self.n_options * np.arange(len(self.quantiles))[:, None]
        weights = np.broadcast_to(WEIGHTS, cells.shape).ravel()
        return sum_by(cells.ravel(), weights, len(cells) * self.n_options).reshape(len(cells), -1)

    def options(
        self, values: FloatArray, classes: IntArray, counts: FloatArray, sums: FloatArray
    ) -> IntArray:
        """Return the option of each event's nearest bin."""
        standard = self._standardise(values, classes, counts, sums)
        flat, first = self.quantiles.ravel(), classes.astype(np.int64) * N_BINS
        above = search_runs(flat, first, first + N_BINS - 1, standard)
        below = np.maximum(above - 1, first)
        is_nearer = flat[above] - standard <= standard - flat[below]
        bins = np.where(is_nearer, above, below)
        return self._bin_options.ravel()[np.where(np.isnan(values), first + N_BINS - 1, bins)]

    def _bin_chances(self, classes: IntArray, chances: FloatArray | None) -> FloatArray:
        """Return the chance of each bin, given a network's `chances` of the options or none."""
        if chances is None:
            return np.broadcast_to(WEIGHTS, (len(classes), N_BINS))
        factors = divide(chances, self.shares[classes])
        return WEIGHTS * np.take_along_axis(factors, self._bin_options[classes], axis=1)

    def draw(
        self,
        classes: IntArray,
        counts: FloatArray,
        sums: FloatArray,
        chances: FloatArray | None,
        uniforms: FloatArray,
    ) -> FloatArray:
        """Draw a value for each event, from one uniform number."""
        if chances is not None:  # Move each number to the same place in its option's own share.
            options, places = pick(chances, uniforms)
            shares = self.shares[classes]
            cells = np.arange(len(classes)), options
            places = places.clip(1e-6, 1 - 1e-6)  # Or rounding could reach the next option.
            uniforms = shares.cumsum(axis=1)[cells] - (1 - places) * shares[cells]
        standard = self.quantiles[classes, EDGES.searchsorted(uniforms), None]
        return self._rounded(self._restore(standard, classes, counts, sums)[:, 0])

    def moments(
        self, classes: IntArray, counts: FloatArray, sums: FloatArray, chances: FloatArray | None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean with missing values taken for 0, and the chance that there is a value."""
        values = self._rounded(self._restore(self.quantiles[classes], classes, counts, sums))
        weights = self._bin_chances(classes, chances) * ~np.isnan(values)
        return np.einsum("rb,rb->r", weights, np.nan_to_num(values)), weights.sum(axis=1)

    @cached_property
    def _scales(self) -> tuple[float, float, FloatArray]:
        """The mean and the spread of all log sizes, and each class's bandwidth."""
        logs = np.ma.masked_invalid(_log_sizes(self.quantiles))
        weights = np.broadcast_to(WEIGHTS, logs.shape)
        centres = np.ma.average(logs, axis=1, weights=weights)
        spreads = np.ma.average((logs - centres[:, None]) ** 2, axis=1, weights=weights) ** 0.5
        # Half of Silverman's rule, as the scale of a logistic kernel.
        bandwidths = 0.3 * np.ma.filled(spreads, 0) * self.n_records**-0.2 + _LEAST_BANDWIDTH
        everything = logs.compressed() if logs.count() else np.zeros(1)
        return float(everything.mean()), float(everything.std()) + 1, bandwidths

    def log_likelihood(
        self,
        values: FloatArray,
        classes: IntArray,
        counts: FloatArray,
        sums: FloatArray,
        chances: FloatArray | None,
    ) -> FloatArray:
        """Return the log chance of a missing value, a zero or a whole number; else the log density.

        Sizes are smoothed on a logarithmic scale, and one record's worth is spread very widely.
        """
        bins = self._restore(self.quantiles[classes], classes, counts, sums)
        is_alike = kinds_of(bins) == kinds_of(values)[:, None]
        weights = self._bin_chances(classes, chances) * is_alike
        centre, spread, bandwidths = self._scales
        widths = bandwidths[classes] * self._effect(classes, counts, sums)[2]
        has_size = ~np.isnan(_log_sizes(values))
        sizes = np.where(has_size, abs(values), 1)[:, None]
        near = self._smooth(sizes, np.nan_to_num(_log_sizes(bins)), widths[:, None])
        own = np.einsum("rb,rb->r", weights, np.where(has_size[:, None], near, 1))
        far = np.where(has_size, self._smooth(sizes, centre, spread)[:, 0], 1) / N_KINDS
        surprise = 1 / (self.n_records + 2)
        return np.log((1 - surprise) * own + surprise * far + 1e-300)

    def _smooth(
        self, sizes: FloatArray, centres: FloatArray | float, widths: FloatArray | float
    ) -> FloatArray:
        """Return the density of log-logistic kernels at these sizes, or a whole number's chance."""
        if not self.is_whole:
            fading = np.exp(-np.minimum(abs(np.log(sizes) - centres) / widths, 600))
            return fading / (1 + fading) ** 2 / widths / sizes
        lower = np.where(sizes > 1, (np.log(abs(sizes - 0.5) + 1e-300) - centres) / widths, -np.inf)
        upper = (np.log(sizes + 0.5) - centres) / widths
        return expit(upper) * expit(-lower) * -np.expm1(lower - upper)  # Their difference, exactly.


def _log_sizes(values: FloatArray) -> FloatArray:
    return np.log(np.where(values == 0, np.nan, abs(values)))


def _centres(logs: FloatArray, groups: IntArray, n_groups: int) -> FloatArray:
    """Return each group's mean, or everyone's if it has too few records to hide one among."""
    counts, sums = (
        sum_by(groups, each, n_groups) for each in (~np.isnan(logs), np.nan_to_num(logs))
    )
    overall = sums.sum() / counts.sum() if counts.sum() >= GROUP else 0.0
    return np.where(counts >= GROUP, divide(sums, counts), overall)


def _choose_prior(deviations: FloatArray, counts: FloatArray, sums: FloatArray) -> float:
    """Return the kappa under which the histories best predict these deviations."""
    if len(deviations) < 2 * GROUP or not np.ptp(deviations):
        return np.inf
    some = slice(None, None, len(deviations) // _MOST_SAMPLED + 1)
    deviations, counts, sums = deviations[some], counts[some], sums[some]

    def normal_log_likelihood(prior: float) -> float:
        variances = 1 + 1 / (counts + prior)
        squares = (deviations - sums / (counts + prior)) ** 2 / variances
        return -(len(counts) * np.log(squares.mean() + 1e-12) + np.log(variances).sum()) / 2

    scores = np.array([normal_log_likelihood(each) for each in _PRIOR_RECORDS])
    is_clear = scores.max() > normal_log_likelihood(np.inf) + _LEAST_GAIN
    return float(_PRIOR_RECORDS[scores.argmax()]) if is_clear else np.inf
