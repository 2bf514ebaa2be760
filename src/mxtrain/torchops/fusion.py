"""Finds attention patterns in a graph, and replaces each with PyTorch's fused kernel."""

import collections
from collections.abc import Collection, Sequence
from typing import Any

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.operators.products import ATTENTION

Node = dict[str, Any]


def fuse_attention(nodes: Sequence[Node], wanted: Collection[int]) -> dict[int, Node]:
    """The nodes by index, with attention fused. Nodes in `wanted` are never fused away."""
    readers = collections.Counter([*wanted, *(e[0] for node in nodes for e in node["inputs"])])
    fused = dict(enumerate(nodes))
    for index, node in enumerate(nodes):
        if not _is_product(node, transposed=False):
            continue
        softmax = nodes[weights := node["inputs"][0][0]]
        if not _is_plain_softmax(softmax):
            continue
        product = nodes[scores := softmax["inputs"][0][0]]
        if _is_product(product, transposed=True) and readers[weights] == readers[scores] == 1:
            inputs = [*product["inputs"], node["inputs"][1]]
            fused[index] = {"op": ATTENTION, "name": node["name"], "inputs": inputs}
            del fused[weights], fused[scores]
    return fused


def _is_product(node: Node, *, transposed: bool) -> bool:
    a = Attributes(node.get("attrs", {}), training=False)
    turns = a.flag("transpose_a"), a.flag("transpose_b")
    return node["op"] == "batch_dot" and turns == (False, transposed)


def _is_plain_softmax(node: Node) -> bool:
    return node["op"] == "softmax" and node.get("attrs", {}).items() <= {("axis", "-1")}
