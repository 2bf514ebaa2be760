"""Times a 2-host training step against stock MXNet's `dist_sync`.

Run `python -m benchmarks.exchange`. The hosts run on loopback, with one thread each. Stock is
`gluon.Trainer` with its defaults on a hybridised block, so the servers apply the updates. Both
train the same 21 dense layers at batch 8, so that exchanging gradients is most of the step, at 0.3
and at 11 million parameters. Results are milliseconds a step, as the median of 3 alternating rounds
by default. One run of mxtrain on a single host shows the step without the exchange.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from mxtrain.supervisor.addresses import reserve_port
from tests.support.jobs import local, metrics_of

BATCH, CLASSES = 8, 10
# Width, hidden layers and steps: 0.3 million parameters in 42 tensors, and 11 million in 42.
SIZES = {"0.3M": (122, 20, 200), "11M": (740, 20, 25)}
STOCK_SERVER = "import mxtrain.runtime.mxnet_import"


def stock_worker(width, layers, steps):
    from mxtrain.runtime.mxnet_import import mx

    block = mx.gluon.nn.HybridSequential()
    block.add(
        *(mx.gluon.nn.Dense(width, "relu") for _ in range(layers)), mx.gluon.nn.Dense(CLASSES)
    )
    block.initialize(mx.init.Xavier("gaussian", "in", 2))
    block.hybridize(static_alloc=True, static_shape=True)
    x, y = mx.nd.random.normal(shape=(BATCH, width)), mx.nd.arange(BATCH)
    block(x)
    options = {"learning_rate": 1e-6, "momentum": 0.9, "wd": 1e-4}
    trainer = mx.gluon.Trainer(block.collect_params(), "sgd", options, kvstore="dist_sync")
    loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()
    for _ in range(2):  # the first pass warms up
        start = time.perf_counter()
        for _ in range(steps):
            with mx.autograd.record():
                losses = loss(block(x), y)
            losses.backward()
            trainer.step(2 * BATCH)
        mx.nd.waitall()
    print((time.perf_counter() - start) / steps)


def stock_step(size):
    with reserve_port("127.0.0.1") as port:
        shared = {
            **os.environ,
            **dict.fromkeys(("DMLC_NUM_WORKER", "DMLC_NUM_SERVER"), "2"),
            **dict.fromkeys(("DMLC_PS_ROOT_URI", "DMLC_NODE_HOST"), "127.0.0.1"),
            "DMLC_PS_ROOT_PORT": str(port.getsockname()[1]),
        }

        def start(role, *arguments):
            environment = {**shared, "DMLC_ROLE": role}
            return subprocess.Popen(
                [sys.executable, *arguments], env=environment, stdout=subprocess.PIPE
            )

        helpers = [start(role, "-c", STOCK_SERVER) for role in ("scheduler", "server", "server")]
        workers = [start("worker", "-m", __spec__.name, "--worker", size) for _ in range(2)]
        try:
            return max(float(worker.communicate(timeout=300)[0]) for worker in workers)
        finally:
            for process in helpers + workers:
                process.kill()
                process.wait()


def our_step(size, hosts=2):
    width, layers, steps = SIZES[size]
    count = steps * BATCH * hosts
    x = np.random.default_rng(0).normal(size=(count, width)).astype(np.float32)
    recipe = {"network": "mlp", "hidden_units": [width] * layers, "batch_size": BATCH, "lr": 1e-6}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder, "data.npz"), x=x, y=np.arange(count) % CLASSES)
        local(
            Path(folder, "job"),
            {"train": data},
            hosts=hosts,
            epochs=2,
            recipe="plain",
            checkpoint_epochs=0,
            **recipe,
        )
        return metrics_of(Path(folder, "job"))["history"][1]["seconds"] / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", choices=SIZES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    if options.worker:
        return stock_worker(*SIZES[options.worker])
    for size in SIZES:
        rounds = [(stock_step(size), our_step(size)) for _ in range(options.rounds)]
        stock, ours = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
        alone = 1000 * our_step(size, hosts=1)
        print(
            f"{size} parameters: stock {stock:.1f} ms, mxtrain {ours:.1f} ms: {ours / stock:.2f} "
            f"(mxtrain on one host: {alone:.1f} ms)"
        )


if __name__ == "__main__":
    main()
