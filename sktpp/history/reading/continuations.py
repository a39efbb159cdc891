"""Logs that `sample` drew, in which one sequence's id stands on several paths."""

from collections.abc import Hashable

import pandas as pd

from sktpp._utils.arrays import IntArray
from sktpp._utils.messages import preview
from sktpp.history.labels import free_name

CONTINUATION = "continuation"
"""The column in which `sample` numbers its paths."""


def check_continuations(
    records: pd.DataFrame, taken: tuple[Hashable, ...], codes: IntArray, ids: pd.Index
) -> None:
    """Refuse to read several paths as one sequence. `taken` names the columns that are in use."""
    name = free_name(CONTINUATION, taken)  # As `sample` chooses it.
    if name not in records.columns or records[name].dtype.kind not in "iuf":
        return
    pairs = pd.DataFrame({"code": codes, "path": records[name].array}).dropna().drop_duplicates()
    merged = pairs["code"][pairs["code"].duplicated()].unique()
    if len(merged) and pairs["path"].is_unique:
        raise ValueError(
            f"Column {name!r} numbers several simulated paths of the sequences "
            f"{preview(ids[merged])}, which would be merged into one. Pass sequence={name!r}, or "
            "drop the column if it does not come from sample."
        )
