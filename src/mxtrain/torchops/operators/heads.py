"""Loss heads. Their backward pass emits its own gradient, and ignores the incoming one."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.kernel import Builder, Operator, marked, plain

_NORMALIZATIONS = ("null", "batch", "valid")


class _Head(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, output: Tensor, gradient: Tensor) -> Tensor:
        context.save_for_backward(gradient)
        return output.clone()

    @staticmethod
    def backward(context: Any, arriving: Tensor) -> tuple[Tensor, None, None]:
        return context.saved_tensors[0].clone(), None, None


def _head(x: Tensor, output: Tensor, gradient: Callable[[], Tensor]) -> Tensor:
    if not x.requires_grad:
        return output
    return _Head.apply(x, output, gradient().to(x.dtype).reshape(x.shape))


def _softmax_output(a: Attributes) -> Operator:
    scale, by = a.number("grad_scale", 1), a.choice("normalization", _NORMALIZATIONS, "null")
    ignored, ignores = int(a.number("ignore_label", -1)), a.flag("use_ignore")
    by_channel, by_last = a.flag("multi_output"), a.flag("preserve_shape")
    smoothing = a.number("smooth_alpha") * (not by_channel)
    a.must_be_off("out_grad")

    def gradient(p: Tensor, labels: Tensor) -> Tensor:
        """`p` is (rows, classes, positions)."""
        rows, classes, positions = p.shape
        labels = labels.long().reshape(rows, 1, positions)
        hits = labels == torch.arange(classes, device=p.device)[:, None]
        errors = torch.where(hits, p - (1 - smoothing), p - smoothing / max(1, classes - 1))
        errors = errors.masked_fill(labels == ignored, 0) if ignores else errors
        if by == "valid":
            return errors * (scale / (labels != ignored).sum().clamp_min(1))
        return errors * (scale / positions / (rows if by == "batch" else 1))

    def run(x: Tensor, labels: Tensor) -> Tensor:
        if by_channel:
            shape = (len(x), x.shape[1], -1)
        else:
            shape = (-1, x.shape[-1], 1) if by_last else (len(x), -1, 1)
        p, labels = x.detach().reshape(shape).softmax(1), labels.detach()
        output = p.reshape(x.shape)
        if labels.shape == x.shape:
            return _head(x, output, lambda: (output - labels) * scale)
        return _head(x, output, lambda: gradient(p, labels))

    return run


def _regression(activation: Operator, slope: Operator) -> Builder:
    def build(a: Attributes) -> Operator:
        scale = a.number("grad_scale", 1)

        def run(x: Tensor, labels: Tensor) -> Tensor:
            output, each = activation(x.detach()), scale / math.prod(labels.shape[1:])
            return _head(x, output, lambda: slope(output - labels.detach().reshape(x.shape)) * each)

        return run

    return build


def _loss(a: Attributes) -> Operator:
    scale, by = a.number("grad_scale", 1), a.choice("normalization", _NORMALIZATIONS, "null")
    least = a.number("valid_thresh")

    def gradient(x: Tensor) -> Tensor:
        if by == "valid":
            return torch.full_like(x, scale) / (x > least).sum().clamp_min(1)
        rows = math.prod(x.shape[:-1])  # MXNet treats all axes but the last as the batch
        return torch.full_like(x, scale / rows if by == "batch" else scale)

    return lambda x: _head(x, x.detach(), lambda: gradient(x.detach()))


OPERATORS = marked(
    {
        "SoftmaxOutput": _softmax_output,
        "LinearRegressionOutput": _regression(lambda x: x, lambda error: error),
        "LogisticRegressionOutput": _regression(torch.sigmoid, lambda error: error),
        "MAERegressionOutput": _regression(lambda x: x, lambda error: 2 * (error > 0) - 1),
        "MakeLoss": _loss,
        "make_loss": plain(lambda x: _head(x, x.detach(), lambda: torch.ones_like(x))),
    },
    precision="float32",
    is_loss=True,
)
