"""A job's results tell the truth, are replaced as a whole, and harm nobody else's files."""

import functools
import itertools
import json
import re
import resource
import shutil
import signal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import mxtrain
from mxtrain import api
from mxtrain.cli.main import main
from mxtrain.job.errors import UserError
from mxtrain.runtime.mxnet_import import mx
from mxtrain.training import throttle
from tests.data.helpers import write
from tests.support.data import make_blobs
from tests.support.jobs import assert_identical, metrics_of

PAIR = make_blobs(40)
SORTED = tuple(array[np.argsort(PAIR[1], kind="stable")] for array in PAIR)


def fit(output, network="mlp", validation=SORTED, **given):
    given = {"epochs": 2, "batch_size": 8, "report": False, "lr": 0.001, **given}
    return mxtrain.fit(network, PAIR, validation, output=output, **given)


def files_of(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def last_logged(caplog, name):
    return float(re.findall(rf"Epoch\[\d+\] {name}=(\S+)", caplog.text)[-1])


def test_a_users_metric_is_computed_over_the_whole_validation_set(tmp_path):
    def f1(labels, probabilities, average):
        return metrics.f1_score(labels, probabilities.argmax(axis=1), average=average)

    final = fit(tmp_path, metric=functools.partial(f1, average="macro")).final
    probabilities = mxtrain.load(tmp_path).predict(SORTED[0])
    assert 0 < final["validation_f1"] == f1(SORTED[1], probabilities, "macro")


def test_a_finished_job_shows_the_settings_that_made_its_weights(tmp_path, caplog):
    first = fit(tmp_path)
    caplog.clear()
    fit(tmp_path, lr=0.5, report=True)
    assert metrics_of(tmp_path)["settings"]["learning_rate"]["value"] == 0.001
    assert "0.5<" not in (tmp_path / "output/data/report.html").read_text()
    assert re.search("nothing was trained.*--fresh", caplog.text)
    logged = last_logged(caplog, "Validation-accuracy")
    assert logged == pytest.approx(first.final["validation_accuracy"], abs=1e-6)
    fit(tmp_path, lr=0.002, epochs=3)
    changes = metrics_of(tmp_path)["changed_settings"]
    assert "After step 10: learning_rate was 0.001 and is now 0.002" in changes


def test_the_last_metric_lines_are_those_of_the_best_epoch(tmp_path, caplog):
    wrong = (PAIR[0], (PAIR[1] + 1) % 3)
    result = fit(tmp_path, validation=wrong, epochs=6, keep_best=True)
    assert result.final["epoch"] < 5
    assert last_logged(caplog, "Validation-loss") == pytest.approx(
        result.final["validation_loss"], abs=1e-6
    )


def test_fresh_starts_again_and_leaves_nothing_of_the_earlier_job(tmp_path):
    fit(tmp_path / "used", checkpoint_frequency=1, epochs=3, report=True, hidden_units=5)
    own = [
        write(tmp_path / "used" / name, "mine")
        for name in ("model/model-0099.params", "checkpoints/a")
    ]
    before = files_of(tmp_path / "used")
    with pytest.raises(UserError, match="class_weights has 2"):
        fit(tmp_path / "used", fresh=True, class_weights="1,2")
    assert files_of(tmp_path / "used") == before
    again, clean = fit(tmp_path / "used", fresh=True), fit(tmp_path / "clean")
    assert_identical(again.weights, clean.weights)
    assert [file.read_text() for file in own] == ["mine", "mine"]
    names = (
        {n for n in files_of(tmp_path / each) if "tfevents" not in n} for each in ("used", "clean")
    )
    assert next(names) - next(names) == {"model/model-0099.params", "checkpoints/a"}


def test_fresh_discards_nothing_when_the_same_job_makes_the_same_call_again(tmp_path, monkeypatch):
    def trained_steps(job_id, first_call):
        monkeypatch.setenv("MXTRAIN_JOB_ID", job_id)
        monkeypatch.setattr(api, "_fresh_calls", itertools.count(first_call))
        steps, callback = [], mxtrain.Callback()
        callback.on_step_end = steps.append
        fit(tmp_path, fresh=True, callbacks=[callback])
        return len(steps)

    calls = [("a", 0), ("a", 0), ("a", 1), ("b", 1)]
    assert [trained_steps(*call) for call in calls] == [10, 0, 10, 10]


@pytest.mark.parametrize("fresh", [False, True])
def test_a_stop_before_any_step_leaves_the_finished_model(tmp_path, monkeypatch, fresh):
    fit(tmp_path)
    before = files_of(tmp_path / "model")
    monkeypatch.setattr(api.NoHeartbeat, "stop_requested", True)
    with pytest.raises(SystemExit):
        fit(tmp_path, fresh=fresh)
    assert files_of(tmp_path / "model") == before


def test_an_onnx_file_does_not_outlive_its_weights(tmp_path):
    fit(tmp_path)
    stale = write(tmp_path / "model/model.onnx", "of the second epoch")
    fit(tmp_path, epochs=3)
    assert not stale.exists()


def test_a_failed_onnx_export_keeps_the_mxnet_model(tmp_path, monkeypatch):
    pytest.importorskip("onnx")

    def refuse(*_):
        raise UserError("ONNX differs")

    monkeypatch.setattr("mxtrain.training.session.export_onnx", lambda *_: 0.0)
    monkeypatch.setattr("mxtrain.model.export.export_onnx", refuse)
    with pytest.raises(UserError, match="ONNX differs"):
        fit(tmp_path, export_onnx=True)
    assert mxtrain.load(tmp_path).predict(PAIR[0]).shape == (40, 3)


def test_a_full_disk_leaves_the_earlier_model_whole(tmp_path):
    fit(tmp_path)
    before, limits = files_of(tmp_path / "model"), resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot write .*model-0000\.params"):
            fit(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files_of(tmp_path / "model") == before


_NAMES = [
    *(f"model/{name}" for name in ("model.json", "model.onnx", "model-0003.params", "notes.txt")),
    *(f"output/data/{name}" for name in ("metrics.json", "report.html", "clusters.csv", "a.csv")),
    *("checkpoints/epoch.params", "output/tensorboard/events.out.tfevents.1.mine", "data/a.txt"),
]


@settings(max_examples=25)
@given(st.sets(st.sampled_from(_NAMES), max_size=3), st.booleans())
def test_no_command_changes_a_file_that_is_not_ours(tmp_path_factory, names, fresh):
    root = tmp_path_factory.mktemp("home")
    np.savez(write(root / "data/set.npz", ""), x=PAIR[0], y=PAIR[1])
    for name in names:
        write(root / name, "{}")
    before = files_of(root)
    try:
        fit(root, epochs=1, batch_size=40, fresh=fresh)
    except UserError as error:
        assert "mxtrain did not write" in str(error)
        assert files_of(root) == before
    else:
        for output in ("predictions.csv", "data/set.npz", "model/model.json"):
            main(["predict", str(root), str(root / "data/set.npz"), "--output", str(root / output)])
        assert mxtrain.load(root).classes == ("0", "1", "2")
    assert files_of(root).items() >= before.items()


def test_a_second_block_is_told_about_prefix_and_fresh(tmp_path):
    fit(tmp_path, mx.gluon.nn.Dense(3), normalization="data")
    with pytest.raises(UserError, match=r"fresh=True.*give yours a prefix"):
        fit(tmp_path, mx.gluon.nn.Dense(3), normalization="data")
    assert fit(tmp_path, mx.gluon.nn.Dense(3), normalization="data", fresh=True).step == 10


@pytest.mark.slow
def test_quick_epochs_do_not_each_rewrite_a_long_history(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(throttle, "_SECONDS_PER_EPOCH", 1000)
    fit(tmp_path, validation=None, epochs=120, batch_size=40, log_interval=50)
    assert caplog.text.count("Saved checkpoint") == 51
    assert len(metrics_of(tmp_path)["history"]) == 120
    shutil.rmtree(tmp_path / "model")
    assert len(fit(tmp_path, validation=None, epochs=121, batch_size=40).history) == 121


@pytest.mark.parametrize("given", [{"beta_1": 1}, {"beta_2": 1}, {"eps": 0}])
def test_the_ends_of_aws_ranges_train(tmp_path, given):
    history = fit(tmp_path, optimizer="adam", **given).history
    assert history[1]["train_loss"] < history[0]["train_loss"]


def test_a_tensor_over_mxnets_limit_is_named(tmp_path):
    wide = (np.random.default_rng(0).random((4, 30_000)), [0, 1, 0, 1])
    with pytest.raises(UserError, match="MXNet's limit"):
        mxtrain.fit("mlp", wide, output=tmp_path, hidden_units=100_000)


def test_model_json_lists_its_files(tmp_path):
    fit(tmp_path, checkpoint_frequency=2)
    listed = json.loads((tmp_path / "model/model.json").read_text())["files"]
    assert {*listed, "model.json"} == files_of(tmp_path / "model").keys()
