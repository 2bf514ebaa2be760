"""Layers: products with weights, activations and dropout."""

import torch
from torch import Tensor
from torch.nn import functional

from mxtrain.torchops.attributes import Attributes, Untranslatable
from mxtrain.torchops.kernel import Builder, Kernel, Operator, with_gradient_of

_CHANNELS_FIRST, _CHANNELS_LAST = ("", "NCW", "NCHW", "NCDHW"), ("NWC", "NHWC", "NDHWC")
_CONVOLUTIONS = (functional.conv1d, functional.conv2d, functional.conv3d)
_TRANSPOSED = (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_ACTIVATIONS: dict[str, Operator] = {
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softrelu": functional.softplus,
    "softsign": functional.softsign,
}


def in_layout(a: Attributes, operator: Operator) -> Operator:
    """Adapt a channels-first operator to the layout that `a` specifies."""
    if a.choice("layout", _CHANNELS_FIRST + _CHANNELS_LAST) in _CHANNELS_FIRST:
        return operator
    return lambda *xs: operator(*[x.movedim(-1, 1) if x.ndim > 1 else x for x in xs]).movedim(1, -1)


def _convolution_kernel(a: Attributes, operator: Operator) -> Kernel:
    run = in_layout(a, operator)
    return Kernel(run, precision="low", channels_last=run is operator)


def _convolution(a: Attributes) -> Kernel:
    axes = len(a.integers("kernel"))
    stride, dilate = a.integers("stride", (1,) * axes), a.integers("dilate", (1,) * axes)
    pad, groups = a.integers("pad", (0,) * axes), a.integer("num_group", 1)
    convolve = _CONVOLUTIONS[axes - 1]
    return _convolution_kernel(
        a, lambda x, weight, bias=None: convolve(x, weight, bias, stride, pad, dilate, groups)
    )


def _deconvolution(a: Attributes) -> Kernel:
    kernel, groups = a.integers("kernel"), a.integer("num_group", 1)
    ones, zeros, target = (1,) * len(kernel), (0,) * len(kernel), a.integers("target_shape")
    stride, dilate = a.integers("stride", ones), a.integers("dilate", ones)
    given = a.integers("pad", zeros), a.integers("adj", zeros)

    def deconvolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        pad, extra = given
        if any(target):
            spans = zip(x.shape[2:], kernel, stride, dilate, target, strict=True)
            excess = [s * (n - 1) + d * (k - 1) + 1 - wanted for n, k, s, d, wanted in spans]
            pad, extra = tuple((n + 1) // 2 for n in excess), tuple(n % 2 for n in excess)
        return _TRANSPOSED[len(kernel) - 1](x, weight, bias, stride, pad, extra, groups, dilate)

    return _convolution_kernel(a, deconvolve)


def _fully_connected(a: Attributes) -> Kernel:
    flatten = a.flag("flatten", True)

    def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return functional.linear(x.reshape(len(x), -1) if flatten else x, weight, bias)

    return Kernel(dense, precision="low")


def _leaky_relu(a: Attributes) -> Operator:
    a.ignore("lower_bound", "upper_bound")  # only rrelu uses them
    slope = a.number("slope", 0.25)
    kinds: dict[str, Operator] = {
        "leaky": lambda x: functional.leaky_relu(x, slope),
        "elu": lambda x: functional.elu(x, slope),
        "selu": _selu,
        "gelu": functional.gelu,
        "prelu": _parametric_relu,
    }
    return kinds[a.choice("act_type", kinds, "leaky")]


def _selu(x: Tensor) -> Tensor:
    """SELU with MXNet's gradient below 0, scale * (alpha + y). It is not quite the derivative."""
    y = functional.selu(x.detach())
    if not x.requires_grad:
        return y
    return with_gradient_of(y, x * (_SELU_SCALE * torch.where(x > 0, 1, _SELU_ALPHA + y)))


def _parametric_relu(x: Tensor, slopes: Tensor) -> Tensor:
    if slopes.ndim == 1:
        slopes = slopes.reshape(-1, *(1,) * (x.ndim - 2))
    return torch.where(x > 0, x, x * slopes.to(x.dtype))


def _dropout(a: Attributes) -> Operator | Kernel:
    share, shared_axes = a.number("p", 0.5), a.integers("axes")
    always = a.choice("mode", ("training", "always"), "training") == "always"
    if share == 0 or not (always or a.training):
        return lambda x: x
    if share >= 1:  # MXNet then divides 0 by 0
        raise Untranslatable(f"p={share}")

    def drop(x: Tensor) -> Tensor:
        if not shared_axes:
            return functional.dropout(x, share)
        shape = [1 if axis in shared_axes else size for axis, size in enumerate(x.shape)]
        return x * functional.dropout(x.new_ones(shape), share)

    return Kernel(drop, random=True)


OPERATORS: dict[str, Builder] = {
    "Convolution": _convolution,
    "Deconvolution": _deconvolution,
    "FullyConnected": _fully_connected,
    "Activation": lambda a: _ACTIVATIONS[a.choice("act_type", _ACTIVATIONS)],
    "LeakyReLU": _leaky_relu,
    "Dropout": _dropout,
}
