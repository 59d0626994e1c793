import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from avforensics import storage
from avforensics.errors import InputError
from avforensics.features import store as store_module
from avforensics.features.store import Entry, Store

VALUES = np.arange(4000, dtype=np.float16).reshape(10, 400)


def contents(store):
    return {row["key"]: (row, *store.read(row["part"], [row["row"]])) for row in store.index().to_dicts()}


@pytest.mark.parametrize("prefix", ["", "memory://"])
def test_round_trip(tmp_path, prefix):
    store, pixels = Store(f"{prefix}{tmp_path}/é s"), np.arange(24, dtype=np.uint8).reshape(2, 3, 4, 1)
    assert store.index().is_empty()
    store.write([Entry("a", VALUES, 2), Entry("bad", error="no video"), Entry("b", pixels)])
    store.write([Entry("c", VALUES.T)])
    found = contents(store)
    for key, values in {"a": VALUES, "b": pixels, "c": VALUES.T}.items():
        np.testing.assert_array_equal(found[key][1], values, strict=True)
    assert (found["a"][0]["start_frame"], found["a"][0]["n_frames"]) == (2, 10)
    assert found["bad"][0]["error"] == "no video"
    assert [a.shape for a in store.read(found["a"][0]["part"], [2, 0, 2])] == [
        (2, 3, 4, 1),
        (10, 400),
        (2, 3, 4, 1),
    ]
    assert bool(os.listdir(tmp_path)) == (not prefix)


def test_a_clip_written_twice_is_listed_once(tmp_path):
    store = Store(str(tmp_path))
    for _ in range(2):
        store.write([Entry("a", VALUES)])
    assert store.index()["key"].to_list() == ["a"]


def test_a_full_disk_leaves_nothing(tmp_path, monkeypatch):
    def fill(table, file, **options):
        file.write(b"PAR1")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pq, "write_table", fill)
    with pytest.raises(OSError, match="No space"):
        Store(str(tmp_path)).write([Entry("a", VALUES)])
    assert os.listdir(tmp_path) == []


def test_a_killed_writer_leaves_nothing_valid(tmp_path):
    script = """
import os, signal, sys, numpy, pyarrow.parquet as pq
from avforensics.features.store import Entry, Store
write = pq.write_table
pq.write_table = lambda *a, **k: (write(*a, **k), os.kill(os.getpid(), signal.SIGKILL))
Store(sys.argv[1]).write([Entry("a", numpy.ones((9, 9)))])
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    assert len(os.listdir(tmp_path)) == 1
    assert Store(str(tmp_path)).index().is_empty()


@pytest.mark.parametrize("kept", [0, 3, 5000, -1])
def test_a_truncated_part_counts_as_missing(tmp_path, kept):
    store = Store(str(tmp_path))
    store.write([Entry("cut", VALUES)])
    (part,) = tmp_path.iterdir()
    store.write([Entry("whole", VALUES)])
    part.write_bytes(part.read_bytes()[:kept])
    assert list(contents(store)) == ["whole"]


@pytest.mark.parametrize("damage", ["values", "footer", "foreign"])
def test_a_damaged_part_is_never_read_as_valid(tmp_path, damage):
    store = Store(str(tmp_path))
    store.write([Entry("a", VALUES)])
    (part,) = tmp_path.iterdir()
    data = bytearray(part.read_bytes())
    if damage == "foreign":
        pq.write_table(pq.read_table(part).replace_schema_metadata(None), part)
    else:
        span = slice(1000, 1010) if damage == "values" else slice(8050, -8)
        data[span] = bytes(len(data[span]))
        part.write_bytes(data)
    assert len(store.index()) == (damage == "values")
    with pytest.raises(InputError, match="delete it"):
        store.read(part.name, [0])


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store_module, "FORMAT", store_module.FORMAT + 1)
        Store(str(tmp_path)).write([Entry("a", VALUES)])
    with pytest.raises(InputError, match="upgrade avforensics"):
        Store(str(tmp_path)).index()


def test_a_part_that_cannot_be_opened_is_not_taken_for_missing(tmp_path, monkeypatch):
    def refuse(uri):
        raise PermissionError(errno.EACCES, "Permission denied")

    Store(str(tmp_path)).write([Entry("a", VALUES)])
    monkeypatch.setattr(storage, "open_input", refuse)
    with pytest.raises(PermissionError):
        Store(str(tmp_path)).index()
