"""Simple models that any other should beat."""

from sktpp.baselines.last_value import LastValueRegressor
from sktpp.baselines.markov import MarkovRenewalEstimator
from sktpp.baselines.poisson import PoissonEstimator

__all__ = ["LastValueRegressor", "MarkovRenewalEstimator", "PoissonEstimator"]
