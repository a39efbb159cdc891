"""Generators of event logs, and fetchers of public data."""

from sktpp.datasets.fetchers import (
    fetch_bike_sharing,
    fetch_cdnow,
    fetch_co2,
    fetch_helpdesk,
    fetch_inem,
    fetch_pbc,
    fetch_san_jacinto,
    fetch_sepsis,
)
from sktpp.datasets.generators import make_hawkes, make_synthetic, make_tickets
from sktpp.datasets.process_logs import fetch_process_log

__all__ = [
    "fetch_bike_sharing",
    "fetch_cdnow",
    "fetch_co2",
    "fetch_helpdesk",
    "fetch_inem",
    "fetch_pbc",
    "fetch_process_log",
    "fetch_san_jacinto",
    "fetch_sepsis",
    "make_hawkes",
    "make_synthetic",
    "make_tickets",
]
