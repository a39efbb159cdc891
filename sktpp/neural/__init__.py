"""Neural point processes."""

from sktpp.neural.attention_models import SAHPEstimator, THPEstimator
from sktpp.neural.encoders import AttentionEncoder, Encoder, RecurrentEncoder
from sktpp.neural.gap_mixture import GapMixtureEstimator
from sktpp.neural.heads import ClassScores, Context
from sktpp.neural.network import Latent
from sktpp.neural.process import BaseNeuralProcess
from sktpp.neural.vntpp import VNTPPClassifier, VNTPPEstimator

__all__ = [
    "AttentionEncoder",
    "BaseNeuralProcess",
    "ClassScores",
    "Context",
    "Encoder",
    "GapMixtureEstimator",
    "Latent",
    "RecurrentEncoder",
    "SAHPEstimator",
    "THPEstimator",
    "VNTPPClassifier",
    "VNTPPEstimator",
]
