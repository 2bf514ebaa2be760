"""Script mode: Module.fit with a checkpoint after every epoch, and resuming from the last.

The channel `train` holds an NPZ file with x_train, y_train, x_test and y_test.
"""

import argparse
import json
import logging
import os
from pathlib import Path

import mxnet as mx
import numpy as np

from sagemaker_mxnet_container.training_utils import save, scheduler_host


def parse_arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--learning-rate", type=float, default=0.2)
    parser.add_argument("--train", type=Path, default=os.environ["SM_CHANNEL_TRAIN"])
    parser.add_argument("--model-dir", type=Path, default=os.environ["SM_MODEL_DIR"])
    return parser.parse_args()


def network(classes):
    scaled = mx.sym.flatten(mx.sym.var("data")) / 128 - 1
    hidden = mx.sym.relu(mx.sym.FullyConnected(scaled, num_hidden=64, name="hidden"))
    scores = mx.sym.FullyConnected(hidden, num_hidden=classes, name="scores")
    return mx.sym.SoftmaxOutput(scores, name="softmax")


def train(options, host, hosts):
    data = np.load(next(options.train.glob("*.npz")))
    # Of one length: hosts with different batch counts would wait for each other.
    length = len(data["y_train"]) // len(hosts)
    shard = slice(hosts.index(host) * length, (hosts.index(host) + 1) * length)
    x, y = data["x_train"][shard].astype("float32"), data["y_train"][shard]

    # SageMaker restores this folder to every host, so one host writes and all read.
    checkpoints = options.model_dir.with_name("checkpoints")
    checkpoints.mkdir(exist_ok=True)
    prefix = str(checkpoints / "net")
    done = max((int(file.stem[4:]) for file in checkpoints.glob("net-*.params")), default=0)
    weights = statistics = None
    if done:
        logging.info("Resuming after %d epochs", done)
        _, weights, statistics = mx.model.load_checkpoint(prefix, done)

    gpus = [mx.gpu(index) for index in range(int(os.environ["SM_NUM_GPUS"]))]
    module = mx.mod.Module(network(int(data["y_train"].max()) + 1), context=gpus or mx.cpu())
    module.fit(
        mx.io.NDArrayIter(x, y, options.batch_size, shuffle=True),
        mx.io.NDArrayIter(data["x_test"].astype("float32"), data["y_test"], options.batch_size),
        kvstore="dist_sync" if len(hosts) > 1 else "local",
        optimizer_params={"learning_rate": options.learning_rate},
        initializer=mx.init.Xavier(),
        arg_params=weights,
        aux_params=statistics,
        begin_epoch=done,
        num_epoch=options.epochs,
        epoch_end_callback=[mx.callback.do_checkpoint(prefix)] * (host == scheduler_host(hosts)),
    )
    return module


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    options = parse_arguments()
    module = train(options, os.environ["SM_CURRENT_HOST"], json.loads(os.environ["SM_HOSTS"]))
    save(options.model_dir, module)
