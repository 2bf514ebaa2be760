"""The usual models of GluonCV, GluonNLP and GluonTS need no fallback, and match real MXNet."""

import gluoncv
import gluonnlp
import numpy as np
import pandas as pd
import pytest
from gluonts.dataset.common import ListDataset
from gluonts.mx import DeepAREstimator, Trainer
from gluonts.mx.distribution import GaussianOutput, NegativeBinomialOutput, StudentTOutput

from mxtrain.runtime.mxnet_import import mx
from tests.gpu.helpers import CPU, GPU, assert_same, values, weights_of
from tests.gpu.models import assert_trains_as_on_cpu

pytestmark = [pytest.mark.torch, pytest.mark.container, pytest.mark.usefixtures("no_fallback")]
nd, zoo = mx.nd, gluoncv.model_zoo
BOXES, IDS = np.float32([[[8, 10, 60, 70], [40, 30, 90, 80]]] * 2), np.float32([[[1], [3]]] * 2)


def images(context, side, count=2):
    return nd.array(values(count, 3, side, side), context)


def detections(network, batch):
    """The best few. Among the rest, rounding decides the order of scores that are all but equal."""
    return [each[:, :3] for each in network(batch)]


def test_ssd():
    def loss_of(network, c):
        scores, offsets, anchors = network(images(c, 128))
        with mx.autograd.pause():
            match = zoo.ssd.target.SSDTargetGenerator(negative_mining_ratio=-1)
            boxes, ids = nd.array(BOXES[:1], c), nd.array(IDS[:1], c)
            targets = [each.repeat(2, 0) for each in match(anchors, None, boxes, ids)[:2]]
        return gluoncv.loss.SSDMultiBoxLoss()(scores, offsets, *targets)[0][0]

    assert_trains_as_on_cpu(
        lambda: zoo.get_model("ssd_512_mobilenet1.0_voc", pretrained_base=False),
        loss_of,
        lambda network, c: detections(network, images(c, 128)),
    )


def test_yolo3():
    def loss_of(network, c):
        network.hybridize()  # its graph depends on the mode
        with mx.autograd.pause(train_mode=True):
            _, anchors, offsets, maps, *_ = network(images(c, 96))
            match = zoo.yolo.yolo_target.YOLOV3PrefetchTargetGenerator(20)
            on_cpu = [
                [each.as_in_context(CPU) for each in part] for part in (maps, anchors, offsets)
            ]
            targets = match(images(CPU, 96), *on_cpu, nd.array(BOXES), nd.array(IDS), None)
        targets = [each.as_in_context(c) for each in targets]
        network.hybridize()
        return nd.add_n(*network(images(c, 96), nd.array(BOXES, c), *targets))

    def predict(network, c):
        network.hybridize()
        return detections(network, images(c, 96))

    assert_trains_as_on_cpu(
        lambda: zoo.get_model("yolo3_mobilenet1.0_voc", pretrained_base=False), loss_of, predict
    )


def test_faster_r_cnn(monkeypatch):
    # It samples its proposals by random scores, and the two sides draw different numbers.
    def fixed(low, high, shape):
        return (mx.sym.arange(np.prod(shape)) * 0.618 % 1).reshape(shape)

    monkeypatch.setattr(mx.sym.random, "uniform", fixed)

    def build():
        options = {"rpn_train_post_nms": 16, "rpn_test_post_nms": 8, "num_sample": 4}
        base = zoo.resnet18_v1b(use_global_stats=True)
        features, top = mx.gluon.nn.HybridSequential(), mx.gluon.nn.HybridSequential()
        features.add(base.conv1, base.bn1, base.relu, base.maxpool)
        features.add(base.layer1, base.layer2, base.layer3)
        top.add(base.layer4)
        options |= {"scales": (2, 4), "max_num_gt": 2}
        return zoo.FasterRCNN(features, top, list("abcde"), **options)

    def loss_of(network, c):
        network.hybridize()
        results = network(images(c, 96, 1), nd.array(BOXES[:1], c), nd.array(IDS[:1], c))
        scores, offsets, *_, rpn_scores, rpn_offsets, _, classes, targets, masks, _ = results
        losses = [
            mx.gluon.loss.SoftmaxCrossEntropyLoss()(scores, classes, classes.expand_dims(-1) >= 0),
            mx.gluon.loss.HuberLoss()(offsets, targets, masks),
            mx.gluon.loss.SigmoidBCELoss()(rpn_scores, rpn_scores.zeros_like()),
            mx.gluon.loss.HuberLoss(1 / 9)(rpn_offsets, rpn_offsets.ones_like()),
        ]
        return nd.add_n(*losses)

    def predict(network, c):
        network.hybridize(False)  # its graph leaves out some weights, which then get no shape
        network(images(c, 96, 1))
        network.hybridize()
        return detections(network, images(c, 96, 1))

    assert_trains_as_on_cpu(build, loss_of, predict)


def test_fcn():
    labels = np.arange(2 * 48 * 48).reshape(2, 48, 48) % 6 - 1  # -1 is ignored
    loss = gluoncv.loss.MixSoftmaxCrossEntropyLoss(aux=True)
    assert_trains_as_on_cpu(
        lambda: zoo.FCN(5, "resnet50", pretrained_base=False, base_size=48, crop_size=48),
        lambda network, c: loss(*network(images(c, 48)), nd.array(labels, c)),
        lambda network, c: network(images(c, 48)),
    )


def test_bert():
    def build():
        sizes = {"units": 32, "hidden_size": 64, "num_heads": 4, "max_length": 16}
        encoder = gluonnlp.model.BERTEncoder(num_layers=2, **sizes)
        return gluonnlp.model.BERTModel(encoder, 50, 2, units=32, embed_size=32)

    def outputs(network, c):
        words = nd.array(np.arange(24).reshape(2, 12) * 7 % 50, c)
        return network(words, words % 2, nd.array([12, 7], c), nd.array([[1, 4], [0, 5]], c))

    def loss_of(network, c):
        *_, follows, words = outputs(network, c)
        loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()
        return loss(follows, nd.array([0, 1], c)) + loss(words, nd.array([[3, 9], [7, 0]], c))

    assert_trains_as_on_cpu(build, loss_of, outputs)


@pytest.mark.parametrize("output", [StudentTOutput, GaussianOutput, NegativeBinomialOutput])
def test_deepar_trains_and_samples(output):
    counts = np.random.default_rng(0).poisson(20, (2, 60))
    series = ListDataset([{"start": pd.Period("2020-01-01"), "target": x} for x in counts], "D")
    weights, samples = [], []
    for context in (CPU, GPU):
        mx.random.seed(0)
        np.random.seed(0)
        trainer = Trainer(context, 1, num_batches_per_epoch=3, add_default_callbacks=False)
        options = {"num_cells": 8, "dropout_rate": 0, "num_parallel_samples": 2000}
        estimator = DeepAREstimator("D", 3, trainer, distr_output=output(), batch_size=4, **options)
        predictor = estimator.train(series)
        weights.append(weights_of(predictor.prediction_net))
        samples.append(np.stack([each.samples for each in predictor.predict(series)]))
    assert_same(weights[1], weights[0], 1e-3)
    theirs, ours = (np.quantile(each, [0.25, 0.5, 0.75], axis=1) for each in samples)
    assert np.abs(ours - theirs).max() < 0.2 * (theirs[2] - theirs[0]).max()
