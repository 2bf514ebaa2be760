"""The commands, functions and variables that the manual of a release has shown."""

import dataclasses
import importlib
import inspect
import os
from pathlib import Path

import pytest

import mxtrain
from mxtrain.cli.arguments import parse_arguments
from mxtrain.runtime.cpus import usable_cpus
from mxtrain.script.settings import parse_script_settings
from mxtrain.supervisor.addresses import control_ports
from mxtrain.supervisor.outcome import EXIT_INTERRUPTED

ROOT = Path(__file__).parents[1]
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
