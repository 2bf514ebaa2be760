"""Operators that look values up by index."""

import numpy as np

from mxtrain.model.onnx.node import Converter, Node


def _embedding(n: Node) -> str:
    """MXNet clips an out-of-range id to the nearest row, but its converter makes that an error."""
    ids, table = n.inputs
    return n.Gather(table, n.Clip(n.cast(ids, "int64"), 0, table.shape[0] - 1))


def _pick(n: Node) -> str:
    """MXNet has no converter for this."""
    axis, indices = n.axis(-1), n.cast(n.inputs[1], "int64")
    if len(n.inputs[1].shape) < n.rank:
        indices = n.Unsqueeze(indices, [axis])
    length = n.Squeeze(n.size(n.x, axis))
    wraps = n.require("mode", "clip", "wrap") == "wrap"
    indices = n.Mod(indices, length) if wraps else n.Clip(indices, 0, n.Sub(length, 1))
    picked = n.GatherElements(n.x, indices, axis=axis)
    return picked if len(n.outputs[0].shape) == n.rank else n.Squeeze(picked, [axis])


def _one_hot(n: Node) -> str:
    """MXNet leaves the row of a negative index empty, but its converter counts from the end."""
    is_on = n.Equal(n.Unsqueeze(n.cast(n.x, "int64"), [-1]), n.count_to([n.integer("depth")]))
    on, off = (np.float32(n.number(f"{name}_value", int(name == "on"))) for name in ("on", "off"))
    return n.cast(n.Where(is_on, on, off))


CONVERTERS: dict[str, Converter] = {
    "Embedding": _embedding,
    "pick": _pick,
    "one_hot": _one_hot,
    "_npi_where": lambda n: n.Where(n.cast(n.x, bool), *n.inputs[1:]),
}
