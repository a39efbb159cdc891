"""What the neural series regressors share. A model only chooses its encoder."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sktpp._utils.arrays import FloatArray, IntArray, slices
from sktpp._utils.limits import allocate, check_size
from sktpp._utils.parameters import COUNT, NONE, PROBABILITY, Seed, list_of, one_of
from sktpp._utils.scaling import divide, mean_and_spread, standardise
from sktpp.base import BaseSeriesRegressor, Table
from sktpp.history.labels import take_labels
from sktpp.series.inputs import Window, WindowReader, spread_sample
from sktpp.series.linear import FEWEST_IN_PANEL, LinearPath
from sktpp.series.networks import SeriesNetwork
from sktpp.training.batches import Batches, to_tensor
from sktpp.training.trainer import TRAINING_RULES, placed_module, train

_CHUNK = 2**19
"""How many values of windows are read at once."""
_MOST_PER_EPOCH = 16_384
"""Limits the time between two checks for early stopping. Chosen by hand."""


class RowBatches(Batches):
    """Batches of rows: drawn anew each epoch or, without `rng`, a fixed sample for validation."""

    def __init__(
        self,
        gather: Callable[[IntArray], dict[str, Tensor]],
        rows: IntArray,
        total: float,
        size: int,
        most_held: int,
        rng: np.random.Generator | None,
    ) -> None:
        self.rng = rng
        self.size = size if rng else 1024  # Without gradients, larger batches are just faster.
        self.rows = rows if rng else rows[spread_sample(len(rows), _MOST_PER_EPOCH // 2)]
        self.n_drawn = min(len(self.rows), _MOST_PER_EPOCH)
        self.total = total * self.n_drawn / len(rows) or 1.0
        self._gather = gather
        # Few rows are read once, rather than in every epoch.
        self._all = gather(self.rows) if len(self.rows) <= most_held else None

    def plan(self) -> list[IntArray]:
        drawn = np.arange(self.n_drawn)
        if self.rng is not None:
            drawn = self.rng.choice(len(self.rows), self.n_drawn, replace=False)
        return np.array_split(drawn, -(-self.n_drawn // self.size))

    def gather(self, members: IntArray) -> dict[str, Any]:
        if self._all is None:
            return self._gather(self.rows[members])
        return {name: each[torch.from_numpy(members)] for name, each in self._all.items()}


@dataclass(kw_only=True, eq=False, repr=False)
class BaseNeuralRegressor(BaseSeriesRegressor):
    """Base of the neural series regressors, which implement `_build_encoder`.

    A prediction is ``level + scale * (linear path + network)``. All but the network is learned
    first and then fixed. The parameters are those of `AttentionLSTMRegressor`.
    """

    _uses_covariates = True
    _rules: ClassVar = {
        "window": COUNT,
        "normalize": one_of("window", "global"),
        "loss": one_of("huber", "squared_error"),
        "quantiles": NONE | list_of(PROBABILITY),
        **TRAINING_RULES,
    }

    window: int = 32
    normalize: Literal["window", "global"] = "window"
    shortcuts: bool = True
    loss: Literal["huber", "squared_error"] = "huber"
    quantiles: Sequence[float] | None = None
    hidden_size: int = 32
    dropout: float = 0.1
    calendar: bool = True
    max_epochs: int = 200
    patience: int | Literal["auto"] = "auto"
    validation_fraction: float = 0.15
    learning_rate: float = 0.003
    weight_decay: float = 0.05
    batch_size: int | Literal["auto"] = "auto"
    warm_start: bool = False
    callbacks: list[Any] | None = None
    checkpoint: str | PathLike[str] | None = None
    device: str = "auto"
    mixed_precision: bool = False
    random_state: Seed = None
    verbose: int | Literal["auto"] = "auto"

    @abstractmethod
    def _build_encoder(self, n_inputs: int) -> nn.Module:
        """Return a module whose ``forward(steps, gaps, real)`` encodes windows, latest step last.

        It takes these tensors, by position:

        - `steps`, float32 ``(n_rows, length, n_inputs)``: each record's inputs, all finite.
        - `gaps`, float32 ``(n_rows, length)``: in median gaps; 0 through the first real step.
        - `real`, bool ``(n_rows, length)``: False for the padding before a short history, which
          may be a whole row. Padded steps are not zero.

        It returns ``(summary, last, attention)``. The window's summary and its last state, which
        may be one tensor, are ``(n_rows, hidden_size)``. `attention` is ``(n_rows, length)``, for
        `attention_weights`, or None.
        """

    @property
    def _reads_calendar(self) -> bool:
        return hasattr(self, "reader_") and bool(self.reader_.cycles)

    # Scaling the targets, and the linear path.

    def _learn_scales(
        self, table: Table, horizon: FloatArray, targets: FloatArray, weights: FloatArray
    ) -> None:
        is_local = self.normalize == "window"
        self.reader_ = WindowReader.learn(table, horizon, self.window, is_local, self.calendar)
        self.target_means_, self.target_spreads_ = mean_and_spread(targets)
        # A target's anchor is the column whose level and scale it takes, or -1 to use its own.
        # A column that never moved in the histories can anchor only a constant target.
        can_anchor = (self.reader_.spreads[self.sources_] > 0) | (self.target_spreads_ == 0)
        self._anchors_ = np.where(can_anchor, self.sources_, -1)
        self.linear_ = None
        if self.shortcuts:
            rows = spread_sample(len(horizon), self._most_held())
            window = self.reader_.read(table[rows], horizon[rows])
            scaled, shares = self._scale_targets(window, targets[rows], weights[rows])
            is_panel = len(np.unique(table.rows.sequence[rows])) >= FEWEST_IN_PANEL
            self.linear_ = LinearPath.learn(
                window, self.reader_, self._anchors_, is_panel, scaled, shares, self.loss == "huber"
            )

    def _of_anchors(self, by_column: FloatArray, otherwise: FloatArray | float) -> FloatArray:
        """Return each target's entry along the last axis, or `otherwise` if it has no anchor."""
        return np.where(self._anchors_ >= 0, by_column[..., self._anchors_], otherwise)

    def _scale_targets(
        self, window: Window, targets: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return scaled targets and their weights, which are 0 if missing or without a scale."""
        level = self._of_anchors(window.level, self.target_means_)
        scale = self._of_anchors(window.scale, self.target_spreads_)
        shares = ~np.isnan(targets) & (scale > 0)
        if self.reader_.is_local:  # Wide windows count for more, as errors do: up to threefold.
            usual = self._of_anchors(self.reader_.usual, scale)
            shares = shares * divide(scale, usual).clip(0.3, 3)
        return standardise(targets, level, scale), weights[:, None] * shares

    def _linear(self, window: Window) -> FloatArray | float:
        return 0.0 if self.linear_ is None else self.linear_.predict(window, self.reader_)

    def _unscale(self, window: Window, outputs: FloatArray) -> FloatArray:
        """Turn the network's points, each followed by its quantiles, into predictions."""
        if self.linear_ is not None:
            offsets = outputs[..., 1:] - outputs[..., :1]
            outputs[..., 1:] = outputs[..., :1] + offsets * self.linear_.optimism[:, None]
        scale = self._of_anchors(window.scale, self.target_spreads_)
        centre = self._of_anchors(window.level, self.target_means_) + scale * self._linear(window)
        return centre[..., None] + scale[..., None] * outputs

    def _noise(self, window: Window) -> FloatArray:
        """Return the root of each target's mean move, with two moves of 1 added as a prior."""
        moves = abs(np.diff(window.values, axis=1)).sum(axis=1)
        counts = np.maximum(window.known.sum(axis=1), 1)
        return self._of_anchors(np.sqrt((moves + 2) / (counts + 2)), 1)

    # Training and running the network.

    def _fit(
        self, table: Table, horizon: FloatArray, targets: FloatArray, weights: FloatArray
    ) -> None:
        wanted = (horizon, targets, weights)
        if not hasattr(self, "reader_"):  # A warm start trains the network alone.
            self.quantiles_ = np.unique([] if self.quantiles is None else self.quantiles)
            self._learn_scales(table, *wanted)
        self.max_horizon_ = max(float(horizon.max()), getattr(self, "max_horizon_", 0))
        totals = weights * (~np.isnan(targets)).sum(axis=1)
        size = self.batch_size
        if isinstance(size, str):  # "auto", a rule chosen by hand.
            size = int(np.clip(2 * len(horizon) ** 0.5, 16, 256))

        def read_residuals(rows: IntArray) -> tuple[Window, FloatArray, FloatArray]:
            window = self.reader_.read(table[rows], horizon[rows])
            scaled, shares = self._scale_targets(window, targets[rows], weights[rows])
            return window, scaled - self._linear(window), shares

        def make_batches(rows: IntArray, rng: Any, device: torch.device) -> RowBatches:
            def gather(members: IntArray) -> dict[str, Tensor]:
                window, residuals, shares = read_residuals(members)
                return self._to_inputs(window, device, targets=residuals, weights=shares)

            return RowBatches(gather, rows, totals[rows].sum(), size, self._most_held(), rng)

        sample = spread_sample(len(horizon), 4000)  # Enough for the quantiles to start from.
        train(self, lambda: self._build(*read_residuals(sample)), table, wanted, make_batches)

    def _build(self, window: Window, residuals: FloatArray, shares: FloatArray) -> SeriesNetwork:
        start = [
            np.quantile(column[used > 0] if used.any() else [0], self.quantiles_)
            for column, used in zip((residuals / self._noise(window)).T, shares.T, strict=True)
        ]
        n_inputs = window.steps(self.reader_.is_local).shape[-1]
        return SeriesNetwork(
            self._build_encoder(n_inputs),
            n_inputs,
            self.hidden_size,
            self.dropout,
            self.shortcuts,
            torch.tensor(self.quantiles_).float(),
            torch.tensor(np.array(start)).float(),
            self.loss,
        )

    def _most_held(self) -> int:
        """Return how many rows' windows may be held together: 16 chunks, within set limits."""
        n_values = self.reader_.length * len(self.value_names_)
        return int(np.clip(16 * _CHUNK // n_values, 2000, 20_000))

    def _to_inputs(
        self, window: Window, device: torch.device, **others: FloatArray
    ) -> dict[str, Tensor]:
        steps = window.steps(self.reader_.is_local)
        floats = {"steps": steps, "gaps": window.gaps, "noise": self._noise(window), **others}
        inputs = {name: to_tensor(each, device, torch.float32) for name, each in floats.items()}
        return {**inputs, "real": to_tensor(window.real, device)}

    @torch.no_grad()
    def _run(self, table: Table, horizon: FloatArray) -> Iterator[tuple[slice, FloatArray, Any]]:
        """Yield some rows, their predictions followed by the quantiles, and their attention."""
        if horizon.max(initial=0) > 2 * self.max_horizon_:
            asked, longest = np.array([horizon.max(), self.max_horizon_]) / table.user_unit
            warnings.warn(
                f"X asks for horizon={asked:g}, far beyond the longest in training, {longest:g}. "
                "Add it to make_xy's horizon.",
                stacklevel=2,
            )
        network, device = placed_module(self)
        width = max(len(self.value_names_), 8)  # Few values still bring times and a calendar.
        for rows in slices(len(horizon), _CHUNK // (self.reader_.length * width)):
            window = self.reader_.read(table[rows], horizon[rows])
            point, quantiles, attention = network.predict(**self._to_inputs(window, device))
            outputs = torch.cat([point[..., None], quantiles], dim=-1).cpu().numpy()
            yield rows, self._unscale(window, outputs), attention

    def _outputs(self, table: Table, horizon: FloatArray) -> FloatArray:
        outputs = allocate("predict", len(horizon), len(self.sources_), 1 + len(self.quantiles_))
        for rows, part, _ in self._run(table, horizon):
            outputs[rows] = part
        return outputs

    def _predict(self, table: Table, horizon: FloatArray) -> FloatArray:
        return self._outputs(table, horizon)[..., 0]

    def predict_quantiles(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return the `quantiles` of each target, which never cross.

        The columns have two levels, the quantile and then the target, so ``result[0.9]`` has the
        form of `predict`'s. For a one-dimensional `y` there is one column per quantile.
        """
        table = self._read_table(X)
        if not len(self.quantiles_):
            raise ValueError("The model has no quantiles. Refit it with quantiles=[0.1, 0.9].")
        outputs = self._outputs(table, table.horizons(X))[..., 1:]
        columns = pd.Index(self.quantiles_, name="quantile")
        if not self._is_flat_:
            targets = self.target_names_ or range(len(self.sources_))
            columns = pd.MultiIndex.from_product([columns, targets], names=["quantile", "target"])
        return pd.DataFrame(outputs.swapaxes(1, 2).reshape(len(X), len(columns)), X.index, columns)

    def attention_weights(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return the weight that each row gives to each record of its window.

        The frame is long, with the columns `row` (the label in `X`), `sequence`, `record` (the
        label in the log), `time` and `weight`. Several heads are averaged.
        """
        table = self._read_table(X)
        store = table.rows.store
        shape = (len(X), self.reader_.length)
        check_size("The attention weights", (*shape, 5), "Ask for fewer rows at a time.")
        weights = np.empty(shape)
        for part, _, attention in self._run(table, table.horizons(X)):
            if attention is None:
                raise ValueError("The model has no attention. Refit it with attention=True.")
            weights[part] = attention.cpu().numpy()
        records = table.rows.windows(self.reader_.length)
        rows, steps = np.nonzero(records >= 0)
        return pd.DataFrame(
            {
                "row": X.index.to_flat_index()[rows],
                "sequence": take_labels(store.ids, table.rows.sequence[rows]),
                "record": store.label_of(records[rows, steps]),
                "time": store.clock.to_times(store.times[records[rows, steps]]),
                "weight": weights[rows, steps],
            }
        )
