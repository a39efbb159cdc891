"""What the neural series regressors share. A model only chooses its encoder."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sktpp._utils.arrays import Array
from sktpp._utils.limits import allocate, check_size
from sktpp._utils.parameters import COUNT, NONE, PROBABILITY, Seed, list_of, one_of
from sktpp.base import BaseSeriesRegressor, Table
from sktpp.history.labels import take_labels
from sktpp.series.batches import RowBatches
from sktpp.series.inputs import Window, WindowReader, spread_sample
from sktpp.series.linear import LinearPath
from sktpp.series.networks import SeriesNetwork
from sktpp.training.batches import to_tensor
from sktpp.training.trainer import TRAINING_RULES, placed_module, train

_CHUNK = 2**19
"""How many values of windows are read at once."""


@dataclass(kw_only=True, eq=False, repr=False)
class BaseNeuralRegressor(BaseSeriesRegressor):
    """Base of the neural series regressors, which implement `_build_encoder`."""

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
    patience: int = 6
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
        """Return an encoder of width `hidden_size`."""

    @property
    def _reads_calendar(self) -> bool:
        return hasattr(self, "reader_") and bool(self.reader_.cycles)

    def _fit(self, table: Table, horizon: Array, targets: Array, weights: Array) -> None:
        if not hasattr(self, "reader_"):
            self._learn_scales(table, horizon, targets, weights)
        self.max_horizon_ = max(float(horizon.max()), getattr(self, "max_horizon_", 0))

        def leftovers(rows: Array) -> tuple[Window, Array, Array]:
            window = self.reader_.read(table[rows], horizon[rows])
            scaled, shares = self._scale_targets(window, targets[rows], weights[rows])
            return window, scaled - self._linear(window), shares

        def gather(device: torch.device, rows: Array) -> dict[str, Tensor]:
            window, *wanted = leftovers(rows)
            left, shares = (to_tensor(each, device, torch.float32) for each in wanted)
            return {**self._to_inputs(window, device), "targets": left, "weights": shares}

        def build() -> nn.Module:
            window, left, shares = leftovers(spread_sample(len(horizon), 4000))
            start = [
                np.quantile(column[used > 0] if used.any() else [0], self.quantiles_)
                for column, used in zip((left / self._noise(window)).T, shares.T, strict=True)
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

        size = self.batch_size
        size = int(np.clip(2 * len(horizon) ** 0.5, 16, 256)) if isinstance(size, str) else size
        totals = weights * (~np.isnan(targets)).sum(axis=1)
        train(
            self,
            build,
            table,
            (horizon, targets, weights),
            lambda rows, rng, device: RowBatches(
                partial(gather, device), rows, totals[rows].sum(), size, self._most_held(), rng
            ),
        )

    def _learn_scales(self, table: Table, horizon: Array, targets: Array, weights: Array) -> None:
        is_local = self.normalize == "window"
        self.reader_ = WindowReader.learn(table, horizon, self.window, is_local, self.calendar)
        self.quantiles_ = np.unique(np.asarray([] if self.quantiles is None else self.quantiles))
        self.target_means_, self.target_spreads_ = np.nanmean(targets, 0), np.nanstd(targets, 0)
        # A column that never moved in the histories has no scale to lend its target.
        self._anchors_ = np.where(self.reader_.spreads[self.sources_] > 0, self.sources_, -1)
        self._anchors_[self.target_spreads_ == 0] = self.sources_[self.target_spreads_ == 0]
        self.linear_ = None
        if self.shortcuts:
            rows = spread_sample(len(horizon), self._most_held())
            window = self.reader_.read(table[rows], horizon[rows])
            self.linear_ = LinearPath.learn(
                window,
                self.reader_,
                self._anchors_,
                len(np.unique(table.rows.sequence[rows])) >= 10,
                *self._scale_targets(window, targets[rows], weights[rows]),
                is_robust=self.loss == "huber",
            )

    def _most_held(self) -> int:
        """Return how many rows' windows may be in memory together."""
        return int(
            np.clip(16 * _CHUNK // (self.reader_.length * len(self.value_names_)), 2000, 20_000)
        )

    def _frame(self, window: Window) -> tuple[Array, Array]:
        """Return the level and scale of each row's targets."""
        is_anchored = self._anchors_ >= 0
        return (
            np.where(is_anchored, window.level[:, self._anchors_], self.target_means_),
            np.where(is_anchored, window.scale[:, self._anchors_], self.target_spreads_),
        )

    def _scale_targets(self, window: Window, targets: Array, weights: Array) -> tuple[Array, Array]:
        """Return scaled targets and their weights. Wide windows count for more, as errors do."""
        level, scale = self._frame(window)
        used = ~np.isnan(targets) & (scale > 0)
        scaled = np.divide(targets - level, scale, out=np.zeros(scale.shape), where=used)
        usual = np.where(self._anchors_ >= 0, self.reader_.usual[self._anchors_], scale)
        width = np.divide(scale, usual, out=np.zeros(scale.shape), where=used)
        shares = used * width.clip(0.3, 3) if self.reader_.is_local else used
        return scaled, weights[:, None] * shares

    def _noise(self, window: Window) -> Array:
        """Return how much each target moved from record to record, which intervals follow."""
        moves = abs(np.diff(window.values, axis=1)).sum(axis=1)
        noise = np.sqrt((moves + 2) / (np.maximum(window.known.sum(axis=1), 1) + 2))
        return np.where(self._anchors_ >= 0, noise[:, self._anchors_], 1)

    def _linear(self, window: Window) -> Array | float:
        return 0.0 if self.linear_ is None else self.linear_.predict(window, self.reader_)

    def _to_inputs(self, window: Window, device: torch.device) -> dict[str, Tensor]:
        return {
            "steps": to_tensor(window.steps(self.reader_.is_local), device),
            "gaps": to_tensor(window.gaps, device, torch.float32),
            "real": to_tensor(window.real, device),
            "noise": to_tensor(self._noise(window), device, torch.float32),
        }

    @torch.no_grad()
    def _run(self, table: Table, horizon: Array) -> Iterator[tuple[slice, Array, Any]]:
        """Yield some rows, their predictions followed by the quantiles, and their attention."""
        if horizon.max(initial=0) > 2 * self.max_horizon_:
            asked, longest = np.array([horizon.max(), self.max_horizon_]) / table.user_unit
            warnings.warn(
                f"X asks for horizon={asked:g}, far beyond the longest in training, {longest:g}. "
                "Add it to make_xy's horizon.",
                stacklevel=2,
            )
        network, device = placed_module(self)
        size = max(1, _CHUNK // (self.reader_.length * max(len(self.value_names_), 8)))
        for first in range(0, len(horizon), size):
            rows = slice(first, first + size)
            window = self.reader_.read(table[rows], horizon[rows])
            point, quantiles, attention = network.predict(**self._to_inputs(window, device))
            outputs = torch.cat([point[..., None], quantiles], dim=-1).cpu().numpy()
            if self.linear_ is not None:
                offsets = outputs[..., 1:] - outputs[..., :1]
                outputs[..., 1:] = outputs[..., :1] + offsets * self.linear_.optimism[:, None]
            level, scale = self._frame(window)
            centre = level + scale * self._linear(window)
            yield rows, centre[..., None] + scale[..., None] * outputs, attention

    def _outputs(self, table: Table, horizon: Array) -> Array:
        outputs = allocate("predict", len(horizon), len(self.sources_), 1 + len(self.quantiles_))
        for rows, part, _ in self._run(table, horizon):
            outputs[rows] = part
        return outputs

    def _predict(self, table: Table, horizon: Array) -> Array:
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
        store, shape = table.rows.store, (len(X), self.reader_.length)
        check_size("The attention weights", (*shape, 5), "Ask for fewer rows at a time.")
        weights = np.empty(shape)
        for part, _, attention in self._run(table, table.horizons(X)):
            if attention is None:
                raise ValueError("The model has no attention. Refit it with attention=True.")
            weights[part] = attention.cpu().numpy()
        records = table.rows.windows(self.reader_.length)
        rows, places = np.nonzero(records >= 0)
        return pd.DataFrame(
            {
                "row": X.index.to_flat_index()[rows],
                "sequence": take_labels(store.ids, table.rows.sequence[rows]),
                "record": store.label_of(records[rows, places]),
                "time": store.clock.to_times(store.times[records[rows, places]]),
                "weight": weights[rows, places],
            }
        )
