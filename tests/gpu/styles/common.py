"""What the four scripts share. Each is written as for AWS's image, and knows nothing of mxtrain."""

import json
import os

import mxnet as mx
import numpy as np

HOSTS = json.loads(os.environ["SM_HOSTS"])
HOST = HOSTS.index(os.environ["SM_CURRENT_HOST"])
MODEL = os.environ["SM_MODEL_DIR"] + "/model"
CONTEXTS = [mx.gpu(index) for index in range(mx.context.num_gpus())] or [mx.cpu()]
KVSTORE = "dist_sync" if len(HOSTS) > 1 else "device"
BATCH, STEPS = 16, 12
SGD = {"learning_rate": 0.05, "momentum": 0.9, "wd": 0.01}


def batches(part=HOST, parts=len(HOSTS)):  # noqa: B008
    """One worker's rows of each batch."""
    random = np.random.default_rng(0)
    x, y = random.normal(size=(BATCH * STEPS, 3, 8, 8)), random.integers(4, size=BATCH * STEPS)
    return mx.io.NDArrayIter(x[part::parts], y[part::parts], BATCH // parts)


def network():
    nn = mx.gluon.nn
    net = nn.HybridSequential()
    net.add(nn.Conv2D(6, 3, activation="relu"), nn.MaxPool2D(), nn.Dense(8), nn.LayerNorm())
    net.add(nn.Activation("tanh"), nn.Dense(4))
    return net


def symbol():
    return mx.sym.SoftmaxOutput(network()(mx.sym.var("data")), name="softmax")
