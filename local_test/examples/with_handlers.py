"""Script mode: one file that trains a Gluon block and, on an endpoint, serves it.

The channel `train` holds an NPZ file with x_train, y_train, x_test and y_test.
"""

import argparse
import json
import os
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet import gluon

from sagemaker_inference import decoder


def model_fn(model_dir):
    prefix = f"{model_dir}/model"
    return gluon.SymbolBlock.imports(f"{prefix}-symbol.json", "data", f"{prefix}-0000.params")


def input_fn(body, content_type):
    return mx.nd.array(decoder.decode(body, content_type))


def predict_fn(images, network):
    return network(images).argmax(axis=1).asnumpy().astype(int)


def output_fn(digits, accept):
    return json.dumps({"digits": digits.tolist()}), "application/json"


def train(channel, model_dir, epochs):
    mx.random.seed(0)
    np.random.seed(0)
    data = np.load(next(channel.glob("*.npz")))
    network = gluon.nn.HybridSequential()
    network.add(gluon.nn.HybridLambda(lambda _, pixels: pixels / 128 - 1))
    network.add(gluon.nn.Dense(64, "relu"), gluon.nn.Dense(10))
    device = mx.gpu() if int(os.environ["SM_NUM_GPUS"]) else mx.cpu()
    network.initialize(mx.init.Xavier(), ctx=device)
    network.hybridize()
    trainer = gluon.Trainer(network.collect_params(), "adam", {"learning_rate": 0.01})
    loss_of = gluon.loss.SoftmaxCrossEntropyLoss()
    batches = mx.io.NDArrayIter(data["x_train"].astype("float32"), data["y_train"], 64, True)
    for _ in range(epochs):
        batches.reset()
        for batch in batches:
            images, labels = (each[0].as_in_context(device) for each in (batch.data, batch.label))
            with mx.autograd.record():
                loss = loss_of(network(images), labels)
            loss.backward()
            trainer.step(len(loss))
    digits = predict_fn(mx.nd.array(data["x_test"], device), network)
    print(f"Validation-accuracy={np.mean(digits == data['y_test']):.6f}")
    network.export(f"{model_dir}/model")
    shapes = [{"name": "data", "shape": [1, *data["x_test"].shape[1:]]}]
    Path(model_dir, "model-shapes.json").write_text(json.dumps(shapes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=10)
    epochs = parser.parse_args().epochs
    train(Path(os.environ["SM_CHANNEL_TRAIN"]), os.environ["SM_MODEL_DIR"], epochs)
