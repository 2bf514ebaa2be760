"""The smallest network of each family, with the loss, against a stock MXNet executor."""

import functools
import re

import numpy as np
import pytest
import torch

from mxtrain.networks.zoo import built_in
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.network import NETWORKS, TRANSFORMER_MODELS, NetworkSettings
from mxtrain.torchops.program import Program
from tests.engines.both import harness
from tests.engines.both.harness import TOLERANCE, error_of, joint_error, on_both

pytestmark = pytest.mark.torch
ROWS, CLASSES = 4, 5
ROUNDING = {"predicting": TOLERANCE, "aux_states": TOLERANCE, "training": 1e-3, "gradients": 0.1}
"""The most that float32 may differ by, provided that float64 agrees."""
SIDES = {
    "mlp": 8,
    "table_mlp": 8,
    "cnn": 13,
    "cifar_resnet20_v1": 8,
    "cifar_resnet20_v2": 8,
    "resnet18_v1": 33,
    "resnet18_v2": 33,
    "resnet18_v1b": 33,
    "vgg11": 32,
    "vgg11_bn": 32,
    "alexnet": 63,
    "squeezenet1.1": 32,
    "densenet121": 32,
    "mobilenet0.25": 33,
    "mobilenetv2_0.25": 33,
    "inceptionv3": 107,
    "dinov2_small": 28,
}


@functools.lru_cache(maxsize=1)
def reference(name):
    shape, random = (3, SIDES[name], SIDES[name]), np.random.default_rng(0)
    shape = shape[-1:] if name == "table_mlp" else shape
    network = built_in(name, CLASSES, shape, NetworkSettings(embedded_features=3, ensemble_size=2))
    network.guard_shared_convolutions()
    for node in network.nodes:
        if node["op"] == "Dropout":  # the engines draw different numbers
            node["attrs"]["p"] = "0"
    weights = {}
    for key, each in network.shapes(shape)[0].items():
        spread = np.sqrt(6 / np.prod(each[1:])) if key.endswith("weight") else 0.1
        weights[key] = (random.random(each, np.float32) * 2 - 1) * np.float32(spread)
        weights[key] += key.endswith(("gamma", "var"))
    inputs = {
        "data": random.standard_normal((ROWS, *shape), np.float32),
        "target": -np.eye(ROWS, CLASSES, dtype=np.float32),
    }
    problem = (mx.sym.log_softmax(network.symbol), weights, inputs)
    return problem, harness.on_stock_mxnet(*problem)


def errors_of(ours, theirs):
    errors = {key: error_of(ours.outputs[key], theirs.outputs[key]) for key in ours.outputs}
    errors["aux_states"] = joint_error(ours.aux_states, theirs.aux_states)
    return errors | {"gradients": joint_error(ours.gradients, theirs.gradients)}


def translated_in_float64(symbol, weights, inputs):
    program = Program(symbol.tojson(), training=True, precision=torch.float64)
    arrays = {name: torch.tensor(a, dtype=torch.float64) for name, a in (weights | inputs).items()}
    leaves = {n: arrays[n].requires_grad_() for n in symbol.list_arguments() if n in weights}
    (whole,) = program.split({}, iter([np.inf]))
    names = {place: name for name, place in program.variables.items()}
    results = whole.run([arrays[names[place]] for place in whole.reads])
    values = dict(zip(whole.writes, results, strict=True))
    output = values[program.outputs[0]]
    (output * arrays["target"]).sum().backward()
    return harness.Results(
        {"training": output.detach().numpy()},
        {
            n: weights[n] * 0 if leaf.grad is None else leaf.grad.numpy()
            for n, leaf in leaves.items()
        },
        {name: values[program.variables[name]].numpy() for name in symbol.list_auxiliary_states()},
    )


@on_both
@pytest.mark.parametrize("name", SIDES)
def test_a_network(engine, name):
    problem, theirs = reference(name)
    errors = errors_of(harness.on_engine(harness.opened(engine), *problem), theirs)
    print("float32:", errors)
    if max(errors.values()) <= TOLERANCE:
        return
    assert engine == "torch"
    assert {key: error for key, error in errors.items() if not error <= ROUNDING[key]} == {}
    # BatchNorms magnify rounding, and it then decides on which side of a ReLU, or of a pooling's
    # maximum, some values fall. Either engine may be the one that strays, so float64 settles it.
    exact = harness.on_stock_mxnet(*problem, "float64")
    errors = errors_of(translated_in_float64(*problem), exact)
    print("float64:", errors, "MXNet against itself:", errors_of(theirs, exact))
    assert max(errors.values()) <= TOLERANCE


def test_every_family_has_a_case():
    def family(name):
        return (
            "transformer" if name in TRANSFORMER_MODELS else re.sub(r"(?<![v\d])[\d.]+", "", name)
        )

    assert set(map(family, NETWORKS)) == set(map(family, SIDES))
