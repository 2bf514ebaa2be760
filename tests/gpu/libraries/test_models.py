"""The usual models of GluonCV, GluonNLP and GluonTS need no fallback, and match real MXNet."""

import gluoncv
import gluonnlp
import numpy as np
import pandas as pd
import pytest
from gluoncv.model_zoo.ssd.target import SSDTargetGenerator
from gluoncv.model_zoo.yolo.yolo_target import YOLOV3PrefetchTargetGenerator
from gluonts.dataset.common import ListDataset
from gluonts.mx import DeepAREstimator, Trainer
from gluonts.mx.distribution import GaussianOutput, NegativeBinomialOutput, StudentTOutput

from mxtrain.runtime.mxnet_import import mx
from tests.gpu.helpers import CPU, GPU, assert_same, values, weights_of
from tests.gpu.models import assert_trains_as_on_cpu

pytestmark = [pytest.mark.torch, pytest.mark.container, pytest.mark.usefixtures("no_fallback")]
nd, zoo = mx.nd, gluoncv.model_zoo
BOXES, IDS = np.float32([[[8, 10, 60, 70], [40, 30, 90, 80]]] * 2), np.float32([[[1], [3]]] * 2)


def images(array, side, count=2):
    return array(values(count, 3, side, side))


def detections(network, batch):
    """The best few. Among the rest, rounding decides the order of scores that are all but equal."""
    return [each[:, :3] for each in network(batch)]


def in_float32(loss):
    """Its constants are float32, whatever the network's type."""
    forward = loss.forward
    loss.forward = lambda *given: forward(*(x.astype("float32") for x in given))
    return loss


def prepared(name, side):
    """What a detector gives its data loader, which makes the targets on the CPU."""
    (network := zoo.get_model(name, pretrained_base=False)).initialize()
    with mx.autograd.train_mode():
        return network(images(nd.array, side))


def test_ssd():
    name, match = "ssd_512_mobilenet1.0_voc", SSDTargetGenerator(negative_mining_ratio=-1)
    targets = match(prepared(name, 128)[2], None, nd.array(BOXES[:1]), nd.array(IDS[:1]))[:2]

    def loss_of(network, array):
        given = *network(images(array, 128))[:2], *(array(x.repeat(2, 0)) for x in targets)
        return in_float32(gluoncv.loss.SSDMultiBoxLoss())(*given)[0][0]

    assert_trains_as_on_cpu(
        lambda: zoo.get_model(name, pretrained_base=False),
        loss_of,
        lambda network, array: detections(network, images(array, 128)),
    )


def test_yolo3():
    name, match = "yolo3_mobilenet1.0_voc", YOLOV3PrefetchTargetGenerator(20)
    _, anchors, offsets, maps, *_ = prepared(name, 96)
    targets = match(images(nd.array, 96), maps, anchors, offsets, *map(nd.array, (BOXES, IDS)))

    def build():
        in_float32((network := zoo.get_model(name, pretrained_base=False))._loss)
        return network

    assert_trains_as_on_cpu(
        build,
        lambda network, array: sum(network(images(array, 96), *map(array, (BOXES, *targets)))),
        lambda network, array: detections(network, images(array, 96)),
    )


def test_faster_r_cnn(monkeypatch):
    # It samples its proposals by random scores, and the two sides draw different numbers.
    def fixed(low, high, shape):
        return (mx.sym.arange(np.prod(shape)) * 0.618 % 1).reshape(shape)

    monkeypatch.setattr(mx.sym.random, "uniform", fixed)

    def build():
        # Few proposals: MXNet's CPU sort keeps ties in order, as a GPU does, only up to 16.
        options = {"rpn_train_post_nms": 12, "rpn_test_post_nms": 8, "num_sample": 4}
        base = zoo.resnet18_v1b(use_global_stats=True)
        features, top = mx.gluon.nn.HybridSequential(), mx.gluon.nn.HybridSequential()
        features.add(base.conv1, base.bn1, base.relu, base.maxpool)
        features.add(base.layer1, base.layer2, base.layer3)
        top.add(base.layer4)
        options |= {"scales": (2, 4), "max_num_gt": 2}
        return zoo.FasterRCNN(features, top, list("abcde"), **options)

    def loss_of(network, array):
        results = network(images(array, 96, 1), array(BOXES[:1]), array(IDS[:1]))
        scores, offsets, *_, rpn_scores, rpn_offsets, _, classes, targets, masks, _ = results
        losses = [
            mx.gluon.loss.SoftmaxCrossEntropyLoss()(scores, classes, classes.expand_dims(-1) >= 0),
            mx.gluon.loss.HuberLoss()(offsets, targets, masks),
            mx.gluon.loss.SigmoidBCELoss()(rpn_scores, rpn_scores.zeros_like()),
            mx.gluon.loss.HuberLoss(1 / 9)(rpn_offsets, rpn_offsets.ones_like()),
        ]
        return nd.add_n(*losses)

    def predict(network, array):
        network.hybridize(False)  # its graph leaves out some weights, which then get no shape
        network(images(array, 96, 1))
        network.hybridize()
        return detections(network, images(array, 96, 1))

    assert_trains_as_on_cpu(build, loss_of, predict)


def test_fcn():
    labels = np.arange(2 * 48 * 48).reshape(2, 48, 48) % 6 - 1  # -1 is ignored
    loss = gluoncv.loss.MixSoftmaxCrossEntropyLoss(aux=True)
    assert_trains_as_on_cpu(
        lambda: zoo.FCN(5, "resnet50", pretrained_base=False, base_size=48, crop_size=48),
        lambda network, array: loss(*network(images(array, 48)), array(labels)),
        lambda network, array: network(images(array, 48)),
    )


def test_bert():
    def build():
        sizes = {"units": 32, "hidden_size": 64, "num_heads": 4, "max_length": 16}
        encoder = gluonnlp.model.BERTEncoder(num_layers=2, **sizes)
        return gluonnlp.model.BERTModel(encoder, 50, 2, units=32, embed_size=32)

    def outputs(network, array):
        words = array(np.arange(24).reshape(2, 12) * 7 % 50)
        return network(words, words % 2, array([12, 7]), array([[1, 4], [0, 5]]))

    def loss_of(network, array):
        *_, follows, words = outputs(network, array)
        loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()
        return loss(follows, array([0, 1])) + loss(words, array([[3, 9], [7, 0]]))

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
