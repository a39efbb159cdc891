"""The variational neural temporal point process of Eom, Lee and Choi."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, cast

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import nn

from sktpp._utils.arrays import FloatArray, IntArray
from sktpp._utils.limits import allocate, check_size
from sktpp._utils.parameters import COUNT, NON_NEGATIVE, Seed, at_least, make_rng, one_of
from sktpp.base import Hazard, Spans, Table
from sktpp.neural.attention_models import BaseAttentionProcess, build_transformer
from sktpp.neural.encoders import Encoder
from sktpp.neural.heads import ClassScores, JumpHead, LinearHead
from sktpp.neural.network import Latent
from sktpp.neural.process import BaseNeuralProcess
from sktpp.process.scoring import next_type_accuracy
from sktpp.training.batches import to_tensor


@dataclass(kw_only=True, eq=False, repr=False)
class VNTPPEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseNeuralProcess):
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

    _most_members = BaseAttentionProcess._most_members
    _rules: ClassVar = {
        "decay": one_of("linear", "exponential"),
        "latent_size": COUNT,
        "kl_weight": NON_NEGATIVE,
        "reconstruction_weight": NON_NEGATIVE,
        **BaseAttentionProcess._rules,
    }

    decay: Literal["linear", "exponential"] = "exponential"
    latent_size: int = 20
    kl_weight: float = 0.01
    reconstruction_weight: float = 0.1
    n_layers: int = 2
    n_heads: int = 4
    max_history: int = 256
    learning_rate: float = 0.003

    def _build_encoder(self) -> Encoder:
        return build_transformer(self)

    def _build_latent(self) -> Latent:
        n_types = len(self.tokenizer_.class_of_token)
        weights = self.kl_weight, self.reconstruction_weight
        return Latent(self.hidden_size, self.latent_size, self._build_encoder(), n_types, *weights)

    def _build_head(self, scores: ClassScores, size: int, spans: Spans) -> nn.Module:
        if self.decay == "linear":
            return self._warp(LinearHead(scores, is_soft=False), scores, size, spans)
        return self._warp(JumpHead(scores, size if self.shortcuts else None), scores, size, spans)

    @property
    def _n_features_out(self) -> int:
        return cast(Latent, self._networks.first.latent).lift.in_features

    @torch.inference_mode()
    def transform(self, X: pd.DataFrame) -> FloatArray:
        """Return each row's latent mean, as ``(rows, latent_size)``.

        Each member has a latent space of its own, and this is the first one's.
        """
        table, places = self.process_.read(X).sorted()
        means = allocate("transform", len(places), self._n_features_out)
        for positions, encoded in self._encode(table.in_working_time()):
            network, states = next(encoded.networks.split(encoded.states))
            means[places[positions]] = network.summarise(states).cpu().numpy()
        return means

    def latent_svd(self, X: pd.DataFrame, n_components: int = 3) -> tuple[FloatArray, FloatArray]:
        """Return the latent means on their leading singular axes, and all singular values.

        This is the paper's view of the latent space (figure 7). The axes are those of `X`.
        """
        COUNT.check("n_components", n_components)
        left, values, _ = np.linalg.svd(self.transform(X), full_matrices=False)
        return (left * values)[:, :n_components], values

    @torch.inference_mode()
    def intensity_band(
        self, X: pd.DataFrame, waits: Any, n_samples: int = 100, random_state: Seed = 0
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean and standard deviation of `intensity` over draws of the latent.

        Both have the shape ``(rows, waits, classes)``. The paper shades three deviations.
        """
        at_least(2).check("n_samples", n_samples)
        process = self.process_
        table, waits = process.read_waits(X, waits)
        shape = (2, *waits.shape, len(self.classes_))
        check_size("The band", shape, "Ask for fewer rows at a time.")
        # All rows share the draws, so that none depends on which others come with it.
        draws = make_rng(random_state).standard_normal((n_samples, self._n_features_out))

        def each_draws_hazard(table: Table) -> Iterator[tuple[IntArray, Hazard]]:
            for positions, encoded in self._encode(table):
                for draw in to_tensor(draws, encoded.states.device, torch.float32):
                    yield positions, encoded.hazard(draw)

        drawn = replace(process, dynamics=replace(process.dynamics, hazards=each_draws_hazard))
        sums = np.zeros(shape)
        for rows, hazard in drawn.hazards(table, waits.shape[1]):
            rates = hazard.intensity(waits[rows])
            sums[:, rows] += rates, rates**2
        means, squares = sums / n_samples
        deviations = np.sqrt(np.maximum(squares - means**2, 0))
        return table.to_user_rates(means), table.to_user_rates(deviations)


class VNTPPClassifier(ClassifierMixin, VNTPPEstimator):
    """`VNTPPEstimator` as a classifier of the next event's type, which scores by accuracy.

    It gives the answers of ``NextEventClassifier(VNTPPEstimator(...))``, with flat parameters.
    """

    def score(self, X: pd.DataFrame, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that end in an event; by default, against their types."""
        check_is_fitted(self)
        return next_type_accuracy(self, X, y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False  # The table carries its outcomes.
        return tags
