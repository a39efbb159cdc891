"""Displays of series."""

from typing import Any, Self

import pandas as pd
from matplotlib.axes import Axes

from sktpp.history.table import read_rows
from sktpp.meta.unwrapping import list_steps, unwrap
from sktpp.plot.display import Display, add_legend, on_axis, one_row, one_sequence


class AttentionDisplay(Display):
    """The weight that a series model gives to each record of one row."""

    @classmethod
    def from_estimator(cls, estimator: Any, X: pd.DataFrame, *, ax: Axes | None = None) -> Self:
        """Show a table of one row."""
        data = unwrap(estimator).attention_weights(one_row(X))
        return cls(data, read_rows(X).store.schema.time, "attention weight").plot(ax)

    def _draw(self, ax: Axes) -> None:
        ax.stem(on_axis(ax, self.data["time"]), self.data["weight"], basefmt=" ")
        ax.set_ylim(bottom=0)


class OutlierDisplay(Display):
    """One column of one sequence, with the values that an `IsolationForestFilter` removes."""

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: pd.DataFrame,
        *,
        column: Any = None,
        sequence: Any = None,
        ax: Axes | None = None,
    ) -> Self:
        """Show a filter, or the first in a pipeline or search.

        The defaults are the first sequence, and its column with most outliers.
        """
        X = one_sequence(X, sequence)
        steps = list_steps(estimator)
        position = next((i for i, step in enumerate(steps) if hasattr(step, "outliers")), None)
        if position is None:
            raise ValueError(
                f"{estimator!r} has no IsolationForestFilter. Pass one, or its pipeline."
            )
        for step in steps[:position]:
            X = step.transform(X)
        rows = read_rows(X)
        found = steps[position].outliers(X)
        schema = rows.store.schema
        if column is None:
            column = found["column"].mode()[0] if len(found) else schema.values[0]
        records = rows.store.to_frame(rows.with_outcomes().known_records())
        data = pd.DataFrame({"time": records[schema.time], "value": records[column]})
        removed = pd.MultiIndex.from_frame(found.loc[found["column"] == column, ["time", "value"]])
        data["removed"] = pd.MultiIndex.from_frame(data).isin(removed)
        return cls(data, schema.time, column).plot(ax)

    def _draw(self, ax: Axes) -> None:
        times = on_axis(ax, self.data["time"])
        values = self.data["value"].to_numpy()
        removed = self.data["removed"].to_numpy()
        lines = ax.plot(times[~removed], values[~removed], linewidth=1)
        crosses = ax.plot(times[removed], values[removed], "x", color="C3")
        add_legend(ax, lines + crosses, ["kept", f"removed ({removed.sum()})"])
