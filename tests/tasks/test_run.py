"""What every task gets from the shared code, and that a new one needs nothing more."""

import dataclasses
import functools
import subprocess
import sys

import numpy as np
import pytest

import mxtrain
from mxtrain.data.samples import LabelKind
from mxtrain.engines.mxnet.engine import MxnetEngine
from mxtrain.engines.protocol import Graph, Input
from mxtrain.job.channels import Channels
from mxtrain.job.communicator import NoHeartbeat, SingleHost
from mxtrain.job.metrics import LOSS
from mxtrain.job.paths import Paths
from mxtrain.launch.job_spec import read_job
from mxtrain.model.card import ModelCard
from mxtrain.networks.preprocessing import UNSCALED
from mxtrain.recipes.defaults import remaining_defaults
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.declare import Group
from mxtrain.settings.resolve import UserSettings
from mxtrain.tasks import prepare, run
from mxtrain.tasks.registry import TASKS
from mxtrain.tasks.task import Task
from mxtrain.training.batch_source import BatchSource
from mxtrain.training.context import FitOptions, JobContext
from mxtrain.training.plan import MainMetric, Stage, StepInput, TrainingPlan, Validation
from mxtrain.training.update_rule import update_rule
from tests.data.helpers import write
from tests.support.data import make_blobs

BLOBS = make_blobs(40)


class Numbers:
    kind = LabelKind(continuous=True)

    def fit(self, train, label_format, shards):
        pass

    def encode(self, samples, skipped):
        return samples, {"value": samples.labels.values.astype(np.float32)}

    def strata(self, targets):
        return np.zeros(len(targets["value"]))

    def check(self, train, shards, description):
        pass

    def summarize(self, train, shards, description):
        return {}


class LinePlanner:
    """Least squares: a task that knows nothing of classes."""

    target_encoder = Numbers()

    def __init__(self, config, job):
        pass

    def find_weights(self, config):
        pass

    def add_facts(self, facts):
        return facts

    def plan(self, config, data, engine):
        line = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="line")
        loss = mx.sym.square(line - mx.sym.var("value")) * mx.sym.var("weight")
        source, one = BatchSource(data, engine.resident_bytes), Input((1,), "float32")
        inputs = {**source.inputs, "value": one, "weight": one}

        def measure(batch, outputs):
            errors = (outputs[0] - batch.targets["value"])[batch.real]
            return {"samples": len(errors), "loss": float(np.square(errors).sum())}

        def step_input(batch, step):
            arrays = {**batch.inputs, "weight": batch.real[:, None] / batch.global_count}
            return StepInput(arrays | batch.targets, functools.partial(measure, batch))

        predicting = Graph(line.tojson(), source.inputs, data.local_batch)
        stage = Stage(
            Graph(mx.sym.Group([loss, line]).tojson(), inputs, data.local_batch),
            update_rule(config.optimizer, {"line_weight": 1.0}, {}),
            config.run.epochs * data.steps_per_epoch,
            data.steps_per_epoch,
            lambda step: config.optimizer.learning_rate,
            functools.partial(source.batches, step_input),
            Validation(predicting, data.validation, measure),
        )
        about = {"algorithm": "line", "network": "line"}
        return TrainingPlan(
            title="A line",
            stages=[stage],
            initial_weights=lambda: {"line_weight": np.zeros((1, 3), np.float32)},
            identity={},
            exported_symbol=line.tojson(),
            card=ModelCard(inputs=data.inputs, normalization=UNSCALED, **about),
            report_sections=lambda weights: [],
            selection_metric=LOSS,
            main_metric=MainMetric(
                "loss", "mean", lambda batch, out: (out[0] - batch.targets["value"]) ** 2
            ),
        )


def test_a_new_task_needs_only_its_entry_in_the_registry(tmp_path, monkeypatch):
    monkeypatch.setitem(
        TASKS, "line", Task("line", "Line", Group, (), (LOSS,), Numbers, LinePlanner, None)
    )
    x = np.random.default_rng(0).normal(size=(50, 3))
    y = x @ [1.5, -2, 0.25]
    values = {"epochs": 20, "batch_size": 8, "validation_split": 0.2, "keep_best": True}
    values |= {"momentum": 0.5}
    folders = [tmp_path / name for name in ("model", "checkpoints", "output", "events")]
    inputs = FitOptions(arrays=((x, y), None))
    job = JobContext(Channels(tmp_path, {}), SingleHost(), NoHeartbeat(), *folders, inputs)
    result = run.run_task(UserSettings("line", values, Group, (remaining_defaults,)), job)
    assert result.final["validation_loss"] == min(e["validation_loss"] for e in result.history)
    np.testing.assert_allclose(mxtrain.load(result.model_dir).predict(x)[:, 0], y, atol=0.01)
    assert "A line" in (tmp_path / "output/report.html").read_text()


def test_a_script_keeps_a_hyperparameter_that_only_another_task_takes(tmp_path):
    write(tmp_path / "input/config/hyperparameters.json", '{"loss": "focal", "epochs": "3"}')
    assert read_job(Paths(tmp_path), in_script=True).hyperparameters.values == {"epochs": 3}
    with pytest.raises(mxtrain.JobError, match="loss"):
        read_job(Paths(tmp_path), {"algorithm": "regress"}, in_script=True)


def test_hyperparameters_are_checked_without_numpy_or_mxnet():
    program = """
import sys, mxtrain.launch.builtin, mxtrain.tasks.registry as registry
registry.parse_hyperparameters({"algorithm": "dec", "num_clusters": 2})
print(sorted({"mxnet", "numpy", "torch"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_a_validation_batch_that_does_not_fit_ends_the_job_at_its_first_step(tmp_path, monkeypatch):
    def no_room(*_):
        raise MemoryError

    started, counter = [], mxtrain.Callback()
    counter.on_step_start = lambda progress: started.append(progress.step)
    monkeypatch.setattr(MxnetEngine, "predictor", no_room)
    with pytest.raises(MemoryError):
        mxtrain.fit("mlp", BLOBS, BLOBS, output=tmp_path, batch_size=4, callbacks=[counter])
    assert started == [0]


@pytest.mark.parametrize(("batch_size", "warned"), [(64, True), (128, False)])
def test_tiny_batches_on_many_gpus_are_warned_of(tmp_path, monkeypatch, caplog, batch_size, warned):
    def with_8_gpus(*arguments):
        engine = open_engine(*arguments)
        engine.choice = dataclasses.replace(engine.choice, gpus=[None] * 8)
        return engine

    open_engine = prepare.open_engine
    monkeypatch.setattr(prepare, "open_engine", with_8_gpus)
    given = {"epochs": 1, "batch_size": batch_size, "report": False, "validation_folds": 0}
    mxtrain.fit("mlp", BLOBS, output=tmp_path, **given)
    assert ("Each of the 8 GPUs gets only 8 samples" in caplog.text) == warned
