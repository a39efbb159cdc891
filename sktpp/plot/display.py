"""What all displays share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from textwrap import fill
from typing import Any, Self

import pandas as pd
from matplotlib import dates, pyplot
from matplotlib.axes import Axes

from sktpp._utils.messages import preview
from sktpp._utils.storage import Stored
from sktpp.history.table import read_rows

MOST_LINES = 10
"""How many types or rows a display shows by default; matplotlib has as many colours."""
N_POINTS = 300
"""How many points make a curve look smooth."""
_LABEL_WIDTH = 50
"""An axis label wraps after so many characters, to fit a figure of the default size."""


class Display(Stored, ABC):
    """A picture of `data`, a frame under the user's own names, dates and units.

    Attributes
    ----------
    data : DataFrame
        What is drawn.
    ax_ : Axes
    figure_ : Figure
    """

    def __init__(self, data: pd.DataFrame, xlabel: Any = "", ylabel: Any = "") -> None:
        self.data = data
        self.xlabel, self.ylabel = xlabel, ylabel

    @abstractmethod
    def _draw(self, ax: Axes) -> None:
        """Draw `data`."""

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        if ax is None:
            _, ax = pyplot.subplots(layout="constrained")
        self._draw(ax)
        ax.set_xlabel(fill(as_text(self.xlabel), _LABEL_WIDTH))
        ax.set_ylabel(fill(as_text(self.ylabel), _LABEL_WIDTH))
        self.ax_, self.figure_ = ax, ax.figure
        return self


def as_text(label: Any) -> str:
    """Write a user's label so that matplotlib does not take it for mathematics."""
    return str(label).replace("$", r"\$")


def add_legend(ax: Axes, handles: Sequence[Any], labels: Iterable[Any], title: Any = None) -> None:
    """Add a legend beside the axes, where it hides nothing."""
    labels = list(map(as_text, labels))
    title = None if title is None else as_text(title)
    stand_ins = ["-"] * len(labels)  # matplotlib could drop a label that starts with "_".
    legend = ax.legend(handles, stand_ins, title=title, loc="upper left", bbox_to_anchor=(1, 1))
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def on_axis(ax: Axes, times: Any) -> Any:
    """Return times as the x axis can take them, and label it with dates if they are dates."""
    times = pd.Index(times)
    if isinstance(times, pd.TimedeltaIndex):
        return times / pd.Timedelta(days=1)
    if isinstance(times, pd.DatetimeIndex):
        locator = dates.AutoDateLocator(tz=times.tz)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=times.tz))
        return dates.date2num((times if times.tz is None else times.tz_convert(None)).to_numpy())
    return times.to_numpy()


def unit_name(unit: pd.Timedelta | None) -> str:
    """Return a unit in the singular, such as "day"."""
    names = {"7D": "week", "1D": "day", "1h": "hour", "1min": "minute", "1s": "second"}
    known = {pd.Timedelta(length): name for length, name in names.items()}
    return "unit of time" if unit is None else known.get(unit, str(unit))


def wait_label(what: str, unit: pd.Timedelta | None) -> str:
    """Return an axis label for waits in this unit."""
    name = unit_name(unit)
    plural = f"{name}s" if name.isalpha() else name
    return what if unit is None else f"{what} ({plural})"


def one_sequence(X: pd.DataFrame, sequence: Any) -> pd.DataFrame:
    """Return the rows of a sequence, by default the first row's, in order of time."""
    rows = read_rows(X)
    ids = rows.store.ids[rows.sequence]
    if not len(X) or (sequence is not None and sequence not in ids):
        raise ValueError(f"X has no sequence {sequence!r}. Choose from {preview(ids.unique())}.")
    chosen = ids == (ids[0] if sequence is None else sequence)
    return X[chosen].iloc[rows[chosen].cutoff.argsort(kind="stable")]


def one_row(X: pd.DataFrame) -> pd.DataFrame:
    """Check that the table has one row."""
    if len(X) != 1:
        raise ValueError(f"X has {len(X)} rows, but this display shows one. Pass X.iloc[[i]].")
    return X
