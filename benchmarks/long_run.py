"""Checks that Adam's steps do not slow down in a long run, as subnormal numbers can make them.

Run `python -m benchmarks.long_run [ENGINE...]`. By default, it tests `mxnet`, and `torch` if that
is installed. An autoencoder trains on scikit-learn's digits, with and without weight decay. Its
steps after the 4,000th are compared with a fresh run's first steps, as the median of 50 alternating
rounds of 10 steps. Only Intel CPUs are slow on subnormal numbers, so their share of the weights and
optimizer state is printed too.
"""

import importlib.util
import sys
import time

import numpy as np
from sklearn.datasets import load_digits

from benchmarks.rounds import medians, print_header, print_row
from mxtrain.engines import open_engine
from mxtrain.engines.protocol import Graph, Input, Multipliers, Step, UpdateRule
from mxtrain.job.communicator import SingleHost
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.cluster import ClusterSettings

BATCH, UNITS, LONG, TIMED, ROUNDS = 64, (256, 512, 10, 512, 256, 64), 4000, 10, 50
PIXELS = (load_digits().data / 4).astype(np.float32)


def autoencoder():
    """An autoencoder in which many units die, as in clustering: its graph and initial weights."""
    x = data = mx.sym.var("data")
    for number, units in enumerate(UNITS):
        x = mx.sym.FullyConnected(x, num_hidden=units, name=f"fc{number}")
        x = mx.sym.relu(x) if units > UNITS[-1] else x
    errors = mx.sym.mean(mx.sym.square(x - data), axis=1)
    symbol = mx.sym.Group([errors / BATCH, errors])
    shapes = symbol.infer_shape(data=(BATCH, UNITS[-1]))[0]
    random = np.random.default_rng(0)
    weights = {
        name: random.standard_normal(shape, np.float32) * np.float32(shape[-1] ** -0.5)
        for name, shape in list(zip(symbol.list_arguments(), shapes, strict=True))[1:]
    }
    return Graph(symbol.tojson(), {"data": Input((UNITS[-1],), "float32")}, BATCH), weights


class Run:
    def __init__(self, engine, decay):
        graph, weights = autoencoder()
        rule = UpdateRule("adam", {}, decay, None, dict.fromkeys(weights, Multipliers()))
        self.trainer, self.done = engine.trainer(graph, rule, weights, {}), 0

    def milliseconds_each(self, steps):
        start = time.perf_counter()
        for number in range(self.done, self.done + steps):
            rows = np.arange(number * BATCH, (number + 1) * BATCH) % len(PIXELS)
            self.trainer.step({"data": PIXELS[rows]}, Step(number, 1e-3, number))()
        self.done += steps
        return 1000 * (time.perf_counter() - start) / steps

    def subnormal_share(self):
        arrays = self.trainer.weights() | self.trainer.optimizer_state()
        sizes = np.abs(np.concatenate([array.ravel() for array in arrays.values()]))
        return np.mean((sizes > 0) & (sizes < np.finfo(np.float32).tiny))


def compare(name, decay):
    engine = open_engine(ClusterSettings(engine=name, num_gpus=0), SingleHost())
    fresh, long = Run(engine, decay), Run(engine, decay)
    long.milliseconds_each(LONG - 1)  # it ends just before a flush, with the most subnormals
    contenders = {
        "first": lambda: fresh.milliseconds_each(TIMED),
        "last": lambda: long.milliseconds_each(TIMED),
    }
    took = medians(contenders, ROUNDS)
    ratio, what = took["last"] / took["first"], f"Adam on `{name}`, weight decay {decay:g}"
    figures = (f"{took['last']:.2f}", f"{took['first']:.2f}", f"{ratio:.2f}")
    print_row(
        f"{what}: steps after {LONG:,} against the first, ms", *figures, "≤ 1.1", ratio <= 1.1
    )
    print_row(
        f"{what}: subnormal values, %", f"{100 * long.subnormal_share():.3f}", *[""] * 3, None
    )


if __name__ == "__main__":
    print_header()
    for name in sys.argv[1:] or filter(importlib.util.find_spec, ("mxnet", "torch")):
        for decay in (0, 1e-4):
            compare(name, decay)
