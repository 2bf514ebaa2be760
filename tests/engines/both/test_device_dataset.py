"""Samples that stay on the device are gathered and augmented there as the host would."""

import numpy as np
import pytest

import mxtrain
from mxtrain.engines.protocol import Graph, Input
from mxtrain.engines.torch.engine import TorchEngine
from mxtrain.runtime.mxnet_import import mx
from mxtrain.training.batch_source import BatchSource
from tests.engines.both import harness
from tests.engines.both.test_jobs import CNN, DEC
from tests.support.data import make_blobs
from tests.support.datasets import open_data

pytestmark = pytest.mark.torch
MOVES = {"random_crop": True, "crop_padding": 2, "random_flip": True}
WARPS = {"max_rotation": 30, "max_shear": 0.2, "min_scale": 0.8, "max_scale": 1.3}


def as_it_is(batch, step):
    return batch


def data_of(samples, **given):
    return open_data((samples, None), batch_size=7, **given)


@pytest.mark.parametrize(
    ("shape", "given", "levels"),
    [
        ((3, 9, 12), {}, 0),
        ((3, 9, 12), MOVES, 0),
        # OpenCV rounds places to 1/32 of a pixel, and this noise has steps of up to 255.
        ((3, 9, 12), MOVES | WARPS, 8),
        ((5,), {}, 0),
    ],
)
def test_batches_equal_the_hosts(shape, given, levels):
    data = data_of(make_blobs(30, shape=shape), **given)
    source, symbol = BatchSource(data, 1 << 20), mx.sym.cast(mx.sym.var("data"), "float32")
    assert source.inputs["data"].resident is not None
    graph = Graph(symbol.tojson(), source.inputs, data.local_batch)
    predict = harness.opened("torch").predictor(graph, {})
    for references, batch in zip(
        source.batches(as_it_is, 2, 7), data.feed.batches(2, 7), strict=True
    ):
        assert np.abs(predict(references.inputs)()[0] - batch.inputs["data"]).max() <= levels
        assert references.targets["label"].tolist() == batch.targets["label"].tolist()


@pytest.mark.parametrize(("given", "room"), [({}, 30 * 64 - 1), ({"brightness": 0.5}, 1 << 20)])
def test_other_data_travels_by_the_batch(given, room):
    source = BatchSource(data_of(make_blobs(30), **given), room)
    first = source.inputs["data"]
    assert (first, first.resident) == (Input((1, 8, 8), "uint8"), None)
    assert next(source.batches(as_it_is, 0, 1)).inputs["data"].shape == (7, 1, 8, 8)


@pytest.mark.parametrize(
    ("recipe", "stays"),
    [
        (CNN | MOVES | {"cpu_contexts": 3, "monitor": 5, "monitor_activations": True}, True),
        (CNN | {"mixup_alpha": 0.4}, True),
        (DEC, True),
    ],
    ids=["cnn", "mixup", "dec"],
)
def test_a_job_trains_alike_from_the_device(tmp_path, blobs, monkeypatch, caplog, recipe, stays):
    def fit(room):
        always = property(lambda _: room, lambda *_: None)
        monkeypatch.setattr(TorchEngine, "resident_bytes", always)
        given = recipe | harness.devices_for("torch")
        return mxtrain.fit(train=blobs, output=tmp_path / str(room), **given).weights

    assert harness.joint_error(fit(1 << 20), fit(0)) <= (1e-4 if harness.GPUS else 0)
    assert caplog.text.count("stay on the device") == stays
