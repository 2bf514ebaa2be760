"""Pooling, and operators that resample images."""

import functools
import math
from typing import Any

import numpy as np

from mxtrain.model.onnx.node import Converter, Node


def _pooling(n: Node) -> str:
    """MXNet's converter has no sums, and ONNX's `ceil_mode` is not quite the convention `full`."""
    kind = n.require("pool_type", "max", "avg", "sum", "lp")
    power = {"p": n.integer("p_value")} if kind == "lp" else {}
    if n.flag("global_pool"):
        if kind == "sum":
            return n.ReduceSum(n.x, [*range(2, n.rank)])
        return n.write(f"Global{'Average' if kind == 'avg' else kind.title()}Pool", n.x, **power)
    kernel = n.integers("kernel")
    zeros = [0] * len(kernel)
    stride, pad = n.integers("stride", [1] * len(kernel)), n.integers("pad", zeros)
    is_full = n.require("pooling_convention", "valid", "full") == "full"
    beyond = [step - 1 for step in stride] if is_full else zeros  # so that the count rounds up
    ends = [p + more for p, more in zip(pad, beyond, strict=True)]
    window = {"kernel_shape": kernel, "strides": stride}
    is_usual = all(end < size for end, size in zip(ends, kernel, strict=True))
    counts_padding = n.flag("count_include_pad", True)

    def padded(x: Any, before: list[int], after: list[int], value: float) -> str:
        return n.Pad(x, [0, 0, *before, 0, 0, *after], value)

    if kind == "max" and is_usual:
        return n.MaxPool(n.x, pads=pad + ends, **window)
    if kind == "max":
        return n.MaxPool(padded(n.x, pad, ends, float(np.finfo(n.x.dtype).min)), **window)
    if kind == "lp":
        return n.LpPool(padded(n.x, pad, ends, 0.0), **window, **power)
    if kind == "avg" and is_usual and not (any(beyond) and counts_padding):
        return n.AveragePool(n.x, pads=pad + ends, count_include_pad=int(counts_padding), **window)
    means = n.AveragePool(padded(n.x, pad, ends, 0.0), **window)
    if kind == "sum":
        return n.Mul(means, float(math.prod(kernel)))
    counted = padded(n.Expand(1.0, n.Shape(n.part(n.x, 1, 0, 1))), pad, pad, float(counts_padding))
    shares = n.AveragePool(padded(counted, zeros, beyond, 0.0), **window)
    return n.Div(means, n.Max(shares, 1 / math.prod(kernel)))


def _adaptive_pooling(n: Node) -> str:
    """MXNet's converter supports only a 1 by 1 output."""
    sides = n.integers("output_size", [1])
    if set(sides) == {1}:
        return n.GlobalAveragePool(n.x)

    def shares(axis: int, count: int) -> str:
        """How much each pixel along this axis adds to each window: (windows, pixels)."""
        length, windows = n.size(n.x, axis), np.arange(count)[:, None]
        starts = n.Div(n.Mul(windows, length), count)
        ends = n.Div(n.Add(n.Mul(windows + 1, length), count - 1), count)
        pixels = n.count_to(length)
        inside = n.cast(n.And(n.LessOrEqual(starts, pixels), n.Less(pixels, ends)))
        return n.Div(inside, n.ReduceSum(inside, [1]))

    return n.MatMul(n.MatMul(shares(2, sides[0]), n.x), n.Transpose(shares(3, sides[-1])))


def _resized(n: Node, x: Any, sides: Any, **options: str) -> str:
    return n.Resize(x, "", "", n.joined(n.size(x, 0, 1), sides), **options)


def _bilinear_resize(n: Node) -> str:
    """MXNet's converter has no mode `like`, and samples a different grid when it scales."""
    sides: Any = [n.integer("height", 1), n.integer("width", 1)]
    if n.require("mode", "size", "like") == "like":
        sides = n.size(n.inputs[1], 2, 3)
    elif scale := n.number("scale_height"):
        scales = [scale, n.number("scale_width", scale)]
        sides = n.cast(n.Mul(n.cast(n.size(n.x, 2, 3)), scales), "int64")
    grid = "align_corners" if n.flag("align_corners", True) else "pytorch_half_pixel"
    return _resized(n, n.x, sides, mode="linear", coordinate_transformation_mode=grid)


def _upsampling(n: Node) -> str:
    """MXNet's converter supports only nearest-neighbour upsampling of one input."""
    scale = n.integer("scale")
    if n.require("sample_type", "nearest", "bilinear") == "bilinear":
        options = {"strides": [scale] * 2, "pads": [scale // 2] * 4, "group": n.x.shape[1]}
        return n.ConvTranspose(*n.inputs, **options)
    sides = n.Mul(n.size(n.x, 2, 3), scale)
    parts = [_resized(n, x, sides, mode="nearest") for x in n.inputs]
    if len(parts) == 1 or n.require("multi_input_mode", "concat", "sum") == "sum":
        return functools.reduce(n.Add, parts)
    return n.Concat(*parts, axis=1)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("Pooling", "Pooling_v1"), _pooling),
    "_contrib_AdaptiveAvgPooling2D": _adaptive_pooling,
    "_contrib_BilinearResize2D": _bilinear_resize,
    "UpSampling": _upsampling,
}
