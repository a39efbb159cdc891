"""Displays of what a model has learned."""

from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sktpp.history.table import read_rows
from sktpp.history.targets import make_target
from sktpp.meta import unwrap
from sktpp.plot.display import (
    MOST_LINES,
    N_POINTS,
    Display,
    add_legend,
    as_text,
    unit_name,
    wait_label,
)


class AdjacencyDisplay(Display):
    """Who excites whom in a Hawkes model."""

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Axes | None = None) -> Self:
        """Show `adjacency_`."""
        model = unwrap(estimator)
        data = pd.DataFrame(model.adjacency_, model.classes_, model.types_)
        return cls(data, "cause", "effect").plot(ax)

    def _draw(self, ax: Axes) -> None:
        values = self.data.to_numpy()
        image = ax.imshow(values, cmap="Blues", vmin=0)
        ax.figure.colorbar(image, ax=ax, label="events caused by one event")
        if max(values.shape) <= 40:  # More names would overlap.
            causes = list(map(as_text, self.data.columns))
            effects = list(map(as_text, self.data.index))
            ax.set_xticks(range(len(causes)), causes, rotation=45, ha="right")
            ax.set_yticks(range(len(effects)), effects)
        if max(values.shape) <= 12:  # Smaller cells have no room for a number.
            for row, column in np.argwhere(values >= 0.005):  # The others would read 0.00.
                text = f"{values[row, column]:.2f}"
                is_dark = values[row, column] > 0.6 * values.max()
                colour = "white" if is_dark else "black"
                ax.text(column, row, text, ha="center", va="center", color=colour, fontsize="small")


class KernelDisplay(Display):
    """How a Hawkes model's strongest links rise and fade."""

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, lags: Any = None, n_links: int = 6, ax: Axes | None = None
    ) -> Self:
        """Show the `n_links` largest entries of the adjacency, at `lags` in the unit of the fit."""
        model = unwrap(estimator)
        if lags is None and hasattr(model, "max_lag_"):
            lags = np.linspace(0, 1.3 * model.max_lag_, N_POINTS)  # With room for the last tail.
        elif lags is None:  # From when the fastest kernel has lost 2% until the slowest has 99%.
            lags = np.geomspace(0.02 / np.max(model.decay_), 5 / np.min(model.decay_), N_POINTS)
        strongest = np.argsort(-model.adjacency_, axis=None, kind="stable")[:n_links]
        effects, causes = np.unravel_index(strongest, model.adjacency_.shape)
        names = [
            f"{model.types_[j]} \N{RIGHTWARDS ARROW} {model.classes_[i]}"
            for i, j in zip(effects, causes, strict=True)
        ]
        data = pd.DataFrame(model.kernels(lags)[:, effects, causes], lags, names)
        ylabel = f"added events per {unit_name(model.unit_)}"
        return cls(data, wait_label("lag", model.unit_), ylabel).plot(ax)

    def _draw(self, ax: Axes) -> None:
        lags = self.data.index
        add_legend(ax, ax.plot(lags, self.data.to_numpy()), self.data.columns)
        if 0 < lags[0] < lags[-1] / 1000:  # Over three decades, use log axes: power laws are lines.
            peaks = self.data.max()[self.data.max() > 0]
            # From three decades below the lowest peak to a little above the highest.
            limits = (peaks.min() / 1000, 2 * peaks.max()) if len(peaks) else (None, None)
            ax.set(xscale="log", yscale="log", ylim=limits)


class LatentSpaceDisplay(Display):
    """VNTPP's latent means on their two leading singular axes, coloured by the next type."""

    @classmethod
    def from_estimator(cls, estimator: Any, X: pd.DataFrame, *, ax: Axes | None = None) -> Self:
        """Show the rows of a table from `make_xy`."""
        points, values = unwrap(estimator).latent_svd(X, 2)
        data = pd.DataFrame(points).reindex(columns=[0, 1], fill_value=0.0)
        data["event"] = make_target(read_rows(X), "event").astype(object)
        shares = np.append(values**2 / np.sum(values**2), 0)
        labels = [f"singular axis {axis + 1} ({shares[axis]:.0%})" for axis in (0, 1)]
        return cls(data, *labels).plot(ax)

    def _draw(self, ax: Axes) -> None:
        types = self.data["event"]
        shown = types.value_counts().index[: MOST_LINES - 1]
        groups = {name: self.data[types == name] for name in shown}
        groups["none or another"] = self.data[~types.isin(shown)]
        groups = {name: group for name, group in groups.items() if len(group)}
        dots = [ax.scatter(xy[0], xy[1], s=9, alpha=0.6, linewidths=0) for xy in groups.values()]
        add_legend(ax, dots, groups, "next event")


class TrainingCurveDisplay(Display):
    """A neural model's loss by epoch. VNTPP's training loss includes its KL and reconstruction."""

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Axes | None = None) -> Self:
        """Show `history_`."""
        data = pd.DataFrame(unwrap(estimator).history_).set_index("epoch")
        data = data.filter(["train_loss", "valid_loss"])
        names = {"train_loss": "training", "valid_loss": "validation"}
        return cls(data.rename(columns=names), "epoch", "loss").plot(ax)

    def _draw(self, ax: Axes) -> None:
        lines = ax.plot(self.data.index, self.data.to_numpy(), marker=".")
        add_legend(ax, lines, self.data.columns)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
