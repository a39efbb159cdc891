"""Refusing, before the work starts, a request that cannot fit in memory."""

from __future__ import annotations

import math

MAX_BYTES = 8 * 2**30
"""The largest single array that a request may need."""
MAX_TYPES = 5_000


def check_size(what: str, shape: tuple[int, ...], way_out: str, itemsize: int = 8) -> None:
    """Raise if an array of this shape would pass `MAX_BYTES`."""
    size = math.prod(shape) * itemsize
    if size > MAX_BYTES:
        raise ValueError(
            f"{what} would take {' x '.join(f'{n:,}' for n in shape)} numbers, or "
            f"{size / 2**30:,.0f} GB, but the limit is {MAX_BYTES // 2**30} GB. {way_out}"
        )
