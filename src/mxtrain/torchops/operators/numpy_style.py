"""The operators of `mx.np` that networks and losses use.

Unlike in `mx.nd`, arrays can have no axes, and comparisons return booleans. Arithmetic is
translated only for floats, as MXNet has its own rules for integers and mixed types.
"""

import torch
from torch import Tensor

from mxtrain.torchops.attributes import Attributes, Untranslatable
from mxtrain.torchops.kernel import Builder, Operator, as_stored, marked, plain
from mxtrain.torchops.operators import constants, reductions, sampling, shapes, slicing
from mxtrain.torchops.operators.elementwise import COMPARISONS, DELICATE_FUNCTIONS

_ARITHMETIC: dict[str, Operator] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "true_divide": torch.div,
    "power": torch.pow,
    **{name.replace("lesser", "less"): test for name, test in COMPARISONS.items()},
}
_WITH_SCALAR_FIRST: dict[str, Operator] = {
    "rsubtract": torch.rsub,
    "rtrue_divide": lambda x, scalar: torch.full_like(x, scalar) / x,
}
_FUNCTIONS: dict[str, Operator] = {
    **{name: getattr(torch, name) for name in ("absolute", "negative", "sign", "floor", "ceil")},
    **{name: getattr(torch, name) for name in ("tanh", "isnan", "isinf", "isfinite")},
    **{n: DELICATE_FUNCTIONS[n] for n in ("square", "sqrt", "exp", "log", "log1p", "sin", "cos")},
}


def _on_floats(operator: Operator) -> Operator:
    def run(x: Tensor, *others: Tensor | float) -> Tensor:
        if not x.is_floating_point() or any(
            getattr(o, "dtype", x.dtype) != x.dtype for o in others
        ):
            raise Untranslatable("mx.np on integers or mixed types")
        return operator(x, *others)

    return run


def _with_scalar(operator: Operator) -> Builder:
    def build(a: Attributes) -> Operator:
        a.ignore("is_int")
        scalar = a.number("scalar", 1)
        return _on_floats(lambda x: operator(x, as_stored(scalar, x.dtype)))

    return build


def _reduction(reduce: reductions.Reduce) -> Builder:
    def build(a: Attributes) -> Operator:
        everything, named, keep = "axis" not in a, a.integers("axis"), a.flag("keepdims")

        def run(x: Tensor) -> Tensor:
            axes = list(range(x.ndim) if everything else named)
            return reduce(x, axes, keep) if axes else x

        return _on_floats(run)

    return build


def _argmax(a: Attributes) -> Operator:
    axis, keep = a.optional_integer("axis"), a.flag("keepdims")
    return lambda x: x.argmax(axis, keep)


def _reshape(a: Attributes) -> Operator:
    a.choice("order", ("C",), "C")
    shape = a.integers("newshape")
    return lambda x: x.reshape(shape)


def _squeeze(a: Attributes) -> Operator:
    everything, axes = "axis" not in a, a.integers("axis")
    return lambda x: x.squeeze() if everything else x.squeeze(axes)


def _broadcast_to(a: Attributes) -> Operator:
    shape = a.integers("shape")
    return lambda x: x.expand(shape)


def _concatenate(a: Attributes) -> Operator:
    if a.is_none("axis"):
        return lambda *parts: torch.cat([part.flatten() for part in parts])
    axis = a.integer("axis")
    return lambda *parts: torch.cat(parts, axis)


def _full_like(a: Attributes) -> Operator:
    value, dtype = a.number("fill_value"), a.dtype()
    return lambda x: torch.full_like(x, value, dtype=dtype)


def _dot(x: Tensor, other: Tensor) -> Tensor:
    if not x.ndim or not other.ndim:
        return x * other
    return torch.tensordot(x, other, ([-1], [max(0, other.ndim - 2)]))


def _sampler(name: str) -> Builder:
    distribution = sampling.DISTRIBUTIONS[name]

    def build(a: Attributes) -> Operator:
        for parameter in distribution[1]:
            if parameter not in a:
                raise Untranslatable(f"an array as {parameter}")
        return sampling.with_numbers(distribution, "size")(a)

    return build


OPERATORS: dict[str, Builder] = {
    **{
        f"_npi_{name}": plain(_on_floats(each)) for name, each in (_ARITHMETIC | _FUNCTIONS).items()
    },
    **{
        f"_npi_{name}_scalar": _with_scalar(each)
        for name, each in (_ARITHMETIC | _WITH_SCALAR_FIRST).items()
    },
    "_npx_relu": plain(torch.relu),
    "_npx_sigmoid": plain(DELICATE_FUNCTIONS["sigmoid"]),
    "_np_sum": _reduction(torch.sum),
    "_npi_mean": _reduction(torch.mean),
    "_np_max": _reduction(reductions.extreme(torch.amax)),
    "_np_min": _reduction(reductions.extreme(torch.amin)),
    "_npi_argmax": _argmax,
    "_np_dot": plain(_on_floats(_dot)),
    "_npi_matmul": plain(_on_floats(torch.matmul)),
    "_npi_where": plain(lambda condition, x, other: torch.where(condition != 0, x, other)),
    "_np_copy": plain(lambda x: x),
    "_np_reshape": _reshape,
    "_np_squeeze": _squeeze,
    "_np_transpose": shapes.transpose,
    "_npi_broadcast_to": _broadcast_to,
    "_npi_concatenate": _concatenate,
    "_npi_stack": slicing.stack,
    "_npi_zeros": constants.filled(0, scalars=True),
    "_npi_ones": constants.filled(1, scalars=True),
    "_npi_full_like": _full_like,
    "_npi_arange": constants.arange,
    **marked({f"_npi_{name}": _sampler(name) for name in ("uniform", "normal")}, random=True),
}
