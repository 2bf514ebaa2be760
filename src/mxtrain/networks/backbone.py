"""Splits a network into a frozen backbone, whose output never changes, and the layers after it."""

import copy
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from mxtrain.model.input import DATA
from mxtrain.model.operators import is_random
from mxtrain.networks.network import Network
from mxtrain.runtime.mxnet_import import mx

_FEATURES = "cached_features"


@dataclass(frozen=True)
class Cut:
    backbone: Any
    """A symbol from `data` to the features."""
    rest: Any
    """A symbol from the features, as rows called `data`, to the network's output."""
    width: int
    is_dense_head: bool
    """`rest` is a single dense layer with a bias."""


def cut_frozen(network: Network, sample: tuple[int, ...], trainable: Collection[str]) -> Cut | None:
    """Cuts before the first trainable or random layer, provided that no path bypasses the cut."""
    nodes = network.nodes
    changing = (
        node
        for node in nodes
        if is_random(node) or any(nodes[at]["name"] in trainable for at, *_ in node["inputs"])
    )
    first = next(changing, None)
    if not first or not first["inputs"] or nodes[(edge := first["inputs"][0])[0]]["op"] == "null":
        return None
    backbone = Network(network.name, network.graph | {"heads": [edge]}).symbol
    if DATA not in backbone.list_arguments():
        return None
    # An unfrozen BatchNorm updates its statistics, and its output depends on the batch.
    if any(
        node["op"] == "BatchNorm" and node["attrs"].get("use_global_stats") != "True"
        for node in nodes[: edge[0] + 1]
    ):
        return None

    graph = copy.deepcopy(network.graph)
    graph["nodes"][edge[0]] = {"op": "null", "name": _FEATURES, "inputs": []}
    rest = Network(network.name, graph).symbol
    if DATA in rest.list_arguments() or edge[1]:
        return None
    rows, *shape = backbone.infer_shape(data=(2, *sample))[1][0]
    if rows != 2 or not shape:
        return None
    features, width = mx.sym.var(DATA), math.prod(shape)
    is_last = first is nodes[network.graph["heads"][0][0]]
    return Cut(
        backbone.flatten(),
        rest(**{_FEATURES: features.reshape((0, *shape)) if len(shape) > 1 else features}),
        width,
        is_last and first["op"] == "FullyConnected" and len(first["inputs"]) == 3,
    )
