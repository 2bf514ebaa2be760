"""What a job's log shows, and what goes to a file instead."""

import json
import logging
import re

import pytest

from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from mxtrain.job.paths import Paths
from mxtrain.launch.job_spec import read_job
from mxtrain.tasks.registry import parse_hyperparameters
from mxtrain.training import throttle
from tests.support.data import make_blobs
from tests.support.fitting import StopAfter, fit

PAIR = make_blobs(40)
JOB = {"validation": make_blobs(12, seed=1), "batch_size": 8, "hidden_units": 4}


def logged_epochs(caplog):
    return [int(each) for each in re.findall(r"Epoch\[(\d+)\] Validation-accuracy", caplog.text)]


@pytest.mark.parametrize(
    ("given", "seconds", "expected"),
    [
        ({"epochs": 10}, 1000, range(10)),
        ({"epochs": 11}, 1000, [0, 1, 10]),
        ({"epochs": 11, "log_interval": 50}, 1000, range(11)),
        ({"epochs": 11}, 0, range(11)),
        ({"epochs": 11, "callbacks": [StopAfter(35)]}, 1000, [0, 1, 6]),
    ],
    ids=["short", "long", "log_interval", "slow epochs", "stopped"],
)
def test_which_epochs_are_logged(tmp_path, caplog, monkeypatch, given, seconds, expected):
    monkeypatch.setattr(throttle, "_LOG_SECONDS", seconds)
    result = fit("mlp", PAIR, tmp_path, **JOB, **given)
    assert logged_epochs(caplog) == list(expected)
    assert len(result.history) == expected[-1] + 1
    last = re.findall(r"Validation-loss=(\S+)", caplog.text)[-1]
    assert float(last) == pytest.approx(result.final["validation_loss"], abs=1e-6)


@pytest.mark.parametrize(("given", "interval"), [({}, 50), ({"disp_batches": "0"}, 0)])
def test_a_tuning_jobs_trial_logs_every_epoch(tmp_path, given, interval):
    (config := Paths(tmp_path).config).mkdir(parents=True)
    (config / "hyperparameters.json").write_text(
        json.dumps({"_tuning_objective_metric": "a", **given})
    )
    settings = read_job(Paths(tmp_path)).config.run
    assert settings.is_set("log_interval") and settings.log_interval == interval


def test_every_setting_is_in_a_file_that_describes_the_weights(tmp_path, caplog):
    file = tmp_path / "output/data/resolved-settings.json"
    fit("mlp", PAIR, tmp_path, epochs=1, lr=0.02, **JOB)
    settings = json.loads(file.read_text())
    assert str(file) in caplog.text and "xavier_magnitude" not in caplog.text
    assert settings["learning_rate"] == {"value": 0.02, "source": "user"}
    assert settings["xavier_magnitude"] == {"value": 2.0, "source": "default"}
    assert parse_hyperparameters(dict.fromkeys(settings)).values == {}  # all are declared
    fit("mlp", PAIR, tmp_path, epochs=1, lr=0.5, **JOB)  # it has finished, so nothing trains
    with pytest.raises(UserError, match="NaN"):
        fit("mlp", PAIR, tmp_path, epochs=2, lr=1e30, **JOB)
    assert json.loads(file.read_text()) == settings
    fit("mlp", PAIR, tmp_path, epochs=2, lr=0.01, **JOB)
    assert json.loads(file.read_text())["learning_rate"]["value"] == 0.01


def test_fit_keeps_the_level_that_a_program_set(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(log, "propagate", False)
    log.setLevel(logging.WARNING)
    fit("mlp", PAIR, tmp_path, epochs=1, **JOB)
    assert log.handlers and "Epoch[" not in capsys.readouterr().out
