"""Writing the user's values into error messages."""

from typing import Any

import numpy as np
import pandas as pd


def preview(items: Any, most: int = 5) -> str:
    """Write the first few items for an error message."""
    shown = ", ".join(map(repr, pd.Index(items)[:most].tolist()))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def preview_spellings(labels: Any) -> str:
    """Write labels that look alike so that their difference shows."""
    return preview(labels).encode("ascii", "backslashreplace").decode()


def in_rows(values: Any, mask: Any) -> str:
    """Write in which rows of a column `mask` holds, for an error message."""
    is_column = isinstance(values, pd.Series)
    return f" in rows {preview(values.index[np.asarray(mask)])}" if is_column else ""
