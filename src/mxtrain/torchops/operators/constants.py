"""Arrays that are made from attributes or from another array's shape."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from mxtrain.torchops.attributes import Attributes, Untranslatable
from mxtrain.torchops.kernel import Builder, Kernel, Operator, as_stored, plain


def filled(value: float, *, scalars: bool = False) -> Builder:
    """A constant array. With `scalars`, as in mx.np, the shape () is a scalar, not unknown."""

    def build(a: Attributes) -> Operator:
        shape, number = a.integers("shape"), a.number("value", value)
        dtype = a.dtype(default=torch.float32)
        if min(shape, default=scalars) < 1:  # MXNet infers such a size from the other operators
            raise Untranslatable(f"shape={a.text('shape')}")
        return lambda like: like.new_full(shape, as_stored(number, dtype), dtype=dtype)

    return build


def _like(make: Operator) -> Builder:
    def build(a: Attributes) -> Operator:
        a.ignore("dtype")  # GluonCV's CenterNet passes it, and MXNet ignores it
        return make

    return build


def _counting(
    like: Tensor, size: int, dtype: torch.dtype, start: float, step: float, repeats: int
) -> Tensor:
    indices = torch.arange(size, device=like.device)
    if repeats > 1:
        indices = indices // repeats
    if dtype in (torch.float32, torch.float64):
        return indices.to(dtype) * step + start
    return (indices * int(step) + int(start)).to(dtype)  # MXNet truncates them for float16 too


def arange(a: Attributes) -> Operator:
    a.must_be_off("infer_range")
    start, stop = (a.number("start"), a.number("stop")) if "stop" in a else (0.0, a.number("start"))
    step, repeats = a.number("step", 1), a.integer("repeat", 1)
    if step == 0 or (stop - start) / step <= 0:
        raise Untranslatable(f"step={step}")
    size, dtype = math.ceil((stop - start) / step) * repeats, a.dtype(default=torch.float32)
    return lambda like: _counting(like, size, dtype, start, step, repeats)


def _arange_like(a: Attributes) -> Kernel:
    steps = a.number("start"), a.number("step", 1), a.integer("repeat", 1)
    axis = a.optional_integer("axis")

    def count(x: Tensor) -> Tensor:
        if axis is None:
            return _counting(x, x.numel(), x.dtype, *steps).reshape(x.shape)
        return _counting(x, x.shape[axis], x.dtype, *steps)

    return Kernel(count, precision="float32")


def _integers(like: Tensor, values: Sequence[int]) -> Tensor:
    """An int64 tensor filled in on the device, as a CUDA graph cannot copy from the host."""
    return torch.cat([like.new_full((1,), value, dtype=torch.int64) for value in values])


OPERATORS: dict[str, Builder] = {
    **dict.fromkeys(("_zeros", "_full"), filled(0)),
    "_ones": filled(1),
    "zeros_like": _like(torch.zeros_like),
    "ones_like": _like(torch.ones_like),
    "_arange": arange,
    "_contrib_arange_like": _arange_like,
    "shape_array": plain(lambda x: _integers(x, x.shape)),
    "size_array": plain(lambda x: _integers(x, [x.numel()])),
}
