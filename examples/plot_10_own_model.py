"""
How do I add a model of my own?
===============================

A neural point process is an encoder and a head. You write the rates and their integral. Training,
censoring, prediction, simulation and saving come from the base class.
"""

import torch
from torch import nn

from sktpp.base import Hazard
from sktpp.neural import BaseNeuralProcess, RecurrentEncoder


class FadingHazard(Hazard):
    """Omori's law: each rate is ``level / (1 + time / scale)``, with time in mean gaps."""

    xp = torch
    per_row = ("level", "scale", "fastest")

    def __init__(self, level, scale):
        self.level, self.scale = level[:, None], scale[:, None]  # (rows, 1, classes)
        self.fastest = 1 / scale.detach().amin(-1)  # Tells quadrature how short a step to take.

    def rates(self, times):
        return self.level / (1 + times[..., None] / self.scale)

    def integrals(self, start, width):
        growth = width[..., None] / (self.scale + start[..., None])
        return self.level * self.scale * growth.log1p()


class FadingHead(nn.Module):
    """Sets each type's level and time scale from the state."""

    def __init__(self, scores, size):
        super().__init__()
        self.scores, self.scale = scores, nn.Linear(size, len(scores.offset))

    def forward(self, context):
        log_scale = 12 * torch.tanh(self.scale(context.state).to(context.dtype) / 6) + 2
        return FadingHazard(self.scores(context).exp(), log_scale.exp())


class OmoriEstimator(BaseNeuralProcess):
    """An LSTM whose rates fade as a power of the time since the last event."""

    def _build_encoder(self):
        return RecurrentEncoder(self.hidden_size, n_layers=1, dropout=self.dropout)

    def _build_head(self, scores, size, spans):
        return FadingHead(scores, size)


# %%
# That is the whole model. It passes the same tests as the built-in ones, and runs wherever they do.
# Here it meets a baseline on the San Jacinto earthquakes (Ross et al., 2019).

if __name__ == "__main__":
    import matplotlib.pyplot as plt

    from sktpp import PoissonEstimator, make_xy
    from sktpp.datasets import fetch_san_jacinto
    from sktpp.plot import IntensityDisplay

    data = fetch_san_jacinto()
    train, _ = make_xy(data.records, **data.columns, end="2016-01-01")
    test, _ = make_xy(data.records, **data.columns, start="2016-01-01", end="2018-01-01")
    baseline, model = PoissonEstimator().fit(train), OmoriEstimator(random_state=0).fit(train)
    print(f"Log-likelihood per quake: {model.score(test):.2f}, against {baseline.score(test):.2f}")

    ax = IntensityDisplay.from_estimator(model, test[:25]).ax_
    ax.legend([ax.lines[0], ax.axhline(baseline.rates_[0], color="C1")], ["ours", "constant rate"])
    ax.set_yscale("log")
    plt.show()
