"""The ranks of a host, which split its batches among them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mxtrain.job.channels import Channel
from mxtrain.job.ranks import host_folder
from mxtrain.tasks.dec.embedder import shard_offset
from tests.data.helpers import images, on_hosts, opened, write_folders

ENTRIES = images(13)


@pytest.mark.parametrize("sharded", [False, True])
def test_ranks_together_get_the_batches_of_their_host(tmp_path, sharded):
    shards = {"a": ENTRIES[::3], "b": ENTRIES[1::3] + ENTRIES[2::3]}
    for host, shard in shards.items():
        write_folders(tmp_path / host, shard if sharded else ENTRIES)

    def run(hosts):
        def rank(comm):
            comm.hosts = hosts
            channel = Channel("train", tmp_path / hosts[comm.rank], sharded=sharded)
            data = opened(channel, comm=comm, batch_size=5, random_flip=True, brightness=0.3)
            facts = (data.global_batch, data.fingerprint, data.normalization)
            return (facts, shard_offset(data.train, comm)), list(data.feed.batches(0, 5))

        return on_hosts(len(hosts), rank)

    ranks = run(("a", "a", "b", "b", "b"))
    for (facts, batches), own in zip(run(("a", "b")), (ranks[:2], ranks[2:]), strict=True):
        assert all(theirs == facts for theirs, _ in own)
        for whole, *parts in zip(batches, *(theirs for _, theirs in own), strict=True):
            assert sum(part.real.sum() for part in parts) == whole.real.sum()
            for field in (lambda b: b.inputs["data"], lambda b: b.indices, lambda b: b.real):
                assert np.concatenate([*map(field, parts)])[:5].tolist() == field(whole).tolist()


def test_one_rank_fills_a_folder_for_all(tmp_path, monkeypatch):
    filled = []
    assert host_folder("key", filled.append) is None
    monkeypatch.setenv("MXTRAIN_LOCAL_SIZE", "4")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def fill(folder):
        filled.append((folder / "file").write_text("whole"))

    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(host_folder, ["key"] * 4, [fill] * 4))
    assert (len(filled), (folder / "file").read_text()) == (1, "whole")
