"""Transformers of tables. All keep the number of rows, so the stock `Pipeline` serves."""

from sktpp.preprocessing.featurizer import HistoryFeaturizer
from sktpp.preprocessing.filter import IsolationForestFilter
from sktpp.preprocessing.resamplers import GridResampler, IrregularResampler

__all__ = ["GridResampler", "HistoryFeaturizer", "IrregularResampler", "IsolationForestFilter"]
