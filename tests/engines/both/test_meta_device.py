"""The real pass and update on PyTorch's `meta` device, which stands in for a GPU.

A tensor that was left on the CPU, or a value that is read back, passes unseen in the other tests
and fails on a GPU. Here either one raises.
"""

import typing

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import mxtrain
from mxtrain.engines.protocol import Step
from mxtrain.engines.torch import formulas
from mxtrain.engines.torch.device import Device
from mxtrain.engines.torch.engine import TorchEngine
from mxtrain.settings.optimizer import OptimizerName
from mxtrain.torchops.program import Program
from tests.engines.both import harness
from tests.engines.both.test_operators import CASES
from tests.engines.both.test_tuning import Problem

pytestmark = pytest.mark.torch


class NoHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, kernel, types, arguments=(), options=None):
        results = kernel(*arguments, **(options or {}))
        for value in tree_leaves((arguments, options, results)):
            if isinstance(value, torch.Tensor) and not value.is_meta:
                raise RuntimeError(f"{kernel} met a tensor on the CPU")
        return results


def step_on_meta(engine, *problem, make_trainer=TorchEngine.trainer):
    (device := Device()).place = torch.device("meta")
    engine._devices = [device]
    (replica,) = make_trainer(engine, *problem)._replicas
    with NoHostTensors():
        *_, outputs = replica._pass()
        replica.run_update(Step(99, 0.1, 0))  # one that also flushes tiny values
    return outputs


def small_step_on_meta(precision="float32", **given):
    problem = Problem(dropout=0.2, clip_gradient=1, **given)
    engine = harness.opened("torch", num_gpus=0, precision_dtype=precision)
    return step_on_meta(engine, problem.graph, problem.rule, problem.weights, {})


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("optimizer", typing.get_args(OptimizerName))
def test_a_step_stays_on_the_device(optimizer, precision):
    (scores,) = small_step_on_meta(precision, optimizer=optimizer)
    assert (scores.shape, scores.dtype) == ((8, 4), torch.float32)


def test_so_does_each_operator():
    for symbol, shape in CASES:
        arguments, _, aux_states = symbol.infer_shape(x=shape)
        names = symbol.list_arguments() + symbol.list_auxiliary_states()
        arrays = {
            name: torch.zeros(each, device="meta", requires_grad="moving" not in name)
            for name, each in zip(names, arguments + aux_states, strict=True)
        }
        with NoHostTensors():
            Program(symbol.tojson(), training=True).run(arrays)[0].sum().backward()
        assert arrays["x"].grad.shape == shape


@pytest.mark.parametrize(
    "recipe",
    [
        {
            "network": "cnn",
            "epochs": 1,
            "mixup_alpha": 0.4,
            "max_rotation": 20,
            "random_flip": True,
        },
        {"algorithm": "dec", "num_clusters": 3, "encoder_units": "12,4", "layerwise_steps": 2}
        | {"autoencoder_steps": 2, "refine_steps": 2, "update_interval": 2},
    ],
    ids=["mixup", "dec"],
)
def test_so_does_each_stage_of_a_real_job(tmp_path, blobs, monkeypatch, recipe):
    make_trainer, outputs = TorchEngine.trainer, []

    def checked(engine, *problem):
        outputs.append(step_on_meta(harness.opened("torch", num_gpus=0), *problem))
        return make_trainer(engine, *problem)

    monkeypatch.setattr(TorchEngine, "trainer", checked)
    monkeypatch.setattr(TorchEngine, "resident_bytes", 1 << 20)
    mxtrain.fit(train=blobs, output=tmp_path, engine="torch", num_gpus=0, report=False, **recipe)
    assert len(outputs) == (4 if "algorithm" in recipe else 1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda update: update.weights.mul_(torch.tensor(0.5)), "a tensor on the CPU"),
        (lambda update: update.lr.sum().item(), "meta"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, fault, message):
    monkeypatch.setitem(formulas.FORMULAS, "sgd", fault)
    with pytest.raises(RuntimeError, match=message):
        small_step_on_meta()
