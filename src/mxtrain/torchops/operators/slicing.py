"""Operators that cut arrays up, join them, or write into a part of one."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.kernel import Builder, Kernel, Operator, as_stored


def _slices(a: Attributes) -> list[slice]:
    bounds = [a.optional_integers(name) for name in ("begin", "end", "step")]
    return [slice(*each) for each in itertools.zip_longest(*bounds)]


def _forwards(x: Tensor, slices: Sequence[slice]) -> tuple[tuple[slice, ...], list[int]]:
    """The same slices with positive steps, as PyTorch requires, and the axes to flip."""
    parts, flipped = list(slices), []
    for axis, part in enumerate(slices):
        if (part.step or 1) < 0:
            indices = range(x.shape[axis])[part][::-1]
            parts[axis] = slice(indices.start, indices.stop, indices.step)
            flipped.append(axis)
    return tuple(parts), flipped


def _slice(a: Attributes) -> Operator:
    slices = _slices(a)

    def cut(x: Tensor) -> Tensor:
        parts, flipped = _forwards(x, slices)
        return x[parts].flip(flipped) if flipped else x[parts]

    return cut


def _assign(a: Attributes) -> Kernel:
    slices, scalar = _slices(a), a.number("scalar")

    def write(x: Tensor, values: Tensor | None = None) -> Tensor:
        parts, flipped = _forwards(x, slices)
        if values is None:
            x[parts].fill_(as_stored(scalar, x.dtype))
        else:
            x[parts].copy_(values.flip(flipped) if flipped else values)
        return x

    return Kernel(lambda x, *values: write(x.clone(), *values), in_place=write)


def _slice_axis(a: Attributes) -> Operator:
    axis, part = a.integer("axis"), slice(a.integer("begin"), a.optional_integer("end"))
    return lambda x: x[(slice(None),) * (axis % x.ndim) + (part,)]


def _slice_like(a: Attributes) -> Operator:
    named = a.integers("axes")

    def cut(x: Tensor, like: Tensor) -> Tensor:
        for axis in [axis % x.ndim for axis in named] or range(x.ndim):
            x = x.narrow(axis, 0, like.shape[axis])
        return x

    return cut


def _crop(a: Attributes) -> Operator:
    size, offset = a.integers("h_w", (0, 0)), a.integers("offset", (0, 0))
    centred = a.flag("center_crop")

    def crop(x: Tensor, like: Tensor | None = None) -> Tensor:
        for axis, side in enumerate(size if like is None else like.shape[2:], 2):
            x = x.narrow(axis, (x.shape[axis] - side) // 2 if centred else offset[axis - 2], side)
        return x

    return crop


def _split(a: Attributes) -> Operator:
    count, axis, squeeze = a.integer("num_outputs"), a.integer("axis", 1), a.flag("squeeze_axis")
    return lambda x: x.unbind(axis) if squeeze else x.chunk(count, axis)


def _split_v2(a: Attributes) -> Operator:
    starts, count = a.integers("indices"), a.integer("sections")
    axis, squeeze = a.integer("axis", 1), a.flag("squeeze_axis")

    def split(x: Tensor) -> Any:
        parts = x.tensor_split(count or starts[1:], axis)
        return tuple(part.squeeze(axis) for part in parts) if squeeze else parts

    return split


def _concat(a: Attributes) -> Operator:
    axis = a.integer("dim", 1)
    return lambda *parts: torch.cat(parts, axis)


def stack(a: Attributes) -> Operator:
    axis = a.integer("axis")
    return lambda *parts: torch.stack(parts, axis)


OPERATORS: dict[str, Builder] = {
    "slice": _slice,
    "slice_axis": _slice_axis,
    "slice_like": _slice_like,
    "Crop": _crop,
    **dict.fromkeys(("_slice_assign", "_slice_assign_scalar"), _assign),
    "SliceChannel": _split,
    "_split_v2": _split_v2,
    **dict.fromkeys(("Concat", "_rnn_param_concat"), _concat),
    "stack": stack,
}
