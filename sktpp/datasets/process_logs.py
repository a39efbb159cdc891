"""The process logs of the benchmark of Rama-Maneiro, Vidal and Lama, with its folds."""

import gzip
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold
from sklearn.utils import Bunch

from sktpp._utils.parameters import one_of
from sktpp.datasets.fetchers import Folder, Source, local_copy

_FOLDER = (
    "ERamaM/PredictiveMonitoringDatasets/0190735ef440cb444111fee45d469feb31a5d1bc/raw_datasets"
)


@dataclass(frozen=True)
class ProcessLog:
    """A log's XES file, its makers, and the attributes that the benchmark allows."""

    file: str
    sha256: str
    makers: str
    attributes: tuple[str, ...]
    zone: str = "Europe/Amsterdam"

    @property
    def source(self) -> Source:
        """Where the file comes from."""
        credit = f"{self.makers}, 4TU.ResearchData; folds by Rama-Maneiro, Vidal and Lama."
        return Source(f"{self.file}.xes.gz", f"{_FOLDER}/{self.file}.xes.gz", self.sha256, credit)

    def read(self, path: Path) -> pd.DataFrame:
        """Return the events of the XES file, each with its case's test fold."""
        events = []
        with gzip.open(path) as file:
            for trace in ElementTree.parse(file).iterfind("{*}trace"):
                case = {"case": _fields(trace)["concept:name"]}
                events += [case | _fields(event) for event in trace.iterfind("{*}event")]
        frame = pd.DataFrame(events)
        steps = frame["lifecycle:transition"]
        times = pd.to_datetime(frame["time:timestamp"], format="ISO8601", utc=True)
        records = frame[["case", *self.attributes]]
        records.insert(1, "time", times.dt.tz_convert(self.zone).dt.as_unit("us"))
        records.insert(
            2, "activity", frame["concept:name"] + ("+" + steps if steps.nunique() > 1 else "")
        )
        # The benchmark reads the id "NA" as missing, sorts it last, and then loses that case.
        is_lost = records["case"] == "NA"
        cases, distinct = pd.factorize(records["case"].mask(is_lost), True, use_na_sentinel=False)
        folds = np.empty(len(distinct), np.int8)
        for fold, (_, test) in enumerate(KFold(5, shuffle=True, random_state=42).split(distinct)):
            folds[test] = fold
        return records.assign(fold=folds[cases])[~is_lost].reset_index(drop=True)


def _fields(element: ElementTree.Element) -> dict[str, str]:
    return {each.attrib["key"]: each.attrib["value"] for each in element if "value" in each.attrib}


PROCESS_LOGS = {
    "helpdesk": ProcessLog(
        "Helpdesk",
        "25382c2dff4ff2dbaf54cd58b25943bddf79d12ef4f416c2568aa73066c78092",
        "Mirko Polato (2017)",
        ("org:resource",),
        "Europe/Rome",
    ),
    "sepsis": ProcessLog(
        "SEPSIS",
        "1a8c8b91088dec44d3afc406d373968e9b47c4bbe643c8349ac0d32d96257190",
        "Felix Mannhardt (2016)",
        ("org:group",),
    ),
    "env_permit": ProcessLog(
        "env_permit",
        "c9ce6c68054ad2095f24802ceb98e1365c0d1945f1d7478385029410be32a3d5",
        "Joos Buijs, CoSeLoG (2014)",
        ("org:group", "org:resource"),
    ),
    "bpi2012_o": ProcessLog(
        "BPI_Challenge_2012_O",
        "df5459ce29d83999221c4de1cf6538f9e963598b3b01ee2b0d4d4d50641749e1",
        "Boudewijn van Dongen (2012)",
        ("org:resource",),
    ),
    "bpi2013_closed": ProcessLog(
        "BPI_Challenge_2013_closed_problems",
        "986e957b46bcc7d1b91f2044cd21b7d194feb351123bf96b3099d08ac252e420",
        "Ward Steeman (2013)",
        ("org:group", "org:resource"),
    ),
    "bpi2013_incidents": ProcessLog(
        "bpi_challenge_2013_incidents",
        "4ab65ba053938b064bf0fea4ec79c6b7114af074805b0d5e306bf14ef1cd0e8c",
        "Ward Steeman (2013)",
        (
            "org:group",
            "resource country",
            "organization involved",
            "org:role",
            "impact",
            "product",
            "org:resource",
        ),
    ),
}


def fetch_process_log(name: str, data_home: Folder = None) -> Bunch:
    """Fetch one of six logs of finished cases, from the benchmark of Rama-Maneiro, Vidal and Lama.

    The records have `case`, `time`, `activity`, the attributes that the benchmark allows, and
    `fold`, the case's published test fold. The zones are assumed from the files' offsets.

    Parameters
    ----------
    name : str
        "helpdesk", "sepsis", "env_permit", "bpi2012_o", "bpi2013_closed" or "bpi2013_incidents".
    data_home : path, optional
        As in `fetch_helpdesk`. ``SKTPP_DATA`` may hold the records as `process/<name>.parquet`.

    Returns
    -------
    data : Bunch
        As from `fetch_helpdesk`. Pass ``terminal=True`` to `make_xy` beside its `columns`.
    """
    one_of(*PROCESS_LOGS).check("name", name)
    log = PROCESS_LOGS[name]
    copy = local_copy(f"process/{name}.parquet")
    records = pd.read_parquet(copy) if copy else log.read(log.source.find(data_home))
    columns = {"sequence": "case", "time": "time", "event": "activity"}
    return log.source.bunch(records, **columns, attributes=list(log.attributes))
