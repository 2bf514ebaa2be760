"""ResNet-50 from JPEG RecordIO, as a user of AWS's image would write it. No mxtrain calls."""

import argparse
import json
import os
import time
from pathlib import Path

import mxnet as mx
from mxnet.gluon import nn


def normed(outputs, size, stride=1, *, relu=True):
    layers = [nn.Conv2D(outputs, size, stride, size // 2, use_bias=False), nn.BatchNorm()]
    return sequence(*layers, *[nn.Activation("relu")] * relu)


def sequence(*layers):
    (block := nn.HybridSequential()).add(*layers)
    return block


class Bottleneck(nn.HybridBlock):
    def __init__(self, width, stride, is_first):
        super().__init__()
        last = normed(4 * width, 1, relu=False)
        self.body = sequence(normed(width, 1), normed(width, 3, stride), last)
        self.shortcut = normed(4 * width, 1, stride, relu=False) if is_first else None

    def hybrid_forward(self, F, x):
        return F.relu(self.body(x) + (x if self.shortcut is None else self.shortcut(x)))


def resnet50_v1b(classes):
    blocks = [
        Bottleneck(64 << stage, 2 if stage and not block else 1, not block)
        for stage, count in enumerate((3, 4, 6, 3))
        for block in range(count)
    ]
    stem = normed(64, 7, 2), nn.MaxPool2D(3, 2, 1)
    return sequence(*stem, *blocks, nn.GlobalAvgPool2D(), nn.Dense(classes))


def train(options, context):
    (records,) = Path(os.environ["SM_CHANNEL_TRAIN"]).glob("*.rec")
    batches = mx.io.ImageRecordIter(
        **{"path_imgrec": str(records), "path_imgidx": str(records.with_suffix(".idx"))},
        **{"data_shape": (3, options.side, options.side), "resize": options.side * 8 // 7},
        **{"batch_size": options.batch_size, "preprocess_threads": os.cpu_count()},
        **{"shuffle": True, "rand_crop": True, "rand_mirror": True, "dtype": "uint8"},
    )
    scale = nn.HybridLambda(lambda _, x: x.astype(options.dtype) / 64 - 2)
    net, loss = sequence(scale, resnet50_v1b(1000)), mx.gluon.loss.SoftmaxCrossEntropyLoss()
    net.cast(options.dtype)
    net.initialize(mx.init.MSRAPrelu(), context)
    net.hybridize(static_alloc=True, static_shape=True)
    sgd = {"learning_rate": 0.01, "momentum": 0.9, "wd": 1e-4, "multi_precision": True}
    trainer, metric = mx.gluon.Trainer(net.collect_params(), "sgd", sgd), mx.metric.Accuracy()
    for epoch in range(options.epochs):
        batches.reset()
        metric.reset()
        # The last epoch repeats one batch, and so shows the speed without decoding.
        is_last = epoch == options.epochs - 1 and options.repeats
        source = [next(batches)] * options.repeats if is_last else batches
        start, count = time.perf_counter(), 0
        for batch in source:
            x, y = (each.as_in_context(context) for each in (*batch.data, *batch.label))
            with mx.autograd.record():
                losses = loss(scores := net(x).astype("float32"), y)
            losses.backward()
            trainer.step(len(y))
            metric.update([y], [scores])
            count += len(y)
        accuracy = float(metric.get()[1])
        mx.nd.waitall()
        speed = count / (time.perf_counter() - start)
        print("Epoch", json.dumps({"epoch": epoch, "accuracy": accuracy, "speed": speed}))
    return net


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    defaults = {"batch_size": 256, "side": 224, "epochs": 3, "repeats": 0, "dtype": "float16"}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    device = mx.gpu() if mx.context.num_gpus() else mx.cpu()
    train(parser.parse_args(), device).export(os.environ["SM_MODEL_DIR"] + "/model")
