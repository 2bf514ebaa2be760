"""What makes the torch engine fast must not change what it computes."""

import dataclasses
import functools
import types
import typing

import numpy as np
import pytest
import torch

from mxtrain.engines import open_engine
from mxtrain.engines.protocol import Step
from mxtrain.engines.torch import optimizer, tuning
from mxtrain.engines.torch.device import Device
from mxtrain.job.communicator import SingleHost
from mxtrain.networks.initialization import random_weights
from mxtrain.networks.preprocessing import IMAGENET, normalized_input
from mxtrain.networks.zoo import built_in
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.settings.optimizer import OptimizerName
from mxtrain.torchops.program import Program
from mxtrain.training.update_rule import update_rule
from tests.engines.both import harness
from tests.engines.both.harness import GPUS, joint_error
from tests.engines.both.recorder import Recording, record_graphs
from tests.support.datasets import config_of

pytestmark = pytest.mark.torch
SHAPE, ROWS = (3, 8, 8), 8
# cuDNN may sum in another order from one call to the next.
SAME = 1e-3 if GPUS else 0


class Problem:
    """A small cnn from bytes to loss, with six batches."""

    def __init__(self, **given):
        config, random = config_of(**given), np.random.default_rng(0)
        network = built_in("cnn", 4, SHAPE, config.network)
        scaled, constants = normalized_input(IMAGENET, SHAPE)
        self.weights = (
            random_weights(network, network.shapes(SHAPE)[0], config.network, 0) | constants
        )
        self.batches = [
            {
                "data": random.integers(256, size=(ROWS, *SHAPE), dtype=np.uint8),
                "target": np.eye(4, dtype=np.float32)[random.integers(4, size=ROWS)] / -ROWS,
            }
            for _ in range(6)
        ]
        symbol = harness.with_loss(mx.sym.log_softmax(network.symbol(data=scaled)))
        self.graph = harness.graph_of(symbol, self.batches[0])
        self.rule = update_rule(
            config.optimizer, dict.fromkeys(network.symbol.list_arguments()[1:], 1), {}
        )

    def train(self, engine, state=None, steps=6):
        """Every output is read only after the last step, newest first."""
        self.trainer = trainer = engine.trainer(self.graph, self.rule, self.weights, state or {})
        queued = [
            trainer.step(batch, Step(number, 1e-3 / (number + 1), number, keep_gradients=True))
            for number, batch in enumerate(self.batches[:steps])
        ]
        outputs = np.stack([pending()[0] for pending in reversed(queued)])
        return trainer.weights() | trainer.optimizer_state() | {"outputs": outputs}


@pytest.fixture
def with_graphs(monkeypatch):
    if not GPUS:
        record_graphs(monkeypatch)
    return functools.partial(harness.opened, "torch")


def plain(**given):
    return harness.opened("torch", cuda_graphs=False, torch_compile=False, **given)


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "float32") for name in typing.get_args(OptimizerName)),
        *(("sgd", dtype) for dtype in ("bfloat16", "float16")),
    ],
)
def test_replayed_steps_equal_plain_ones(with_graphs, caplog, name, dtype):
    problem, before = Problem(optimizer=name, dropout=0.2), Recording.replays
    replayed = problem.train(with_graphs(precision_dtype=dtype))
    assert joint_error(replayed, problem.train(plain(precision_dtype=dtype))) <= 10 * SAME
    assert warnings_in(caplog) == []
    assert GPUS or Recording.replays - before == 2 * len(problem.batches)


def test_a_step_that_cannot_be_compiled_runs_plainly(monkeypatch, caplog):
    def without_a_compiler(function, **_):
        def fail(arrays):
            function(arrays)
            raise OSError("no C compiler")

        return fail

    monkeypatch.setattr(torch, "compile", without_a_compiler)
    problem, engine = Problem(), harness.opened("torch", torch_compile=True)
    assert joint_error(problem.train(engine), problem.train(plain())) <= SAME
    assert warnings_in(caplog) == ["torch.compile failed, so training is slower: no C compiler"]


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.1)])
def test_compiled_steps_equal_plain_ones(caplog, dtype, tolerance):
    problem, engine = Problem(), harness.opened("torch", torch_compile=True, precision_dtype=dtype)
    compiled, expected = problem.train(engine), problem.train(plain(precision_dtype=dtype))
    assert warnings_in(caplog) == []
    assert "Compiled the step" in caplog.text
    assert joint_error(compiled, expected) <= tolerance
    for name in ("outputs", "bn1_moving_var"):
        assert harness.error_of(compiled[name], expected[name]) <= tolerance


@pytest.mark.parametrize(
    ("steps", "devices", "timeout", "verdict"),
    [
        (1_000, 1, 900, False),
        (10_000, 1, 900, True),
        (10_000, 1, 100, False),
        (10_000, 8, 900, False),
        (50_000, 8, 900, True),
    ],
)
def test_compiling_resnet_50_must_repay_and_fit_the_timeout(steps, devices, timeout, verdict):
    assert tuning.worth_compiling(0.07, steps, 175, devices, timeout)[0] == verdict


def test_the_supervisor_hears_of_progress_before_each_device_compiles(monkeypatch):
    events = []
    monkeypatch.setattr(
        torch, "compile", lambda function, **_: events.append("compile") or function
    )
    settings = ClusterSettings(engine="torch", num_gpus=0, cpu_contexts=3, torch_compile=True)
    heartbeat = types.SimpleNamespace(beat=events.append)
    Problem().train(open_engine(settings, SingleHost(), heartbeat), steps=1)
    assert events == ["starting", "compile"] * 3


def test_a_short_job_is_timed_and_not_compiled(with_graphs, caplog):
    engine, problem = with_graphs(), Problem(dropout=0.2)
    engine._tuning = dataclasses.replace(engine._tuning, compiles=None)  # as on a GPU
    assert joint_error(problem.train(engine), problem.train(plain())) <= SAME
    assert "torch.compile is off: it would take about" in caplog.text


@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 0.3), ("float16", 0.1)])
def test_16_bits_come_close_and_everything_stored_stays_float32(dtype, tolerance):
    problem = Problem()
    exact, gradients = problem.train(plain(), steps=1), problem.trainer.gradients()
    rough = problem.train(plain(precision_dtype=dtype), steps=1)
    assert {array.dtype.name for array in rough.values()} == {"float32"}
    assert 0 < harness.error_of(rough["outputs"], exact["outputs"]) < tolerance / 10
    assert 0 < joint_error(problem.trainer.gradients(), gradients) < tolerance


def test_layers_keep_the_low_precision_and_channels_last():
    problem, seen = Problem(), []
    program = Program(problem.graph.symbol, training=True, precision=torch.bfloat16)
    arrays = {name: torch.tensor(a) for name, a in (problem.weights | problem.batches[0]).items()}
    with Recording() as recording:
        program.run(arrays)
    for kernel, arguments, _, _ in recording._calls:
        if kernel.overloadpacket.__name__ in ("convolution", "native_batch_norm", "_log_softmax"):
            seen.append((arguments[0].dtype, arguments[0].stride(1)))
    assert seen == [(torch.bfloat16, 1)] * 8 + [(torch.float32, 1)]


def test_the_loss_scale_moves_as_on_mxnet(monkeypatch):
    monkeypatch.setattr(optimizer, "GROWTH_INTERVAL", 2)
    scaler, seen = optimizer.LossScaler(Device(), {"loss_scale": np.array([8, 0])}), []
    for value in (16, np.inf, 16, np.nan, 16, 16, 16):
        scaler.unscale(gradients := torch.tensor([4.0, value]))
        seen.append((*gradients.tolist(), scaler.state()["loss_scale"][0]))
    assert seen == [(0.5, 2, 8), (0, 0, 4), (1, 4, 4), (0, 0, 2), (2, 8, 2), (2, 8, 4), (1, 4, 4)]


def test_float16_recovers_from_a_saved_scale_that_overflows():
    saved = {"loss_scale": np.array([2.0**24, 5])}
    result = Problem().train(plain(precision_dtype="float16"), saved)
    assert result["loss_scale"][0] < 2**24
    assert all(np.isfinite(array).all() for array in result.values())


def test_the_monitor_sees_the_same_activations_on_both_engines():
    problem, found = Problem(), []
    for engine in ("mxnet", "torch"):
        problem.train(harness.opened(engine), steps=2)
        before = problem.trainer.weights()
        found.append(problem.trainer.activations(problem.batches[0], lambda name: "3" in name))
        assert joint_error(problem.trainer.weights(), before) == 0
    assert "bn3_relu_output" in found[1]
    harness.assert_each_matches(*found)
