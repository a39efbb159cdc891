"""Generators of event logs."""

from sktpp.datasets.generators import make_hawkes, make_synthetic

__all__ = ["make_hawkes", "make_synthetic"]
