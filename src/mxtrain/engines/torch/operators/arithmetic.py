"""Arithmetic on elements, and along axes."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from mxtrain.engines.torch.operators.attributes import Attributes, Builder, Operator


def _plain(operator: Operator) -> Builder:
    return lambda _: operator


def _with_scalar(operator: Callable[[Tensor, float], Tensor]) -> Builder:
    def build(a: Attributes) -> Operator:
        scalar = a.number("scalar", 1)
        return lambda x: operator(x, scalar)

    return build


# Where values tie, PyTorch shares the gradient out. MXNet gives all of it to the first.
def _larger(x: Tensor, other: Tensor | float) -> Tensor:
    return torch.where(x < other, other, x)


def _smaller(x: Tensor, other: Tensor | float) -> Tensor:
    return torch.where(x > other, other, x)


def _clip(a: Attributes) -> Operator:
    low, high = a.number("a_min"), a.number("a_max")
    # Not clamp: whether it passes the gradient at a boundary depends on PyTorch's version.
    return lambda x: _smaller(_larger(x, low), high)


def _extreme(find: Operator) -> Operator:
    """Here MXNet gives all of the gradient to each of the values that tie."""

    def reduce(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
        still = x.detach()
        nothing = torch.where(still == find(still, axes, True), x - still, 0)
        return find(still, axes, keepdim) + nothing.sum(axes, keepdim)

    return reduce


def _reduction(reduce: Operator) -> Builder:
    def build(a: Attributes) -> Operator:
        named, keep, exclude = a.integers("axis"), a.flag("keepdims"), a.flag("exclude")

        def run(x: Tensor) -> Tensor:
            chosen = [axis % x.ndim for axis in named]
            axes = [axis for axis in range(x.ndim) if not named or (axis in chosen) != exclude]
            result = reduce(x, axes, keep) if axes else x
            return result if result.ndim else result[None]  # MXNet has no array without axes

        return run

    return build


def _softmax(function: Operator) -> Builder:
    def build(a: Attributes) -> Operator:
        a.must_be_off("use_length")
        a.choice("dtype", ("", "float32"))
        axis, temperature = a.integer("axis", -1), a.number("temperature", 1)
        return lambda x: function(x if temperature == 1 else x / temperature, axis)

    return build


_BINARY = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "div": torch.div}

PLAIN: dict[str, Builder] = {
    **{f"elemwise_{name}": _plain(operator) for name, operator in _BINARY.items()},
    **{f"broadcast_{name}": _plain(operator) for name, operator in _BINARY.items()},
    **dict.fromkeys(("_maximum", "broadcast_maximum"), _plain(_larger)),
    **dict.fromkeys(("_minimum", "broadcast_minimum"), _plain(_smaller)),
    "add_n": _plain(lambda *terms: functools.reduce(torch.add, terms)),
    "_plus_scalar": _with_scalar(torch.add),
    "_minus_scalar": _with_scalar(torch.sub),
    "_rminus_scalar": _with_scalar(lambda x, scalar: scalar - x),
    "_mul_scalar": _with_scalar(torch.mul),
    "_div_scalar": _with_scalar(torch.div),
    "_maximum_scalar": _with_scalar(_larger),
    "_minimum_scalar": _with_scalar(_smaller),
    "clip": _clip,
    "negative": _plain(torch.neg),
    "abs": _plain(torch.abs),
    "relu": _plain(torch.relu),
    "tanh": _plain(torch.tanh),
    "softsign": _plain(functional.softsign),
}
DELICATE: dict[str, Builder] = {
    **{
        name: _plain(getattr(torch, name))
        for name in ("square", "sqrt", "rsqrt", "reciprocal", "exp", "expm1", "log", "log1p", "erf")
    },
    "sigmoid": _plain(torch.sigmoid),
    **dict.fromkeys(("_power", "broadcast_power"), _plain(torch.pow)),
    "_rdiv_scalar": _with_scalar(lambda x, scalar: scalar / x),
    "_power_scalar": _with_scalar(torch.pow),
    "sum": _reduction(torch.sum),
    "mean": _reduction(torch.mean),
    "max": _reduction(_extreme(torch.amax)),
    "min": _reduction(_extreme(torch.amin)),
    "softmax": _softmax(torch.softmax),
    "log_softmax": _softmax(torch.log_softmax),
}
