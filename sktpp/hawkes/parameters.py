"""The baseline, adjacency and decays of a process with exponential kernels."""

import numpy as np
from numpy.typing import ArrayLike

from sktpp._utils.arrays import FloatArray
from sktpp._utils.parameters import POSITIVE, list_of


def read_parameters(
    baseline: ArrayLike, adjacency: ArrayLike, decay: ArrayLike
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Check parameters, and return them with the shapes ``(k,)``, ``(d, k, k)`` and ``(d,)``."""
    (POSITIVE | list_of(POSITIVE)).check("decay", decay)
    rates, components, decays = (
        np.array(each, np.float64, ndmin=1) for each in (baseline, adjacency, decay)
    )
    for name, values in (("baseline", rates), ("adjacency", components)):
        wrong = ~(np.isfinite(values) & (values >= 0))
        if wrong.any():
            raise ValueError(f"{name} holds {values[wrong][0]}, but must be finite and at least 0.")
    shape = (len(decays), rates.size, rates.size)
    fits = components.squeeze().shape == tuple(length for length in shape if length != 1)
    if rates.ndim > 1 or not rates.size or not fits:
        raise ValueError(
            f"With baseline of shape {rates.shape} and {len(decays)} decay(s), adjacency must have "
            f"the shape {shape if len(decays) > 1 else shape[1:]}, not {components.shape}."
        )
    return rates, components.reshape(shape), decays


def split_by_decay(adjacency: ArrayLike, decays: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """Turn a decay per pair of types into an adjacency per distinct decay, and those decays."""
    distinct = np.unique(decays)
    return np.asarray(adjacency) * (np.asarray(decays) == distinct[:, None, None]), distinct


def spectral_radius(adjacency: FloatArray) -> float:
    """Return the largest modulus among a square matrix's eigenvalues."""
    return float(abs(np.linalg.eigvals(adjacency)).max())
