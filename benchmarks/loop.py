"""The whole training loop against a bare MXNet step on a resident batch.

python -m benchmarks.loop FASHION_MNIST_DIR

Ours is a real `mxtrain local` job: shuffling, batching, scaling, metrics and logging are all in
its time. The bare step is the same network on an executor, with one fused update and nothing else.
"""

import argparse
import gzip
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from mxtrain.job.settings import Settings
from mxtrain.networks.zoo import built_in
from mxtrain.runtime.mxnet_import import mx
from tests.support.jobs import local, metrics_of

BATCH = 128
STEPS = {"mlp": 468, "cnn": 25}
EPOCHS = 4


def bare_speed(network, x, y):
    symbol = mx.sym.SoftmaxOutput(built_in(network, 10, x.shape[1:], Settings()).symbol, name="out")
    names = symbol.list_arguments()[1:-1]
    wanted = dict.fromkeys(names, "write")
    executor = symbol.simple_bind(mx.cpu(), grad_req=wanted, data=(BATCH, *x.shape[1:]))
    executor.arg_dict["data"][:] = (x[:BATCH] - x.mean()) / x.std()
    executor.arg_dict["out_label"][:] = y[:BATCH]
    weights, arrays = [executor.arg_dict[name] for name in names], []
    for name, weight in zip(names, weights, strict=True):
        mx.init.Xavier()(mx.init.InitDesc(name), weight)
        arrays += [weight, executor.grad_dict[name], mx.nd.zeros_like(weight)]
    # A rate so low that the batch is never learnt: vanishing gradients would slow the CPU down.
    options = {"lrs": [1e-6] * len(names), "wds": [1e-4] * len(names), "momentum": 0.9}
    seconds = []
    for _ in range(EPOCHS):
        start = time.perf_counter()
        for _ in range(STEPS[network]):
            executor.forward(is_train=True)
            executor.backward()
            mx.nd.multi_sgd_mom_update(*arrays, out=weights, num_weights=len(names), **options)
        mx.nd.waitall()
        seconds.append(time.perf_counter() - start)
    return len(x) / statistics.median(seconds[1:])


def our_speed(network, x, y):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder, "data.npz"), x=x, y=y)
        output = Path(folder, "job")
        local(output, {"train": data}, network=network, epochs=EPOCHS, batch_size=BATCH)
        history = metrics_of(output)["history"]
    return len(x) / statistics.median(entry["seconds"] for entry in history[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--networks", nargs="+", default=list(STEPS), choices=STEPS)
    options = parser.parse_args()
    images, labels = (
        np.frombuffer(gzip.decompress((options.data / name).read_bytes()), np.uint8, offset=offset)
        for name, offset in (("train-images-idx3-ubyte.gz", 16), ("train-labels-idx1-ubyte.gz", 8))
    )
    for network in options.networks:
        count = STEPS[network] * BATCH
        work = (network, images.reshape(-1, 1, 28, 28)[:count], labels[:count])
        rounds = [(bare_speed(*work), our_speed(*work)) for _ in range(options.rounds)]
        bare, ours = map(statistics.median, zip(*rounds, strict=True))
        ratios = " ".join(f"{second / first:.2f}" for first, second in rounds)
        print(f"{network}: bare {bare:,.0f}/s, mxtrain {ours:,.0f}/s: {ours / bare:.2f} ({ratios})")


if __name__ == "__main__":
    main()
