"""The display of a process's calendar."""

from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.gridspec import GridSpec

from sktpp._utils.arrays import FloatArray
from sktpp.history.checks import read_answered
from sktpp.meta import unwrap
from sktpp.plot.display import Display
from sktpp.process.calendar.dates import HALF_MONTHS, weekdays
from sktpp.process.fitted import FittedProcess

_HOURS = 24
_QUARTERS = 96
_MONTHS = "JFMAMJJASOND"


class CalendarDisplay(Display):
    """The week as a heat map and the year as a line, beside the counts seen.

    Attributes
    ----------
    data : DataFrame
        The rate over its average, by weekday and time of day.
    year : DataFrame
        The same by half-month in `rate`, and given a table its `events`.
    counts : DataFrame or None
        The table's events by weekday and hour.
    """

    def __init__(self, data: pd.DataFrame, year: pd.DataFrame, counts: pd.DataFrame | None) -> None:
        super().__init__(data, "hour")
        self.year, self.counts = year, counts

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: pd.DataFrame | None = None, *, ax: Axes | None = None
    ) -> Self:
        """Show `calendar_`, and count the events of a table from `make_xy` if one is given.

        The week takes the top left of the place of `ax`, and the other panels the rest.
        """
        model = unwrap(estimator)
        week, year = model.calendar_.weekly(), model.calendar_.yearly().to_frame("rate")
        if X is None:
            return cls(week, year, None).plot(ax)
        process, X = model.process_and_table(X)
        days = _event_days(process.process_, X)
        cells = weekdays(days) * _HOURS + (days % 1 * _HOURS + 1e-6).astype(int) % _HOURS
        counts = pd.DataFrame(np.bincount(cells, minlength=7 * _HOURS).reshape(7, -1), week.index)
        dates = pd.DatetimeIndex(np.floor(days + 1e-9).astype("M8[D]"))
        halves = 2 * (dates.month - 1) + (dates.day >= 16)
        year["events"] = np.bincount(halves, minlength=HALF_MONTHS)
        return cls(week, year, counts.rename_axis(columns="hour")).plot(ax)

    def _draw(self, ax: Axes) -> None:
        box = ax.get_position()
        whole = GridSpec(1, 1, left=box.x0, right=box.x1, bottom=box.y0, top=box.y1)[0]
        grid = (ax.get_subplotspec() or whole).subgridspec(2, 1 if self.counts is None else 2)
        ax.set_subplotspec(grid[0, 0])
        _heat_map(ax, _from_midnight(self.data), "rate over its average")
        if self.counts is not None:
            beside = ax.figure.add_subplot(grid[0, 1], xlabel="hour")
            _heat_map(beside, self.counts, "events seen")
            beside.tick_params(labelleft=False)

        below = ax.figure.add_subplot(grid[1, :], ylabel="rate over its average", xlim=(0, 12))
        middles = (np.arange(HALF_MONTHS) + 0.5) / 2
        below.plot(middles, self.year["rate"].to_numpy(), marker=".")
        below.set_ylim(0, 1.1 * self.year["rate"].max())
        below.set_xticks(np.arange(12) + 0.5, list(_MONTHS))
        if "events" in self.year:
            bars = below.twinx()
            bars.bar(middles, self.year["events"].to_numpy(), width=0.45, color="grey", alpha=0.25)
            bars.set_ylabel("events seen")


def _from_midnight(week: pd.DataFrame) -> pd.DataFrame:
    """Return the week by quarter-hour, since its own slots may begin at any time of the day."""
    days = (np.arange(7 * _QUARTERS) + 0.5) / _QUARTERS - week.columns[0] / pd.Timedelta(days=1)
    rates = week.to_numpy().take(np.floor(days * week.shape[1]).astype(int), mode="wrap")
    return pd.DataFrame(rates.reshape(7, -1), week.index)


def _heat_map(ax: Axes, table: pd.DataFrame, title: str) -> None:
    style: Any = {"cmap": "Blues", "vmin": 0, "aspect": "auto", "interpolation": "nearest"}
    image = ax.imshow(table.to_numpy(), extent=(0, _HOURS, 6.5, -0.5), **style)
    ax.figure.colorbar(image, ax=ax)
    ax.set_title(title, fontsize="medium")
    ax.set_xticks(range(0, _HOURS + 1, 6))
    ax.set_yticks(range(7), [day[:3] for day in table.index])


def _event_days(process: FittedProcess, X: pd.DataFrame) -> FloatArray:
    """Return the table's events as days on the calendar's own wall clock."""
    clock = read_answered(X).store.clock
    if not clock.is_dated:
        raise ValueError(
            f"X has {clock.dtype} times, which have no place in the calendar. Build it from dates."
        )
    rows = process.read(X).as_waits(is_distinct=True)[0].rows
    days = rows.store.clock.wall_days(rows.until[rows.outcome >= 0])
    return days + process.calendar.summer_shifts(days)
