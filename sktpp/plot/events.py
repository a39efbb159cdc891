"""Displays of events, and of what a process expects of them."""

from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from sktpp import metrics
from sktpp._utils.arrays import FloatArray
from sktpp._utils.parameters import as_tuple
from sktpp.base import Rows
from sktpp.history.reading.times import are_dates, read_times
from sktpp.history.table import read_rows
from sktpp.meta import unwrap
from sktpp.plot.display import (
    MOST_LINES,
    N_POINTS,
    Display,
    add_legend,
    as_text,
    on_axis,
    one_row,
    one_sequence,
    unit_name,
    wait_label,
)


def _read_reach(rows: Rows, horizon: Any) -> FloatArray:
    """Return a horizon, which may be a date, as waits in the table's unit."""
    clock = rows.store.clock
    if are_dates(horizon):
        return clock.waits_until(rows.cutoff, read_times(horizon, "horizon"), "horizon").clip(0)
    return clock.to_waits(horizon, "horizon")


def _events(rows: Rows) -> pd.DataFrame:
    """Return the records that rows know or end in."""
    store = rows.store
    records = rows.with_outcomes().known_records()
    ids = store.ids[store.sequence_of(records)]
    times = store.clock.to_times(store.times[records])
    types = np.asarray(store.vocabulary)[store.types[records]]
    return pd.DataFrame({"sequence": ids, "time": times, "event": types})


class EventRasterDisplay(Display):
    """A stroke per event, coloured by type: a line per sequence or, for just one, per type."""

    @classmethod
    def from_table(
        cls, X: pd.DataFrame, *, max_sequences: int = 30, ax: Axes | None = None
    ) -> Self:
        """Show the first `max_sequences` sequences of a table."""
        rows = read_rows(X)
        rows = rows[np.isin(rows.sequence, pd.unique(rows.sequence)[:max_sequences])]
        schema = rows.store.schema
        events = _events(rows)
        lanes = schema.sequence if events["sequence"].nunique() > 1 else schema.event
        return cls(events, schema.time, lanes or "").plot(ax)

    @classmethod
    def from_estimator(cls, estimator: Any, X: pd.DataFrame, **options: Any) -> Self:
        """Show a table as it reaches the model, after any transformers."""
        return cls.from_table(unwrap(estimator).process_and_table(X)[1], **options)

    def _draw(self, ax: Axes) -> None:
        is_single = self.data["sequence"].nunique() == 1
        lanes, names = pd.factorize(self.data["event" if is_single else "sequence"], sort=is_single)
        times = on_axis(ax, self.data["time"])
        types = self.data["event"]
        common = types.value_counts().index
        shown = common[: MOST_LINES - 1] if len(common) > MOST_LINES else common
        groups = {name: (types == name).to_numpy() for name in shown.sort_values()}
        if len(shown) < len(common):
            groups["all others"] = ~types.isin(shown).to_numpy()
        strokes = [
            ax.vlines(times[own], lanes[own] - 0.4, lanes[own] + 0.4, color=f"C{index}")
            for index, own in enumerate(groups.values())
        ]
        ax.set_yticks(range(len(names)), list(map(as_text, names)), fontsize="small")
        ax.invert_yaxis()
        if not is_single and len(common) > 1:
            add_legend(ax, strokes, groups)


class IntensityDisplay(Display):
    """Each type's rate along one sequence, with its events, and VNTPP's band."""

    def __init__(
        self, data: pd.DataFrame, xlabel: Any, ylabel: Any, events: pd.DataFrame, spread: Any = None
    ) -> None:
        super().__init__(data, xlabel, ylabel)
        self.events = events
        self.spread = spread

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: pd.DataFrame,
        *,
        sequence: Any = None,
        events: Any = None,
        n_points: int = 600,
        ax: Axes | None = None,
    ) -> Self:
        """Show the waits in `X` of one `sequence`, by default the first.

        `events` chooses the types, by default the ten of highest rate. A model with a latent gets
        a band of three standard deviations.
        """
        model = unwrap(estimator)
        X = one_sequence(X, sequence)
        rows = read_rows(X)
        clock = rows.store.clock
        if not rows.waits.any() or rows.store.schema.target == "count":
            raise ValueError("X has no waits to show. Build it with make_xy and target='event'.")
        # At least 8 points a wait, densest just after its start, where rates change fastest.
        fractions = np.linspace(1e-3, 1, max(8, n_points // len(X))) ** 2
        waits = rows.waits[:, None] * fractions
        times = clock.after(np.repeat(rows.cutoff, len(fractions)), waits.ravel())

        def framed(rates: Any) -> pd.DataFrame:
            return pd.DataFrame(rates.reshape(len(times), -1), times, model.classes_)

        rates = framed(model.intensity(X, waits))
        highest = np.argsort(-rates.mean().to_numpy())[:MOST_LINES]
        shown = list(as_tuple(events)) or rates.columns[np.sort(highest)]
        has_band = hasattr(model, "intensity_band")
        spread = framed(model.intensity_band(X, waits)[1])[shown] if has_band else None
        happened = _events(rows)
        happened = happened[happened["time"] >= clock.to_times(rows.cutoff)[0]]
        label = f"events per {unit_name(clock.unit)}"
        return cls(rates[shown], rows.store.schema.time, label, happened, spread).plot(ax)

    def _draw(self, ax: Axes) -> None:
        times = on_axis(ax, self.data.index)
        lines = ax.plot(times, self.data.to_numpy())
        for line, (name, rates) in zip(lines, self.data.items(), strict=True):
            colour = line.get_color()
            if self.spread is not None:
                reach = 3 * self.spread[name].to_numpy()  # Three standard deviations.
                low, high = (rates - reach).clip(0), rates + reach
                ax.fill_between(times, low, high, color=colour, alpha=0.2, linewidth=0)
            own = self.events["time"][self.events["event"] == name]
            ax.plot(on_axis(ax, own), np.zeros(len(own)), "|", color=colour, markersize=10)
        add_legend(ax, lines, self.data.columns)


class SurvivalDisplay(Display):
    """The chance of silence after the cutoff, a curve per row."""

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: pd.DataFrame, *, horizon: Any = None, ax: Axes | None = None
    ) -> Self:
        """Show up to ten rows, until `horizon`: by default, until their next events are 95% due."""
        if not 0 < len(X) <= MOST_LINES:
            raise ValueError(f"X has {len(X)} rows, but the limit is {MOST_LINES}. Pass X[:10].")
        rows = read_rows(X)
        clock = rows.store.clock
        model, table = unwrap(estimator).process_and_table(X)
        if horizon is None:
            ends = model.process_.predict_wait(table, 0.95)
        else:
            ends = _read_reach(rows, horizon)
        end = ends[np.isfinite(ends)].max(initial=1e-9)  # The axis must have some length.
        waits = np.linspace(0, 1, N_POINTS) ** 2 * end  # Densest where the curves fall fastest.
        names = rows.store.ids[rows.sequence]
        if not names.is_unique:
            times = clock.to_times(rows.cutoff)
            names = pd.Index([f"{name} at {time}" for name, time in zip(names, times, strict=True)])
        curves = pd.DataFrame(model.survival(table, waits).T, waits, names)
        curves.columns.name = rows.store.schema.sequence
        xlabel = wait_label("wait after the cutoff", clock.unit)
        return cls(curves, xlabel, "chance of no event yet").plot(ax)

    def _draw(self, ax: Axes) -> None:
        lines = ax.plot(self.data.index, self.data.to_numpy())
        add_legend(ax, lines, self.data.columns, self.data.columns.name)
        ax.set_ylim(0, 1.02)


class ForecastDisplay(Display):
    """A fan of the count of events to come, after the count so far."""

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: pd.DataFrame,
        horizon: Any,
        *,
        event: Any = None,
        n_samples: int = 500,
        ax: Axes | None = None,
    ) -> Self:
        """Show one row: its events, or those of the type `event`, for `horizon` back and ahead."""
        rows = read_rows(one_row(X))
        store = rows.store
        clock = store.clock
        reach = _read_reach(rows, horizon).item()
        waits = np.linspace(0, reach, 41)  # Few, since each is simulated as a row of its own.
        repeated = X.iloc[np.zeros(len(waits), int)]
        levels = [0.05, 0.25, 0.5, 0.75, 0.95]
        counts = unwrap(estimator).forecast(repeated, waits, levels, n_samples=n_samples)
        fan = counts.xs("total" if event is None else event, axis=1, level=1)

        records = rows.known_records()
        if event is not None:
            records = records[store.vocabulary[store.types[records]] == event]
        lags = clock.between(rows.cutoff, store.times[records])  # Negative: before the cutoff.
        recent = lags[lags >= -reach]
        start = max(-reach, clock.between(rows.cutoff, store.starts[rows.sequence])[0])
        before = np.concatenate([[start], recent, [0]])
        seen = np.append(np.arange(len(lags) - len(recent), len(lags) + 1), len(lags))

        data = pd.concat([pd.DataFrame({"seen": seen}), fan + len(lags)])
        data.index = clock.after(np.repeat(rows.cutoff, len(data)), np.append(before, waits))
        ylabel = "events so far" if event is None else f"{event} so far"
        return cls(data, store.schema.time, ylabel).plot(ax)

    def _draw(self, ax: Axes) -> None:
        data = self.data
        times = on_axis(ax, data.index)
        handles = [
            *ax.step(times, data["seen"].to_numpy(), where="post", color="black"),
            *ax.plot(times, data[0.5].to_numpy(), color="C0"),
            ax.fill_between(times, data[0.25], data[0.75], color="C0", alpha=0.35, linewidth=0),
            ax.fill_between(times, data[0.05], data[0.95], color="C0", alpha=0.15, linewidth=0),
        ]
        add_legend(ax, handles, ["seen", "median", "50%", "90%"])


class ResidualDisplay(Display):
    """A Q-Q plot of the time-rescaled gaps, which follow the diagonal if the model is true."""

    @classmethod
    def from_estimator(cls, estimator: Any, X: pd.DataFrame, *, ax: Axes | None = None) -> Self:
        """Show the residuals of a table from `make_xy`."""
        found = np.sort(metrics.residuals(estimator, X))
        expected = stats.expon.ppf((np.arange(len(found)) + 0.5) / len(found))
        data = pd.DataFrame({"expected": expected, "found": found})
        return cls(data, "standard exponential quantile", "rescaled gap").plot(ax)

    def _draw(self, ax: Axes) -> None:
        test = stats.kstest(self.data["found"], "expon")
        # At most 200 dots for each unit of the axis, since more would only overlap.
        shown = self.data[~(self.data["expected"] * 200).round().duplicated()]
        ax.axline((0, 0), slope=1, color="grey", linewidth=1)
        ax.plot(shown["expected"], shown["found"], ".", markersize=4)
        ax.set_title(f"Kolmogorov-Smirnov distance {test.statistic:.3f}, p = {test.pvalue:.2g}")
