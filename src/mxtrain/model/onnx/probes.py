"""Inputs on which to compare an export with MXNet, and the sizes at which to do so."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.model.input import INTEGERS, Normalization
from mxtrain.model.onnx.graph import Arrays, Entry, Graph, Shape, Sizes
from mxtrain.runtime.mxnet_import import mx

_BATCH_SIZE = 3
_SOME_INTEGERS = range(5)
# An id or a length is still an id or a length after these operators.
_CARRIERS = {
    *("Reshape", "Flatten", "transpose", "SwapAxis", "expand_dims", "squeeze", "Cast", "_copy"),
    *("slice", "slice_axis", "SliceChannel", "Concat", "stack", "BlockGrad", "tile", "repeat"),
    *("broadcast_axis", "broadcast_to", "broadcast_like", "broadcast_add", "reshape_like"),
    *("_plus_scalar", "_minus_scalar", "_mul_scalar", "_div_scalar"),
}

Axis = tuple[str, int]
"""An input's name, and one of its axes."""


class Trial(NamedTuple):
    """A second size for some axes that vary together."""

    name: str
    lengths: tuple[int, int]
    """The axes' length in the card, and in `sizes`."""
    sizes: Sizes


def other_sizes(graph: Graph) -> Iterator[Trial]:
    """One trial for each set of axes that the graph lets vary."""
    batch = {name: (_BATCH_SIZE, *shape[1:]) for name, shape in graph.sizes.items()}
    one, several = _output_shapes(graph, graph.sizes), _output_shapes(graph, batch)
    if several and several != one:  # some graphs would run, but merge the batch into one sample
        yield Trial("batch", (1, _BATCH_SIZE), batch)
    lengths = {
        (name, axis): shape[axis]
        for name, shape in graph.sizes.items()
        for axis in range(1, len(shape))
        if shape[axis] > 1
    }
    while lengths:
        (name, axis), length = next(iter(lengths.items()))
        alike = [each for each in lengths if lengths[each] == length]
        in_line = [each for each in alike if each[1] == axis]
        # An odd length shows up differences in rounding, but a U-Net takes only multiples.
        news = (length // 2 | 1, length // 2, length + 1, length * 2)
        for axes, new in itertools.product(([(name, axis)], in_line, alike), news):
            if new > 1 and _output_shapes(graph, sizes := _resized(graph.sizes, axes, new)):
                yield Trial(f"{name}_{axis}", (length, new), sizes)
                break
        else:
            axes = [(name, axis)]
        lengths = {each: lengths[each] for each in lengths if each not in axes}


def draw(graph: Graph, sizes: Sizes) -> Arrays:
    """Ids and lengths that are valid, and other numbers on the scale of the training data."""
    random, shapes, inputs = np.random.default_rng(0), graph.shapes(sizes), {}
    for name, shape in sizes.items():
        given, scaling = graph.card.inputs[name], graph.card.normalization
        valid = _valid_integers(graph, name, shapes)
        is_first = name == graph.card.first_input
        is_row = is_first and len(scaling.mean) > 1  # which may hold both ids and numbers
        if given.dtype in INTEGERS or (valid and not is_row):
            valid = valid or _SOME_INTEGERS
            values: NDArray[Any] = random.integers(valid.start, valid.stop, shape)
            values.flat[-1] = valid[-1]  # so that no input is all zeros
        else:
            noise = random.normal(size=shape)
            values = _unscaled(noise, scaling) if is_first else noise
        inputs[name] = values.astype(given.graph_dtype)
    return inputs


def _resized(sizes: Sizes, axes: list[Axis], length: int) -> Sizes:
    return {
        name: tuple(length if (name, axis) in axes else old for axis, old in enumerate(shape))
        for name, shape in sizes.items()
    }


def _output_shapes(graph: Graph, sizes: Sizes) -> list[Shape] | None:
    """The output shapes. None if the graph rejects these sizes, or an output's rank changes."""
    try:
        shapes = graph.shapes(sizes)
    except mx.MXNetError:
        return None
    entries = graph.outputs.values()
    is_alike = all(len(shapes[each]) == len(graph.sample_shapes[each]) for each in entries)
    return [shapes[each] for each in entries] if is_alike else None


def _unscaled(noise: NDArray[Any], scaling: Normalization) -> NDArray[Any]:
    """Undoes the normalization. The channel axis is the first whose length matches the scaling."""
    if len(scaling.mean) not in noise.shape[1:] and len(scaling.mean) != 1:
        return noise
    later = noise.ndim - 1 - noise.shape.index(len(scaling.mean), 1) if len(scaling.mean) > 1 else 0
    shape = (-1, *[1] * later)
    return np.asarray(noise * np.reshape(scaling.std, shape) + np.reshape(scaling.mean, shape))


def _valid_integers(graph: Graph, name: str, shapes: dict[Entry, Shape]) -> range | None:
    """The valid values of this input, if the graph uses it as ids, lengths or a mask."""
    carriers = _carriers(graph, {i for i, n in enumerate(graph.nodes) if n["name"] == name})
    counters = _carriers(graph, {i for i, n in enumerate(graph.nodes) if "arange" in n["op"]})
    ids, lengths = [], []
    for index, node in enumerate(graph.nodes):
        sources, attrs = graph.sources(index), node.get("attrs", {})
        for slot in (slot for slot, source in enumerate(sources) if source[0] in carriers):
            first = shapes[sources[0]]
            match node["op"], slot:
                case "Embedding" | "one_hot", 0:
                    ids.append(int(attrs.get("input_dim") or attrs["depth"]))
                case "where", 0:
                    ids.append(2)
                case "take" | "pick", 1:
                    ids.append(first[int(attrs.get("axis", -(node["op"] == "pick")))])
                case "SequenceMask" | "SequenceLast" | "SequenceReverse" | "softmax", 1:
                    lengths.append(first[int(attrs.get("axis", -(node["op"] == "softmax")))])
                case "RNN", _ if slot > 1 and len(shapes[sources[slot]]) == 1:
                    lengths.append(first[0])
                case str(op), _ if "lesser" in op or "greater" in op:  # a mask from positions
                    lengths += [max(shapes[each]) for each in sources if each[0] in counters]
    if lengths:  # below the full length, or a mask would do nothing
        return range(1, max(2, min(lengths + ids)))
    return range(min(ids)) if ids else None


def _carriers(graph: Graph, starts: set[int]) -> set[int]:
    """The `starts` nodes, and the nodes that pass their values on."""
    found = set(starts)
    for index, node in enumerate(graph.nodes):
        sources = graph.sources(index)[: 1 if node["op"].endswith("_like") else None]
        if node["op"] in _CARRIERS and any(source in found for source, _ in sources):
            found.add(index)
    return found
