"""Layers: products with weights, activations and normalizations."""

import math
from typing import Any

from mxtrain.model.onnx.node import Converter, Node


def _dense(n: Node) -> str:
    """MXNet's converter does not flatten the input reliably."""
    x, weight, *bias = n.inputs
    if n.rank == 2 or n.flag("flatten", True):
        return n.Gemm(x if n.rank == 2 else n.Flatten(x), weight, *bias, transB=1)
    y = n.MatMul(x, n.Transpose(weight))
    return n.Add(y, *bias) if bias else y


def _convolution(n: Node) -> str:
    """MXNet's converter rejects the layout that Gluon sets on a 1D convolution."""
    return n.Conv(*n.inputs, pads=n.integers("pad", [0] * (n.rank - 2)) * 2, **_window(n))


def _window(n: Node) -> dict[str, Any]:
    ones = [1] * (n.rank - 2)
    return {
        "kernel_shape": n.integers("kernel"),
        "strides": n.integers("stride", ones),
        "dilations": n.integers("dilate", ones),
        "group": n.integer("num_group", 1),
    }


def _deconvolution(n: Node) -> str:
    """MXNet's converter takes no `target_shape`."""
    window, zeros = _window(n), [0] * (n.rank - 2)
    pad, extra = n.integers("pad", zeros), n.integers("adj", zeros)
    if any(target := n.integers("target_shape")):  # valid only at the card's input size
        kernel, stride, dilate, _ = window.values()
        spans = zip(n.x.shape[2:], kernel, stride, dilate, target, strict=True)
        excess = [s * (size - 1) + d * (k - 1) + 1 - wanted for size, k, s, d, wanted in spans]
        pad, extra = [(each + 1) // 2 for each in excess], [each % 2 for each in excess]
    return n.ConvTranspose(*n.inputs, pads=pad * 2, output_padding=extra, **window)


def _leaky_relu(n: Node) -> str:
    """MXNet's converter applies PReLU's slopes along the last axis, and not to the channels."""
    kind = n.require("act_type", "leaky", "elu", "selu", "gelu", "prelu")
    if kind == "prelu":
        slopes = n.inputs[1]
        return n.PRelu(n.x, n.along(slopes, 1) if len(slopes.shape) == 1 else slopes)
    if kind == "gelu":
        return n.Mul(n.Mul(n.x, n.Add(n.Erf(n.Div(n.x, math.sqrt(2))), 1.0)), 0.5)
    if kind == "selu":
        return n.Selu(n.x)
    return n.write("Elu" if kind == "elu" else "LeakyRelu", n.x, alpha=n.number("slope", 0.25))


def _sigmoid(n: Node) -> str:
    """ONNX Runtime's Sigmoid is imprecise for tiny probabilities, but faster on a feature map."""
    return n.Sigmoid(n.x) if n.rank > 2 else n.Reciprocal(n.Add(n.Exp(n.Neg(n.x)), 1.0))


def _activation(n: Node) -> str:
    """MXNet's converter would not use `_sigmoid`."""
    others = {"relu": "Relu", "tanh": "Tanh", "softrelu": "Softplus", "softsign": "Softsign"}
    kind = n.require("act_type", "sigmoid", *others)
    return n.write(others[kind], n.x) if kind in others else _sigmoid(n)


def _dropout(n: Node) -> str:
    """MXNet's converter ignores that dropout may stay on during inference."""
    n.require("mode", "training")
    return n.x.name


def _batch_norm(n: Node) -> str:
    """MXNet's converter ignores `fix_gamma`, and supports only axis 1."""
    x, gamma, *others = n.inputs
    scale = [1.0] * gamma.shape[0] if n.flag("fix_gamma", True) else gamma
    channels_first = n.swapped(x, n.rank, 1, n.axis(1))
    y = n.BatchNormalization(channels_first, scale, *others, epsilon=n.number("eps", 1e-3))
    return n.swapped(y, n.rank, 1, n.axis(1))


def _standardized(n: Node, x: Any, axis: int) -> str:
    centered = n.Sub(x, n.ReduceMean(x, axes=[axis]))
    variance = n.ReduceMean(n.Pow(centered, 2.0), axes=[axis])
    return n.Div(centered, n.Sqrt(n.Add(variance, n.number("eps", 1e-5))))


def _layer_norm(n: Node) -> str:
    """MXNet's converter fails on a negative axis other than the last."""
    axis = n.axis(-1)
    gamma, beta = (each if axis == n.rank - 1 else n.along(each, axis) for each in n.inputs[1:])
    return n.Add(n.Mul(_standardized(n, n.x, axis), gamma), beta)


def _group_norm(n: Node) -> str:
    """MXNet has no converter for this. Its scales and shifts are per group, not per channel."""
    groups = n.Reshape(n.x, [0, n.integer("num_groups", 1), -1])
    gamma, beta = (n.Unsqueeze(each, [1]) for each in n.inputs[1:])
    return n.Reshape(n.Add(n.Mul(_standardized(n, groups, 2), gamma), beta), n.Shape(n.x))


def _l2_normalization(n: Node) -> str:
    """MXNet's converter supports only the mode `channel`."""
    modes = {"instance": range(1, n.rank), "channel": [1], "spatial": range(2, n.rank)}
    squares = n.ReduceSumSquare(n.x, axes=[*modes[n.require("mode", *modes)]])
    return n.Div(n.x, n.Sqrt(n.Add(squares, n.number("eps", 1e-10))))


CONVERTERS: dict[str, Converter] = {
    "FullyConnected": _dense,
    **dict.fromkeys(("Convolution", "Convolution_v1"), _convolution),
    "Deconvolution": _deconvolution,
    "Activation": _activation,
    **dict.fromkeys(("sigmoid", "LogisticRegressionOutput"), _sigmoid),
    "LeakyReLU": _leaky_relu,
    "Dropout": _dropout,
    **dict.fromkeys(("BatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm"), _batch_norm),
    "LayerNorm": _layer_norm,
    "GroupNorm": _group_norm,
    "L2Normalization": _l2_normalization,
}
