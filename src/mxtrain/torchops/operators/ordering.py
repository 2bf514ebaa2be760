"""Sorting, argmax and argmin. Equal values keep their order."""

from typing import Any

import torch
from torch import Tensor

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.kernel import Builder, Operator, marked, plain


def _index_of(find: Operator) -> Builder:
    def build(a: Attributes) -> Operator:
        axis, keep = a.optional_integer("axis"), a.flag("keepdims")
        return lambda x: torch.atleast_1d(find(x, axis, keep)).to(x.dtype)

    return build


def _sorter(a: Attributes, *, ascending: bool) -> tuple[Operator, int]:
    """A function that returns the sorted values and their indices, and the axis that it sorts."""
    flatten, descending = a.is_none("axis"), not a.flag("is_ascend", ascending)
    axis = 0 if flatten else a.integer("axis", -1)

    def sort(x: Tensor) -> Any:
        return (x.flatten() if flatten else x).sort(dim=axis, descending=descending, stable=True)

    return sort, axis


def _sort(a: Attributes) -> Operator:
    sort, _ = _sorter(a, ascending=True)
    return lambda x: sort(x).values


def _argsort(a: Attributes) -> Operator:
    (sort, _), dtype = _sorter(a, ascending=True), a.dtype(default=torch.float32)
    return lambda x: sort(x).indices.to(dtype)


def _topk(a: Attributes) -> Operator:
    (sort, axis), dtype = _sorter(a, ascending=False), a.dtype(default=torch.float32)
    count = a.integer("k", 1)
    wanted = a.choice("ret_typ", ("value", "indices", "both", "mask"), "indices")

    def topk(x: Tensor) -> Any:
        values, indices = sort(x)
        mask = torch.zeros_like(values) if wanted == "mask" else None
        if count > 0:
            values, indices = values.narrow(axis, 0, count), indices.narrow(axis, 0, count)
        if mask is not None:
            return mask.scatter(axis, indices, 1).reshape(x.shape)
        if wanted == "both":
            return values, indices.to(dtype)
        return values if wanted == "value" else indices.to(dtype)

    return topk


OPERATORS: dict[str, Builder] = {"sort": _sort, "argsort": _argsort, "topk": _topk} | marked(
    {
        "argmax": _index_of(torch.argmax),
        "argmin": _index_of(torch.argmin),
        "argmax_channel": plain(lambda x: x.argmax(-1).to(x.dtype)),
    },
    precision="float32",  # the indices take the input's type
)
