"""The one list of a store's fields, and all that must follow from it."""

from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest

from sktpp import GridResampler, make_xy
from sktpp.history.store import STORE_FIELDS, concat_stores, empty_store
from sktpp.history.table import read_rows
from sktpp.process.table import Table
from sktpp.training.identity import _hash_data

LOG = pd.DataFrame({"case": list("aaabb"), "when": [0, 1, 4, 2, 5], "level": [1.0, 2, 3, 4, 5]})


def table_of(log):
    return make_xy(
        log.assign(ward=log["when"] % 2),
        sequence="case",
        time="when",
        values="level",
        attributes="ward",
    )[0]


def hash_of(rows):
    clock = rows.store.clock
    return _hash_data(Table.of(rows, np.zeros((len(rows), 0)), clock, clock.unit), ())


def test_every_field_is_described():
    others = {field.name for field in fields(empty_store())} - set(STORE_FIELDS)
    labels = {"vocabulary", "attribute_labels"}
    assert others == {"schema", "clock", "offsets", "cutoffs", "pauses", "schedule", *labels}


def test_every_field_has_its_length_however_the_store_was_made():
    X = table_of(LOG)
    read = read_rows(X).store
    regridded = read_rows(GridResampler(2).fit_transform(X)).store
    for store in (read, regridded, concat_stores([read, regridded]), empty_store()):
        lengths = {"record": store.offsets[-1], "sequence": len(store.offsets) - 1}
        for name, field in STORE_FIELDS.items():
            array = getattr(store, name)
            assert (len(array), array.ndim) == (lengths[field.per], field.empty.ndim), name


def test_every_stamp_follows_a_change_of_clock():
    store = read_rows(table_of(LOG)).store
    converted = store.on(store.clock.holding_waits(0.5))
    for name, field in STORE_FIELDS.items():
        has_changed = getattr(converted, name).dtype != getattr(store, name).dtype
        assert has_changed == (field.is_stamp or name == "watch_ends"), name


@pytest.mark.parametrize("name", [name for name, field in STORE_FIELDS.items() if field.is_input])
def test_every_input_tells_fits_apart(name):
    rows = read_rows(table_of(LOG))
    array = getattr(rows.store, name)
    changed = replace(rows.store, **{name: (array == 0).astype(array.dtype)})
    assert hash_of(replace(rows, store=changed)) != hash_of(rows)


def test_labels_and_ids_do_not_tell_fits_apart():
    renamed = LOG.assign(case=list("xxxyy")).set_axis(list("vwxyz"))
    assert hash_of(read_rows(table_of(renamed))) == hash_of(read_rows(table_of(LOG)))


def test_a_joined_table_keeps_a_fractional_end_of_the_watch():
    log = pd.DataFrame({"case": 1, "time": [0, 2], "what": ["open", "close"]})
    columns = {"sequence": "case", "time": "time", "event": "what", "terminal": ["close"]}
    parts = [make_xy(log, **columns, end=end)[0] for end in (4, 4.5)]
    assert pd.concat(parts)["history"].array.rows.store.watch_ends.tolist() == [4, 4.5]
