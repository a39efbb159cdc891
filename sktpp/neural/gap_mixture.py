"""A recurrent point process that models the gap's distribution directly."""

from __future__ import annotations

from os import PathLike
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import nn

from sktpp._utils.parameters import COUNT, Seed
from sktpp.neural.encoders import Encoder, RecurrentEncoder
from sktpp.neural.heads import ClassScores, MixtureHead
from sktpp.neural.process import BaseNeuralProcess
from sktpp.process.ticks import Spans


class GapMixtureEstimator(BaseNeuralProcess):
    r"""The recommended point process: a mixture of log-normal gaps, each with its own types.

    An LSTM reads the history, and sets the density of the next gap :math:`t` and type :math:`k`:

    .. math:: f(t, k) = \sum_c \pi_c \, \text{LogNormal}(t; \mu_c, \sigma_c) \, p_c(k)

    If some training rows are censored, the weights may sum to less than 1, which leaves a
    chance that nothing more happens. Likelihoods and predictions are in closed form.

    The parameters not listed, and the attributes, are as in `THPEstimator`.

    Parameters
    ----------
    n_components : int, default=16
        Number of log-normals.
    n_layers : int, default=1
        Number of LSTM layers.
    """

    _rules: ClassVar = {"n_components": COUNT, "n_layers": COUNT, **BaseNeuralProcess._rules}

    def __init__(
        self,
        *,
        n_components: int = 16,
        n_layers: int = 1,
        hidden_size: int = 64,
        dropout: float = 0.1,
        shortcuts: bool = True,
        calendar: bool = True,
        max_epochs: int = 200,
        patience: int = 6,
        validation_fraction: float = 0.1,
        learning_rate: float = 0.005,
        weight_decay: float = 0.2,
        batch_size: int | Literal["auto"] = "auto",
        warm_start: bool = False,
        callbacks: list[Any] | None = None,
        checkpoint: str | PathLike[str] | None = None,
        device: str = "auto",
        mixed_precision: bool = False,
        random_state: Seed = None,
        verbose: int | Literal["auto"] = "auto",
    ) -> None:
        self.n_components = n_components
        self.n_layers = n_layers
        self.hidden_size = hidden_size
        self.dropout = dropout
        self.shortcuts = shortcuts
        self.calendar = calendar
        self.max_epochs = max_epochs
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.warm_start = warm_start
        self.callbacks = callbacks
        self.checkpoint = checkpoint
        self.device = device
        self.mixed_precision = mixed_precision
        self.random_state = random_state
        self.verbose = verbose

    def _build_encoder(self) -> Encoder:
        return RecurrentEncoder(self.hidden_size, self.n_layers, self.dropout)

    def _build_head(self, scores: ClassScores, size: int, spans: Spans) -> nn.Module:
        logs = np.log((spans.low + spans.width / 2)[spans.has_event])
        anchors = np.quantile(logs, (np.arange(self.n_components) + 0.5) / self.n_components)
        may_end = bool(np.any(~spans.has_event & (spans.silence > 0)))
        longest = (spans.low + spans.width).max()
        is_open = spans.has_event[spans.low + spans.width >= longest / 2].mean() < 0.5
        return MixtureHead(
            scores,
            size,
            torch.tensor(anchors).float(),
            (float(logs.min() - 3), float(logs.max() + 0.5 + is_open)),
            may_end,
            float(np.log(longest)) if is_open else None,
        )
