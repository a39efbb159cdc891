"""What the benchmarks share: the data, the peers' drivers, timing and reporting."""

import argparse
import importlib
import multiprocessing
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from sktpp import datasets, make_xy

DATA = Path(os.environ.setdefault("SKTPP_DATA", str(Path(__file__).parents[2] / "shared" / "data")))
EVENTS = {"sequence": "sequence", "time": "time", "event": "type"}
PUBLISHED = {"shortcuts": False, "calendar": False}
"""The parameters that give THP, SAHP and VNTPP the form that their papers describe."""


def peer(name):
    """Import a driver from the `peers` folder beside the data."""
    sys.path.append(str(DATA.parent / "peers"))
    return importlib.import_module(name)


def run_sections(description, sections, **options):
    """Run the sections named on the command line, or all; each gets the parsed options."""
    parser = argparse.ArgumentParser(description=description)
    names = [section.__name__ for section in sections]
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(names)}; default: all")
    for name, default in options.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    arguments = parser.parse_args()
    for name in arguments.sections or names:
        section = sections[names.index(name)]
        print(f"\n## {section.__doc__}", flush=True)
        section(arguments)


def timed(function, budget=1.0, most=30):
    """Return the median seconds of as many calls as fit in `budget`, and the last result."""
    seconds = []
    while sum(seconds) < budget and len(seconds) < most:
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result


def timed_apart(function, limit):
    """Time in a forked process. Past `limit` seconds, return that and None."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(timed(function)))
    process.start()
    sender.close()
    result = receiver.recv() if receiver.poll(limit) else (limit, None)
    process.kill()
    return result


def report(label, text, met=None):
    """Print one figure, and whether it meets its target."""
    verdict = "" if met is None else "  [met]" if met else "  [MISSED]"
    print(f"{label:<46} {text}{verdict}", flush=True)


def report_speed(label, ours, theirs, floor, note="", is_fair=True):
    """Print two timings, their ratio, and whether it reaches `floor` at a fair quality."""
    text = f"{ours:9.4f} s  peer {theirs:9.4f} s  {theirs / ours:6.1f}x (floor {floor}x) {note}"
    report(label, text, is_fair and theirs / ours >= floor)


def spread(values, digits=3):
    """Write the mean and standard deviation over seeds."""
    return f"{np.mean(values):.{digits}f} ± {np.std(values):.{digits}f}"


def read_events(name):
    """Return an event log with the columns of `EVENTS` and, but for MIMIC-II, `split`."""
    if name in ("helpdesk", "sepsis"):
        data = getattr(datasets, f"fetch_{name}")()
        log = pd.DataFrame({EVENTS[role]: data.records[data.columns[role]] for role in EVENTS})
    else:
        log = pd.read_parquet(DATA / f"{name}.parquet")
    if name == "stackoverflow":
        log["time"] /= 1e6
    if "split" not in log:
        log["split"] = np.where(pd.factorize(log["sequence"])[0] % 5 == 0, "test", "train")
    return log


def split_events(log, **options):
    """Return the training and the test table. Models hold out their own validation rows."""
    is_test = log["split"] == "test"
    return [make_xy(log[part], **EVENTS, end="last", **options) for part in (~is_test, is_test)]


def read_inem():
    """Return the ambulance series by date, and its value columns."""
    data = datasets.fetch_inem()
    return data.records.sort_values("Periodo"), data.columns["values"]


def read_quakes():
    """Return the San Jacinto catalogue."""
    return datasets.fetch_san_jacinto().records[["time", "magnitude"]].reset_index(drop=True)


def mae(predicted, y):
    """Return the mean absolute error over all known cells."""
    return float(np.nanmean(abs(np.asarray(predicted) - np.asarray(y))))
