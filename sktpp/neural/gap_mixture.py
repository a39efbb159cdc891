"""A recurrent point process that models the gap's distribution directly."""

from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from sktpp._utils.parameters import COUNT
from sktpp.base import Spans
from sktpp.neural.encoders import Encoder, RecurrentEncoder
from sktpp.neural.heads import ClassScores, MixtureHead
from sktpp.neural.process import BaseNeuralProcess


@dataclass(kw_only=True, eq=False, repr=False)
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

    _most_members = 4
    _rules: ClassVar = {"n_components": COUNT, "n_layers": COUNT, **BaseNeuralProcess._rules}

    n_components: int = 16
    n_layers: int = 1

    def _build_encoder(self) -> Encoder:
        return RecurrentEncoder(self.hidden_size, self.n_layers, self.dropout)

    def _build_head(self, scores: ClassScores, size: int, spans: Spans) -> nn.Module:
        return MixtureHead(scores, size, spans, self.n_components)
