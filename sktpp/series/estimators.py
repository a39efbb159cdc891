"""The attention-LSTM and the time-aware LSTMs."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from torch import nn

from sktpp._utils.parameters import COUNT, FLAG, one_of
from sktpp.series import networks
from sktpp.series.regressor import BaseNeuralRegressor


@dataclass(kw_only=True, eq=False, repr=False)
class AttentionLSTMRegressor(BaseNeuralRegressor):
    """An LSTM with attention, which forecasts several columns measured at uneven times.

    It reads each row's last records, with the gaps between them and the distance to the target.
    ``normalize="global", shortcuts=False, calendar=False, loss="squared_error"`` gives the model
    as Xiaolong Xu published it.

    Parameters
    ----------
    attention : {"additive", "multihead"}, default="additive"
        The paper's first or second algorithm.
    n_heads : int, default=4
        Heads of "multihead"; must divide `hidden_size`.
    window : int, default=32
        How many of the latest records a row reads.
    normalize : {"window", "global"}, default="window"
        Whether values are measured from their own window's level and scale, which lets
        forecasts follow a trend, or from the training mean and deviation.
    shortcuts : bool, default=True
        Whether the network corrects a ridge regression on the lags, and its head also reads the
        last step directly.
    loss : {"huber", "squared_error"}, default="huber"
        "huber" resists outliers and aims near the median. "squared_error" aims at the mean.
    quantiles : list of floats, optional
        The levels for `predict_quantiles`.
    hidden_size : int, default=32
        Width of the network.
    calendar : bool, default=True
        Whether to read the place of the records and the target in the day, week and year, for
        each of those cycles that the training data shows twice.
    max_epochs : int, default=200
        Most epochs. Each draws at most 16,384 rows.
    validation_fraction : float, default=0.15
        Share of the training rows held out for early stopping. With 0, all epochs are run.
    batch_size : int or "auto", default="auto"
        Rows per batch. "auto" grows with the square root of their number.
    dropout, patience, learning_rate, weight_decay, warm_start, callbacks, checkpoint, \
device, mixed_precision, random_state, verbose
        As in `THPEstimator`.

    Attributes
    ----------
    quantiles_ : ndarray
        The levels, sorted.
    max_horizon_ : float
        The longest horizon in training. Asking for more than twice that gives a warning.
    module_, history_, n_iter_
        As in `THPEstimator`.
    """

    _rules: ClassVar = {
        "attention": one_of("additive", "multihead"),
        "n_heads": COUNT,
        **BaseNeuralRegressor._rules,
    }

    attention: Literal["additive", "multihead"] = "additive"
    n_heads: int = 4

    def _build_encoder(self, n_inputs: int) -> nn.Module:
        if self.attention == "additive":
            return networks.AdditiveAttentionLSTM(n_inputs, self.hidden_size)
        return networks.MultiheadAttentionLSTM(n_inputs, self.hidden_size, self.n_heads)


@dataclass(kw_only=True, eq=False, repr=False)
class TimeAwareLSTMRegressor(BaseNeuralRegressor):
    """An LSTM whose memory fades with the time between records.

    The parameters not listed, and the attributes, are those of `AttentionLSTMRegressor`.

    Parameters
    ----------
    attention : bool, default=False
        False gives T-LSTM (Baytas et al., 2017), in which part of the last cell fades. True
        gives ATTAIN (Zhang et al., 2019), in which each step attends to all earlier cells.
    """

    _rules: ClassVar = {"attention": FLAG, **BaseNeuralRegressor._rules}

    attention: bool = False

    def _build_encoder(self, n_inputs: int) -> nn.Module:
        network = networks.Attain if self.attention else networks.TimeAwareLSTM
        return network(n_inputs, self.hidden_size)
