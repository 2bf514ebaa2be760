"""Real jobs, through `mxtrain train`, on each way that data can arrive."""

import json

import pytest

from mxtrain.local.hosts import run_processes
from mxtrain.local.layout import LocalJob
from tests.data.helpers import (
    images,
    list_text,
    serve_pipe,
    write,
    write_folders,
    write_raw_records,
    write_records,
)
from tests.support.jobs import assert_close, assert_identical, metrics_of, weights_of

ENTRIES = images(23, "JPEG", (70, 90))
SHUFFLED = [n * 7 % 23 for n in range(23)]
SETTINGS = {
    "network": "mlp",
    "hidden_units": "8",
    "epochs": "2",
    "global_batch_size": "6",
    "learning_rate": "0.005",
    "image_shape": "3,8,8",
    "augmentation_type": "crop_color",
    "num_gpus": "0",
}


def train(output, declared, fill, hosts=1, expect=0, **settings):
    """`fill(rank, folder)` makes a host's channels, which are all as `declared` says."""
    job = LocalJob(output, hosts)
    with job.locked():
        job.lay_out({}, SETTINGS | settings, linked=True)
        for rank, tree in enumerate(job.trees.values()):
            write(tree.config / "inputdataconfig.json", json.dumps(declared))
            fill(rank, tree.channels)
        assert run_processes(job, []) == expect
    return weights_of(output), metrics_of(output)["final"]


@pytest.fixture(scope="module")
def from_folders(tmp_path_factory):
    def fill(rank, folder):
        write_folders(folder / "train", ENTRIES)

    return train(tmp_path_factory.mktemp("folders"), {"train": {}}, fill)[0]


@pytest.mark.slow
def test_folders_lists_and_records_give_the_same_weights(tmp_path, from_folders):
    def listed(rank, folder):
        write_folders(folder / "train", ENTRIES)
        lines = list_text(ENTRIES).splitlines(keepends=True)
        write(folder / "train_lst/a.lst", "".join(lines[n] for n in SHUFFLED))

    def packed(rank, folder):
        write_records(folder / "train/a.rec", ENTRIES, SHUFFLED)

    from_list, _ = train(tmp_path / "list", {"train": {}, "train_lst": {}}, listed)
    from_records, _ = train(tmp_path / "rec", {"train": {"TrainingInputMode": "FastFile"}}, packed)
    assert_identical(from_folders, from_list)
    assert_identical(from_folders, from_records)


@pytest.mark.slow
@pytest.mark.parametrize("hosts", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_pipe_mode_trains_as_file_mode_does(tmp_path, from_folders, hosts):
    records = write_records(tmp_path / "a.rec", ENTRIES, SHUFFLED).read_bytes()
    pairs = [part for _, label, image in ENTRIES[::2] for part in (image, b"%d" % label)]
    manifest = write_raw_records(tmp_path / "manifest", pairs).read_bytes()
    pipe = {"TrainingInputMode": "Pipe"}

    def fill(rank, folder):
        serve_pipe(folder / "train_0", records)
        serve_pipe(folder / "validation_0", manifest)

    declared = {"train": pipe, "validation": pipe | {"RecordWrapperType": "RecordIO"}}
    weights, final = train(tmp_path / "job", declared, fill, hosts)
    assert_close(from_folders, weights, 1e-5 if hosts > 1 else 0)
    assert final["validation_samples"] == 12


@pytest.mark.slow
def test_unequal_and_empty_shards_train_with_a_sample_skipped(tmp_path):
    shards = [[], ENTRIES[:5], [*ENTRIES[5:], ("ant/cut.jpg", 0, ENTRIES[0][2][:-99])]]
    sharded = {"S3DistributionType": "ShardedByS3Key"}

    def fill(rank, folder):
        for channel in ("train", "validation"):
            write_folders(folder / channel, shards[rank])

    declared = {"train": sharded, "validation": sharded}
    _, final = train(tmp_path, declared, fill, hosts=3, network="cnn", max_bad_samples="2")
    assert final["validation_samples"] == len(ENTRIES)
    assert (tmp_path / "output/data/skipped-samples.jsonl").read_text().count("cut.jpg") == 2


@pytest.mark.slow
def test_shards_resume_exactly_and_a_changed_epoch_length_is_refused(tmp_path):
    def run(output, cut, **given):
        def fill(rank, folder):
            write_folders(folder / "train", (ENTRIES[:cut], ENTRIES[cut:])[rank])

        declared = {"train": {"S3DistributionType": "ShardedByS3Key"}}
        given |= {"lr_schedule": "constant", "normalization": "imagenet"}
        return train(tmp_path / output, declared, fill, hosts=2, **given)[0]

    run("parts", 5, epochs="1")
    run("parts", 11, expect=1)
    assert "steps in an epoch was 6 and is now 4" in (tmp_path / "parts/output/failure").read_text()
    assert_identical(run("parts", 5), run("whole", 5))
