"""A network from GluonCV's zoo learns dark from bright, and is served from its export."""

import json
import os

import gluoncv
import mxnet as mx
import numpy as np
from PIL import Image


def prepare(greys):
    images = [Image.new("RGB", (40, 40), (grey,) * 3) for grey in greys]
    small = [np.array(image.resize((32, 32), Image.ANTIALIAS), np.float) for image in images]
    return mx.nd.array(small).transpose((0, 3, 1, 2)) / 128 - 1


def model_fn(model_dir):
    files = f"{model_dir}/model-symbol.json", ["data"], f"{model_dir}/model-0000.params"
    return mx.gluon.SymbolBlock.imports(*files)


def input_fn(body, content_type):
    return prepare(json.loads(body))


def predict_fn(images, net):
    return net(images).argmax(axis=1)


if __name__ == "__main__":
    gluoncv.utils.random.seed(0)
    net = gluoncv.model_zoo.get_model("cifar_resnet20_v1", classes=2)
    net.initialize(mx.init.Xavier())
    net.hybridize()
    schedule = gluoncv.utils.LRScheduler("cosine", base_lr=0.01, niters=30)
    trainer = mx.gluon.Trainer(net.collect_params(), "nag", {"lr_scheduler": schedule})
    images, labels = prepare([10, 60, 190, 240]), mx.nd.array([0, 0, 1, 1])
    for _ in range(30):
        with mx.autograd.record():
            loss = mx.gluon.loss.SoftmaxCELoss()(net(images), labels)
        loss.backward()
        trainer.step(len(labels))
        print("loss:", loss.mean().asscalar())
    net.export(f"{os.environ['SM_MODEL_DIR']}/model")
