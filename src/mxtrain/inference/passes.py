"""Uses shape inference to find which sample shapes a graph accepts, and at what batch size."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from mxtrain.networks.network import Network, Shape
from mxtrain.runtime.mxnet_graphs import reshape_fits
from mxtrain.runtime.mxnet_import import mx

Shapes = tuple[Shape, ...]
"""One sample's shape for each input, in the model's order."""

_REMEMBERED_SHAPES = 256
_LAYER_VALUES = 1 << 27
"""The batch size of a pass is limited so that its largest layer has at most this many values."""


class Passes(NamedTuple):
    """How samples of one shape go through the graph."""

    kind: Literal["free", "fixed", "whole"]
    """`fixed`: every pass has `most_rows` rows. `whole`: the rows depend on each other, as time
    steps do, so a batch must not be split, padded or joined to another."""
    most_rows: int
    outputs: Shapes | None
    """One sample's shape for each output. None unless every output has a row for each sample."""
    largest_layer: int
    """The most values that any layer has in the smallest pass."""
    output_size: int
    """The total number of output values for one sample."""


class GraphShapes:
    def __init__(
        self, symbol: Any, inputs: Sequence[str], weights: Mapping[str, Shape], saved_rows: int
    ) -> None:
        self._inputs, self._weights, self._saved_rows = inputs, weights, saved_rows
        self._count, self._all = len(symbol), mx.sym.Group([symbol, symbol.get_internals()])
        network = Network.of("", self._all)
        nodes = network.nodes
        index = {(at, output): n for n, (at, output, *_) in enumerate(network.graph["heads"])}
        self._layers = [n for (at, _), n in index.items() if nodes[at]["op"] != "null"]
        self._recurrent = [index[at, 0] for at, node in enumerate(nodes) if node["op"] == "RNN"]
        self._reshapes = [
            (index[tuple(node["inputs"][0][:2])], index[at, 0])
            for at, node in enumerate(nodes)
            if node["op"] in ("Reshape", "reshape_like")
        ]
        self.passes = functools.lru_cache(_REMEMBERED_SHAPES)(self._passes)

    def _passes(self, shapes: Shapes, whole_rows: int = 1) -> Passes | None:
        """None if the graph rejects these shapes. A `whole` pass is sized for `whole_rows`."""
        one, two = self._infer(1, shapes), self._infer(2, shapes)
        if one and two and self._mixes_rows(one, two):
            layers = one if whole_rows == 1 else self._infer(whole_rows, shapes)
            if not (layers and self._has_rows(two, 2) and self._has_rows(layers, whole_rows)):
                return None
            return self._sized("whole", whole_rows, layers)
        if one and two and self._has_rows(one, 1) and self._has_rows(two, 2):
            found = self._sized("free", 1, one)
            return found._replace(most_rows=max(1, _LAYER_VALUES // found.largest_layer))
        # A graph whose Reshape hard-codes the batch size works only at that size.
        rows = self._saved_rows
        if rows > 1 and (saved := self._infer(rows, shapes)) and self._has_rows(saved, rows):
            return self._sized("fixed", rows, saved)
        return None if one is None else self._sized("fixed", 1, one)

    def _sized(self, kind: Any, rows: int, layers: list[Shape]) -> Passes:
        outputs = layers[: self._count]
        return Passes(
            kind,
            rows,
            tuple(shape[1:] for shape in outputs) if self._has_rows(layers, rows) else None,
            max([1, *(math.prod(layers[n]) for n in self._layers)]),
            sum(map(math.prod, outputs)) // rows,
        )

    def _has_rows(self, layers: list[Shape], rows: int) -> bool:
        return all(shape[:1] == (rows,) and all(shape) for shape in layers[: self._count])

    def _mixes_rows(self, one: list[Shape], two: list[Shape]) -> bool:
        """Whether the first axis is an RNN's time, or a layer pairs every row with every other."""
        return any(one[n][:1] != two[n][:1] for n in self._recurrent) or any(
            0 < 4 * math.prod(one[n]) == math.prod(two[n]) for n in self._layers
        )

    def _infer(self, rows: int, shapes: Shapes) -> list[Shape] | None:
        """The shapes of the outputs, then of all nodes. A data-dependent shape is empty."""
        known = {name: (rows, *shape) for name, shape in zip(self._inputs, shapes, strict=True)}
        try:
            layers = self._all.infer_shape_partial(**self._weights, **known)[1]
        except mx.MXNetError:
            return None
        fits = all(reshape_fits(layers[old], layers[new]) for old, new in self._reshapes)
        return layers if fits else None


def row_width(passes: Passes | None) -> int:
    """The output's width if each sample yields a single row of numbers, or else 0."""
    first, *others = passes.outputs if passes and passes.outputs else [(0,)]
    return 0 if others or sum(size > 1 for size in first) > 1 else math.prod(first)
