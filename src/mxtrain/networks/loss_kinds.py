"""Infers from a loss's operators what kind of labels it expects."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mxtrain.model.input import LABEL
from mxtrain.networks.network import INDEX_INPUT, Network, Node

_SHAPING = ("Reshape", "Flatten", "squeeze", "expand_dims", "Cast", "_copy", "BlockGrad")
_SHAPED_LIKE = ("reshape_like", "broadcast_like")
_SLICING = {"slice", "slice_axis", "SliceChannel"}
_OF_SOFTMAX = {"softmax", "log_softmax", "SoftmaxActivation"}
_OF_SIGMOID = {"sigmoid", "softrelu", "log_sigmoid"}


@dataclass(frozen=True)
class LossKind:
    labels: Literal["classes", "quantities"] | None = None
    """What the labels represent. None if that cannot be inferred."""
    by_index: bool = False
    """Whether a label is a class index instead of a flag for each class."""
    binary: bool = False
    """Whether each score is an independent binary decision."""
    signed: bool = False
    """Whether a negative label is -1 instead of 0."""


def kind_of(symbol: Any) -> LossKind:
    """The outputs of `symbol` are the prediction, then the loss's terms."""
    network = Network.of("", symbol)
    nodes, prediction = network.nodes, network.graph["heads"][0][0]
    label = next((at for at, node in enumerate(nodes) if node["name"] == LABEL), -1)
    sources = made_from(nodes, {prediction, label})
    applied = {
        node["attrs"].get("act_type", node["op"])
        for node, source in zip(nodes, sources, strict=True)
        if source == {prediction} and node is not nodes[prediction]
    }
    last = prediction
    while nodes[last]["op"] in _SHAPING:
        last = nodes[last]["inputs"][0][0]
    applied |= {nodes[last]["attrs"].get("act_type", nodes[last]["op"])} & {"sigmoid", *_OF_SOFTMAX}
    if applied & _SLICING or any(node["op"] == "CTCLoss" for node in nodes):
        return LossKind()
    for node in nodes:
        inputs = [edge[0] for edge in node["inputs"]]
        if node["op"] in INDEX_INPUT and sources[inputs[INDEX_INPUT[node["op"]]]] == {label}:
            return LossKind("classes", by_index=True)
        if node["op"] in ("elemwise_sub", "broadcast_sub"):
            (one, ops), (other, same) = (_origin(nodes, at, prediction) for at in inputs)
            if {one, other} == {prediction, label} and ops == same:
                return LossKind("quantities")
    if label >= 0 and applied & (_OF_SOFTMAX | _OF_SIGMOID):
        return LossKind("classes", binary=not applied & _OF_SOFTMAX)
    return LossKind()


def made_from(nodes: Sequence[Node], origins: Collection[int]) -> list[set[int]]:
    """For each node, the `origins` whose values reach it without passing through another origin."""
    sources: list[set[int]] = []
    for at, node in enumerate(nodes):
        inputs = node["inputs"][:1] if node["op"] in _SHAPED_LIKE else node["inputs"]
        sources.append({at} if at in origins else set().union(*(sources[i] for i, *_ in inputs)))
    return sources


def _origin(nodes: Sequence[Node], at: int, stop: int) -> tuple[int, list[Any]]:
    """The start of a chain of single-input operators, and the operators that change values."""
    ops = []
    while at != stop and (len(nodes[at]["inputs"]) == 1 or nodes[at]["op"] in _SHAPED_LIKE):
        if nodes[at]["op"] not in (*_SHAPING, *_SHAPED_LIKE):
            ops.append((nodes[at]["op"], nodes[at]["attrs"]))
        at = nodes[at]["inputs"][0][0]
    return at, ops
