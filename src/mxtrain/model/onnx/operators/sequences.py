"""The fused RNN, attention, and operators on variable-length sequences."""

import math
from typing import Any

from mxtrain.model.onnx.node import END, Converter, Node, Tensor

# ONNX's operator, where its gates are among MXNet's, and its attributes for one direction.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", [0], {}),
    "rnn_relu": ("RNN", [0], {}),
}


def _rnn(n: Node) -> list[str]:
    """MXNet's converter supports at most two layers, and two directions only for an LSTM."""
    n.require("projection_size", "")
    n.require("use_sequence_length", "False", "0")
    operator, gates, options = _CELLS[mode := n.require("mode", *_CELLS)]
    size, depth, ways = (
        n.integer("state_size"),
        n.integer("num_layers"),
        1 + n.flag("bidirectional"),
    )
    options = options | {"hidden_size": size, "direction": ("forward", "bidirectional")[ways - 1]}
    options |= {"activations": ["Relu"] * ways} if mode == "rnn_relu" else {}
    x, flat, *states = (each.name for each in n.inputs)
    used = 0

    def next_weights(*columns: int) -> str:
        nonlocal used
        start, used = used, used + len(gates) * size * math.prod(columns)
        by_gate = n.Reshape(n.part(flat, 0, start, used), [len(gates), -1])
        return n.Reshape(n.Gather(by_gate, gates), [1, -1, *columns])

    # MXNet stores every layer's matrices, and then every layer's two biases.
    widths = [n.x.shape[2] if cell < ways else size * ways for cell in range(depth * ways)]
    matrices = [(next_weights(width), next_weights(size)) for width in widths]
    cells = [(*pair, n.Concat(next_weights(), next_weights(), axis=1)) for pair in matrices]
    ends = []
    for first in range(0, depth * ways, ways):
        weights = [n.Concat(*each, axis=0) for each in zip(*cells[first:][:ways], strict=True)]
        starts = [n.part(state, 0, first, first + ways) for state in states]
        y, *last = n.write_several(1 + len(states), operator, x, *weights, "", *starts, **options)
        x = n.Reshape(n.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1])
        ends.append(last)
    return [x, *(n.Concat(*each, axis=0) for each in zip(*ends, strict=True))][: len(n.outputs)]


def _mask(n: Node) -> str:
    """MXNet's converter fails on integers."""
    if len(n.inputs) == 1:
        return n.x.name
    steps = n.along(n.count_to(n.size(n.x, n.axis())), n.axis())
    lengths = n.along(n.cast(n.inputs[1], "int64"), 1 - n.axis())
    return n.Where(n.Less(steps, lengths), n.x, n.number("value"))


def _last(n: Node) -> str:
    """MXNet has no converter for this."""
    if len(n.inputs) == 1:
        return n.Gather(n.x, -1, axis=n.axis())
    ends = n.Unsqueeze(n.Sub(n.cast(n.inputs[1], "int64"), 1), [1])
    return n.GatherND(n.swapped(n.x, n.rank, 0, 1 - n.axis()), ends, batch_dims=1)


def _reverse(n: Node) -> str:
    """MXNet's converter fails without lengths."""
    if len(n.inputs) == 1:
        return n.Slice(n.x, [-1], [-END], [0], [-1])
    return n.ReverseSequence(n.x, n.cast(n.inputs[1], "int64"))


def _by_head(n: Node, projections: Tensor, parts: int, part: int) -> str:
    """From (steps, rows, heads * parts * width), one part as (rows * heads, steps, width)."""
    width = projections.shape[2] // n.integer("heads") // parts
    split = n.Reshape(projections, [0, -1, parts, width])
    return n.Transpose(n.Gather(split, part, axis=2), perm=[1, 0, 2])


def _cross_scores(n: Node) -> str:
    """MXNet has converters for self-attention only."""
    queries, keys = _by_head(n, n.x, 1, 0), _by_head(n, n.inputs[1], 2, 0)
    scale = math.sqrt(n.integer("heads") / n.x.shape[2])
    return n.MatMul(n.Mul(queries, scale), n.swapped(keys, 3, 1, 2))


def _cross_values(n: Node) -> str:
    mixed = n.swapped(n.MatMul(n.inputs[1], _by_head(n, n.x, 2, 1)), 3, 0, 1)
    return n.Reshape(mixed, [0, -1, n.x.shape[2] // 2])


CONVERTERS: dict[str, Converter] = {
    "RNN": _rnn,
    "SequenceMask": _mask,
    "SequenceLast": _last,
    "SequenceReverse": _reverse,
    "_contrib_interleaved_matmul_encdec_qk": _cross_scores,
    "_contrib_interleaved_matmul_encdec_valatt": _cross_values,
}
