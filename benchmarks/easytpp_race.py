"""Running EasyTPP through its driver, beside our estimators."""

import copy
import time

import numpy as np
import pandas as pd
import torch
from common import peer, report_speed, split_events


class Rival:
    """One of EasyTPP's models, with a log's splits padded as its loader pads them."""

    def __init__(self, name, log):
        self.driver = peer("easytpp_peer")
        codes, labels = pd.factorize(log["type"], sort=True)
        self.batches = {
            split: list(self.driver.batches(events, len(labels), 64))
            for split, events in log.assign(type=codes).groupby("split")
        }
        torch.manual_seed(0)
        self.model, self.optimizer = self.driver.build(name, len(labels))

    def epoch(self):
        return self.driver.train_epoch(self.model, self.optimizer, self.batches["train"])

    def score(self, split="test"):
        return self.driver.log_likelihood(self.model, self.batches[split])

    def converge(self, most=300, patience=20):
        """Keep the best epoch on the dev split; return the training seconds up to it."""
        spent, best = 0.0, (-np.inf, 0, 0.0, None)
        for epoch in range(most):
            spent += self.epoch()
            if (score := self.score("dev")) > best[0]:
                best = score, epoch, spent, copy.deepcopy(self.model.state_dict())
            if epoch - best[1] >= patience:
                break
        self.model.load_state_dict(best[3])
        return best[2]

    def predict(self):
        """Return the test accuracy, the RMSE of the gap, and the seconds taken."""
        return self.driver.predict(self.model, self.batches["test"])


def race_epoch(cls, name, log, floor):
    """Time an epoch over all training rows; ours is a third of a whole three-epoch fit."""
    options = {"validation_fraction": 0, "device": "cpu", "random_state": 0, "max_history": 1024}
    (X, y), _ = split_events(log)
    cls(max_epochs=1, **options).fit(X[:500], y[:500])
    start = time.perf_counter()
    model = cls(max_epochs=3, **options).fit(*split_events(log)[0])
    ours = (time.perf_counter() - start) / 3
    rival = Rival(name, log)
    report_speed(f"{name} epoch on StackOverflow", ours, rival.epoch(), floor)
    return model, rival
