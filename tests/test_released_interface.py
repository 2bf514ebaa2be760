"""What release 0.1.0 offered and stored. Add to these lists, and never take from them."""

import dataclasses
import importlib
import inspect
import json
import os
import re
import shutil
from pathlib import Path

import pytest

import mxtrain
from mxtrain.cli import describe
from mxtrain.cli.arguments import parse_arguments
from mxtrain.runtime.cpus import usable_cpus
from mxtrain.script.settings import parse_script_settings
from mxtrain.supervisor.addresses import control_ports
from mxtrain.supervisor.outcome import EXIT_INTERRUPTED
from tests.support.jobs import assert_close, metrics_of, weights_of

ROOT = Path(__file__).parents[1]
FORMAT_1 = ROOT / "tests/fixtures/format-1"
RELEASED = json.loads((ROOT / "tests/fixtures/described-0.1.0.json").read_text())
NEW_DEFAULTS = {"precision_dtype": "auto"}
"""Each has its upgrade step in CHANGELOG.md."""
COMMANDS = [
    "train -- python own.py",
    "local --channel train=a --set a=b --hosts 2 --image i --output o --upload s --demo -- own",
    "launch train.py --own 1",
    "predict model a b --output o --format jsonl --probabilities --set a=b",
    "describe --format markdown",
    "describe --json",
    "doctor",
]
SCRIPTS = "build-image demo lint lock make-base-image setup test test-containers test-torch"
JOBS = {
    "classify": {"network": "mlp", "hidden_units": 4, "optimizer": "adam", "epochs": 2},
    "dec": {
        **{"algorithm": "dec", "num_clusters": 2, "encoder_units": "4,2", "augment": False},
        **{"autoencoder_steps": 40, "refine_steps": 8, "update_interval": 4, "tolerance": 0},
        **{"kmeans_restarts": 2, "normalization": "data", "learning_rate": 0.01},
    },
}


def test_hyperparameters_aliases_networks_and_metric_regexes():
    today = json.loads(describe.as_json())
    by_name = {each["name"]: each for each in today["hyperparameters"]}
    for released in RELEASED["hyperparameters"]:
        now = by_name[released["name"]]
        assert now["default"] == NEW_DEFAULTS.get(now["name"], released["default"]), released
        assert set(now["aliases"]) >= set(released["aliases"]), released
        # A range may grow to include its ends.
        accepted = f"{now['type']}, {now['type'].replace('≤', '<').replace('≥', '>')}"
        assert set(accepted.split(", ")) >= set(released["type"].split(", ")), released
    for key in ("networks", "metric_definitions"):
        assert [each for each in RELEASED[key] if each not in today[key]] == []


@pytest.mark.parametrize("line", COMMANDS)
def test_commands_and_flags(line):
    options = parse_arguments(line.split())
    assert callable(importlib.import_module(f"mxtrain.cli.{options.subcommand}").run)


def test_the_python_api():
    parameters = list(inspect.signature(mxtrain.fit).parameters)
    assert parameters[:3] == ["network", "train", "validation"]
    assert {"output", "start_from", "metric", "monitor_statistic", "callbacks"} <= set(parameters)
    for kind, names in {
        mxtrain.Result: "interrupted step steps history final weights model_dir",
        mxtrain.Progress: "epoch step steps learning_rate metrics is_leader weights stop stage",
    }.items():
        fields = [field.name for field in dataclasses.fields(kind)]
        assert fields[: len(names.split())] == names.split()
    assert {"on_step_start", "on_step_end", "on_epoch_end"} <= vars(mxtrain.Callback).keys()
    with pytest.raises(mxtrain.JobError):
        mxtrain.fit(epochz=1)
    assert importlib.import_module("mxtrain.runtime.mxnet_import").mx.__version__ == "1.9.1"
    utilities = importlib.import_module("sagemaker_mxnet_container.training_utils")
    assert utilities.scheduler_host(["algo-1", "algo-2"]) == "algo-1"
    assert callable(utilities.save)


def test_variables_script_settings_exit_code_and_scripts(monkeypatch):
    monkeypatch.setenv("MXTRAIN_CPUS", "7")
    monkeypatch.setenv("MXTRAIN_PORT", "5000")
    assert (usable_cpus(), control_ports()[0], EXIT_INTERRUPTED) == (7, 5000, 143)
    names = ("startup_timeout", "heartbeat_timeout", "stall_timeout", "max_restarts")
    given = {f"sagemaker_mxtrain_{name}": "3" for name in names}
    script, cluster = parse_script_settings(given | {"sagemaker_mxtrain_interface": "function"})
    assert (script.interface, {getattr(cluster, name) for name in names}) == ("function", {3})
    assert all(os.access(ROOT / "scripts" / name, os.X_OK) for name in SCRIPTS.split())


@pytest.mark.parametrize(
    ("algorithm", "fixture", "resumed"),
    [("classify", FORMAT_1, "step 4,"), ("dec", FORMAT_1 / "dec", "step 6 of stage 2,")],
)
def test_a_format_1_checkpoint_resumes_to_the_model_that_its_release_made(
    tmp_path, caplog, algorithm, fixture, resumed
):
    shutil.copytree(fixture / "checkpoints", tmp_path / "checkpoints")
    data = FORMAT_1 / "data.npz"
    mxtrain.fit(train=data, output=tmp_path, batch_size=4, log_interval=1, **JOBS[algorithm])
    assert f"Resuming after {resumed}" in caplog.text
    assert re.findall(r"Changed since the checkpoint: (\w+)", caplog.text) == ["log_interval"]
    assert_close(weights_of(tmp_path), weights_of(fixture), 1e-4)
    for line in (r"Epoch\[\d+\] Train-loss=\d", r"Epoch\[\d+\] Time cost=\d", "Saved checkpoint-"):
        assert re.search(line, caplog.text)
    card, released = (json.loads((f / "model/model.json").read_text()) for f in (tmp_path, fixture))
    assert card.keys() >= released.keys()
    assert card["format_version"] == 1
    assert mxtrain.load(fixture / "model").predict(data).shape == (12, len(card["classes"]))
    if algorithm == "dec":
        ours, theirs = metrics_of(tmp_path), json.loads((fixture / "metrics.json").read_text())
        assert (ours["format_version"], ours["status"]) == (1, "completed")
        assert ours["final"] == pytest.approx(theirs["final"], abs=1e-4)
        assert list(map(set, ours["history"])) == list(map(set, theirs["history"]))


def test_a_job_that_a_release_finished_can_be_run_again(tmp_path, caplog):
    shutil.copytree(FORMAT_1 / "checkpoints", tmp_path / "checkpoints")
    given = JOBS["classify"] | {"epochs": 1}
    mxtrain.fit(train=FORMAT_1 / "data.npz", output=tmp_path, batch_size=4, **given)
    assert "Nothing was trained" in caplog.text
    assert metrics_of(tmp_path)["settings"]["epochs"]["source"] == "checkpoint"
