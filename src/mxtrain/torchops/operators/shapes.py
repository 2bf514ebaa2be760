"""Operators that reshape, reorder or repeat an array's values."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.kernel import Builder, Operator, as_stored, plain

_PAD_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect"}
_SAME, _INFERRED, _REST, _MERGED, _SPLIT = 0, -1, -2, -3, -4


def _reshape(a: Attributes) -> Operator:
    a.must_be_off("keep_highest")
    codes, reverse = a.integers("shape"), a.flag("reverse")
    if codes:  # old files list every attribute, and this one then has no effect
        a.ignore("target_shape")
    return lambda x: x.reshape(new_shape(x.shape, codes, reverse=reverse))


def new_shape(old: Sequence[int], codes: Sequence[int], *, reverse: bool = False) -> list[int]:
    """Resolve MXNet's special reshape codes to sizes. One size may still be -1."""
    if reverse:
        return new_shape(old[::-1], codes[::-1])[::-1]
    sizes, pending, new = list(old), list(codes), []
    while pending:
        code = pending.pop(0)
        if code == _SAME:
            new.append(sizes[0])
        elif code == _REST:
            new, sizes = new + sizes, []
        elif code == _MERGED:
            new.append(sizes.pop(0) * sizes[0])
        elif code == _SPLIT:
            first, second = pending.pop(0), pending.pop(0)
            first = sizes[0] // second if first == _INFERRED else first
            new += [first, sizes[0] // first if second == _INFERRED else second]
        else:
            new.append(code)
        sizes = sizes[1:]
    return new


def _reshape_like(a: Attributes) -> Operator:
    own, other = (
        slice(a.optional_integer(f"{side}_begin"), a.optional_integer(f"{side}_end"))
        for side in ("lhs", "rhs")
    )

    def reshape(x: Tensor, like: Tensor) -> Tensor:
        start, stop, _ = own.indices(x.ndim)
        return x.reshape(x.shape[:start] + like.shape[other] + x.shape[stop:])

    return reshape


def transpose(a: Attributes) -> Operator:
    axes = a.integers("axes")
    return lambda x: x.permute(axes or tuple(reversed(range(x.ndim))))


def _swap_axes(a: Attributes) -> Operator:
    first, second = a.integer("dim1"), a.integer("dim2")
    return lambda x: x.transpose(first, second)


def _reverse(a: Attributes) -> Operator:
    axes = a.integers("axis")
    return lambda x: x.flip(axes)


def _expand_dims(a: Attributes) -> Operator:
    axis = a.integer("axis")
    return lambda x: x.unsqueeze(axis)


def _squeeze(a: Attributes) -> Operator:
    axes = a.integers("axis")
    return lambda x: torch.atleast_1d(x.squeeze(axes) if axes else x.squeeze())


def _expanded(x: Tensor, axes: Sequence[int], sizes: Sequence[int]) -> Tensor:
    shape = list(x.shape)
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return x.expand(shape)


def _broadcast_to(a: Attributes) -> Operator:
    shape = [size or -1 for size in a.integers("shape")]
    return lambda x: x.expand(shape)


def _broadcast_axis(a: Attributes) -> Operator:
    axes, sizes = a.integers("axis"), a.integers("size")
    return lambda x: _expanded(x, axes, sizes)


def _broadcast_like(a: Attributes) -> Operator:
    own, others = a.integers("lhs_axes"), a.integers("rhs_axes")
    if not own:
        return lambda x, like: x.expand(like.shape)
    return lambda x, like: _expanded(x, own, [like.shape[axis] for axis in others])


def _repeat(a: Attributes) -> Operator:
    count, named = a.integer("repeats"), a.optional_integer("axis")

    def repeat(x: Tensor) -> Tensor:
        x, axis = (x.flatten(), 0) if named is None else (x, named % x.ndim)
        return _expanded(x.unsqueeze(axis + 1), [axis + 1], [count]).flatten(axis, axis + 1)

    return repeat


def _tile(a: Attributes) -> Operator:
    counts = a.integers("reps")
    return lambda x: x.tile(counts)


def _pad(a: Attributes) -> Operator:
    mode, value = _PAD_MODES[a.choice("mode", _PAD_MODES)], a.number("constant_value")
    given = a.integers("pad_width")  # 0 for the first two axes
    widths = [given[axis + end] for axis in range(len(given) - 2, 2, -2) for end in (0, 1)]
    if mode == "constant":
        return lambda x: functional.pad(x, widths, value=as_stored(value, x.dtype))
    return lambda x: functional.pad(x, widths, mode)


OPERATORS: dict[str, Builder] = {
    "Flatten": plain(lambda x: x.reshape(len(x), -1)),
    "Reshape": _reshape,
    "reshape_like": _reshape_like,
    "transpose": transpose,
    "SwapAxis": _swap_axes,
    "reverse": _reverse,
    "expand_dims": _expand_dims,
    "squeeze": _squeeze,
    "broadcast_to": _broadcast_to,
    "broadcast_axis": _broadcast_axis,
    "broadcast_like": _broadcast_like,
    "repeat": _repeat,
    "tile": _tile,
    "Pad": _pad,
}
