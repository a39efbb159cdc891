"""Hawkes fits and simulations beside intensify, tick and hawkes-rs."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import pandas as pd
from common import peer, read_events, read_quakes, report, report_speed, run_sections, timed
from hawkes_problems import check_random_problem
from hawkes_race import hawkes_rs, intensify, race, tick_default, tick_likelihood

from sktpp import HawkesExpEstimator, make_xy
from sktpp.datasets import make_hawkes

# hawkes-rs installs a package named like this file, so this folder must come after it.
sys.path.append(sys.path.pop(0))
SIZES = [(2, 10_000), (5, 100_000), (10, 1_000_000), (50, 500_000)]


def problems():
    drivers = peer("hawkes_peers")
    for n_types, n_events in SIZES:
        floor = (lambda floor: 2) if n_events == 10_000 else (lambda floor: floor)
        yield f"{n_types} x {n_events:,}", *drivers.problem(n_types, n_events), floor


def race_tick(label, log, end, decay, floor, **options):
    race(f"{label}, fixed, tick's default", log, end, decay, [tick_default], 2, **options)
    race(f"{label}, fixed, tick's SVRG", log, end, decay, [tick_likelihood], floor, **options)


def race_all(label, log, end, decay, floor=lambda floor: floor, **options):
    race(f"{label}, fixed, intensify", log, end, decay, [intensify], floor(4), **options)
    race_tick(label, log, end, decay, floor(30), **options)
    rivals = [partial(intensify, learn=True), hawkes_rs]
    race(f"{label}, learned, faster peer", log, end, decay, rivals, floor(4), True, **options)


def fits(_):
    """Fits of one long sequence"""
    for label, baseline, adjacency, end, floor in problems():
        race_all(label, make_hawkes(baseline, adjacency, 2.0, end, random_state=0), end, 2.0, floor)


def short(_):
    """Many sequences, which of the peers only tick takes"""
    baseline, adjacency, end = peer("hawkes_peers").problem(3, 12)
    log = make_hawkes(baseline, adjacency, 2.0, end, 100_000, random_state=0).dropna()
    log = log.assign(sequence=pd.factorize(log["sequence"])[0], event=log["event"].astype(int))
    race_tick("100,000 short sequences", log, "last", 2.0, 30)


def real(_):
    """Real data"""
    log = read_events("retweet_tideh")
    log = log.assign(time=log["time"] / 3600, event=pd.factorize(log["type"])[0])
    race_tick("retweet", log, "last", 2.0, 30, resolution=0)
    largest = log[log["sequence"] == log["sequence"].mode()[0]].assign(sequence=0)
    race_all("largest retweet cascade", largest, largest["time"].max(), 2.0, resolution=0)

    days = (read_quakes()["time"] - pd.Timestamp("2008-01-01")) / pd.Timedelta("1D")
    log = pd.DataFrame({"sequence": 0, "time": days, "event": 0})
    race_all("San Jacinto", log, days.max(), 10.0, resolution=0)


def simulations(_):
    """Simulation; ours includes building the DataFrame"""
    drivers = peer("hawkes_peers")
    for label, baseline, adjacency, end, floor in problems():
        make_hawkes(baseline, adjacency, 2.0, end)
        ours = timed(partial(make_hawkes, baseline, adjacency, 2.0, end, random_state=1))[0]
        for simulate, target in [(drivers.hawkes_rs_simulate, 2), (drivers.tick_simulate, 10)]:
            theirs = timed(partial(simulate, baseline, adjacency, end))[0]
            report_speed(f"{label}, {simulate.__name__}", ours, theirs, floor(target))


def reliability(options):
    """Seeded random problems, each fitted with the decay fixed and learned"""
    leads = np.array([check_random_problem(seed) for seed in range(options.problems)])
    text = f"{np.sum(leads < -1e-6)} below the truth's likelihood; least lead {leads.min():.1e}"
    report(f"{len(leads)} fitted without failure", text, leads.min() >= -1e-6)


def startup(_):
    """A new process that imports and fits 1,000 events"""
    data = "import numpy as np; t = np.random.default_rng(0).exponential(size=1000).cumsum(); "
    ours = data + (
        "import pandas as pd, sktpp; "
        "sktpp.HawkesExpEstimator(2).fit(*sktpp.make_xy(pd.DataFrame({'t': t}), time='t'))"
    )
    theirs = data + "from tick.hawkes import HawkesExpKern; HawkesExpKern(2.0).fit([t])"
    with tempfile.TemporaryDirectory() as cache:
        run = partial(subprocess.run, check=True, env=os.environ | {"NUMBA_CACHE_DIR": cache})
        report(
            "cold cache", f"{timed(partial(run, [sys.executable, '-c', ours]), most=1)[0]:.1f} s"
        )
        warm, rival = (
            timed(partial(run, [sys.executable, "-c", each]), 6)[0] for each in (ours, theirs)
        )
    report(
        "warm cache", f"{warm:.2f} s, tick {rival:.2f} s, {warm / rival:.2f}x", warm < 1.5 * rival
    )


def quakes(_):
    """San Jacinto: log-likelihood per event in days, trained on 2009-2015, tested on 2016-2017"""
    log, scores = read_quakes(), {}
    for decay in ("learn", "power-law"):
        for marks in (None, "magnitude"):
            columns = {"time": "time", "values": marks, "target": "event"}
            model = HawkesExpEstimator(decay).fit(
                *make_xy(log, **columns, start="2009-01-01", end="2016-01-01")
            )
            scores[decay, marks] = model.score(
                *make_xy(log, **columns, start="2016-01-01", end="2018-01-01")
            )
            lesser = [
                score
                for (kind, mark), score in scores.items()
                if (kind == decay) != (mark == marks)
            ]
            met = scores[decay, marks] > max(lesser) if lesser else None
            report(f"decay={decay}, marks={marks}", f"{scores[decay, marks]:.4f}", met)


if __name__ == "__main__":
    sections = [fits, short, real, simulations, reliability, startup, quakes]
    run_sections(__doc__, sections, problems=1000)
