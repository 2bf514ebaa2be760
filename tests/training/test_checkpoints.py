import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mxtrain
from mxtrain.job.errors import UserError
from mxtrain.training import checkpoint_format
from mxtrain.training.checkpoint_format import Checkpoint, Damaged, decode, encode
from mxtrain.training.checkpoints import CheckpointFolder
from mxtrain.training.state import Position, State
from tests.support.data import make_blobs
from tests.support.jobs import assert_close, assert_identical, metrics_of, weights_of
from tests.support.marks import slow_except

PAIR = make_blobs(40)


def at_step(step, size=10):
    state = State({"w": np.full(size, step, np.float32)}, position=Position(step=step))
    return Checkpoint(state, {"network": "mlp"}, {})


def fit(output, pair=PAIR, **changes):
    settings = {"network": "mlp", "hidden_units": 4, "epochs": 3, "batch_size": 16, **changes}
    settings.setdefault("report", False)
    return mxtrain.fit(train=pair, validation=pair, output=output, **settings)


class StopAt(mxtrain.Callback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, progress):
        if progress.step == self.step:
            progress.stop()


def test_no_flipped_bit_and_no_cut_goes_unnoticed():
    content = encode(at_step(3))
    for place in range(len(content)):
        flipped = bytearray(content)
        flipped[place] ^= 1 << place % 8
        for harmed in (bytes(flipped), content[:place]):
            with pytest.raises(Damaged):
                decode(harmed)


@given(st.binary(max_size=200))
def test_garbage_is_damage(content):
    with pytest.raises(Damaged):
        decode(content)


def test_a_newer_format_is_refused_not_passed_over(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_format, "CHECKPOINT_FORMAT", 99)
        content = encode(at_step(1))
    with pytest.raises(UserError, match="format 99"):
        decode(content)


@pytest.mark.parametrize(
    "harm", [lambda b: b[:-9], lambda b: b[:900] + bytes([b[900] ^ 4]) + b[901:]]
)
def test_a_damaged_newest_checkpoint_falls_back(tmp_path, caplog, harm):
    whole = fit(tmp_path).weights
    newest = max((tmp_path / "checkpoints").iterdir())
    newest.write_bytes(harm(newest.read_bytes()))
    assert_identical(fit(tmp_path).weights, whole)
    assert f"Skipping the damaged checkpoint {newest}" in caplog.text
    assert "Resuming after step 6" in caplog.text


def test_a_save_that_runs_out_of_room_harms_no_earlier_checkpoint(tmp_path):
    folder = CheckpointFolder(tmp_path, keep=2)
    earlier = {file: file.read_bytes() for file in map(folder.save, map(at_step, (1, 2)))}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 22, limits[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot write .*checkpoint-0-000000003"):
            folder.save(at_step(3, size=1 << 21))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == earlier


def test_a_few_are_kept_and_none_is_deleted_while_it_uploads(tmp_path):
    folder = CheckpointFolder(tmp_path, keep=2)
    (tmp_path / "notes.txt").touch()
    first = folder.save(at_step(1))
    Path(f"{first}.sagemaker-uploading").touch()
    later = [folder.save(at_step(step)) for step in (2, 3, 10)]
    assert sorted(tmp_path.glob("*.safetensors")) == [first, *later[1:]]
    Path(f"{first}.sagemaker-uploaded").touch()
    last = folder.save(at_step(11))
    assert sorted(tmp_path.glob("*.safetensors")) == [first, later[2], last]  # S3's only one
    Path(f"{later[2]}.sagemaker-uploaded").touch()
    newest = folder.save(at_step(12))
    assert sorted(tmp_path.glob("*.safetensors")) == [later[2], last, newest]
    assert (tmp_path / "notes.txt").exists()
    assert not Path(f"{first}.sagemaker-uploaded").exists()


@pytest.mark.parametrize(
    "optimizer",
    slow_except(
        ["sgd", "adamw", "nadam", "lamb", "lars", "dcasgd", "sgld", "ftml"], "sgd", "adamw"
    ),
)
def test_optimizers_resume_exactly(tmp_path, optimizer):
    recipe = {"optimizer": optimizer, "dropout": 0.2, "mixup_alpha": 0.4, "keep_best": True}
    whole = fit(tmp_path / "whole", **recipe)
    assert fit(tmp_path / "parts", callbacks=[StopAt(4)], **recipe).step == 4
    resumed = fit(tmp_path / "parts", **recipe)
    assert_identical(resumed.weights, whole.weights)
    for entry in resumed.history + whole.history:
        del entry["seconds"], entry["data_seconds"]
    assert resumed.history == whole.history


@pytest.mark.slow
def test_adam_resumes_from_one_device_onto_two(tmp_path):
    whole = fit(tmp_path / "whole", optimizer="adam")
    fit(tmp_path / "parts", optimizer="adam", callbacks=[StopAt(4)])
    assert_close(fit(tmp_path / "parts", optimizer="adam", cpu_contexts=2).weights, whole.weights)


def test_checkpoints_by_time(tmp_path):
    fit(tmp_path, checkpoint_seconds=1e-9, checkpoint_epochs=0)
    assert [file.stem[-2:] for file in sorted((tmp_path / "checkpoints").iterdir())] == [
        "07",
        "08",
        "09",
    ]


def test_changed_settings_take_effect_and_are_logged(tmp_path, caplog):
    fit(tmp_path, lr_schedule="constant", learning_rate=0.1)
    before = weights_of(tmp_path)["fc1_weight"]
    changes = {"learning_rate": 1e-6, "weight_decay": 1e5, "momentum": 0, "epochs": 4}
    result = fit(tmp_path, lr_schedule="constant", **changes)
    assert [entry["learning_rate"] for entry in result.history] == [0.1, 0.1, 0.1, 1e-6]
    np.testing.assert_allclose(result.weights["fc1_weight"], before * 0.9**3, atol=1e-4)
    for change in ("epochs was 3 and is now 4", "learning_rate was 0.1", "weight_decay was 0.0001"):
        assert change in caplog.text


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"network": "cnn"}, "network was 'mlp' and is now 'cnn'"),
        ({"hidden_units": 5}, r"shape of fc1_weight was \[4, 64\] and is now \[5, 64\]"),
        ({"pair": make_blobs(41)}, "data .* was 40 and is now 41"),
        ({"pair": make_blobs(40, seed=5)}, "data "),
        ({"batch_size": 8}, "global_batch_size was 16 and is now 8"),
    ],
)
def test_another_job_is_refused_with_the_difference(tmp_path, changes, named):
    fit(tmp_path)
    kept = {file: file.read_bytes() for file in (tmp_path / "checkpoints").iterdir()}
    with pytest.raises(UserError, match=named):
        fit(tmp_path, **changes)
    assert {file: file.read_bytes() for file in (tmp_path / "checkpoints").iterdir()} == kept


def test_a_finished_job_only_exports_again(tmp_path, caplog):
    first = fit(tmp_path, checkpoint_frequency=2)
    second_epoch = weights_of(tmp_path, epoch=2)
    for lost in ("model", "output"):  # as after a spot restart
        shutil.rmtree(tmp_path / lost)
    caplog.clear()
    again = fit(tmp_path, checkpoint_frequency=2)
    assert "Time cost" not in caplog.text
    assert_identical(weights_of(tmp_path), first.weights)
    assert_identical(weights_of(tmp_path, epoch=2), second_epoch)
    assert metrics_of(tmp_path)["final"] == again.final == first.final


def test_nan_stops_the_job_and_leaves_the_last_good_checkpoint(tmp_path):
    good = fit(tmp_path, epochs=1).weights
    with pytest.raises(UserError, match=r"NaN or infinite.*Lower learning_rate"):
        fit(tmp_path, learning_rate=1e30)
    assert_identical(
        decode(CheckpointFolder(tmp_path / "checkpoints", 2).newest()).state.weights, good
    )


def test_one_changed_value_among_many_rows_is_another_data_set(tmp_path):
    x, y = make_blobs(5000)
    fit(tmp_path, (x, y), epochs=1, batch_size=5000)
    x[1234, 0, 0, 0] ^= 1
    with pytest.raises(UserError, match="data content was"):
        fit(tmp_path, (x, y), epochs=1, batch_size=5000)
