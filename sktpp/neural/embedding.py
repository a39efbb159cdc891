"""Turning tokens, and categories, into vectors."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sktpp._utils.storage import Stored
from sktpp.neural.tokens import Tokenizer, Tokens
from sktpp.training.noise import Noisy

_N_BUMPS = 10
"""So many triangular bumps cover the usual log gaps, so that a linear layer can bend there."""
_LABEL_SIZE = 16
"""The width of a label's embedding, which is small since there may be 100,000."""
_HIDDEN_SHARE = 0.2
"""Training hides this share of the labels, so that the network can do without one."""


class LabelEmbedding(Noisy):
    """Maps a value of each of some categorical columns to one vector. Unknown ones add nothing."""

    def __init__(self, n_labels: tuple[int, ...], size: int) -> None:
        super().__init__()
        self.n_columns = len(n_labels)
        self.table = nn.Parameter(torch.zeros(1 + sum(n_labels), _LABEL_SIZE))
        self.widen = nn.Linear(len(n_labels) * _LABEL_SIZE, size, bias=False)

    def forward(self, labels: Tensor) -> Tensor:
        if self.training:
            draws = torch.empty(labels.shape, device=labels.device).uniform_(
                generator=self.generator
            )
            labels = labels * (draws > _HIDDEN_SHARE)
        return self.widen(2 * F.embedding(labels, self.table, padding_idx=0).flatten(-2))


class Embedding(Stored, nn.Module):
    """Maps a token to a vector: its type's, plus a linear image of its features and counts."""

    def __init__(self, tokenizer: Tokenizer, size: int, uses_counts: bool) -> None:
        super().__init__()
        self.uses_counts = uses_counts
        n_counts = tokenizer.counts_shape[0] * tokenizer.counts_shape[1] * uses_counts
        # A type that training never shows stays at 0, like an unknown one.
        self.types = nn.Parameter(torch.zeros(len(tokenizer.class_of_token), size))
        self.features = nn.Linear(tokenizer.n_features + _N_BUMPS + n_counts, size)
        self.attributes = LabelEmbedding(tokenizer.n_labels, size) if tokenizer.n_labels else None
        self.bumps: Tensor
        self.register_buffer("bumps", torch.linspace(-2.5, 2.0, _N_BUMPS))

    def forward(self, tokens: Tokens) -> Tensor:
        # The factors, chosen by hand, set the bumps' width and each input's weight.
        near = (1 - 2 * (tokens.features[..., :1] - self.bumps).abs()).clamp(min=0)
        counts = [0.5 * tokens.counts.flatten(-2).log1p()] if self.uses_counts else []
        features = torch.cat([tokens.features, near, *counts], dim=-1)
        vectors = 4 * F.embedding(tokens.types, self.types) + self.features(features)
        return vectors if self.attributes is None else vectors + self.attributes(tokens.labels)
