"""Wraps an untranslated operator in a one-node graph, for MXNet to run."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from mxtrain.torchops.fusion import Node
from mxtrain.torchops.kernel import Kernel

HostRunner = Callable[[str], Callable[[Mapping[str, NDArray[Any]]], Sequence[NDArray[Any]]]]
"""Turns a symbol without weights into an MXNet forward pass on named inputs."""


def lone_graph(node: Node, outputs: int, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A graph of a node's first `outputs` outputs. `attributes` are graph-level, like `version`."""
    count = len(node["inputs"])
    nodes = [_variable(index) for index in range(count)]
    nodes.append(node | {"inputs": [[index, 0, 0] for index in range(count)]})
    heads = [[count, index, 0] for index in range(outputs)]
    return {"nodes": nodes, "arg_nodes": [*range(count)], "heads": heads, "attrs": attributes}


def host_kernel(
    runner: HostRunner, node: Node, outputs: int, attributes: Mapping[str, Any]
) -> Kernel:
    """A kernel that runs a node in MXNet on the host. It has no backward pass."""
    graph = lone_graph(node, outputs, attributes)
    if not node["inputs"]:  # MXNet needs an input, so pass the device's tensor through
        graph["nodes"].append(_variable(0))
        graph |= {"arg_nodes": [1], "heads": [*graph["heads"], [1, 0, 0]]}
    forward = runner(json.dumps(graph))

    def run(*inputs: Tensor) -> list[Tensor]:
        arrays = {_variable(n)["name"]: x.numpy(force=True) for n, x in enumerate(inputs)}
        return [torch.from_numpy(each).to(inputs[0].device) for each in forward(arrays)]

    return Kernel(run, precision="float32", capturable=False)


def _variable(index: int) -> Node:
    return {"op": "null", "name": f"input{index}", "inputs": []}
