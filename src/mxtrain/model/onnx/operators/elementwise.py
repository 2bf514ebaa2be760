"""Arithmetic and comparisons.

MXNet has converters for only some variants of each, and its scalar variants fail on a weight.
"""

import math
from collections.abc import Callable
from typing import Any

from mxtrain.model.onnx.node import Converter, Node

Binary = Callable[[Node, Any, Any], str]


def _unary(operator: str) -> Converter:
    return lambda n: n.write(operator, n.x)


def _truncated(n: Node) -> str:
    return n.Mul(n.Sign(n.x), n.Floor(n.Abs(n.x)))


def _smooth_l1(n: Node) -> str:
    steepness, size = n.number("scalar", 1) ** 2, n.Abs(n.x)
    near, far = n.Mul(n.Mul(size, size), steepness / 2), n.Sub(size, 0.5 / steepness)
    return n.Where(n.Less(size, 1 / steepness), near, far)


_UNARY: dict[str, Converter] = {
    **{name: _unary(name.title()) for name in ("erf", "sign", "sinh", "cosh", "softsign")},
    **{f"arc{name}": _unary(f"A{name}") for name in ("sinh", "cosh", "tanh")},
    **dict.fromkeys(
        ("cast_storage", "_contrib_gradientmultiplier", "_np_copy"), lambda n: n.x.name
    ),
    **dict.fromkeys(("trunc", "fix"), _truncated),
    **dict.fromkeys(("square", "_npi_square"), lambda n: n.Mul(n.x, n.x)),
    **dict.fromkeys(("log1p", "_npi_log1p"), lambda n: n.Log(n.Add(n.x, 1.0))),
    "expm1": lambda n: n.Sub(n.Exp(n.x), 1.0),
    "log10": lambda n: n.Div(n.Log(n.x), math.log(10)),
    "rsqrt": lambda n: n.Reciprocal(n.Sqrt(n.x)),
    # ONNX's Round rounds halves to even.
    "round": lambda n: n.Mul(n.Sign(n.x), n.Floor(n.Add(n.Abs(n.x), 0.5))),
    "rint": lambda n: n.Ceil(n.Sub(n.x, 0.5)),
    "smooth_l1": _smooth_l1,
    "amp_cast": lambda n: n.cast(n.x),
    "amp_multicast": lambda n: [
        n.cast(x, y.dtype) for x, y in zip(n.inputs, n.outputs, strict=True)
    ],
    **{
        f"_npi_{name}": _unary(name.title())
        for name in ("sign", "floor", "ceil", "tanh", "exp", "sin", "cos", "sqrt", "log")
    },
    "_npi_absolute": _unary("Abs"),
    "_npi_negative": _unary("Neg"),
    "_npx_relu": _unary("Relu"),
    "_npx_sigmoid": _unary("Sigmoid"),
}


def _plain(operator: str) -> Binary:
    return lambda n, x, y: n.write(operator, x, y)


def _test(operator: str) -> Binary:
    return lambda n, x, y: n.cast(n.write(operator, x, y))


def _logical(operator: str) -> Binary:
    return lambda n, x, y: n.cast(n.write(operator, n.cast(x, bool), n.cast(y, bool)))


def _remainder(n: Node, x: Any, y: Any) -> str:
    """MXNet's remainder has the divisor's sign. ONNX's Mod does that only for integers."""
    if n.x.dtype.kind != "f":
        return n.Mod(x, y)
    rest = n.Mod(x, y, fmod=1)
    return n.Where(n.Less(n.Mul(rest, y), 0.0), n.Add(rest, y), rest)


# Keyed by the base names from which MXNet derives each operator's variants.
_BINARY: dict[tuple[str, ...], Binary] = {
    ("add", "plus"): _plain("Add"),
    ("sub", "minus", "subtract"): _plain("Sub"),
    ("mul", "multiply"): _plain("Mul"),
    ("div",): _plain("Div"),
    ("true_divide",): lambda n, x, y: n.Div(n.cast(x), n.cast(y)),
    ("mod",): _remainder,
    ("power",): _plain("Pow"),
    ("maximum",): _plain("Max"),
    ("minimum",): _plain("Min"),
    ("equal",): _test("Equal"),
    ("not_equal",): lambda n, x, y: n.cast(n.Not(n.Equal(x, y))),
    ("greater",): _test("Greater"),
    ("greater_equal",): _test("GreaterOrEqual"),
    ("lesser", "less"): _test("Less"),
    ("lesser_equal", "less_equal"): _test("LessOrEqual"),
    **{(f"logical_{name}",): _logical(name.title()) for name in ("and", "or", "xor")},
}


def _forms(name: str, binary: Binary) -> dict[str, Converter]:
    def of_arrays(n: Node) -> str:
        return binary(n, *n.inputs)

    forms: dict[str, Converter] = {f"broadcast_{name}": of_arrays}
    for prefix in ("_", "_npi_"):
        forms[prefix + name] = of_arrays
        forms[f"{prefix}{name}_scalar"] = lambda n: binary(n, n.x, n.number("scalar"))
        forms[f"{prefix}r{name}_scalar"] = lambda n: binary(n, n.number("scalar"), n.x)
    return forms


CONVERTERS = _UNARY | {
    operator: converter
    for names, binary in _BINARY.items()
    for name in names
    for operator, converter in _forms(name, binary).items()
}
