"""The table: a shared store of records, the `history` column, `make_xy` and `make_x`."""

from sktpp.history.array import History, HistoryArray, HistoryDtype
from sktpp.history.build import last_records, make_x, make_xy

__all__ = ["History", "HistoryArray", "HistoryDtype", "last_records", "make_x", "make_xy"]
