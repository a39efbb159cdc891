"""The network of a neural point process: an embedding, an encoder and a head."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sktpp._utils.storage import Stored
from sktpp.base import Hazard, Spans
from sktpp.neural.encoders import Encoder, Memory, Output
from sktpp.neural.heads import Context
from sktpp.neural.tokens import Tokenizer, Tokens
from sktpp.training.noise import Noisy

_N_BUMPS = 10
"""So many triangular bumps cover the usual log gaps, so that a linear layer can bend there."""


class Embedding(Stored, nn.Module):
    """Maps a token to a vector: its type's, plus a linear image of its features and counts."""

    def __init__(self, tokenizer: Tokenizer, size: int, uses_counts: bool) -> None:
        super().__init__()
        self.uses_counts = uses_counts
        n_counts = tokenizer.counts_shape[0] * tokenizer.counts_shape[1] * uses_counts
        # A type that training never shows stays at 0, like an unknown one.
        self.types = nn.Parameter(torch.zeros(len(tokenizer.class_of_token), size))
        self.features = nn.Linear(tokenizer.n_features + _N_BUMPS + n_counts, size)
        self.bumps: Tensor
        self.register_buffer("bumps", torch.linspace(-2.5, 2.0, _N_BUMPS))

    def forward(self, tokens: Tokens) -> Tensor:
        # The factors, chosen by hand, set the bumps' width and each input's weight.
        near = (1 - 2 * (tokens.features[..., :1] - self.bumps).abs()).clamp(min=0)
        counts = [0.5 * tokens.counts.flatten(-2).log1p()] if self.uses_counts else []
        features = torch.cat([tokens.features, near, *counts], dim=-1)
        return 4 * F.embedding(tokens.types, self.types) + self.features(features)


class Latent(Noisy):
    """VNTPP's latent variable, its prior and its generative network (equations 10 to 14)."""

    def __init__(
        self,
        size: int,
        latent_size: int,
        decoder: Encoder,
        n_types: int,
        kl_weight: float,
        reconstruction_weight: float,
    ) -> None:
        super().__init__()
        self.kl_weight = kl_weight
        self.reconstruction_weight = reconstruction_weight
        self.infer = nn.Linear(size, 2 * latent_size)
        self.lift = nn.Linear(latent_size, size)
        self.decoder = decoder
        self.reconstruct = nn.Linear(size, n_types + 1)

    def posterior(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latent's mean and log standard deviation."""
        mean, log_std = self.infer(states).float().chunk(2, dim=-1)
        return mean, (log_std - 1.5).clamp(-8, 3)  # The noise starts small, and stays finite.

    def forward(self, states: Tensor, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """Return a draw of the latent, and each token's weighted KL and reconstruction loss."""
        mean, log_std = self.posterior(states)
        noise = torch.empty_like(mean, memory_format=torch.contiguous_format)
        noise.normal_(generator=self.generator)
        latent = mean + log_std.exp() * noise
        penalty = self.kl_weight * ((mean**2 + (2 * log_std).exp() - 1) / 2 - log_std).sum(-1)
        if self.reconstruction_weight:
            decoded = self.reconstruct(self.decoder(self.lift(latent), tokens.ages)[0]).float()
            types = F.log_softmax(decoded[..., 1:], -1).gather(-1, tokens.types[..., None])[..., 0]
            gaps = (decoded[..., 0] - tokens.features[..., 0]) ** 2 / 2
            penalty = penalty + self.reconstruction_weight * (gaps - types)
        return latent, penalty


class Network(Stored, nn.Module):
    """Tokens are encoded once per sequence; each row then adds its covariates for the head."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        embedding: Embedding,
        encoder: Encoder,
        latent: Latent | None,
        head: nn.Module,
        size: int,
        n_covariates: int,
        longest: float,
    ) -> None:
        super().__init__()
        self.longest = longest  # The longest gap in training, censored or not, in mean gaps.
        self.pace = 1.0  # How much faster time runs for the head's hazards outside training.
        self.embedding = embedding
        self.encoder = encoder
        self.latent = latent
        self.head = head
        self.class_of_token: Tensor
        self.register_buffer("class_of_token", torch.tensor(tokenizer.class_of_token))
        self.condition = None
        if n_covariates:
            width = max(size, 64)  # A small latent must not squeeze the covariates.
            self.condition = nn.Sequential(
                nn.Linear(size + n_covariates, width), nn.SiLU(), nn.Linear(width, size)
            )

    def encode(
        self, tokens: Tokens, memory: Memory | None = None, lengths: Tensor | None = None
    ) -> Output:
        """Return the encoder's states and memory for tokens of shape ``(sequences, tokens)``."""
        return self.encoder(self.embedding(tokens), tokens.ages, memory, lengths)

    def summarise(self, states: Tensor) -> Tensor:
        """Return what the head reads outside training: the states, or their latent means."""
        return states if self.latent is None else self.latent.posterior(states)[0]

    def hazard(
        self, summary: Tensor, last: Tokens, covariates: Tensor, dtype: torch.dtype
    ) -> Hazard:
        """Return the head's hazard of rows, given each one's summary, last token and covariates."""
        if self.condition is not None:
            summary = summary + self.condition(torch.cat([summary, covariates.asinh()], dim=-1))
        classes = self.class_of_token[last.types]
        return self.head(Context(summary, classes, last.counts.log1p(), dtype))

    def forward(
        self, tokens: Tokens, places: Tensor, covariates: Tensor, spans: Spans, weights: Tensor
    ) -> Tensor:
        """Return the summed loss of the rows whose last tokens are at the flat `places`."""
        states, _ = self.encode(tokens)
        penalty = None
        if self.training and self.latent is not None:
            summary, penalty = self.latent(states, tokens)
        else:
            summary = self.summarise(states)
        with torch.autocast(states.device.type, enabled=False):
            summary = summary.flatten(0, 1).index_select(0, places).float()
            last = Tokens(*(each.flatten(0, 1).index_select(0, places) for each in tokens))
            loss = -self.hazard(summary, last, covariates, torch.float32).log_likelihood(spans)
            if penalty is not None:  # A wait that is split into several rows pays once.
                loss = loss + penalty.flatten()[places] * (spans.begin == 0)
            return weights @ loss
