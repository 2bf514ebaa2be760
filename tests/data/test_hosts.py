import numpy as np
import pytest

from mxtrain.job.channels import Channel
from mxtrain.job.errors import UserError
from tests.data.helpers import (
    CLASSES,
    images,
    list_text,
    on_hosts,
    opened,
    read,
    real_rows,
    write,
    write_folders,
    write_records,
)

ENTRIES = images()
SHARDS = [ENTRIES[:3], [], ENTRIES[3:]]  # one class alone, nothing, and the rest
AGREED = ("input", "classes", "class_counts", "normalization", "steps_per_epoch", "fingerprint")


def pairs(samples, labels):
    return sorted(zip(np.array(samples).tolist(), np.array(labels).tolist(), strict=True))


def sharded(path, name="train"):
    return Channel(name, path, sharded=True)


def trained_and_validated(datas):
    """What the hosts see in an epoch, having checked that they agree."""
    assert len({str([getattr(data, name) for name in AGREED]) for data in datas}) == 1
    steps = [list(data.feed.batches(0, data.steps_per_epoch)) for data in datas]
    for step in zip(*steps, strict=True):
        assert {batch.global_count for batch in step} == {sum(b.real.sum() for b in step)}
    trained = pairs(*real_rows(batch for own in steps for batch in own)[:2])
    validation = [batch for data in datas for batch in data.validation.batches()]
    return trained, pairs(*real_rows(validation)[:2]) if validation else []


@pytest.fixture
def everything(tmp_path):
    return pairs(*read(write_folders(tmp_path / "all", ENTRIES))[:2])


@pytest.mark.parametrize("form", ["folders", "records"])
def test_shards_that_are_unequal_lack_a_class_or_are_empty(tmp_path, everything, form):
    for rank, shard in enumerate(SHARDS):
        write_folders(tmp_path / f"{rank}/wrapping", shard if form == "folders" else [])
        if form == "records" and shard:
            write_records(tmp_path / f"{rank}/a.rec", shard)

    def host(comm):
        path = tmp_path / str(comm.rank)
        return opened(sharded(path), sharded(path, "validation"), comm=comm, batch_size=2)

    datas = on_hosts(3, host)
    assert trained_and_validated(datas) == (everything, everything)
    assert datas[1].classes == (CLASSES if form == "folders" else ("0", "1", "2"))
    assert (datas[1].class_counts, datas[1].steps_per_epoch) == ((4, 4, 4), 5)
    assert datas[1].normalization.std == pytest.approx(opened(tmp_path / "all").normalization.std)
    assert datas[1].fingerprint["class counts"] == [4, 4, 4]
    padding = next(datas[1].feed.batches(0, 1)).inputs["data"].tolist()
    assert all(image in [sample for sample, _ in everything] for image in padding)


def test_sharded_images_with_a_replicated_list_and_a_split(tmp_path, everything):
    for rank, shard in enumerate(SHARDS):
        write_folders(tmp_path / str(rank), shard)
    lists = write(tmp_path / "lists/a.lst", list_text(ENTRIES)).parent

    def host(comm):
        path = sharded(tmp_path / str(comm.rank))
        return opened(path, lists=lists, comm=comm, batch_size=2, validation_split=0.3)

    trained, validated = trained_and_validated(on_hosts(3, host))
    assert (sorted(trained + validated), len(validated)) == (everything, 4)
    (tmp_path / "2" / ENTRIES[5][0]).unlink()
    with pytest.raises(UserError, match=r"a\.lst, line 6.*is not in the channel"):
        on_hosts(3, host)


def test_sharded_tables_with_a_test_file_on_one_host(tmp_path):
    write(tmp_path / "0/train-0.csv", "1,b\n2,b\n")
    write(tmp_path / "1/train-1.csv", "3,a\n")
    write(tmp_path / "2/test.csv", "4,b\n")
    datas = on_hosts(3, lambda comm: opened(sharded(tmp_path / str(comm.rank)), comm=comm))
    assert trained_and_validated(datas) == ([([1], 1), ([2], 1), ([3], 0)], [([4], 1)])
    write(tmp_path / "1/train-1.csv", "0,3\n")
    with pytest.raises(UserError, match="chose different columns as the label"):
        on_hosts(3, lambda comm: opened(sharded(tmp_path / str(comm.rank)), comm=comm))
    with pytest.raises(UserError, match="Some shards have numeric labels"):
        on_hosts(3, lambda c: opened(sharded(tmp_path / str(c.rank)), comm=c, label_column="1"))


@pytest.mark.parametrize("other", ["sample_submission.csv", "copy.jsonl", "metadata.json"])
def test_a_shard_with_no_data_is_judged_with_the_others(tmp_path, other):
    write(tmp_path / "0/a.csv", "x,photo,label\n1.5,a.jpg,0\n2.5,b.jpg,1\n")
    text = "x,photo,label\n7.5,c,0\n" if other.endswith("csv") else '{"x": 7.5, "label": 0}\n'
    write(tmp_path / "1" / other, text)
    datas = on_hosts(
        2, lambda c: opened(sharded(tmp_path / str(c.rank)), comm=c, ignore_columns="photo")
    )
    assert trained_and_validated(datas) == ([([1.5], 0), ([2.5], 1)], [])


def test_a_replicated_list_counts_each_line_once(tmp_path):
    entries = [(name.partition("/")[2], *rest) for name, *rest in ENTRIES]
    lists = write(tmp_path / "lists/a.lst", list_text(entries) + "not a line.png\n").parent

    def host(comm):
        return opened(sharded(tmp_path / str(comm.rank)), comm=comm, lists=lists, max_bad_samples=1)

    for rank in range(2):
        write_folders(tmp_path / f"{rank}/train", entries[rank::2])
    assert on_hosts(2, host)[0].train.size == len(entries)
    for rank in range(2):
        write_folders(tmp_path / f"{rank}/test", entries[1 - rank :: 2])
    with pytest.raises(UserError, match="matches several files"):
        on_hosts(2, host)


@pytest.mark.parametrize("is_sharded", [False, True])
def test_skipping_keeps_hosts_in_step_and_the_allowance_is_the_jobs(
    tmp_path, everything, is_sharded
):
    bad = [("ant/0.png", 0, b"bad"), ("ant/00.png", 0, b"")]
    for rank in range(2):
        own = [*ENTRIES[rank::2], bad[rank]] if is_sharded else ENTRIES + bad
        write_folders(tmp_path / str(rank), own)

    def host(comm, allowed):
        path = Channel("train", tmp_path / str(comm.rank), sharded=is_sharded)
        return opened(path, comm=comm, batch_size=2, max_bad_samples=allowed, output=tmp_path)

    assert trained_and_validated(on_hosts(2, lambda comm: host(comm, 2))) == (everything, [])
    assert len((tmp_path / "skipped-samples.jsonl").read_text().splitlines()) == 2
    with pytest.raises(UserError, match="more bad samples than max_bad_samples=1"):
        on_hosts(2, lambda comm: host(comm, 1))


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        (ENTRIES[1:], "11 samples"),
        ([], "0 samples"),
        ([(*ENTRIES[0][:2], ENTRIES[1][2]), *ENTRIES[1:]], "different content"),
    ],
    ids=range(3),
)
def test_replicas_that_differ_are_refused_by_host(tmp_path, other, difference):
    for rank, entries in enumerate([ENTRIES, ENTRIES, other]):
        write_folders(tmp_path / str(rank), entries)
    with pytest.raises(
        UserError, match=rf"on algo-3 \({difference}\) differs from the data on algo-1"
    ):
        on_hosts(3, lambda comm: opened(tmp_path / str(comm.rank), comm=comm))
