"""Keeps integer inputs exact on their way to a lookup, and checks that every id has a row."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.job.errors import some_of
from mxtrain.model.input import INTEGERS
from mxtrain.networks.network import INDEX_INPUT, Network, Node
from mxtrain.runtime.mxnet_import import mx

_EXACT_IN_FLOAT32 = 1 << 24
_SLICING = ("slice", "slice_axis", "SliceChannel")
_EXACT = (
    *(*_SLICING, "Reshape", "Flatten", "squeeze", "expand_dims", "transpose", "SwapAxis"),
    *("Concat", "stack", "reverse", "tile", "repeat", "_copy", "BlockGrad"),
    *("elemwise_add", "elemwise_sub", "broadcast_add", "broadcast_sub"),
    *(f"_{op}_scalar" for op in ("plus", "minus", "rminus", "mul", "mod", "maximum", "minimum")),
)
"""Operators that give the same result for integers as for floats."""


def cast_where_needed(network: Network, types: Mapping[str, str]) -> None:
    """Let a network that was written for ids in float32, as most are, take these integer inputs.

    They stay integers for as long as that is exact, and reach any other operator as floats.
    """
    if not types or _types_of(network.symbol, types):
        return
    nodes, count = network.nodes, len(network.nodes)
    to_lookups = network.ancestors(
        node["inputs"][INDEX_INPUT[node["op"]]][0] for node in nodes if node["op"] in INDEX_INPUT
    )
    found = [types.get(node["name"]) if node["op"] == "null" else None for node in nodes]
    for at, node in enumerate(nodes[:count]):
        sources = {found[edge[0]] for edge in node["inputs"]}
        is_exact = node["op"] in _EXACT or (node["op"] == "_div_scalar" and at in to_lookups)
        if is_exact and len(sources) == 1 and not float(node["attrs"].get("scalar", 0)) % 1:
            found[at] = sources.pop()
            continue
        for slot, edge in enumerate(node["inputs"]):
            if found[edge[0]] and node["op"] != "Cast" and slot != INDEX_INPUT.get(node["op"]):
                node["inputs"][slot] = [len(nodes), 0, 0]
                name, attrs = f"{node['name']}_floats{slot}", {"dtype": "float32"}
                nodes.append({"op": "Cast", "name": name, "attrs": attrs, "inputs": [edge]})
    network.graph = Network.of(network.name, network.symbol).graph  # back into running order


def _types_of(symbol: Any, types: Mapping[str, str]) -> list[Any] | None:
    """The outputs' types with these input types and all else float32. None if they conflict."""
    with contextlib.suppress(mx.MXNetError):
        given = {name: types.get(name, "float32") for name in symbol.list_arguments()}
        return symbol.infer_type_partial(**given)[1]
    return None


class _Lookup(NamedTuple):
    layer: Node
    ids: Any
    """The symbol that computes the ids."""
    inputs: list[str]
    are_floats: bool
    takes_all: bool
    """Whether all values of those inputs are ids, and not just some columns."""


class IdCheck:
    """Checks Embedding ids, since MXNet silently clips an out-of-range id to the nearest row."""

    def __init__(
        self,
        network: Network,
        types: Mapping[str, str],
        names: Mapping[str, str],
        constants: Mapping[str, NDArray[Any]],
    ) -> None:
        """`types` and `names` hold each input's type and the user's name for it."""
        self._types, self._names, self._constants = types, names, constants
        self._lookups: list[_Lookup] = []
        for layer in (node for node in network.nodes if node["op"] == "Embedding"):
            part = Network("", network.graph | {"heads": layer["inputs"][:1]}).symbol
            variables = part.list_inputs()
            inputs = [name for name in variables if name in types]
            if inputs and set(variables) <= {*types, *constants}:
                are_floats = np.dtype((_types_of(part, types) or ["f"])[0]).kind == "f"
                takes_all = not any(node["op"] in _SLICING for node in Network.of("", part).nodes)
                self._lookups.append(_Lookup(layer, part, inputs, are_floats, takes_all))

    @property
    def inputs(self) -> list[str]:
        return sorted({name for each in self._lookups for name in each.inputs})

    @property
    def beyond_floats(self) -> set[str]:
        """The inputs whose ids are too large for float32 to represent exactly."""
        large = (e for e in self._lookups if int(e.layer["attrs"]["input_dim"]) > _EXACT_IN_FLOAT32)
        return {name for lookup in large for name in lookup.inputs}

    def problem(self, inputs: Mapping[str, NDArray[Any]]) -> str | None:
        """Describe an invalid id in these samples, as a message fragment to follow "the"."""
        for lookup in self._lookups:
            ids, count = self._ids(lookup, inputs), int(lookup.layer["attrs"]["input_dim"])
            lowest, highest = ids.min(), ids.max()
            names = some_of([self._names[name] for name in lookup.inputs])
            whole = [n for n in lookup.inputs if lookup.takes_all or self._types[n] in INTEGERS]
            # MXNet's own examples pad float token sequences with -1.
            is_padded = lookup.are_floats and ids.size > len(inputs[lookup.inputs[0]])
            if lowest < -int(is_padded) or highest >= count:
                return (
                    f"input {names} has the id {int(highest if highest >= count else lowest)}, but "
                    f"the Embedding {lookup.layer['name']} has rows for 0 to {count - 1}. Number "
                    "the ids from 0, and reserve a row for unknown ids."
                )
            if lookup.are_floats and (
                max([highest, *(inputs[name].max() for name in whole)]) >= _EXACT_IN_FLOAT32
            ):
                return (
                    f"input {names} has ids from {_EXACT_IN_FLOAT32:,} up, which reach "
                    f"{lookup.layer['name']} as floats and would be rounded. Pass them as a "
                    "separate integer array, and do not cast them in the network."
                )
            if lookup.ids.get_children() is None and (ids % 1).any():
                return f"input {names} contains ids, which must be whole numbers."
        return None

    def _ids(self, lookup: _Lookup, inputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        if lookup.ids.get_children() is None:
            return inputs[lookup.inputs[0]]
        known = {**self._constants, **inputs}
        arrays = {
            name: mx.nd.array(known[name], mx.cpu(), self._types.get(name, "float32"))
            for name in lookup.ids.list_inputs()
        }
        return lookup.ids.bind(mx.cpu(), arrays, grad_req="null").forward()[0].asnumpy()
