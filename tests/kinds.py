"""The kinds of table that people have, on each of which every promise must hold."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from sktpp import make_x
from tests.support import ORIGIN, is_for_events, is_predictor, log_for, table_for

DAY = pd.Timedelta(days=1)


@dataclass(frozen=True)
class Kind:
    """How a log is kept and its table built. `tick` rounds event times, and so makes ties."""

    tick: str = "us"
    zone: str | None = None
    has_marks: bool = False
    has_covariates: bool = False
    has_start: bool = False
    has_cutoffs: bool = False
    has_finishes: bool = False
    shift: pd.Timedelta = 0 * DAY

    @property
    def step(self):
        return pd.Timedelta(1, self.tick) / DAY

    def time(self, days):
        """Return the time that many days after the origin, on the wall clock."""
        return (ORIGIN + self.shift + days * DAY).tz_localize(self.zone)

    def log(self, estimator):
        log, rng = log_for(estimator), np.random.default_rng(1)
        if is_for_events(estimator):
            log["when"] = log["when"].dt.floor(self.tick)
            log["size"] = rng.lognormal(size=len(log)).round(3)
            log["owner"] = rng.choice(["ann", "bo", "cy", None], len(log))
            if self.has_finishes:
                is_closing = (log.groupby("case").cumcount() == 9) & (log["case"] % 3 > 0)
                log.loc[is_closing, "what"] = "z"
                log = log[is_closing.groupby(log["case"]).cumsum() - is_closing == 0]
        elif self.has_marks:
            log["u"] = log["u"].mask(rng.random(len(log)) < 0.1)
        log["plan"] = np.where(log["case"] % 2, "gold", "free")
        return log.assign(when=log["when"].dt.tz_localize(self.zone)).reset_index(drop=True)

    def columns(self, estimator):
        """Return the arguments that `make_xy` and `make_x` share."""
        columns, inner = {}, getattr(estimator, "estimator", estimator)
        if self.has_covariates and (inner._uses_covariates or not is_predictor(inner)):
            columns["static"] = "plan"
        if is_for_events(estimator):
            columns["values"] = "size" if self.has_marks else None
            columns["attributes"] = "owner" if self.has_marks else None
            columns["terminal"] = ["z"] if self.has_finishes else None
            columns["start"] = self.time(0) if self.has_start else None
        return columns

    def table(self, estimator, log=None, **options):
        given = self.columns(estimator)
        if is_for_events(estimator):
            given["end"] = self.time(12)
        if self.has_cutoffs:
            given["cutoffs"] = [self.time(3), self.time(7.25), self.time(10)]
        return table_for(estimator, self.log(estimator) if log is None else log, **given | options)

    def live(self, estimator, days):
        """Return the rows of the open event sequences, that many days after the origin."""
        columns = {"sequence": "case", "time": "when", "event": "what", **self.columns(estimator)}
        return make_x(self.log(estimator), **columns, as_of=self.time(days))


KINDS = {
    "plain": Kind(),
    # New York's clocks change on day 9.
    "dates": Kind("D", "America/New_York", has_start=True, has_cutoffs=True),
    "cases": Kind("h", has_marks=True, has_covariates=True, has_cutoffs=True, has_finishes=True),
}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
