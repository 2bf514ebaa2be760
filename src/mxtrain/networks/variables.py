"""Finds which of a user's variables are inputs, and matches them with a program's arrays.

Inside a job the inputs are `data`, `data_1` and so on. The exported model has the user's names.
"""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.model.input import DATA, numbered
from mxtrain.networks.network import Network, Node
from mxtrain.networks.symbols import LOSSES, with_multipliers
from mxtrain.runtime.mxnet_import import mx

Keys = Sequence[str | None]
"""For each of a program's inputs or labels: its name, or None if it is positional."""

LAYERS = ("FullyConnected", "Convolution", "Deconvolution", "Embedding", "BatchNorm", "RNN")
_NORMS = ("LayerNorm", "InstanceNorm", "GroupNorm", "LeakyReLU")
_OF_WEIGHTS = ("weight", "bias", "gamma", "beta")


def keys_of(arrays: Any) -> Keys:
    if isinstance(arrays, Mapping):
        return list(arrays)
    return [None] * (len(arrays) if isinstance(arrays, tuple) else arrays is not None)


def names_in(keys: Keys) -> tuple[str, ...]:
    return tuple(key for key in keys if key)


def input_range(network: Any) -> tuple[int, float]:
    """The fewest and the most inputs that a program's network takes."""
    if isinstance(network, mx.gluon.HybridBlock):
        arguments, takes_more = block_arguments(network)
        required = sum(default is inspect.Parameter.empty for default in arguments.values())
        return max(required, 1), math.inf if takes_more else len(arguments)
    if isinstance(network, mx.sym.Symbol):
        count = max(sum(rank < 2 for rank in _input_ranks(network).values()), 1)
        return count, count
    return 1, math.inf


def block_arguments(block: Any) -> tuple[dict[str, Any], bool]:
    """The inputs of `hybrid_forward` with their defaults, and whether it takes any number more."""
    if isinstance(block, mx.gluon.SymbolBlock):
        return {each.name: inspect.Parameter.empty for each in block._cached_graph[0]}, False
    _, *parameters = inspect.signature(block.hybrid_forward).parameters.values()
    named = {
        each.name: each.default
        for each in parameters
        if each.kind <= each.POSITIONAL_OR_KEYWORD and each.name not in block._reg_params
    }
    return named, any(each.kind == each.VAR_POSITIONAL for each in parameters)


def symbol_of(block: Any, keys: Keys) -> tuple[Any, tuple[str, ...]]:
    """A block's outputs for inputs with these keys, and the inputs' names in its order."""
    name, (arguments, takes_more) = type(block).__name__, block_arguments(block)
    required = [each for each, default in arguments.items() if default is inspect.Parameter.empty]
    more = [key or f"{DATA}{at}" for at, key in enumerate(keys) if key not in arguments]
    offered = [*arguments, *(more[0 if names_in(keys) else len(arguments) :] if takes_more else ())]
    is_free = len(keys) == 1 and keys[0] not in arguments  # one input may have any name
    names = offered[: len(keys)] if is_free else _matched(offered, keys)
    if len(names) != len(keys) or not set(required) <= set(names):
        raise _mismatch(name, list(arguments), keys)
    variables = dict(zip(names, map(mx.sym.var, numbered(DATA, len(names))), strict=True))
    passed = offered[: offered.index(names[-1]) + 1]
    try:
        outputs = _flat(block(*(variables.get(each, arguments.get(each)) for each in passed)))
    except Exception as error:
        raise UserError(
            f"{name} cannot be converted to a graph: {excerpt(str(error), 300)}. It is called "
            "once, with symbols, as after `hybridize`, and must return a symbol or a tuple of them."
        ) from error
    symbol = with_multipliers(mx.sym.Group(outputs), block)
    return symbol, tuple(names) if len(keys) > 1 else (keys[0] or DATA,)


def _flat(outputs: Any) -> list[Any]:
    if isinstance(outputs, list | tuple):
        return [each for part in outputs for each in _flat(part)]
    if not isinstance(outputs, mx.sym.Symbol):
        raise TypeError(f"it returns a {type(outputs).__name__}")
    return [outputs]


def with_numbered_inputs(
    name: str, symbol: Any, keys: Keys, stated: Sequence[str] = ()
) -> tuple[Any, tuple[str, ...]]:
    """Gives the inputs with these keys their internal names. Also returns their original names.

    `stated` lists the symbol's inputs in order, if a model.json does.
    """
    ranks, variables = _input_ranks(symbol), symbol.list_arguments()
    if len(keys) == 1:
        certain = list(stated) or [each for each in ranks if ranks[each] == 0]
        if len(certain) > 1:
            raise _mismatch(name, certain, keys)
        found = next(
            (each for each in (*names_in(keys), DATA, *certain) if each in variables), variables[0]
        )
        return renamed(symbol, {found: DATA}), (keys[0] or DATA,)
    likeliest = sorted(ranks, key=ranks.__getitem__)[: len(keys)]
    offered = list(stated) or (
        variables if names_in(keys) else [n for n in ranks if n in likeliest]
    )
    names = _matched(offered, keys)
    if len(names) != len(keys) or any(not ranks[each] for each in ranks if each not in names):
        raise _mismatch(name, list(stated) or [each for each in ranks if ranks[each] < 2], keys)
    return renamed(symbol, dict(zip(names, numbered(DATA, len(names)), strict=True))), tuple(names)


def renamed(symbol: Any, names: Mapping[str, str]) -> Any:
    """The symbol with these inputs renamed, and their declared shapes and types removed."""
    network = Network.of("", symbol)
    for node in network.nodes:
        if node["op"] == "null" and node["name"] in names:
            node.update(name=names[node["name"]], attrs={})
    return network.symbol


def _matched(offered: Sequence[str], keys: Keys) -> list[str]:
    return [each for each in offered if each in keys] if names_in(keys) else [*offered[: len(keys)]]


def _mismatch(name: str, inputs: Sequence[str], keys: Keys) -> UserError:
    given = some_of(list(names_in(keys))) or len(keys)
    return UserError(
        f"{name} takes the inputs {some_of(list(inputs))}, but the data has {given}. Pass "
        "mxtrain.fit an array for each: in a dict by these names, or in a tuple in this order."
    )


def _input_ranks(symbol: Any) -> dict[str, int]:
    """The variables that are not weights, in the graph's order, each with a rank.

    0 is surely an input, 1 probably, 2 probably a label, and 3 perhaps a weight.
    """
    network = Network.of("", symbol)
    nodes, heads = network.nodes, [head[0] for head in network.graph["heads"]]
    weights = weight_indices(nodes)
    direct = {node["inputs"][0][0] for node in nodes if node["op"] in (*LAYERS, *_NORMS)}
    predictions = [
        nodes[at]["inputs"][0][0] if nodes[at]["op"] in LOSSES else at
        for at in heads
        if nodes[at]["op"] not in ("MakeLoss", "make_loss")
    ]
    feeding = network.ancestors([*direct, *predictions])
    ranks = {}
    for at, node in enumerate(nodes):
        if node["op"] != "null" or at in weights or {"__init__", "__lr_mult__"} & {*node["attrs"]}:
            continue
        if at in direct and not node["name"].endswith(_OF_WEIGHTS):
            ranks[node["name"]] = int("__shape__" in node["attrs"])
        elif node["name"].endswith(_OF_WEIGHTS) or "__shape__" in node["attrs"]:
            ranks[node["name"]] = 3
        else:
            ranks[node["name"]] = 1 if at in feeding and "label" not in node["name"] else 2
    return ranks


def weight_indices(nodes: list[Node]) -> set[int]:
    """The indices of the nodes that layers take as weights. An RNN's states may be inputs."""
    layers = (node for node in nodes if node["op"] in (*LAYERS, *_NORMS))
    return {edge[0] for n in layers for edge in n["inputs"][1 : 2 if n["op"] == "RNN" else None]}
