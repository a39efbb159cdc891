"""The Hawkes estimators."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from sktpp._utils.arrays import FloatArray
from sktpp._utils.parameters import COUNT, NONE, POSITIVE, Seed, list_of, one_of
from sktpp._utils.scaling import ROUNDING
from sktpp.base import Rows, Table
from sktpp.hawkes.exponential import ExponentialKernel
from sktpp.hawkes.exponential_hazard import ExponentialHazard
from sktpp.hawkes.gaussian import GaussianKernel
from sktpp.hawkes.kernel import Kernel
from sktpp.hawkes.parameters import read_parameters
from sktpp.hawkes.process import BaseHawkes
from sktpp.hawkes.simulation import simulate
from sktpp.history.covariates import CovariateEncoder
from sktpp.history.labels import take_labels
from sktpp.history.reading.times import read_duration
from sktpp.history.targets import event_gaps
from sktpp.process.resolution import Resolution, TickRule
from sktpp.process.vocabulary import Vocabulary

_MOST_EXACT = 2000
"""With more decays times classes than this, counts are simulated: that exponential is too slow."""
_SPACING = 4
"""The most by which neighbouring decays of "power-law" differ, unless that needs too many."""


@dataclass(eq=False, repr=False)
class HawkesExpEstimator(BaseHawkes):
    r"""Hawkes process with exponential kernels, fitted by exact maximum likelihood.

    Each event raises the rate of later ones, and the rise fades:

    .. math:: \lambda_i(t) = \mu_i e^{\gamma \cdot x} + \sum_{t_n < t} e^{b \cdot m_n - c}
              \sum_d A_{d, i, k_n} \beta_d e^{-\beta_d (t - t_n)}

    Event :math:`n` has type :math:`k_n` and marks :math:`m_n`, and the row has covariates
    :math:`x`, measured from their training means.

    Parameters
    ----------
    decay : "learn", "power-law", float or list of floats, default="learn"
        The rates :math:`\beta_d`, per unit of time. "learn" finds the best single one.
        "power-law" spreads a list evenly over the logarithms of the data's time scales, so that
        their sum can follow a power law, as aftershocks and retweets need.
    l1 : float, default=0
        Subtracts ``l1 * sum(A)`` from the total log-likelihood, which sets weak links to 0.
    l2 : float, default=0
        Subtracts ``l2 / 2 * sum(A ** 2)``.
    calendar : bool, default=True
        Whether, on a clock of dates, the rates follow the hour, the weekday and the season as far
        as the data supports. The formula then holds in working time, as do `decay` and `baseline_`.
    warm_start : bool, default=False
        Whether to start from the last fit, whose types and unit are kept.
    n_jobs : int, optional
        Number of threads. The default is all cores, or a worker's share in a parallel search.
    device : str, default="cpu"
        A torch device such as "cuda" for the Newton steps' sums. "cpu" and "auto" use compiled
        code instead, and do not import torch.

    Attributes
    ----------
    baseline_ : ndarray of shape (n_classes,)
        :math:`\mu`.
    adjacency_ : ndarray of shape (n_classes, n_types)
        ``[i, j]`` is the expected number of ``classes_[i]`` caused by one ``types_[j]``. It is
        square unless some types occur only in histories; those come last.
    components_ : ndarray of shape (n_decays, n_classes, n_types)
        :math:`A`, whose sum over the decays is `adjacency_`.
    decay_ : float or ndarray of shape (n_decays,)
        :math:`\beta`.
    mark_coef_ : ndarray of shape (n_marks,)
        :math:`b`, for the table's `values`. A missing mark counts as the training mean.
    mark_offset_ : float
        :math:`c`, which makes the marks' factor average 1 in training.
    covariate_coef_ : Series
        :math:`\gamma`, by the covariates' names.
    baseline_se_, adjacency_se_, decay_se_ : ndarray, ndarray, float
        Standard errors from the joint Fisher information; NaN for an estimate of 0 and for a
        decay that was not learned.
    spectral_radius_ : float
        From 1 up, the process explodes. NaN if `y` merged types.
    min_rate_ : float
        Half an event in all the time watched. Scores take no rate to be lower, so that an event
        which the fit holds impossible scores badly but finitely.
    n_iter_ : int
        Newton steps in the last solve, for the class that needed most.
    """

    _rules: ClassVar = {
        "decay": one_of("learn", "power-law") | POSITIVE | list_of(POSITIVE),
        **BaseHawkes._rules,
    }

    decay: Literal["learn", "power-law"] | ArrayLike = "learn"

    def _choose_kernel(self, rows: Rows) -> Kernel | tuple[float, float]:
        if not isinstance(self.decay, str):
            return ExponentialKernel(self.decay)
        gaps, longest = _time_scales(rows, self.mean_gap_)
        if self.decay == "learn":
            # The slowest is all but flat, and no kernel gains from fading within the shortest gap.
            return 0.01 / longest, 2 / float(gaps.min())
        # Chosen by hand: ignore the very shortest gaps, and take no more than 14 decays.
        shortest = min(float(np.quantile(gaps, 0.002)), longest / _SPACING)
        n_decays = min(int(np.log(longest / shortest) / np.log(_SPACING)) + 2, 14)
        return ExponentialKernel(np.geomspace(1 / longest, 1 / shortest, n_decays))

    def _keep_kernel(self, kernel: Kernel, errors: FloatArray) -> None:
        decays = cast(ExponentialKernel, kernel).decays
        is_learned = isinstance(self.decay, str) and self.decay == "learn"
        is_single = is_learned or (not isinstance(self.decay, str) and np.ndim(self.decay) == 0)
        self.decay_ = float(decays[0]) if is_single else decays.copy()
        self.decay_se_ = float(self.decay_ * errors[0]) if is_learned else np.nan

    def _kernel(self) -> ExponentialKernel:
        return ExponentialKernel(self.decay_)

    def _expected_counts(self, table: Table, horizon: FloatArray) -> FloatArray | None:
        if len(self.mark_coef_) or self.components_[..., 0].size > _MOST_EXACT:
            return None
        if self.calendar_.shares is not None:  # The counts then follow no linear equation.
            return None
        self.vocabulary_.require_one_to_one()
        counts = np.empty((len(horizon), len(self.classes_)))
        for positions, own in self.process_.hazards(table, 1):
            stretches = own.times.to_working(own.times.begin, own.times.through(horizon[positions]))
            counts[positions] = cast(ExponentialHazard, own.hazard).expected_counts(*stretches)
        if not np.isfinite(counts).all():
            raise RuntimeError(
                f"The counts overflow: the spectral radius is {self.spectral_radius_:.3g}, "
                "so the process explodes. Use a shorter horizon, or refit with l2."
            )
        return counts

    @classmethod
    def from_parameters(
        cls,
        baseline: ArrayLike,
        adjacency: ArrayLike,
        decay: ArrayLike,
        *,
        classes: ArrayLike | None = None,
        unit: Any = None,
    ) -> Self:
        """Build a fitted model, which takes a table's clock as continuous unless it has a step.

        Give it one with `resolution` in `make_xy` or `make_x`.

        Parameters
        ----------
        baseline : float or array-like of shape (n_types,)
        adjacency : float or array-like of shape (n_types, n_types)
            With a list of decays, of shape ``(n_decays, n_types, n_types)``.
        decay : float or list of floats
        classes : array-like of shape (n_types,), optional
            Names of the types. The default is 0, 1, ...
        unit : duration, optional
            The unit of `baseline` and `decay`. The default is that of each table passed.
        """
        rates, components, decays = read_parameters(baseline, adjacency, decay)
        labels = pd.Index(np.arange(len(rates)) if classes is None else np.asarray(classes, object))
        if len(labels) != len(rates) or not labels.is_unique:
            raise ValueError(
                f"Got classes={classes!r}, but it must hold {len(rates)} different names, one for "
                "each baseline."
            )
        model = cls(decay, calendar=False)
        model.unit_ = None if unit is None else read_duration(unit, "unit")
        model.value_names_ = ()
        model.covariates_ = CovariateEncoder({})
        model._set_tick_rule(TickRule(Resolution(), 1 / float(rates.sum() or decays.min())))
        counts = rates + 1e-9 / model.mean_gap_  # A type without a baseline keeps a tiny share.
        model._set_vocabulary(Vocabulary.of_types(labels.infer_objects(), counts))
        model._set_parameters(rates, components)
        model._keep_kernel(ExponentialKernel(decays), np.zeros(0))
        model.mark_coef_ = np.zeros(0)
        model.mark_offset_ = 0.0
        model._mark_means_ = np.zeros(0)
        model._covariate_coef_ = np.zeros(0)
        model.min_rate_ = 0.0
        return model

    def simulate(
        self,
        end: float,
        n_sequences: int = 1,
        random_state: Seed = None,
        *,
        max_events: int | None = None,
    ) -> pd.DataFrame:
        """Simulate new sequences from time 0 to `end`, in the unit of the fit.

        The arguments and the result are those of `sktpp.datasets.make_hawkes`, with the model's
        own type names. Covariates are at their training means. The times are continuous, and
        are working time: for events on the calendar, use `sample`.
        """
        parameters = self._plain_parameters()
        if self.endings_ is not None:
            raise ValueError(
                "The model was fitted with terminal, but simulate draws sequences that never "
                "finish. Continue real ones with sample, or refit without terminal."
            )
        records = simulate(*parameters, end, n_sequences, random_state, max_events)
        codes = records["event"].to_numpy(np.int64, na_value=-1)
        return records.assign(event=take_labels(self.vocabulary_.classes, codes))

    def _plain_parameters(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the baseline, square components and decays, which must be the whole model."""
        check_is_fitted(self)
        if len(self.mark_coef_) or not self.vocabulary_.is_one_to_one:
            raise ValueError(
                "This needs a model without marks whose classes are its event types, one to one. "
                "Refit without values, and merge types in the log instead of in y; or use sample."
            )
        return self.baseline_, self.components_[..., : len(self.classes_)], self._kernel().decays


@dataclass(eq=False, repr=False)
class HawkesGaussianEstimator(BaseHawkes):
    """Hawkes process whose kernels are sums of Gaussians, so that an effect can peak late.

    It is fitted like `HawkesExpEstimator`, and has the same attributes but for the decay. Time
    grows with the number of events within `max_lag` of each other.

    Parameters
    ----------
    n_gaussians : int, default=5
        Number of Gaussians. Their means run evenly from 0 to `max_lag`, two standard deviations
        apart.
    max_lag : float, optional
        In the table's unit. The default is five times the mean gap, leaving out the longest tenth.
    l1 : float, default=0.1
        As in `HawkesExpEstimator`. Without it, the far tail of a Gaussian that explains a single
        event can get an enormous weight.
    l2, calendar, warm_start, n_jobs, device
        As in `HawkesExpEstimator`.

    Attributes
    ----------
    max_lag_ : float
        The mean of the last Gaussian.
    """

    _rules: ClassVar = {"n_gaussians": COUNT, "max_lag": NONE | POSITIVE, **BaseHawkes._rules}

    n_gaussians: int = 5
    _: KW_ONLY
    max_lag: float | None = None
    l1: float = 0.1

    def _choose_kernel(self, rows: Rows) -> GaussianKernel:
        gaps = np.sort(_time_scales(rows, self.mean_gap_)[0])
        self.max_lag_ = float(self.max_lag or 5 * gaps[: len(gaps) - len(gaps) // 10].mean())
        return GaussianKernel(self.n_gaussians, self.max_lag_)

    def _kernel(self) -> GaussianKernel:
        return GaussianKernel(len(self.components_), self.max_lag_)


def _time_scales(rows: Rows, mean_gap: float) -> tuple[FloatArray, float]:
    """Return the positive gaps, and the longest time for which a sequence was watched."""
    gaps = event_gaps(rows)
    gaps = gaps[gaps > ROUNDING * mean_gap]
    longest = rows.store.clock.between(rows.store.starts.take(rows.sequence), rows.until).max()
    return gaps if len(gaps) else np.array([longest]), float(longest)
