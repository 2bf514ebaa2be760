"""Operators that combine or order the values along an axis."""

from typing import Any

import numpy as np

from mxtrain.model.onnx.node import Converter, Node


def _reduction(operator: str) -> Converter:
    """MXNet's converters ignore `exclude`, and ONNX Runtime's min and max ignore NaN."""

    def reduce(n: Node) -> str:
        given = {axis % n.rank for axis in n.integers("axis")}
        axes = [axis for axis in range(n.rank) if not given or (axis in given) != n.flag("exclude")]
        if not axes:
            return n.x.name
        keepdims = int(n.flag("keepdims"))
        if operator == "ReduceSum":
            y = n.ReduceSum(n.x, axes, keepdims=keepdims)
        else:
            y = n.write(operator, n.x, axes=axes, keepdims=keepdims)
        if operator in ("ReduceMax", "ReduceMin") and n.x.dtype.kind == "f":
            has_nan = n.ReduceMax(n.cast(n.IsNaN(n.x)), axes=axes, keepdims=keepdims)
            y = n.Where(n.cast(has_nan, bool), np.nan, y)
        # Only the operators in numpy's style return 0-dimensional arrays.
        is_number = len(axes) == n.rank and not keepdims and n.outputs[0].shape
        return n.Reshape(y, [1]) if is_number else y

    return reduce


def _softmax(operator: str, sign: int = 1) -> Converter:
    """MXNet has no converter for softmin, and the one for log_softmax takes no temperature."""

    def softmax(n: Node) -> str:
        axis, factor = n.axis(-1), sign / n.number("temperature", 1)
        x = n.cast(n.x if factor == 1 else n.Mul(n.x, factor))
        if len(n.inputs) == 1:
            return n.write(operator, x, axis=axis)
        lengths = n.Unsqueeze(n.cast(n.inputs[1], "int64"), [axis])
        is_inside = n.Less(n.along(n.count_to(n.size(x, axis)), axis), lengths)
        return n.Where(is_inside, n.write(operator, n.Where(is_inside, x, -np.inf), axis=axis), 0.0)

    return softmax


def _softmax_activation(n: Node) -> str:
    """MXNet has no converter for this."""
    return n.Softmax(n.x, axis=-1 if n.require("mode", "instance", "channel") == "instance" else 1)


def _ordered(n: Node, count: int, *, ascends: bool) -> list[str]:
    """Sorted values and indices. MXNet's converters omit sort, and need an axis and a count."""
    is_flat = n.attrs.get("axis") == "None"
    x, axis = (n.Reshape(n.x, [-1]), 0) if is_flat else (n.x.name, n.axis(-1))
    k: Any = [count] if count > 0 else n.size(x, axis)
    largest = int(not n.flag("is_ascend", ascends))
    values, indices = n.write_several(2, "TopK", x, k, axis=axis, largest=largest)
    return [values, n.cast(indices, n.outputs[-1].dtype)]


def _topk(n: Node) -> str | list[str]:
    kind = n.require("ret_typ", "indices", "value", "both")
    both = _ordered(n, n.integer("k", 1), ascends=False)
    return both if kind == "both" else both[kind == "indices"]


def _dot(n: Node) -> str:
    """MXNet's converter is right for matrices only."""
    x, other = n.inputs
    left, right = "abcdef"[: n.rank - 1], "mnopqr"[: len(other.shape) - 1]
    first = f"z{left}" if n.flag("transpose_a") else f"{left}z"
    second = f"{right}z" if n.flag("transpose_b") else f"z{right}"
    if not left + right:
        return n.ReduceSum(n.Mul(x, other))
    if first[-1] == "z" and len(second) == 2:  # more runtimes support MatMul than Einsum
        return n.MatMul(x, other if second[0] == "z" else n.Transpose(other))
    return n.Einsum(x, other, equation=f"{first},{second}->{left}{right}")


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("sum", "_np_sum"), _reduction("ReduceSum")),
    **dict.fromkeys(("mean", "_npi_mean"), _reduction("ReduceMean")),
    **dict.fromkeys(("max", "_np_max"), _reduction("ReduceMax")),
    **dict.fromkeys(("min", "_np_min"), _reduction("ReduceMin")),
    "prod": _reduction("ReduceProd"),
    "softmax": _softmax("Softmax"),
    "softmin": _softmax("Softmax", -1),
    "log_softmax": _softmax("LogSoftmax"),
    "SoftmaxActivation": _softmax_activation,
    "argmax_channel": lambda n: n.cast(n.ArgMax(n.x, axis=1, keepdims=0)),
    "sort": lambda n: _ordered(n, 0, ascends=True)[0],
    "argsort": lambda n: _ordered(n, 0, ascends=True)[1],
    "topk": _topk,
    "dot": _dot,
    "_npi_matmul": lambda n: n.MatMul(*n.inputs),
}
