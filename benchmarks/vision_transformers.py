"""Compares a vision transformer's outputs and speed with Hugging Face's `transformers`.

Run `python -m benchmarks.vision_transformers --network NAME --torch-python PYTHON --rounds 41`,
where PYTHON has PyTorch and transformers. Both sides use the published weights, which are
downloaded if necessary, on generated photos. The features are compared at 224 by 224 and at 112 by
336 pixels.

Speed is measured for features at batch 8 (at 224 and at 112 pixels), and for a training step at
batch 16 and 112 pixels. The features run on plain MXNet, without ONNX Runtime. Results are medians
of alternating rounds, and the training step's ratio needs many rounds to settle.
"""

import argparse
import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.feed import made_photo
from benchmarks.rounds import medians, print_header, print_row
from mxtrain.engines import open_engine
from mxtrain.engines.protocol import Graph, Input, Multipliers, Step, UpdateRule
from mxtrain.job.communicator import SingleHost
from mxtrain.networks.network import Network
from mxtrain.networks.pretrained import REVISIONS, pretrained_weights
from mxtrain.networks.transfer import backbone_weights
from mxtrain.networks.transformers import TRANSFORMERS
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.settings.network import BACKBONE, TRANSFORMER_MODELS

COMPARED = [(2, 3, 224, 224), (2, 3, 112, 336)]
TIMED = [("features", 8, 224), ("features", 8, 112), ("step", 16, 112)]
TOLERANCE, TARGET = 1e-4, 0.8


def ours(network, saved, work, images):
    """A function that does the work once, and gives its seconds and its output."""
    shape = images.shape[1:]
    symbol = TRANSFORMERS[network].features(mx.sym.var("data"), shape)
    weights = backbone_weights(saved, Network.of(network, symbol), shape)
    engine, inputs = open_engine(ClusterSettings(), SingleHost()), {"data": Input(shape, "float32")}
    if work == "features":
        run = engine.predictor(Graph(symbol.tojson(), inputs, len(images)), weights)
    else:
        graph = Graph(mx.sym.Group([symbol.square(), symbol]).tojson(), inputs, len(images))
        rule = UpdateRule("sgd", {}, 0.0, None, dict.fromkeys(weights, Multipliers()))
        trainer = engine.trainer(graph, rule, weights, {})
        run = functools.partial(lambda step, batch: trainer.step(batch, step), Step(0, 0.0, 0))

    def once():
        started = time.perf_counter()
        (rows,) = run({"data": images})()
        mx.nd.waitall()
        return time.perf_counter() - started, rows

    return once


def theirs(peer, folder, work, images):
    np.save(file := folder / "images.npy", images)

    def once():
        print(json.dumps([work, str(file)]), file=peer.stdin, flush=True)
        return json.loads(peer.stdout.readline())

    return once


def scaled_photos(count, _, height, width):
    jpegs = (np.frombuffer(made_photo(seed, width, height), np.uint8) for seed in range(count))
    photos = [cv2.imdecode(jpeg, cv2.IMREAD_COLOR) for jpeg in jpegs]
    return np.ascontiguousarray(np.float32(photos).transpose(0, 3, 1, 2) / 64 - 2)


def speed(run, rows):
    time.sleep(0.5)  # the other's OpenMP threads spin for a while after its turn
    return rows / run()[0]


def compare(network, peer, folder, rounds):
    saved = pretrained_weights(network, folder, SingleHost())

    def both(work, shape):
        images = scaled_photos(*shape)
        return ours(network, saved, work, images), theirs(peer, folder, work, images)

    for shape in COMPARED:
        own, published = (run()[1] for run in both("features", shape))
        gap, what = np.abs(own - published).max(), f"`{network}` at {shape[2]} by {shape[3]}"
        print_row(f"{what}, largest difference", f"{gap:.1e}", "", "", TOLERANCE, gap <= TOLERANCE)
    for work, rows, side in TIMED if rounds else ():
        runs = dict(enumerate(both(work, (rows, 3, side, side))))
        timers = {key: functools.partial(speed, run, rows) for key, run in runs.items()}
        medians(timers, 1)  # to warm up
        own, published = medians(timers, rounds).values()
        what, ratio = f"`{network}`, {work} at {side} pixels, images/s", own / published
        print_row(what, f"{own:.1f}", f"{published:.1f}", f"{ratio:.2f}", TARGET, ratio >= TARGET)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        "python -m benchmarks.vision_transformers", description=__doc__
    )
    parser.add_argument("--network", choices=TRANSFORMERS, default=BACKBONE)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with transformers")
    parser.add_argument("--rounds", type=int, default=5, help="0 compares only the outputs")
    options = parser.parse_args()
    repository = TRANSFORMER_MODELS[options.network]
    program = Path(__file__).parent / "baselines/with_transformers.py"
    command = [options.torch_python, program, repository, REVISIONS[repository]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as scratch, subprocess.Popen(command, **pipes) as peer:
        print_header()
        compare(options.network, peer, Path(scratch), options.rounds)
