"""Replaces single operators in a graph with equivalent subgraphs."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from mxtrain.runtime.mxnet_import import mx

Node = dict[str, Any]


def rewritten(
    symbol: Any, inputs: Sequence[str], replacement_for: Callable[[Node, list[Node]], Any]
) -> Any:
    """Replace each node with the symbol from `replacement_for(node, nodes)`, unless that is None.

    `inputs` names the replacement's variables, in the order of the node's inputs.
    """
    parsed = json.loads(symbol.tojson())
    nodes = parsed["nodes"]
    count = len(nodes)
    for position, node in enumerate(nodes[:count]):
        if (replacement := replacement_for(node, nodes)) is None:
            continue
        given = dict(zip(inputs, node["inputs"], strict=False))
        entries: list[list[int]] = []
        for index, part in enumerate(json.loads(replacement.tojson())["nodes"]):
            if part["op"] == "null":
                entries.append(given[part["name"]])
                continue
            sources = [entries[source] for source, *_ in part["inputs"]]
            entries.append([len(nodes), 0, 0])
            nodes.append(part | {"name": f"{node['name']}_part{index}", "inputs": sources})
        nodes[position] = nodes.pop() | {"name": node["name"]}
    return symbol if len(nodes) == count else mx.sym.load_json(json.dumps(parsed))
