"""Pooling, under MXNet's conventions for windows at the edge."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.kernel import Builder, Operator
from mxtrain.torchops.operators.layers import in_layout

_MAXIMA = (functional.max_pool1d, functional.max_pool2d, functional.max_pool3d)
_MEANS = (functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d)


def _pooling(a: Attributes) -> Operator:
    a.ignore("p_value")  # only lp pooling uses it
    kind = a.choice("pool_type", ("max", "avg", "sum"), "max")
    full = a.choice("pooling_convention", ("valid", "full"), "valid") == "full"
    kernel, counts_padding = a.integers("kernel"), a.flag("count_include_pad", True)
    axes = len(kernel)
    stride, pad = a.integers("stride", (1,) * axes), a.integers("pad", (0,) * axes)
    if a.flag("global_pool"):
        return in_layout(a, lambda x: _whole(x, kind))
    maximum, mean = _MAXIMA[axes - 1], _MEANS[axes - 1]

    def pool(x: Tensor) -> Tensor:
        spans = list(zip(x.shape[2:], kernel, stride, pad, strict=True))
        # How far the last window reaches past the padding.
        beyond = [-(n + 2 * p - k) % s if full else 0 for n, k, s, p in spans]
        # PyTorch drops a window that starts past the data, and limits padding to half a window.
        ends = [p + more for p, more in zip(pad, beyond, strict=True)]
        alike = all(2 * pad[i] <= kernel[i] and ends[i] < kernel[i] for i in range(axes))
        if alike and kind == "max":
            return maximum(x, kernel, stride, pad, ceil_mode=full)
        if alike and kind == "avg":
            return mean(x, kernel, stride, pad, full, counts_padding)
        if kind == "max":
            return maximum(_padded(x, pad, ends, torch.finfo(x.dtype).min), kernel, stride)
        means = mean(_padded(x, pad, ends, 0), kernel, stride)
        if kind == "sum":
            return means * math.prod(kernel)
        counted = _padded(torch.ones_like(x[:1, :1]), pad, pad, int(counts_padding))
        filled = mean(_padded(counted, [0] * axes, beyond, 0), kernel, stride)
        return means / filled.clamp_min(1 / math.prod(kernel))

    return in_layout(a, pool)


def _padded(x: Tensor, before: Sequence[int], after: Sequence[int], value: float) -> Tensor:
    widths = [side[axis] for axis in reversed(range(len(before))) for side in (before, after)]
    return functional.pad(x, widths, value=value)


def _whole(x: Tensor, kind: str) -> Tensor:
    axes = tuple(range(2, x.ndim))
    if kind == "max":  # as in windowed pooling, only one of tied values gets the gradient
        return _MAXIMA[len(axes) - 1](x, x.shape[2:])
    return x.mean(axes, keepdim=True) if kind == "avg" else x.sum(axes, keepdim=True)


def _adaptive(a: Attributes) -> Operator:
    size = a.integers("output_size", (1,))
    return lambda x: functional.adaptive_avg_pool2d(x, (size[0], size[-1]))


OPERATORS: dict[str, Builder] = {"Pooling": _pooling, "_contrib_AdaptiveAvgPooling2D": _adaptive}
