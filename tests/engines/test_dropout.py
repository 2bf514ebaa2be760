"""On the MXNet engine, dropout depends on the step's seed alone, so that resuming holds."""

import functools
import json

import numpy as np

from mxtrain.engines.mxnet.exchange import open_exchange
from mxtrain.engines.mxnet.trainer import MxnetTrainer
from mxtrain.engines.protocol import Graph, Input, Multipliers, Step, UpdateRule
from mxtrain.job.communicator import SingleHost
from mxtrain.runtime.mxnet_import import mx


def test_every_step_seeds_a_dropout_that_does_not_use_cudnn(monkeypatch):
    kept = mx.sym.Dropout(mx.sym.var("data") * mx.sym.var("w", shape=(4, 50)))
    graph = Graph(mx.sym.Group([kept.sum(1), kept]).tojson(), {"data": Input((50,), "float32")}, 4)
    rule, ones = UpdateRule("sgd", {}, 0.0, None, {"w": Multipliers()}), np.ones((4, 50), "float32")
    exchange = functools.partial(open_exchange, "local", None, SingleHost())
    trainer = MxnetTrainer(graph, rule, {"w": ones}, {}, [mx.cpu()], exchange, half_precision=False)
    nodes = json.loads(trainer._symbol.tojson())["nodes"]
    assert [node["attrs"]["cudnn_off"] for node in nodes if node["op"] == "Dropout"] == ["True"]

    seeds = []
    monkeypatch.setattr(mx.random, "seed", lambda seed, context: seeds.append((seed, context)))
    trainer._devices[0].context = mx.gpu()  # which is only seeded: the executors stay as bound
    for seed in (7, 8):
        trainer.step({"data": ones}, Step(0, 0.0, seed))()
    assert seeds == [(7, mx.gpu()), (8, mx.gpu())]
