"""Refusing, before the work starts, a request that cannot fit in memory."""

import math

import numpy as np

from sktpp._utils.arrays import FloatArray

MAX_BYTES = 8 * 2**30
"""The largest single array that a request may need."""
MAX_RECORDS = 10**9
"""A record's position plus its sequence's must fit in 32 bits."""
MAX_TYPES = 5_000
"""Models hold a number for each pair of types."""
MAX_CATEGORIES = 200
"""So many categories of a covariate, the commonest, take a column each."""
MAX_LABELS = 100_000
"""A model knows so many of an attribute's or a covariate's values by name."""


def check_size(what: str, shape: tuple[int, ...], way_out: str, itemsize: int = 8) -> None:
    """Raise if an array of this shape would pass `MAX_BYTES`."""
    size = math.prod(shape) * itemsize
    if size > MAX_BYTES:
        raise ValueError(
            f"{what} would take {' x '.join(f'{n:,}' for n in shape)} numbers, or "
            f"{size / 2**30:,.0f} GB, but the limit is {MAX_BYTES // 2**30} GB. {way_out}"
        )


def allocate(method: str, *shape: int) -> FloatArray:
    """Return an empty result for `method`, or raise if it would pass `MAX_BYTES`."""
    check_size(f"The result of {method}", shape, "Ask for fewer rows at a time.")
    return np.empty(shape)


def check_types(column: object, n_types: int) -> None:
    """Raise if an event column has more than `MAX_TYPES` types."""
    if n_types > MAX_TYPES:
        raise ValueError(
            f"Column {column!r} has {n_types:,} event types, but the limit is {MAX_TYPES:,}. If it "
            "is an id, pass it as sequence; otherwise merge the rare types."
        )
