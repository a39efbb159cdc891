"""Generators of event logs."""

from sktpp.datasets.generators import make_hawkes

__all__ = ["make_hawkes"]
