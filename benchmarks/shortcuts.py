"""Times a forward pass on plain MXNet, on fused MXNet and on ONNX Runtime.

Run `python -m benchmarks.shortcuts [NETWORK...]`. It needs onnx and onnxruntime. The networks have
random weights, and run on one thread with one image of 224 pixels at a time. Results are
milliseconds of CPU time, as the median of 15 alternating passes by default.
"""

import argparse
import functools
import os
import time

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np

from benchmarks.rounds import medians
from mxtrain.engines import open_engine
from mxtrain.engines.fast_path import FastPath
from mxtrain.engines.protocol import Graph, Input, Shortcut
from mxtrain.job.communicator import SingleHost
from mxtrain.model.card import ModelCard
from mxtrain.model.input import ModelInput
from mxtrain.networks.preprocessing import UNSCALED
from mxtrain.networks.transformers import TRANSFORMERS
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.cluster import ClusterSettings

SHAPE = (3, 224, 224)
NETWORKS = ("resnet18_v1", "resnet50_v1", "mobilenetv2_1.0", "densenet121", "dinov2_small")
RANDOM = np.random.default_rng(0)


def network(name):
    if name in TRANSFORMERS:
        symbol = TRANSFORMERS[name].classifier(1000, SHAPE)
    else:
        symbol = mx.gluon.model_zoo.vision.get_model(name)(mx.sym.var("data"))
    arguments, _, states = symbol.infer_shape(data=(1, *SHAPE))
    names = symbol.list_arguments() + symbol.list_auxiliary_states()
    shapes = dict(zip(names, arguments + states, strict=True))
    del shapes["data"]
    return symbol.tojson(), {name: np.float32(drawn(name, shape)) for name, shape in shapes.items()}


def drawn(name, shape):
    """Random weights, on a scale that keeps each layer's output near 1."""
    if name.endswith(("gamma", "var")):
        return np.ones(shape)
    return RANDOM.normal(size=shape) * (np.prod(shape[1:]) ** -0.5 if shape[1:] else 0.1)


def timer(symbol, weights, setting, shortcut):
    inputs = {"data": ModelInput(SHAPE, "float32")}
    card = ModelCard(algorithm="custom", network="", inputs=inputs, normalization=UNSCALED)
    engine = open_engine(ClusterSettings(engine=setting, num_gpus=0), SingleHost())
    path = FastPath(engine, symbol, weights, card)
    path.expect(1_000_000 if shortcut else 0)
    assert path.shortcut is shortcut
    predict = path.predictor(Graph(symbol, {"data": Input(SHAPE, "float32")}, 1))
    return functools.partial(
        milliseconds, predict, {"data": np.float32(RANDOM.random((1, *SHAPE)))}
    )


def milliseconds(predict, batch):
    started = time.process_time()
    predict(batch)()
    return 1000 * (time.process_time() - started)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.shortcuts", description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    paths = (("mxnet", None), ("mxnet", Shortcut.FUSED), ("auto", Shortcut.ONNX_RUNTIME))
    print(f"| Network | Plain MXNet | Fused | ONNX Runtime | Times as fast |\n{'|---' * 5}|")
    for name in options.networks:
        model = network(name)
        timers = {path: timer(*model, *path) for path in paths}
        plain, fused, onnx = medians(timers, options.rounds).values()
        print(f"| `{name}` | {plain:.1f} | {fused:.1f} | {onnx:.1f} | {plain / onnx:.2f} |")
