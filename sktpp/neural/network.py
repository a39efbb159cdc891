"""The network of a neural point process: an embedding, an encoder and a head."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sktpp._utils.storage import Stored
from sktpp.base import Hazard, Spans
from sktpp.history.covariates import CovariateEncoder
from sktpp.neural.dating import Dating, reshared
from sktpp.neural.embedding import Embedding, LabelEmbedding
from sktpp.neural.encoders import Encoder, Memory, Output
from sktpp.neural.heads import Context
from sktpp.neural.side_heads import FinishHead, MarkHead, RemainingHead, Targets
from sktpp.neural.tokens import Tokenizer, Tokens
from sktpp.training.noise import Noisy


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


class Readout(NamedTuple):
    """Some rows' hazard, and the states from which to predict waits, and what comes next."""

    hazard: Hazard
    for_waits: Tensor
    for_marks: Tensor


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
        covariates: CovariateEncoder,
        longest: float,
        n_classes: int,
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
        drift = tokenizer.drift
        self.dating = None if drift is None else Dating(size, n_classes, drift.changes_waits)
        self.marks: MarkHead | None = None
        self.finish: FinishHead | None = None
        self.remaining: RemainingHead | None = None
        self.condition = None
        self.categories = LabelEmbedding(covariates.n_labels, size) if covariates.n_labels else None
        if n_covariates := len(covariates.names):
            width = max(size, 64)  # A small latent must not squeeze the covariates.
            self.condition = nn.Sequential(
                nn.Linear(size + n_covariates, width), nn.SiLU(), nn.Linear(width, size)
            )

    def encode(
        self, tokens: Tokens, memory: Memory | None = None, lengths: Tensor | None = None
    ) -> Output:
        """Return the encoder's states and memory for tokens of shape ``(sequences, tokens)``."""
        return self.encoder(self.embedding(tokens), tokens.ages, memory, lengths)

    def summarise(self, states: Tensor, noise: Tensor | None = None) -> Tensor:
        """Return what the head reads outside training: the states, or their latent means.

        Standard normal `noise` makes it a draw of the latent instead.
        """
        if self.latent is None:
            return states
        mean, log_std = self.latent.posterior(states)
        return mean if noise is None else mean + log_std.exp() * noise

    def read_out(
        self, summary: Tensor, last: Tokens, covariates: Tensor, dtype: torch.dtype
    ) -> Readout:
        """Return what follows for rows from each one's summary, last token and covariates."""
        if self.categories is not None:
            n_dense = covariates.shape[1] - self.categories.n_columns
            summary = summary + self.categories(covariates[:, n_dense:].long())
            covariates = covariates[:, :n_dense]
        if self.condition is not None:
            summary = summary + self.condition(torch.cat([summary, covariates.asinh()], dim=-1))
        dated, scores = summary, None
        if self.dating is not None:
            summary, dated, scores = self.dating(summary, last.dates)
        classes = self.class_of_token[last.types]
        hazard = self.head(Context(summary, classes, last.counts.log1p(), dtype))
        if scores is not None:
            hazard = reshared(hazard, scores.to(dtype))
        return Readout(hazard, summary, dated)

    def forward(
        self,
        tokens: Tokens,
        places: Tensor,
        covariates: Tensor,
        spans: Spans,
        weights: Tensor,
        targets: Targets,
        following: Tokens | None,
    ) -> Tensor:
        """Return the summed loss of the rows whose last tokens are at the flat `places`.

        `following` are the tokens of their events, if the network learns which of those finish.
        """
        states, _ = self.encode(tokens)
        penalty = None
        if self.training and self.latent is not None:
            summary, penalty = self.latent(states, tokens)
        else:
            summary = self.summarise(states)
        with torch.autocast(states.device.type, enabled=False):
            summary = summary.flatten(0, 1).index_select(0, places).float()
            last = Tokens(*(each.flatten(0, 1).index_select(0, places) for each in tokens))
            hazard, for_waits, for_marks = self.read_out(summary, last, covariates, torch.float32)
            loss = -hazard.log_likelihood(spans)
            if penalty is not None:  # A wait that is split into several rows pays once.
                loss = loss + penalty.flatten()[places] * (spans.begin == 0)
            if self.marks is not None:
                loss = loss + self.marks.loss(for_marks, spans.classes, targets)
            if self.finish is not None and following is not None:
                events = self.embedding(following), following.types, spans.classes
                loss = loss + self.finish.loss(for_waits, *events, targets)
            if self.remaining is not None:
                loss = loss + self.remaining.loss(for_waits, targets)
            return weights @ loss
