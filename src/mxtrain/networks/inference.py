"""Turns a saved symbol into one that only predicts, and finds its inputs."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from mxtrain.job.errors import UserError, some_of
from mxtrain.networks.network import Network, Node
from mxtrain.networks.symbols import is_true, to_float32
from mxtrain.networks.variables import weight_indices
from mxtrain.runtime.mxnet_import import mx

_WHEN_PREDICTING = {
    **dict.fromkeys(("SoftmaxOutput", "Softmax"), "softmax"),
    "LogisticRegressionOutput": "sigmoid",
    **dict.fromkeys(("LinearRegressionOutput", "MAERegressionOutput", "SVMOutput"), "_copy"),
    **dict.fromkeys(("MakeLoss", "make_loss"), "_copy"),
}


def for_inference(symbol: Any, weights: Collection[str]) -> Any:
    """The symbol in float32, with plain operators for its loss heads."""
    network = Network.of("", symbol)
    nodes = network.nodes
    for node in nodes[:]:
        to_float32(node)
        if node["op"] == "null" and node["name"] not in weights:
            node["attrs"].pop("__shape__", None)  # it includes the training batch size
        if node["op"] in _WHEN_PREDICTING:
            op, attrs, source = _WHEN_PREDICTING[node["op"]], node["attrs"], node["inputs"][0]
            node.update(op=op, attrs={}, inputs=[source])
            is_flat = nodes[source[0]]["op"] in ("FullyConnected", "Flatten")
            if op == "softmax" and is_true(attrs, "multi_output"):
                node["attrs"]["axis"] = "1"
            elif op == "softmax" and not (is_flat or is_true(attrs, "preserve_shape")):
                _over_all_axes(node, nodes)
    return network.symbol


def _over_all_axes(softmax: Node, nodes: list[Node]) -> None:
    """Make a softmax normalize over all of a sample's values, as SoftmaxOutput does."""
    name, (source,), at = softmax["name"], softmax["inputs"], len(nodes)
    nodes.append({"op": "Flatten", "name": f"{name}_flat", "inputs": [source]})
    nodes.append({"op": "softmax", "name": f"{name}_shares", "inputs": [[at, 0, 0]]})
    softmax.update(op="reshape_like", inputs=[[at + 1, 0, 0], source])


def without_losses(symbol: Any, weights: Collection[str]) -> Any:
    """Drops any loss outputs of a script's checkpoint, since they need labels."""

    def needs_labels(output: Any) -> bool:
        names = for_inference(output, weights).list_inputs()
        return any(re.search(r"label\d*$", name) for name in names if name not in weights)

    kept = [output for output in symbol if len(symbol) == 1 or not needs_labels(output)]
    return mx.sym.Group(kept) if kept else symbol


def input_names(
    name: str, symbol: Any, weights: Collection[str], stated: Sequence[str]
) -> list[str]:
    """The variables that have no weights, in the `stated` order, or else in Gluon's order."""
    nodes = Network.of(name, symbol).nodes
    free = {n["name"]: n for n in nodes if n["op"] == "null" and n["name"] not in weights}
    of_layers = {nodes[at]["name"] for at in weight_indices(nodes)}
    lacking = [n for n, node in free.items() if n in of_layers or "__lr_mult__" in node["attrs"]]
    if (lacking := [each for each in lacking if each not in stated]) or not free:
        raise UserError(
            f"{name} lacks the weights {some_of(lacking)}. Copy the whole model again."
            if free
            else f"{name} has weights for every variable, so it has no input. Export it again."
        )
    names = list(free)
    if all(re.fullmatch(r"data\d+", each) for each in names):
        names.sort(key=lambda each: int(each[4:]))
    return list(dict.fromkeys([*(each for each in stated if each in free), *names]))
