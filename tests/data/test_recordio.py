import contextlib
import gc
import os
import runpy
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrain.data.formats.record_framing import MAGIC, RecordFile
from mxtrain.data.skipped import SkippedSamples
from mxtrain.job.errors import UserError
from mxtrain.runtime.mxnet_import import mx
from tests.data.helpers import (
    images,
    opened,
    packed,
    quick,
    read,
    read_or_refused,
    refusal,
    write,
    write_folders,
    write_raw_records,
    write_records,
)

ENTRIES = images()


@pytest.fixture
def clean(tmp_path):
    return read(write_folders(tmp_path / "images", ENTRIES))[:2]


@pytest.fixture
def im2rec(monkeypatch):
    """MXNet's own tool, run in this process to spare it the import."""
    tool = str(Path(mx.__file__).parent / "tools" / "im2rec.py")
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [tool, *map(str, arguments)])
        runpy.run_path(tool, run_name="__main__")
        gc.collect()  # it leaves its last file open

    return run


@pytest.mark.slow
def test_im2recs_shuffled_list_and_records_equal_the_folders(tmp_path, clean, im2rec):
    made = tmp_path / "made"
    made.mkdir()
    im2rec(made / "a", tmp_path / "images", "--list", "--recursive", "--chunks", 2)
    assert read(tmp_path / "images", lists=made)[:2] == clean
    # MXNet can encode images only on numpy 1.
    encoding = (
        ["--encoding", ".png", "--quality", 3] if np.__version__ < "2" else ["--pass-through"]
    )
    im2rec(made / "a", tmp_path / "images", *encoding)
    assert len(list(made.glob("*.rec"))) == len(list(made.glob("*.idx"))) == 2
    assert read(made)[:2] == clean
    for index in made.glob("*.idx"):
        index.unlink()
    before = sorted(made.iterdir())
    assert read(made)[:2] == clean
    assert sorted(made.iterdir()) == before

    # A cut between two records leaves a sound file: only its index reveals the loss.
    im2rec(made / "a_0.lst", tmp_path / "images", "--pass-through")
    os.truncate(made / "a_0.rec", int((made / "a_0.idx").read_text().split()[-3]))
    assert "a_0.rec, record 5: the file is truncated" in refusal(made)
    assert opened(made, max_bad_samples=2).train.size == 10


def test_records_that_hold_the_magic_number_come_in_parts(tmp_path, clean):
    index = int.from_bytes(MAGIC, "little") << 32  # splits the header too
    records = [
        packed(label, index + n, content + bytes(-len(content) % 4) + MAGIC * 2 + b"end")
        for n, (_, label, content) in enumerate(ENTRIES)
    ]
    path = write_raw_records(tmp_path / "rec/DATA.REC", records)
    assert path.read_bytes().count(MAGIC) == 4 * len(ENTRIES)
    assert read(path.parent)[:2] == clean
    assert read(shutil.copy(path, tmp_path / "no-suffix"))[:2] == clean


def test_multi_label_headers(tmp_path):
    flags = [[n & 1, n >> 1 & 1, 1] for n in range(6)]
    numbers = [np.flatnonzero(row).tolist() for row in flags]
    for labels in (flags, numbers):
        path = write_records(tmp_path / "a.rec", [("", row, ENTRIES[0][2]) for row in labels])
        assert read(path, multi_label=True)[1] == flags


def test_damage_is_named_by_record_and_the_rest_can_be_used(tmp_path, clean):
    path = write_records(tmp_path / "a.rec", ENTRIES)
    content = path.read_bytes()
    third = content.index(MAGIC, content.index(MAGIC, 4) + 4)

    write(path, content[:-9])
    assert f"{path}, record 12 (byte " in refusal(path)
    assert "truncated" in refusal(path)
    assert read(path, max_bad_samples=1)[0] == clean[0][:-1]

    for junk in (b"junk", MAGIC + struct.pack("<I", 1 << 28)):
        write(path, content[:third] + junk + content[third + len(junk) :])
        assert f"record 3 (byte {third})" in refusal(path)
        assert read(path, max_bad_samples=1)[0] == clean[0][:2] + clean[0][3:]

    write_records(path, [*ENTRIES, ("", 1, b"not an image")])
    assert f"{path}, record 13: it is not a readable image" in refusal(path)
    assert "record 9: its label 2 is not a whole number from 0 to 1" in refusal(
        path, num_classes=2, max_bad_samples=1
    )
    assert "no im2rec header" in refusal(write_raw_records(path, [b"protobuf" * 9]))
    assert "is not a RecordIO file" in refusal(write(path, b"<html>"))


def test_an_oversized_record_is_refused_unread(tmp_path):
    path = write(tmp_path / "a.rec", MAGIC + struct.pack("<I", 300 << 20))
    os.truncate(path, 301 << 20)
    assert "record 1 (byte 0): it is over the limit of 256 MiB" in refusal(path)


@quick
@given(st.lists(st.lists(st.sampled_from([MAGIC, b"four"]) | st.binary(max_size=5)).map(b"".join)))
def test_whatever_mxnet_writes_is_read_back(tmp_path, records):
    file = RecordFile(str(write_raw_records(tmp_path / "a.rec", records)), "a.rec")
    found = list(file.scan(SkippedSamples(0).add, 6))
    assert [file.read(offset, size) for _, offset, size, _ in found] == records
    assert [head for *_, head in found] == [record[:6] for record in records]


@pytest.mark.slow
@quick
@given(st.integers(0, 2), st.integers(0, 40), st.binary(max_size=6), st.integers(0, 3000))
def test_no_damage_to_records_crashes(tmp_path, record, at, junk, cut):
    path = write_records(tmp_path / "a.rec", ENTRIES[3:6])
    content = bytearray(path.read_bytes())
    at += record * len(content) // 3
    content[at : at + len(junk)] = junk
    write(path, bytes(content[:cut]))
    for allowed in (0, 5):
        read_or_refused(path, max_bad_samples=allowed, batch_size=3)


def test_a_file_that_changes_during_training_is_named(tmp_path):
    path = write_records(tmp_path / "a.rec", ENTRIES)
    with contextlib.closing(opened(path)) as data:
        write(path, b"")
        with pytest.raises(UserError, match=r"a\.rec, record \d+: the file changed"):
            next(data.feed.batches(0, 1))
