"""The variational neural temporal point process of Eom, Lee and Choi."""

from __future__ import annotations

from os import PathLike
from typing import Any, ClassVar, Literal, cast

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from torch import nn

from sktpp._utils.arrays import Array
from sktpp._utils.limits import allocate, check_size
from sktpp._utils.parameters import COUNT, NON_NEGATIVE, Seed, at_least, make_rng, one_of
from sktpp.base.classifier import NextEventMixin
from sktpp.neural.attention_models import BaseAttentionProcess
from sktpp.neural.heads import ClassScores, JumpHead, LinearHead
from sktpp.neural.inference import NumpyHazard
from sktpp.neural.network import Latent
from sktpp.process.ticks import Positions, Spans
from sktpp.training.batches import to_tensor


class VNTPPEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseAttentionProcess):
    r"""Variational neural temporal point process (Eom, Lee and Choi, 2022).

    A Transformer infers a Gaussian latent :math:`z` from the history, and a second one
    reconstructs the records from it. The rates are (equation 11)

    .. math:: \lambda_k(t) = \text{softplus}(\beta_k + w_k \cdot z - \alpha_k t)
              \quad \text{or} \quad
              \text{softplus}(\beta_k + w_k \cdot z + e^{-\alpha_k t})

    Training draws :math:`z`. Scores, predictions and simulations use its mean.

    The parameters not listed, and the attributes, are those of `THPEstimator`.

    Parameters
    ----------
    decay : {"linear", "exponential"}, default="exponential"
        The first or the second form.
    latent_size : int, default=20
        Dimensions of :math:`z`.
    kl_weight : float, default=0.01
        Weight of the KL divergence from the prior. The paper's 1 collapses the latent.
    reconstruction_weight : float, default=0.1
        Weight of the reconstruction loss; 1 in the paper.
    """

    _rules: ClassVar = {
        "decay": one_of("linear", "exponential"),
        "latent_size": COUNT,
        "kl_weight": NON_NEGATIVE,
        "reconstruction_weight": NON_NEGATIVE,
        **BaseAttentionProcess._rules,
    }

    def __init__(
        self,
        *,
        decay: Literal["linear", "exponential"] = "exponential",
        latent_size: int = 20,
        kl_weight: float = 0.01,
        reconstruction_weight: float = 0.1,
        n_layers: int = 2,
        n_heads: int = 4,
        max_history: int = 256,
        hidden_size: int = 64,
        dropout: float = 0.1,
        shortcuts: bool = True,
        calendar: bool = True,
        max_epochs: int = 200,
        patience: int = 6,
        validation_fraction: float = 0.1,
        learning_rate: float = 0.003,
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
        self.decay = decay
        self.latent_size = latent_size
        self.kl_weight = kl_weight
        self.reconstruction_weight = reconstruction_weight
        self.n_layers = n_layers
        self.n_heads = n_heads
        self.max_history = max_history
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

    def _build_latent(self) -> Latent:
        return Latent(
            self.hidden_size,
            self.latent_size,
            self._build_encoder(),
            len(self.tokenizer_.class_of_token),
            self.kl_weight,
            self.reconstruction_weight,
        )

    def _build_head(self, scores: ClassScores, size: int, spans: Spans) -> nn.Module:
        if self.decay == "linear":
            return LinearHead(scores, is_soft=False)
        return JumpHead(scores, size if self.shortcuts else None)

    @property
    def _n_features_out(self) -> int:
        return self.module_.latent.lift.in_features

    @torch.inference_mode()
    def transform(self, X: pd.DataFrame) -> Array:
        """Return each row's latent mean, as ``(rows, latent_size)``."""
        table, places = self._read_table(X).sorted()
        means = allocate("transform", len(places), self._n_features_out)
        for positions, network, states, _, _ in self._states(table):
            means[places[positions]] = network.summarise(states).cpu().numpy()
        return means

    def latent_svd(self, X: pd.DataFrame, n_components: int = 3) -> tuple[Array, Array]:
        """Return the latent means on their leading singular axes, and all singular values.

        This is the paper's view of the latent space (figure 7). The axes are those of `X`.
        """
        COUNT.check("n_components", n_components)
        left, values, _ = np.linalg.svd(self.transform(X), full_matrices=False)
        return (left * values)[:, :n_components], values

    @torch.inference_mode()
    def intensity_band(
        self, X: pd.DataFrame, waits: Any, n_samples: int = 100, random_state: Seed = 0
    ) -> tuple[Array, Array]:
        """Return the mean and standard deviation of `intensity` over draws of the latent.

        Both have the shape ``(rows, waits, classes)``. The paper shades three deviations.
        """
        at_least(2).check("n_samples", n_samples)
        table, waits = self._read_waits(X, waits)
        table, places = table.sorted()
        shape = (2, *waits.shape, len(self.classes_))
        check_size("The band", shape, "Ask for fewer rows at a time.")
        # All rows share the draws, so that none depends on which others come with it.
        draws = make_rng(random_state).standard_normal((n_samples, self._n_features_out))
        at = Positions.of(table.rows, table.ticks, self._room_share_ * table.ticks.width)
        sums, times = np.zeros(shape), at.begin[:, None] + waits[places]
        for positions, network, states, last, covariates in self._states(table):
            mean, log_std = cast(Latent, network.latent).posterior(states)
            for draw in to_tensor(draws, states.device, torch.float32):
                hazard = network.hazard(
                    mean + log_std.exp() * draw, last, covariates, torch.float64
                )
                scale = self.tokenizer_.scale / network.pace
                rates = NumpyHazard(hazard, scale, states.device).rates(times[positions])
                sums[:, places[positions]] += rates, rates**2
        first, second = sums / n_samples
        return first * table.factor, np.sqrt(np.maximum(second - first**2, 0)) * table.factor


class VNTPPClassifier(NextEventMixin, VNTPPEstimator):
    """`VNTPPEstimator` as a classifier of the next event's type, which scores by accuracy.

    It gives the answers of ``NextEventClassifier(VNTPPEstimator(...))``, with flat parameters.
    """
