"""Moves a graph's input scaling to numpy, which vectorises it. MXNet's CPU operators do not."""

import dataclasses
import json
from collections.abc import Callable

import numpy as np

from mxtrain.engines.protocol import Arrays, Graph, Input
from mxtrain.model.input import CENTERED, CONSTANTS, DATA, FLOATS, NORMALIZED
from mxtrain.runtime.mxnet_import import mx


def normalize_on_host(graph: Graph, weights: Arrays) -> tuple[Graph, Callable[[Arrays], Arrays]]:
    """The graph without its input scaling, and a function that scales a batch in numpy instead."""
    parsed = json.loads(graph.symbol)
    nodes = parsed["nodes"]
    scaling = next((node for node in nodes if node["name"] == NORMALIZED), None)
    chain = [scaling] if scaling else []
    while chain and chain[-1]["inputs"]:
        chain.append(nodes[chain[-1]["inputs"][0][0]])
    # A user may have wrapped one of our models in a larger network.
    if [node["name"] for node in chain] != [NORMALIZED, CENTERED, FLOATS, DATA]:
        return graph, dict
    mean, scale = (
        weights[name] if len(node["inputs"]) > 1 else np.float32(node["attrs"]["scalar"])
        for name, node in zip(CONSTANTS, chain[1::-1], strict=True)
    )
    chain[0].update(op="null", name=DATA, inputs=[], attrs={})
    symbol = mx.sym.load_json(json.dumps(parsed))
    if symbol.list_arguments().count(DATA) > 1:  # other layers read the unscaled input
        return graph, dict

    def normalize(inputs: Arrays) -> Arrays:
        data = inputs[DATA].astype(np.float32)
        data -= mean
        data *= scale
        return inputs | {DATA: data}

    floats = {**graph.inputs, DATA: Input(graph.inputs[DATA].shape, "float32")}
    return dataclasses.replace(graph, symbol=symbol.tojson(), inputs=floats), normalize
