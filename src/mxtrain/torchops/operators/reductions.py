"""Sums, extremes, norms and softmax along axes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from mxtrain.torchops.attributes import Attributes, Untranslatable
from mxtrain.torchops.kernel import Builder, Operator, marked, plain, with_gradient_of

Reduce = Callable[[Tensor, list[int], bool], Tensor]
"""A reduction, given an array, the axes and whether to keep them."""


def total(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    return x.sum(axes, keep, dtype=x.dtype)


def _mean(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    if x.is_floating_point():
        return x.mean(axes, keep)
    return total(x, axes, keep).div(math.prod([x.shape[a] for a in axes]), rounding_mode="trunc")


def _product(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    """A product whose gradient divides, like MXNet's. PyTorch's checks for zeros on the host."""
    product = still = x.detach()
    for axis in axes:
        product = product.prod(axis, keepdim=True, dtype=x.dtype)
    if x.requires_grad:
        product = with_gradient_of(product, (x * (product / still)).sum(axes, keepdim=True))
    return product if keep else product.squeeze(axes)


def extreme(find: Reduce) -> Reduce:
    """Wrap max or min so that, as in MXNet, every tied value gets the whole gradient."""

    def reduce(x: Tensor, axes: list[int], keep: bool) -> Tensor:
        found = find(x.detach(), axes, True)
        if x.requires_grad:
            found = with_gradient_of(found, torch.where(x == found, x, 0).sum(axes, keepdim=True))
        return found if keep else found.squeeze(axes)

    return reduce


def _reduction(reduce: Reduce) -> Callable[[Attributes], Operator]:
    def build(a: Attributes) -> Operator:
        named, keep, exclude = a.integers("axis"), a.flag("keepdims"), a.flag("exclude")

        def run(x: Tensor) -> Tensor:
            chosen = [axis % x.ndim for axis in named]
            axes = [axis for axis in range(x.ndim) if not named or (axis in chosen) != exclude]
            result = reduce(x, axes, keep) if axes else x
            return result if result.ndim else result[None]  # mx.nd has no array without axes

        return run

    return build


def _norm(a: Attributes) -> Operator:
    order, dtype = int(a.choice("ord", ("1", "2"), "2")), a.dtype("out_dtype")
    norm = _reduction(lambda x, axes, keep: torch.linalg.vector_norm(x, order, axes, keep))(a)
    return lambda x: norm(_widened(x, dtype)).to(dtype or x.dtype)


def _widened(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    return x.to(torch.promote_types(x.dtype, dtype)) if dtype else x


def _softmax(function: Callable[[Tensor, int], Tensor]) -> Builder:
    def build(a: Attributes) -> Operator:
        axis, temperature, dtype = a.integer("axis", -1), a.number("temperature", 1), a.dtype()

        def whole(x: Tensor) -> Tensor:
            scores = _widened(x, dtype)
            scores = scores if temperature == 1 else scores / temperature
            return function(scores, axis).to(dtype or x.dtype)

        def up_to(x: Tensor, lengths: Tensor) -> Tensor:
            steps = torch.arange(x.shape[axis], device=x.device)
            padding = (steps >= lengths.long().unsqueeze(-1)).movedim(-1, axis)
            return whole(x.masked_fill(padding, -math.inf)).masked_fill(padding, 0)

        return up_to if function is torch.softmax and a.flag("use_length") else whole

    return build


def _softmax_activation(a: Attributes) -> Operator:
    by_channel = a.choice("mode", ("instance", "channel"), "instance") == "channel"

    def run(x: Tensor) -> Tensor:
        if x.ndim != 2 and not by_channel:  # MXNet's forward and backward then use different axes
            raise Untranslatable("SoftmaxActivation of an instance with several axes")
        return x.softmax(1)

    return run


def _sums_of_squares(*xs: Tensor) -> Tensor:
    return torch.stack([x.detach().float().square().sum() for x in xs])


def _lars_rates(a: Attributes) -> Operator:
    eta, epsilon, scale = a.number("eta"), a.number("eps"), a.number("rescale_grad", 1.0)

    def run(lrs: Tensor, weights: Tensor, gradients: Tensor, decays: Tensor) -> Tensor:
        """`weights` and `gradients` contain each tensor's sum of squares."""
        norms = weights.sqrt()
        trusted = lrs * eta * norms / (gradients.sqrt() * scale + decays * norms + epsilon)
        return torch.where((norms > 0) & (gradients > 0), trusted, lrs).detach()

    return run


def _all_finite(a: Attributes) -> Operator:
    a.choice("init_output", ("True", "1"), "True")  # otherwise the result depends on `out`
    return all_finite


def all_finite(*xs: Tensor) -> Tensor:
    peaks = torch._foreach_norm([x.detach() for x in xs], math.inf)
    return torch.stack(peaks).isfinite().all().float()[None]


OPERATORS = marked(
    {
        "sum": _reduction(total),
        "mean": _reduction(_mean),
        "prod": _reduction(_product),
        "max": _reduction(extreme(torch.amax)),
        "min": _reduction(extreme(torch.amin)),
        "norm": _norm,
        "softmax": _softmax(torch.softmax),
        "softmin": _softmax(lambda x, axis: torch.softmax(-x, axis)),
        "log_softmax": _softmax(torch.log_softmax),
        "SoftmaxActivation": _softmax_activation,
        "multi_sum_sq": plain(_sums_of_squares),
        "multi_lars": _lars_rates,
        **dict.fromkeys(("all_finite", "multi_all_finite"), _all_finite),
    },
    precision="float32",
)
