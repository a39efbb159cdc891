"""Learning how a schedule's covariates scale the rate."""

import numpy as np
from scipy.optimize import minimize

from sktpp._utils.arrays import FloatArray, IntArray, sum_by

_RIDGE = 0.25
"""The precision of the prior on each standardised coefficient: a deviation of 2."""


def fit_effects(
    design: FloatArray, counts: FloatArray, exposures: FloatArray, groups: IntArray
) -> FloatArray:
    """Return the coefficients of a Poisson regression of each line's count on its covariates.

    Each group of lines, which is a sequence, has an exponentially distributed level of its own.
    So a promotion that goes to the keenest customers does not get the credit for their keenness.
    """
    total = counts.sum()
    expected = exposures * (total / exposures.sum())
    design = np.column_stack([np.ones(len(design)), design])
    shapes = sum_by(groups, counts) + 1

    def loss(coefs: FloatArray) -> tuple[float, FloatArray]:
        exponents = np.minimum(design @ coefs, 100)  # A trial step must not overflow.
        means = expected * np.exp(exponents)
        rates = sum_by(groups, means) + 1
        value = shapes @ np.log(rates) - counts @ exponents + _RIDGE * (coefs @ coefs) / 2
        gradient = (means * (shapes / rates)[groups] - counts) @ design + _RIDGE * coefs
        return float(value / total), gradient / total

    options = {"ftol": 1e-13, "gtol": 1e-9}
    start = np.zeros(design.shape[1])
    return minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x[1:]
