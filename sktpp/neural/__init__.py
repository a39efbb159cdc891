"""Neural point processes."""

from sktpp.neural.attention_models import SAHPEstimator, THPEstimator
from sktpp.neural.encoders import AttentionEncoder, RecurrentEncoder
from sktpp.neural.gap_mixture import GapMixtureEstimator
from sktpp.neural.process import BaseNeuralProcess
from sktpp.neural.vntpp import VNTPPClassifier, VNTPPEstimator

__all__ = [
    "AttentionEncoder",
    "BaseNeuralProcess",
    "GapMixtureEstimator",
    "RecurrentEncoder",
    "SAHPEstimator",
    "THPEstimator",
    "VNTPPClassifier",
    "VNTPPEstimator",
]
