"""Constants with a 0 in their shape, meaning a size to infer, as in an RNN's initial state."""

from collections.abc import Sequence

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.fusion import Node

_BROADCASTING = ("RNN", "FullyConnected", "Convolution", "elemwise_add", "elemwise_mul")


def is_unsized(node: Node) -> bool:
    makes = node["op"] in ("_zeros", "_ones", "_full", "_npi_zeros") or "_random_" in node["op"]
    return makes and not node["inputs"] and min(_shape(node), default=0) < 1


def with_one_row_states(nodes: Sequence[Node]) -> list[Node]:
    """Give unsized zeros one row if only RNN-style layers read them, as those broadcast it."""
    others = {e[0] for node in nodes if node["op"] not in _BROADCASTING for e in node["inputs"]}

    def sized(node: Node) -> Node:
        shape = tuple(size or 1 for size in _shape(node))
        return node | {"attrs": node["attrs"] | {"shape": str(shape)}}

    return [
        sized(node) if node["op"] == "_zeros" and 0 in _shape(node) and n not in others else node
        for n, node in enumerate(nodes)
    ]


def _shape(node: Node) -> tuple[int, ...]:
    return Attributes(node.get("attrs", {}), training=False).integers("shape")
