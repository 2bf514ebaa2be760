import json
import os
import threading

import pytest

from mxtrain.data.channels import pipes
from mxtrain.job.channels import Channel
from mxtrain.job.errors import JobError
from tests.data.helpers import (
    images,
    on_hosts,
    opened,
    read,
    refusal,
    serve_pipe,
    write_folders,
    write_raw_records,
    write_records,
)

ENTRIES = images(size=(60, 60))  # more than a FIFO holds at once


def piped(folder, content, **options):
    serve_pipe(folder / "train_0", content)
    return Channel("train", folder / "train", "Pipe", **options)


def wrapped(tmp_path, objects):
    return write_raw_records(tmp_path / "wrapped", objects).read_bytes()


def augmented(tmp_path, entries, label_first=False):
    pairs = [(content, json.dumps(label).encode()) for _, label, content in entries]
    return wrapped(tmp_path, [part for pair in pairs for part in pair[:: -1 if label_first else 1]])


@pytest.fixture
def clean(tmp_path):
    return read(write_folders(tmp_path / "images", ENTRIES))[:2]


def test_records_arrive_wrapped_or_not_and_in_any_order(tmp_path, clean):
    halves = [
        write_records(tmp_path / "a.rec", ENTRIES, order).read_bytes()
        for order in (range(6, 12), range(6))
    ]
    assert read(piped(tmp_path / "1", b"".join(halves)))[:2] == clean
    assert read(piped(tmp_path / "2", b"".join(halves), record_wrapped=True))[:2] == clean
    assert read(piped(tmp_path / "3", wrapped(tmp_path, halves), record_wrapped=True))[:2] == clean


def test_an_augmented_manifest_is_the_same_on_hosts_that_get_it_shuffled(tmp_path, clean):
    streams = [augmented(tmp_path, ENTRIES), augmented(tmp_path, ENTRIES[::-1], label_first=True)]

    def host(comm):
        pipe = piped(tmp_path / str(comm.rank), streams[comm.rank], record_wrapped=True)
        return read(pipe, comm=comm, batch_size=3)

    found = [
        pair
        for samples, labels, _ in on_hosts(2, host)
        for pair in zip(samples, labels, strict=True)
    ]
    assert sorted(found) == sorted(zip(*clean, strict=True))


@pytest.mark.parametrize(
    ("content_type", "labels", "expected"),
    [
        ("", ["[0, 1]", "[1, 1]"], [[0, 1], [1, 1]]),
        ("application/x-recordio; label-format=class-id", [[0, 1], [0, 1]], [[1, 1], [1, 1]]),
        ("application/x-recordio; label-format=class-id", [[2], [0, 1]], [[0, 0, 1], [1, 1, 0]]),
    ],
)
def test_multi_label_manifests(tmp_path, content_type, labels, expected):
    stream = augmented(tmp_path, [("", label, ENTRIES[0][2]) for label in labels])
    pipe = piped(tmp_path, stream, record_wrapped=True, content_type=content_type)
    assert sorted(read(pipe, multi_label=True)[1]) == expected


def test_tables_arrive_joined_or_wrapped(tmp_path):
    objects = [b"label,a\n0,5\n", b"label,a\n1,6", b"label,a\n1,7\n"]
    assert read(piped(tmp_path / "1", b"".join(objects[:2])))[:2] == ([[5], [6]], [0, 1])
    pipe = piped(tmp_path / "2", wrapped(tmp_path, objects), record_wrapped=True)
    assert read(pipe)[:2] == ([[5], [6], [7]], [0, 1, 1])


def test_a_pipe_may_come_late_and_a_shard_may_be_empty(tmp_path):
    content = write_records(tmp_path / "a.rec", ENTRIES).read_bytes()

    def host(comm):
        folder = tmp_path / str(comm.rank)
        threading.Timer(0.1, serve_pipe, (folder / "train_0", content * comm.rank)).start()
        data = opened(Channel("train", folder / "train", "Pipe", sharded=True), comm=comm)
        data.close()
        return data.train.size

    assert on_hosts(2, host) == [12, 12]


def test_faults_name_the_pipe_and_not_its_copy(tmp_path):
    records = write_records(tmp_path / "a.rec", ENTRIES).read_bytes()
    assert "1/train_0, record 12" in refusal(piped(tmp_path / "1", records[:-50]))
    assert "2/train_0, line 2" in refusal(piped(tmp_path / "2", b"0,1\n1,x\n1,2\n0,3\n"))
    assert "RecordWrapperType=RecordIO" in refusal(piped(tmp_path / "3", ENTRIES[0][2]))
    unlabelled = wrapped(tmp_path, [content for *_, content in ENTRIES])
    assert "record 2: it should be a label" in refusal(piped(tmp_path / "4", unlabelled))
    odd = augmented(tmp_path, ENTRIES) + wrapped(tmp_path, [ENTRIES[0][2]])
    assert "record 25: the pipe ends before" in refusal(piped(tmp_path / "5", odd))


@pytest.mark.parametrize("exists", [False, True])
def test_a_silent_pipe_ends_the_wait(tmp_path, monkeypatch, exists):
    monkeypatch.setattr(pipes, "TIMEOUT_SECONDS", 0.05)
    if exists:
        os.mkfifo(tmp_path / "train_0")
    with pytest.raises(JobError, match="No data arrived from the pipe"):
        opened(Channel("train", tmp_path / "train", "Pipe"))
