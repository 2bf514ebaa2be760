"""A network as an editable symbol graph from `data`, and any other inputs, to its scores."""

import collections
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from mxtrain.model.input import DATA
from mxtrain.runtime.mxnet_import import mx

Node = dict[str, Any]
Shape = tuple[int, ...]
Shapes = dict[str, Shape]
_WIDTH_ATTRIBUTE = {"FullyConnected": "num_hidden", "Convolution": "num_filter"}
_KEEPS_SIDES = ("Pooling", "Activation", "relu", "LeakyReLU", "BatchNorm", "Dropout", "_copy")
INDEX_INPUT = {"Embedding": 0, "one_hot": 0, "pick": 1, "take": 1}
"""The operators that look something up, with the position of their index input."""
ONE_LOGIT = "two_scores"
"""The name of the node that expands the positive class's logit into scores for both classes."""
UNSTATED_ROUNDING = "__unstated_rounding__"
"""Marks the pooling of a symbol that predates `pooling_convention`, which may have rounded up."""


@dataclass
class Network:
    name: str
    graph: dict[str, Any]
    """Parsed symbol JSON, with nodes in the order that they run."""
    other_names: Mapping[str, str] = field(default_factory=dict)
    """The names that Gluon's `save_parameters` gives the weights, mapped to our names."""
    is_built_in: bool = False
    other_inputs: Mapping[str, Shape] = field(default_factory=dict)
    """The sample shape of each input other than `data`."""
    may_have_one_logit: bool = False
    """Whether a single output is a binary classifier's logit, and not a head to be resized."""
    drops_channel_axis: bool = False

    @classmethod
    def of(cls, name: str, symbol: Any, **details: Any) -> "Network":
        graph = json.loads(symbol.tojson())
        for node in graph["nodes"]:
            node.setdefault("attrs", {})
        return cls(name, graph, **details)

    @property
    def nodes(self) -> list[Node]:
        return self.graph["nodes"]

    @property
    def symbol(self) -> Any:
        return mx.sym.load_json(json.dumps(self.graph))

    def shapes(self, sample_shape: tuple[int, ...]) -> tuple[Shapes, tuple[int, ...]]:
        """The shape of each weight and statistic, and of one sample's first output."""
        shapes, outputs = self.infer(sample_shape)
        return shapes, outputs[0][1:]

    def infer(self, sample_shape: Shape) -> tuple[Shapes, list[Shape]]:
        """The shape of each weight and statistic, and of each output for a batch of two."""
        symbol, inputs = self.symbol, {DATA: sample_shape, **self.other_inputs}
        inputs = {name: inputs[name] for name in inputs if name in symbol.list_arguments()}
        given = " and ".join(str(inputs[name]) for name in inputs if name.startswith(DATA))
        try:
            batches = {name: (2, *shape) for name, shape in inputs.items()}
            arguments, outputs, aux_states = symbol.infer_shape_partial(**batches)
        except mx.MXNetError as error:
            if self._round_pooling_up():
                return self.infer(sample_shape)
            raise UserError(
                f"The network {self.name} does not take samples of shape {given}. Check "
                "the data and image_shape, or choose another network. MXNet says: "
                + last_line(error)
            ) from None
        names = symbol.list_arguments() + symbol.list_auxiliary_states()
        shapes = dict(zip(names, map(tuple, arguments + aux_states), strict=True))
        shapes = {name: shape for name, shape in shapes.items() if name not in inputs}
        if unknown := [name for name, shape in shapes.items() if not shape or 0 in shape]:
            raise UserError(
                f"In the network {self.name}, the shape of {unknown[0]} cannot be inferred from "
                f"samples of shape {given}. The samples may be too small. If that variable is an "
                "input, pass data for it."
            )
        return shapes, list(map(tuple, outputs))

    def head_weights(self) -> list[str]:
        """The weight and bias of the last dense or convolution layer, if it has one."""
        sources = self._head()["inputs"][1:] if self.stated_width else []
        return [self.nodes[source[0]]["name"] for source in sources]

    @property
    def stated_width(self) -> int:
        """The output width of the last dense or convolution layer, or 0 if it has none."""
        layers = [node for node in self.nodes if node["op"] in _WIDTH_ATTRIBUTE]
        return int(layers[-1]["attrs"][_WIDTH_ATTRIBUTE[layers[-1]["op"]]]) if layers else 0

    def ancestors(self, indices: Iterable[int]) -> set[int]:
        """These node indices, and the indices of all nodes that they depend on."""
        found = set(indices)
        for at in reversed(range(len(self.nodes))):
            found.update(edge[0] for edge in self.nodes[at]["inputs"] if at in found)
        return found

    @property
    def takes_ids(self) -> bool:
        """Whether the first input's values are used as lookup indices, as in an Embedding."""
        raw = [node["name"] == DATA for node in self.nodes]
        for at, node in enumerate(self.nodes):
            inputs = [raw[edge[0]] for edge in node["inputs"]]
            if node["op"] in INDEX_INPUT and inputs[INDEX_INPUT[node["op"]]]:
                return True
            raw[at] |= any(inputs) and node["op"] not in _WIDTH_ATTRIBUTE
        return False

    def drop_channel_axis(self) -> None:
        """Undoes the reading of a sample with two axes as an image of one channel."""
        plain = mx.sym.Reshape(mx.sym.var(DATA), shape=(0, -3, -2), name="input_axes")
        self.graph = Network.of(self.name, self.symbol(data=plain)).graph
        self.drops_channel_axis = True

    def weights_after_head(self) -> list[str]:
        """The weights of layers such as a final BatchNorm, whose size depends on the head's."""
        after = self._after_head() if self.stated_width else None
        return [node["name"] for node in self._weights_of(after or [])]

    def resize_head(self, classes: int) -> None:
        """Give the network one output for each class, adding a layer if the last cannot resize."""
        head, after = self._head(), self._after_head()
        if after is None or head["attrs"].get("num_group", "1") != "1":
            top = mx.sym.FullyConnected(self.symbol, num_hidden=classes, name="added_head")
            self.graph = Network.of(self.name, top).graph
            return
        attribute = _WIDTH_ATTRIBUTE[head["op"]]
        width, head["attrs"][attribute] = head["attrs"][attribute], str(classes)
        for weight in self._weights_of([head, *after]):
            weight["attrs"].pop("__shape__", None)
        for attrs in (node["attrs"] for node in after if node["op"] == "Reshape"):
            for key in attrs.keys() & {"shape", "target_shape"}:
                attrs[key] = re.sub(rf"(?<![-\d]){width}(?!\d)", str(classes), attrs[key])
        # Models that came from Caffe leave it to the softmax to flatten scores of 1 by 1.
        if head["op"] == "Convolution" and all(node["op"] in _KEEPS_SIDES for node in after):
            self.graph = Network.of(self.name, mx.sym.Flatten(self.symbol, name="scores")).graph

    @property
    def has_unstated_rounding(self) -> bool:
        return any(UNSTATED_ROUNDING in node["attrs"] for node in self.nodes)

    def freeze_aux_states(self) -> None:
        for node in self.nodes:
            if node["op"] == "BatchNorm":
                node["attrs"]["use_global_stats"] = "True"

    def guard_shared_convolutions(self) -> None:
        """Multiply by 1 after each convolution whose output is used twice.

        For inference on a CPU, stock MXNet fuses a convolution with the layer after it even if
        another layer needs the plain output, and then silently predicts wrong values.
        """
        nodes = self.nodes
        edges = [edge for node in nodes for edge in node["inputs"]]
        for index, uses in collections.Counter(edge[0] for edge in edges).items():
            if uses > 1 and nodes[index]["op"] == "Convolution":
                for edge in edges:
                    edge[0] = len(nodes) if edge[0] == index else edge[0]
                name = f"{nodes[index]['name']}_shared"
                nodes.append(
                    {
                        "op": "_mul_scalar",
                        "name": name,
                        "attrs": {"scalar": "1"},
                        "inputs": [[index, 0, 0]],
                    }
                )
        self.graph = Network.of(self.name, self.symbol).graph  # back into running order

    def multipliers(self, kind: str) -> dict[str, float]:
        """The `lr_mult` or `wd_mult` of the weights that state one."""
        return {
            node["name"]: float(node["attrs"][key])
            for node in self.nodes
            for key in (kind, f"__{kind}__")
            if node["op"] == "null" and key in node["attrs"]
        }

    def structure(self) -> str:
        """A digest of operators and wiring, ignoring the counters in generated names."""
        described = [
            (node["op"], sorted(node["attrs"].items()), [source[:2] for source in node["inputs"]])
            for node in self.nodes
            if node["op"] != "null"
        ]
        plain = [
            (op, [pair for pair in attrs if not pair[0].startswith("__")], inputs)
            for op, attrs, inputs in described
        ]
        return hashlib.sha256(json.dumps(plain).encode()).hexdigest()[:12]

    def _round_pooling_up(self) -> bool:
        """Makes an old symbol's pooling round up. Used only if it cannot run when rounding down."""
        if found := self.has_unstated_rounding:
            log.info("Trying the old symbol %s with pooling_convention=full", self.name)
        for node in self.nodes:
            if node["attrs"].pop(UNSTATED_ROUNDING, None):
                node["attrs"]["pooling_convention"] = "full"
        return found

    def _after_head(self) -> list[Node] | None:
        """The layers from the output back to the head, or None if another branch joins them."""
        head, after, node = self._head(), [], self.nodes[self.graph["heads"][0][0]]
        while node is not head:
            sources = {at for at, *_ in node["inputs"] if self.nodes[at]["op"] != "null"}
            if len(sources) != 1:
                return None
            after.append(node)
            node = self.nodes[sources.pop()]
        return after

    def _weights_of(self, layers: list[Node]) -> list[Node]:
        sources = (self.nodes[source[0]] for layer in layers for source in layer["inputs"][1:])
        return [node for node in sources if node["op"] == "null"]

    def _head(self) -> Node:
        for node in reversed(self.nodes):
            if node["op"] in _WIDTH_ATTRIBUTE:
                return node
        raise UserError(f"The network {self.name} has no dense or convolution layer. Add one.")


def two_scores(logit: Any) -> Any:
    """Two scores whose softmax is 1 - p and p, where p is the sigmoid of `logit`."""
    return mx.sym.concat(logit * -0.5, logit * 0.5, dim=1, name=ONE_LOGIT)


def last_line(error: Exception) -> str:
    return str(error).strip().splitlines()[-1][:300]
