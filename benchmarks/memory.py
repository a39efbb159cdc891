"""Resident memory, as Linux counts it, so that torch's and numba's allocations count too."""

import ctypes
import gc
import re
from pathlib import Path


def _status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def restart_peak():
    """Hand freed memory back, forget the peak so far, and return the megabytes in use."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _status("VmRSS")


def peak():
    """Return the most megabytes in use since `restart_peak`."""
    return _status("VmHWM")
