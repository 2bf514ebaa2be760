"""The command line that people type."""

import importlib.util
import json
import re
from pathlib import Path

import pytest

from mxtrain.cli.arguments import hyperparameters_of, parse_arguments, script_of
from mxtrain.cli.main import main
from mxtrain.local.run import _output_for
from mxtrain.tasks.registry import parse_hyperparameters
from tests.data.helpers import write
from tests.support.jobs import metrics_of


@pytest.fixture(autouse=True)
def in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    write(tmp_path / "table.csv", "a,b").chmod(0o777)
    write(tmp_path / "run.sh", "#!/bin/sh").chmod(0o777)


def values(line):
    return parse_hyperparameters(hyperparameters_of(parse_arguments(line.split()))).values


@pytest.mark.parametrize(
    ("line", "channels", "command"),
    [
        ("photos", ["train=photos"], []),
        ("--random-flip photos --epochs 2", ["train=photos"], []),
        ("./table.csv --chan validation=v", ["train=./table.csv", "validation=v"], []),
        (
            "s3://b/photos --lr 1 -- python a.py --lr 2",
            ["train=s3://b/photos"],
            "python a.py --lr 2",
        ),
        ("--output o -- ./run.sh", [], "./run.sh"),
    ],
)
def test_data_is_told_from_a_program(line, channels, command):
    options = parse_arguments(["local", *line.split()])
    assert (options.channel, " ".join(options.command)) == (channels, command or "")


def test_any_hyperparameter_is_a_flag():
    line = "local photos --epochs 5 --lr=0.1 --image-shape 3,8,8 --random_flip --no-report"
    assert values(f"{line} --keep-best false --image tag --set seed=2") == {
        **{"epochs": 5, "learning_rate": 0.1, "image_shape": (3, 8, 8), "random_flip": True},
        **{"report": False, "keep_best": False, "seed": 2},
    }


def test_a_script_gets_its_flags_as_they_were_typed():
    options = parse_arguments(
        ["local", "photos", "--sagemaker-program", "a.py", "--log-every", "-1"]
    )
    assert hyperparameters_of(options) == {"sagemaker_program": "a.py", "log-every": "-1"}


def test_with_an_entry_point_no_flag_has_mxtrains_meaning():
    line = "local --no-report x --entry-point run.sh --out o --source s --set hosts=9 --hosts 2"
    options = parse_arguments([*line.split(), "--sagemaker-mpi-enabled", "true"])
    assert (options.hosts, options.output, options.source_dir) == (2, None, None)
    assert hyperparameters_of(options) == {
        **{"sagemaker_program": "run.sh", "sagemaker_mpi_enabled": "true"},
        **{"no-report": "x", "out": "o", "source": "s", "hosts": "9"},
    }


def test_without_an_entry_point_source_dir_may_be_a_scripts_flag():
    options = parse_arguments(
        ["local", "photos", "--sagemaker-program", "a.py", "--source-dir", "s"]
    )
    assert hyperparameters_of(options)["source-dir"] == "s"


@pytest.mark.parametrize(
    ("flags", "code", "name"),
    [
        ("--entry-point src/bin/a.py", "src/bin/a.py", "a.py"),
        ("--source-dir src --entry-point bin/a.py", "src", "bin/a.py"),
        ("--source-dir src/ --entry-point ./src/bin/a.py", "src", "bin/a.py"),
        ("--source_dir=src --entry_point bin/a.py", "src", "bin/a.py"),
        ("--source-dir . --entry-point run.sh", "", "run.sh"),
    ],
)
def test_a_script_is_named_from_its_folder_or_from_here(tmp_path, flags, code, name):
    write(Path("src/bin/a.py"), "")
    assert script_of(parse_arguments(["serve", *flags.split()])) == (tmp_path / code, name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"lr": 1e-3, "epochs": "9", "hidden_units": [4, 2], "report": false}'),
        ("a.toml", "\ufefflr = 1e-3\r\nepochs = 9\r\nhidden_units = [4, 2]\r\nreport = false"),
        ("a.yml", "# mine\nlr: 1e-3\nepochs: 9\nhidden_units:\n  - 4\n  - 2\nreport: no\n"),
    ],
)
def test_flags_override_a_config_file(name, text):
    write(Path(name), text)
    expected = {"learning_rate": 0.001, "epochs": 9, "hidden_units": (4, 2), "report": False}
    assert values(f"inspect photos --config {name}") == expected
    assert values(f"local --learning-rate 2 --config {name}") == expected | {"learning_rate": 2}


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        ("--epocs 5", "", "'epocs' is not a hyperparameter; did you mean epochs"),
        ("--entry-point a.py", "", "a.py does not exist"),
        ("--entry-point photos", "", "is a folder. Use --source-dir"),
        ("--entry-point ../run.sh --source-dir photos", "", "There is no ../run.sh in"),
        ("--source-dir photos", "", "needs --entry-point"),
        ("--entry-point run.sh --hybridize", "", "--hybridize needs a value"),
        ("--config b.yaml", "", "b.yaml.* does not exist"),
        ("--config a.yaml", "a: 1\n b: 2", "a.yaml cannot be read.*line 2"),
        ("--config a.yaml", "epochs=5", "must give a value for each name"),
        ("--config a.yaml", "a: &a [[1]]\nb: [*a, *a]", "'a' is nested"),
        ("--config a.yaml", "a: " + "1" * 2**20, "over the limit of 1 MiB"),
    ],
    ids=range(11),
)
def test_a_mistake_is_named_before_anything_is_written(capsys, line, text, message):
    write(Path("a.yaml"), text)
    assert main(["local", "photos", *line.split()]) == 1
    assert re.search(message, capsys.readouterr().err)
    assert not Path("runs").exists()


def test_all_missing_extras_are_named_before_any_work(capsys, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert main(["local", "s3://bucket/photos", "--export-onnx", "--engine", "torch"]) == 1
    assert re.findall(r"mxtrain\[(\w+)\]", capsys.readouterr().err) == ["onnx", "torch"]
    assert not Path("runs").exists()


@pytest.mark.slow
def test_the_output_folder_is_named_after_the_data(blobs):
    assert main(["local", str(blobs), "--network", "mlp", "--epochs", "1", "--no-report"]) == 0
    assert metrics_of(Path("runs", blobs.name))["status"] == "completed"


def test_the_default_output_folder_is_outside_every_channel(tmp_path, monkeypatch):
    assert _output_for({"train": "s3://bucket/sales.csv.gz"}) == Path("runs/sales")
    monkeypatch.chdir("photos")
    assert _output_for({"train": "."}) == tmp_path / "runs/photos"
    assert _output_for({"train": "../table.csv", "code": "."}) == tmp_path / "runs/table"


def test_describe_takes_a_name_an_alias_or_a_word(capsys):
    def names(word):
        assert main(["describe", word, "--json"]) == 0
        return [entry["name"] for entry in json.loads(capsys.readouterr().out)]

    assert names("lr") == names("learning-rate") == ["learning_rate"]
    assert {"warmup_epochs", "warmup_lr"} <= set(names("warmup"))
    assert main(["describe", "epocs"]) == 1
    assert "did you mean epochs" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flag", "start"), [("--help", "usage: mxtrain COMMAND"), ("--version", "mxtrain 0.")]
)
def test_help_and_version(capsys, flag, start):
    with pytest.raises(SystemExit, match="0"):
        main([flag])
    assert capsys.readouterr().out.startswith(start)
