"""The function interface: fine-tunes a trained network with Gluon, under a new last layer.

The channel `model` holds an earlier job's model.tar.gz or its files, and `train` an NPZ file with
x_train, y_train, x_test and y_test. The job calls train(), and saves the block that it returns.
"""

import json
import logging
import tarfile
import tempfile
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon


def train(current_host, channel_input_dirs, hyperparameters, hosts, num_gpus):
    batch_size = int(hyperparameters.get("batch_size", 32))
    devices = [mx.gpu(index) for index in range(num_gpus)] or [mx.cpu()]
    if len(hosts) > 1:
        kvstore = "dist_device_sync" if num_gpus > 1 else "dist_sync"
    else:
        kvstore = "device" if num_gpus > 1 else "local"

    data = np.load(next(Path(channel_input_dirs["train"]).glob("*.npz")))
    # Of one length: hosts with different batch counts would wait for each other.
    length = len(data["y_train"]) // len(hosts)
    shard = slice(hosts.index(current_host) * length, (hosts.index(current_host) + 1) * length)
    body, shape = load_body(Path(channel_input_dirs["model"]), devices)
    x = data["x_train"][shard].reshape(-1, *shape).astype("float32")
    samples = gluon.data.ArrayDataset(x, data["y_train"][shard].astype("float32"))
    batches = gluon.data.DataLoader(samples, batch_size, shuffle=True, last_batch="discard")
    x_test = mx.nd.array(data["x_test"].reshape(-1, *shape), devices[0])

    head = gluon.nn.Dense(int(data["y_train"].max()) + 1, prefix="new_head_")
    head.initialize(mx.init.Xavier(), devices)
    network = gluon.nn.HybridSequential()
    network.add(body, head)
    network.hybridize()
    rate = {"learning_rate": float(hyperparameters.get("learning_rate", 0.01))}
    trainer = gluon.Trainer(network.collect_params(), "adam", rate, kvstore=kvstore)
    cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()

    logging.info("Training on samples %d to %d, with %s", shard.start, shard.stop, kvstore)
    for epoch in range(int(hyperparameters.get("epochs", 3))):
        for batch in batches:
            parts = (gluon.utils.split_and_load(each, devices, even_split=False) for each in batch)
            with autograd.record():
                losses = [cross_entropy(network(x), y) for x, y in zip(*parts, strict=True)]
            autograd.backward(losses)
            trainer.step(batch_size * len(hosts))  # the kvstore adds up all hosts' gradients
        accuracy = (network(x_test).asnumpy().argmax(axis=1) == data["y_test"]).mean()
        logging.info("Epoch[%d] Validation-accuracy=%f", epoch, accuracy)
    return network


def load_body(channel, devices):
    """The trained network up to its last dense layer, and the shape of one sample."""
    with tempfile.TemporaryDirectory() as unpacked:
        if (channel / "model.tar.gz").exists():
            with tarfile.open(channel / "model.tar.gz") as archive:
                for name in ("model-symbol.json", "model-0000.params", "model-shapes.json"):
                    Path(unpacked, name).write_bytes(archive.extractfile(name).read())
            channel = Path(unpacked)
        symbol = mx.sym.load(str(channel / "model-symbol.json"))
        nodes = json.loads(symbol.tojson())["nodes"]
        last = [node["name"] for node in nodes if node["op"] == "FullyConnected"][-1]
        features = symbol.get_internals()[f"{last}_output"].get_children()[0]
        body = gluon.SymbolBlock(features, mx.sym.var("data"))
        body.collect_params().load(str(channel / "model-0000.params"), devices, ignore_extra=True)
        return body, json.loads((channel / "model-shapes.json").read_text())[0]["shape"][1:]
