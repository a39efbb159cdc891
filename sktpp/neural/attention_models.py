"""Transformer Hawkes and self-attentive Hawkes processes."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn

from sktpp._utils.parameters import COUNT, at_least
from sktpp.base import Spans
from sktpp.neural.encoders import AttentionEncoder, Encoder
from sktpp.neural.heads import ClassScores, DecayHead, LinearHead
from sktpp.neural.process import BaseNeuralProcess


def build_transformer(model: Any) -> Encoder:
    """Return the encoder of an estimator that has the parameters of `BaseAttentionProcess`."""
    return AttentionEncoder(
        model.hidden_size, model.n_layers, model.n_heads, model.dropout, model.max_history
    )


@dataclass(kw_only=True, eq=False, repr=False)
class BaseAttentionProcess(BaseNeuralProcess):
    """Base of the point processes whose encoder is a Transformer."""

    _most_members = 3
    _rules: ClassVar = {
        "n_layers": COUNT,
        "n_heads": COUNT,
        "max_history": at_least(2),
        **BaseNeuralProcess._rules,
    }

    n_layers: int = 2
    n_heads: int = 4
    max_history: int = 256
    learning_rate: float = 0.003

    def _build_encoder(self) -> Encoder:
        return build_transformer(self)


class THPEstimator(BaseAttentionProcess):
    r"""Transformer Hawkes process (Zuo et al., 2020).

    With :math:`h` the Transformer's state at the last record and :math:`t` the time since,

    .. math:: \lambda_k(t) = g_k \, \text{softplus}(w_k \cdot h + b_k + \alpha_k t)

    Parameters
    ----------
    n_layers : int, default=2
        Number of Transformer layers.
    n_heads : int, default=4
        Attention heads per layer; must divide `hidden_size`.
    max_history : int, default=256
        How many of the latest records each layer attends to. Time and memory are linear in the
        length of longer sequences.
    hidden_size : int, default=64
        Width of the network.
    dropout : float, default=0.1
        Share of activations dropped in training.
    shortcuts : bool, default=True
        Whether to add what the papers lack: decayed counts of the commonest types as inputs, a
        direct path from those and from the last type to their own rates, and here a slope and
        a gain that depend on the state. Where gaps span many scales, :math:`t` is also replaced by
        a learned warp of it. The state also predicts marks, finishes and the remaining time.
    calendar : bool, default=True
        Whether the rates follow the hour, the weekday and the season, as far as the data supports.
        If they follow the week, the network also reads each record's place in it. With
        `shortcuts` it reads the date too, if the process changes over the log.
    n_members : int or "auto", default="auto"
        How many networks are trained and averaged. Each has its own first weights, batches and
        held-out rows. "auto" is 100,000 over the number of rows, rounded, from 1 to 3; for
        `GapMixtureEstimator`, to 4. Without `shortcuts` it is 1.
    max_epochs : int, default=200
        Most passes over the training data.
    patience : int or "auto", default="auto"
        Stop after this many epochs without a better validation loss, and keep the best weights.
        "auto" is 6, or 4 for several members, whose mean loss is steadier.
    validation_fraction : float, default=0.1
        Share of the training rows held out for that, up to 50,000. With 0, all epochs are run.
    learning_rate : float, default=0.003
        AdamW's step, which is halved when the validation loss stalls.
    weight_decay : float, default=0.2
        AdamW's weight decay.
    batch_size : int or "auto", default="auto"
        Records per batch. "auto" grows with the square root of their number.
    warm_start : bool, default=False
        Whether to go on from the last fit, whose network, types and scales are kept.
    callbacks : list of skorch callbacks, optional
        Each fit uses copies of them.
    checkpoint : path, optional
        A folder in which the fit saves itself after each epoch. The same fit, called again after a
        crash, resumes from there. Fits may share a folder, and each removes its file when done.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:1". "auto" uses a GPU if there is one. "accelerate" shares the fit
        among the processes of ``accelerate launch`` or ``torchrun``.
    mixed_precision : bool, default=False
        Whether to train the encoder in bfloat16 on a GPU.
    random_state : int, generator or None, default=None
        Seed for the weights, the held-out rows, the batches and all noise.
    verbose : int or "auto", default="auto"
        0 is silent, 1 shows a progress bar and 2 prints every epoch. "auto" shows the bar on
        long fits in a terminal or notebook.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The event types that the model predicts.
    resolution_ : float
        The step in which the training clock ticks; 0 if it is continuous.
    module_ : torch.nn.Module
        The trained network, on the CPU; a `ModuleList` of them if there are several members.
    history_ : skorch.history.History
        Each epoch's `train_loss` and `valid_loss`, per event and in mean gaps. They include the
        weighted losses of marks, finishes and remaining times, and are means over the members.
    n_iter_ : int
        Number of epochs that the last fit ran.
    """

    def _build_head(self, scores: ClassScores, size: int, spans: Spans) -> nn.Module:
        head = LinearHead(scores, is_soft=True, size=size if self.shortcuts else None)
        return self._warp(head, scores, size, spans)


class SAHPEstimator(BaseAttentionProcess):
    r"""Self-attentive Hawkes process (Zhang et al., 2020).

    The Transformer's state sets each type's final level :math:`\mu_k`, its first level
    :math:`\eta_k`, and how fast one turns into the other:

    .. math:: \lambda_k(t) = \text{softplus}(\mu_k + (\eta_k - \mu_k) e^{-\gamma_k t})

    The parameters and attributes are those of `THPEstimator`.
    """

    def _build_head(self, scores: ClassScores, size: int, spans: Spans) -> nn.Module:
        return self._warp(DecayHead(scores, size), scores, size, spans)
