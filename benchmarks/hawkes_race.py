"""Racing Hawkes fits against the peers. Both sides start from one DataFrame."""

from functools import partial

import numpy as np
from common import peer, report_speed, timed, timed_apart

from sktpp import HawkesExpEstimator, make_xy
from sktpp.hawkes.parameters import split_by_decay

PEER_LIMIT = 60


def split(log):
    """Turn records into what the peers take: one array of times per type."""
    return [times.to_numpy(copy=True) for _, times in log.groupby("event")["time"]]


def intensify(log, end, decay, learn=False):
    import intensify

    times = split(log)
    kernels = [[intensify.ExponentialKernel(0.3 / len(times), decay) for _ in times] for _ in times]
    model = intensify.MultivariateHawkes(len(times), 0.3, kernels)
    model.fit(times, T=end, fit_decay=learn)
    parts = np.array([[(each.alpha, each.beta) for each in row] for row in model.kernel_matrix])
    return np.asarray(model.mu), parts[..., 0], parts[..., 1]


def hawkes_rs(log, end, decay):
    from hawkes import multivariate

    found = multivariate.fit(split(log), end).parameters
    return np.asarray(found.baseline), np.asarray(found.excitation), found.decay


def tick_default(log, end, decay):
    """tick as it comes: least squares, with a small ridge penalty."""
    from tick.hawkes import HawkesExpKern

    learner = HawkesExpKern(decay).fit(for_tick(log))
    return learner.baseline, learner.adjacency, decay


def tick_likelihood(log, end, decay):
    """tick maximising the likelihood, by SVRG."""
    drivers = peer("hawkes_peers")
    drivers.DECAY = decay
    return *drivers.tick_likelihood(for_tick(log), end), decay


def for_tick(log):
    if log["sequence"].nunique() == 1:
        return split(log)
    kinds = np.unique(log["event"])
    keys = log["sequence"].to_numpy() * len(kinds) + log["event"].to_numpy()
    order = np.argsort(keys, kind="stable")
    edges = np.searchsorted(keys[order], np.arange(1, (log["sequence"].max() + 1) * len(kinds)))
    arrays = [part.copy() for part in np.split(log["time"].to_numpy()[order], edges)]
    return [arrays[first : first + len(kinds)] for first in range(0, len(arrays), len(kinds))]


def race(label, log, end, decay, rivals, floor, learn=False, resolution=None):
    """Time our fit and the faster of some rivals', and compare the likelihoods per event.

    Unless we `learn` it, both sides are given the `decay`. The peers take rounded times as exact,
    so on those we are told to do the same, with ``resolution=0``.
    """
    columns = {"sequence": "sequence", "time": "time", "event": "event", "resolution": resolution}
    table = partial(make_xy, log, **columns, start=0, end=end)
    model = HawkesExpEstimator("learn" if learn else decay)
    X, y = table()
    model.fit(X, y)
    ours, _ = timed(lambda: model.fit(*table()))
    theirs, found = PEER_LIMIT, None
    for rival in rivals:
        try:
            seconds, result = timed_apart(lambda rival=rival: rival(log, end, decay), theirs + 2)
        except EOFError:
            print(f"{label}: a peer failed")
            seconds, result = np.nan, None
        if result is not None and (found is None or seconds < theirs):
            theirs, found = seconds, result
    if found is None:
        if not np.isnan(seconds):
            report_speed(label, ours, theirs, floor, "the peer was stopped there")
        return
    baseline, adjacency, decays = found
    parts = split_by_decay(np.maximum(adjacency, 0), np.broadcast_to(decays, adjacency.shape))
    rival_model = HawkesExpEstimator.from_parameters(np.maximum(baseline, 0), *parts)
    lead = model.score(X, y) - rival_model.score(X, y)
    note = f"likelihood {lead:+.1e}" + (f" ({len(parts[1])} decays)" if len(parts[1]) > 1 else "")
    report_speed(label, ours, theirs, floor, note, lead > -1e-11)
