"""Samples, batches and models carry several inputs and outputs by name."""

import numpy as np

from mxtrain.data.loading.feed import DecodePool, Feed
from mxtrain.data.loading.loader import Loader
from mxtrain.data.loading.order import Order
from mxtrain.data.samples import Labels, Samples
from mxtrain.engines import open_engine
from mxtrain.inference.model import Model
from mxtrain.job.communicator import SingleHost
from mxtrain.model.card import ModelCard
from mxtrain.model.input import ModelInput, Normalization
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.settings.data import DataSettings

USERS = np.arange(20, dtype=np.float32).reshape(10, 2)
ITEMS = -USERS[:, :1]
INPUTS = {"user": ModelInput((2,), "float32"), "item": ModelInput((1,), "float32")}


def test_a_shuffled_batch_keeps_each_samples_inputs_together():
    samples = Samples({"user": USERS, "item": ITEMS}, Labels(ITEMS), str, np.arange(10))
    loader = Loader(samples, INPUTS["user"])
    feed = Feed(Order([10], 4, 0, 1, seed=1), samples, {}, loader, DecodePool(1))
    assert feed.inputs == INPUTS
    for batch in feed.batches(0, 3):
        assert batch.inputs["user"].tolist() == USERS[batch.indices].tolist()
        assert batch.inputs["item"].tolist() == ITEMS[batch.indices].tolist()


def test_a_model_runs_with_two_inputs_and_two_outputs():
    user, item, scale = map(mx.sym.var, ("user", "item", "scale"))
    product = mx.sym.broadcast_mul(user, item, name="product")
    symbol = mx.sym.Group([product, mx.sym.broadcast_mul(item, scale, name="scaled")])
    weights, engine = {"scale": np.float32([[3]])}, open_engine(ClusterSettings(), SingleHost())
    card = ModelCard(
        algorithm="custom", network="own", inputs=INPUTS, normalization=Normalization((0,), (1,))
    )
    model = Model(symbol, weights, card, engine, reading=DataSettings(), batch_size=4)
    outputs = model.run({"item": ITEMS, "user": USERS})
    assert list(outputs) == ["product_output", "scaled_output"]
    assert outputs["product_output"].tolist() == (USERS * ITEMS).tolist()
    assert outputs["scaled_output"].tolist() == (3 * ITEMS).tolist()
