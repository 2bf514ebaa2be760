"""Elementwise arithmetic. A result has the type of its inputs, integers included."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.kernel import (
    Builder,
    Operator,
    as_stored,
    marked,
    plain,
    with_gradient_of,
)

Operand: TypeAlias = Tensor | float


def _in_floats(function: Operator) -> Operator:
    """As in MXNet, compute `function` in float32 for integers, and truncate the result."""

    def run(x: Tensor, *others: Operand) -> Tensor:
        if x.is_floating_point():
            return function(x, *others)
        return function(x.float(), *others).to(x.dtype)

    return run


def _with_scalar(operator: Callable[[Tensor, float], Tensor]) -> Builder:
    def build(a: Attributes) -> Operator:
        scalar, keeps_integers = a.number("scalar", 1), a.flag("is_int", True)

        def run(x: Tensor) -> Tensor:
            x = x if keeps_integers or x.is_floating_point() else x.double()
            return operator(x, as_stored(scalar, x.dtype))

        return run

    return build


def _divide(x: Tensor, other: Operand) -> Tensor:
    return torch.div(x, other, rounding_mode=None if x.is_floating_point() else "trunc")


def _modulo(x: Tensor, other: Operand) -> Tensor:
    """MXNet gives 0 where the divisor is 0."""
    if not isinstance(other, Tensor):
        return torch.remainder(x, other) if other else x * 0
    return torch.remainder(x, other.masked_fill(other == 0, 1)).masked_fill(other == 0, 0)


# On a tie, PyTorch splits the gradient, but MXNet gives all of it to the first operand.
def _larger(x: Tensor, other: Operand) -> Tensor:
    return torch.where((x >= other) | x.isnan(), x, other)


def _smaller(x: Tensor, other: Operand) -> Tensor:
    return torch.where((x <= other) | x.isnan(), x, other)


def _maximum(a: Attributes) -> Operator:
    a.ignore("axis")  # Gluon's CosineEmbeddingLoss passes it, and MXNet ignores it
    return _larger


def _clip(a: Attributes) -> Operator:
    bounds = a.number("a_min"), a.number("a_max")

    def clip(x: Tensor) -> Tensor:
        stored = [as_stored(bound, x.dtype) for bound in bounds]
        if not x.is_floating_point():  # a bound may lie outside the type's range
            low, high = (x.double() < bounds[0]), (x.double() > bounds[1])
            return x.masked_fill(low, stored[0]).masked_fill(high, stored[1])
        clipped = x.detach().clamp(*stored)
        # Whether clamp passes the gradient at a boundary depends on PyTorch's version.
        return torch.where(clipped == x, x, clipped) if x.requires_grad else clipped

    return clip


def _dense_storage(a: Attributes) -> Operator:
    a.choice("stype", ("default",), "default")
    return lambda x: x


def _rounding(function: Operator) -> Operator:
    return lambda x: function(x) if x.is_floating_point() else x


def round_halves_away(x: Tensor) -> Tensor:
    """Round halves away from zero, as MXNet does. PyTorch rounds them to even."""
    return torch.where(x.frac().abs() == 0.5, x.trunc() + x.sign(), x.round())


def _round_halves_down(x: Tensor) -> Tensor:
    return torch.where(x.frac().abs() == 0.5, x.floor(), x.round())


def _hard_sigmoid(a: Attributes) -> Operator:
    slope, offset = a.number("alpha", 0.2), a.number("beta", 0.5)
    return lambda x: functional.hardtanh(x * slope + offset, 0.0, 1.0)


def _smooth_l1(x: Tensor, sigma: float) -> Tensor:
    return functional.smooth_l1_loss(x, torch.zeros_like(x), reduction="none", beta=sigma**-2)


def _cast(a: Attributes) -> Operator:
    dtype = a.dtype()
    return lambda x: x.to(dtype)


def _amp_cast(a: Attributes) -> Operator:
    dtype = a.dtype()
    return lambda x: x.to(dtype) if x.is_floating_point() else x


def _amp_multicast(a: Attributes) -> Operator:
    a.ignore("num_outputs")
    choose = min if a.flag("cast_narrow") else max

    def cast(*xs: Tensor) -> tuple[Tensor, ...]:
        dtype = choose([x.dtype for x in xs], key=lambda each: each.itemsize)
        return tuple(x.to(dtype) for x in xs)

    return cast


def _as_numbers(test: Operator) -> Operator:
    """MXNet's comparisons give 0 or 1."""
    return lambda x, *others: test(x, *others).to(x.dtype)


COMPARISONS: dict[str, Operator] = {
    "equal": torch.eq,
    "not_equal": torch.ne,
    "greater": torch.gt,
    "greater_equal": torch.ge,
    "lesser": torch.lt,
    "lesser_equal": torch.le,
}
_TESTS = {
    **COMPARISONS,
    "logical_and": lambda x, other: (x != 0) & (other != 0),
    "logical_or": lambda x, other: (x != 0) | (other != 0),
    "logical_xor": lambda x, other: (x != 0) ^ (other != 0),
}
_ARITHMETIC = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "div": _divide}
_EXACT_FUNCTIONS: dict[str, Operator] = {
    **{name: getattr(torch, name) for name in ("negative", "abs", "sign", "relu")},
    **{name: _rounding(getattr(torch, name)) for name in ("floor", "ceil", "trunc", "fix")},
    "round": _rounding(round_halves_away),
    "rint": _rounding(_round_halves_down),
    "tanh": _in_floats(torch.tanh),
    "softsign": _in_floats(functional.softsign),
}
DELICATE_FUNCTIONS: dict[str, Operator] = {
    **{
        name: _in_floats(getattr(torch, name))
        for name in (
            *("square", "sqrt", "rsqrt", "reciprocal", "exp", "expm1", "log", "log1p", "log2"),
            *("log10", "erf", "erfinv", "sigmoid", "sin", "cos", "tan", "sinh", "cosh", "arcsin"),
            *("arccos", "arctan", "arcsinh", "arccosh", "arctanh"),
        )
    },
    "gammaln": _in_floats(torch.lgamma),
}

OPERATORS: dict[str, Builder] = {
    **{f"elemwise_{name}": plain(operator) for name, operator in _ARITHMETIC.items()},
    **{f"broadcast_{name}": plain(operator) for name, operator in _ARITHMETIC.items()},
    **dict.fromkeys(("_maximum", "broadcast_maximum"), _maximum),
    **dict.fromkeys(("_minimum", "broadcast_minimum"), plain(_smaller)),
    **dict.fromkeys(("_mod", "broadcast_mod"), plain(_modulo)),
    **{f"_{name}": plain(_as_numbers(test)) for name, test in _TESTS.items()},
    **{f"broadcast_{name}": plain(_as_numbers(test)) for name, test in _TESTS.items()},
    **{f"_{name}_scalar": _with_scalar(_as_numbers(test)) for name, test in _TESTS.items()},
    **{name: plain(function) for name, function in _EXACT_FUNCTIONS.items()},
    "logical_not": plain(_as_numbers(torch.logical_not)),
    "add_n": plain(lambda *terms: functools.reduce(torch.add, terms)),
    "_plus_scalar": _with_scalar(torch.add),
    "_minus_scalar": _with_scalar(torch.sub),
    "_rminus_scalar": _with_scalar(torch.rsub),
    "_mul_scalar": _with_scalar(torch.mul),
    "_div_scalar": _with_scalar(_divide),
    "_mod_scalar": _with_scalar(_modulo),
    "_maximum_scalar": _with_scalar(_larger),
    "_minimum_scalar": _with_scalar(_smaller),
    "_contrib_div_sqrt_dim": plain(lambda x: x / x.shape[-1] ** 0.5),
    "_contrib_gradientmultiplier": _with_scalar(lambda x, by: with_gradient_of(x, x * by)),
    "clip": _clip,
    "hard_sigmoid": _hard_sigmoid,
    "Cast": _cast,
    "amp_cast": _amp_cast,
    "amp_multicast": _amp_multicast,
    "_copy": plain(lambda x: x),
    "cast_storage": _dense_storage,
    "BlockGrad": plain(torch.detach),
} | marked(
    {
        **{name: plain(function) for name, function in DELICATE_FUNCTIONS.items()},
        **dict.fromkeys(("_power", "broadcast_power"), plain(_in_floats(torch.pow))),
        "_power_scalar": _with_scalar(_in_floats(torch.pow)),
        "_rpower_scalar": _with_scalar(_in_floats(lambda x, scalar: scalar**x)),
        "_rdiv_scalar": _with_scalar(_in_floats(lambda x, by: torch.full_like(x, by) / x)),
        "smooth_l1": _with_scalar(_smooth_l1),
    },
    precision="float32",
)
