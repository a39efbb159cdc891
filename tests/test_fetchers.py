"""The fetchers, against a server on this machine."""

import gzip
import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pandas as pd
import pytest

from sktpp import datasets, last_records, make_xy
from sktpp.datasets import fetch_co2, fetchers
from sktpp.datasets.process_logs import PROCESS_LOGS

CONTENT = b"date,value\n2000-01-01,369.1\n2000-01-03,369.4\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve a small stand-in for one data set, at its pinned place."""
    source = replace(fetchers.SOURCES["co2"], sha256=hashlib.sha256(CONTENT).hexdigest())
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), handler) as running:
        running.file = tmp_path / "served" / source.place
        running.file.parent.mkdir(parents=True)
        running.file.write_bytes(CONTENT)
        monkeypatch.setitem(fetchers.SOURCES, "co2", source)
        monkeypatch.setattr(fetchers, "HOST", f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("SKTPP_DATA", str(tmp_path))
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()


def test_a_download_is_kept(server, tmp_path):
    data = fetch_co2(tmp_path / "cache")
    assert data.records["value"].tolist() == [369.1, 369.4]
    assert "Scripps" in data.credit
    server.file.unlink()
    assert fetch_co2(tmp_path / "cache").records.equals(data.records)


def test_a_changed_file_is_refused_and_not_kept(server, tmp_path):
    server.file.write_bytes(CONTENT + b"2000-01-04,0\n")
    with pytest.raises(ValueError, match="SHA256"):
        fetch_co2(tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


def test_offline_says_what_to_do_and_that_works(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(OSError, match="offline.*save it as co2-ppm-daily.csv.*SKTPP_DATA"):
        fetch_co2(tmp_path / "cache")
    (tmp_path / "co2-ppm-daily.csv").write_bytes(CONTENT)
    assert len(fetch_co2(tmp_path / "cache").records) == 2


@pytest.mark.parametrize("name", fetchers.SOURCES)
def test_the_checksums_are_those_of_the_real_files(name, data_dir):
    source = fetchers.SOURCES[name]
    assert hashlib.sha256((data_dir / source.name).read_bytes()).hexdigest() == source.sha256
    data = getattr(datasets, f"fetch_{name}")()
    assert data.records[data.columns["time"]].dtype.kind == ("f" if name == "pbc" else "M")


XES = (
    """<log xmlns="http://www.xes-standard.org/"><string key="concept:name" value="all"/>{}</log>"""
)
TRACE = """<trace><string key="concept:name" value="{0}"/><event>
<string key="concept:name" value="open"/><string key="lifecycle:transition" value="step {0}"/>
<string key="org:resource" value="007"/>
<date key="time:timestamp" value="2010-01-13T08:40:25+02:00"/>
</event></trace>"""


def test_a_process_log_is_read_from_its_published_file(tmp_path, monkeypatch):
    content = XES.format("".join(TRACE.format(case) for case in "edcba"))
    (tmp_path / "Helpdesk.xes.gz").write_bytes(gzip.compress(content.encode()))
    monkeypatch.setenv("SKTPP_DATA", str(tmp_path))
    data = datasets.fetch_process_log("helpdesk")
    first = ["e", pd.Timestamp("2010-01-13 07:40:25", tz="Europe/Rome"), "open+step e", "007"]
    assert data.records.iloc[0, :4].tolist() == first
    assert sorted(data.records["fold"]) == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match="name='bpi'.*bpi2012_o"):
        datasets.fetch_process_log("bpi")


@pytest.mark.parametrize("name", PROCESS_LOGS)
def test_each_process_log_makes_a_table(name, data_dir):
    data = datasets.fetch_process_log(name)
    X, _ = make_xy(data.records, **data.columns, terminal=True)
    assert len(X) == len(data.records) - data.records["case"].nunique()
    assert set(last_records(X)) == set(data.records) - {"fold"}
