"""Operators that look values up. Indices arrive as floats, and MXNet clips them to their range."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.kernel import Builder, Kernel, Operator, as_stored, plain


def _clipped(indices: Tensor, size: int) -> Tensor:
    return indices.detach().long().clamp(0, size - 1)


def _in_range(a: Attributes) -> Callable[[Tensor, int], Tensor]:
    if a.choice("mode", ("clip", "wrap"), "clip") == "clip":
        return _clipped
    return lambda indices, size: indices.detach().long() % size


def _embedding(a: Attributes) -> Kernel:
    a.ignore("dtype")  # the weight's dtype is used
    sparse = a.flag("sparse_grad")
    return Kernel(
        lambda ids, weight: functional.embedding(
            _clipped(ids, len(weight)), weight, sparse=sparse and weight.is_leaf
        ),
        capturable=not sparse,
    )


def _take(a: Attributes) -> Operator:
    named, in_range = a.integer("axis"), _in_range(a)

    def take(x: Tensor, indices: Tensor) -> Tensor:
        axis = named % x.ndim
        taken = x.index_select(axis, in_range(indices, x.shape[axis]).reshape(-1))
        return taken.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])

    return take


def _pick(a: Attributes) -> Operator:
    axis, keep, in_range = a.integer("axis", -1), a.flag("keepdims"), _in_range(a)

    def pick(x: Tensor, indices: Tensor) -> Tensor:
        shape = list(x.shape)
        shape[axis] = 1
        picked = x.gather(axis, in_range(indices, x.shape[axis]).reshape(shape))
        return picked if keep else torch.atleast_1d(picked.squeeze(axis))

    return pick


def _one_hot(a: Attributes) -> Operator:
    depth, dtype = a.integer("depth"), a.dtype(default=torch.float32)
    on, off = (as_stored(a.number(*each), dtype) for each in (("on_value", 1), ("off_value", 0)))

    def one_hot(indices: Tensor) -> Tensor:
        # PyTorch's one_hot reads the indices back to check them.
        hits = indices.long()[..., None] == torch.arange(depth, device=indices.device)
        return torch.full_like(hits, off, dtype=dtype).masked_fill(hits, on)

    return one_hot


def _where(condition: Tensor, x: Tensor, other: Tensor) -> Tensor:
    """A condition with one axis chooses whole rows."""
    by_row = condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim))
    return torch.where(by_row != 0, x, other)


def _flat_indices(indices: Tensor, shape: Sequence[int]) -> Tensor:
    """Flatten indices over the leading axes. An out-of-range index still raises, as in MXNet."""
    indices = indices.detach().long().reshape(len(indices), -1)
    flat, outside = torch.zeros_like(indices[0]), torch.zeros_like(indices[0], dtype=torch.bool)
    for along, size in zip(indices, shape, strict=False):
        flat, outside = flat * size + along % size, outside | (along < -size) | (along >= size)
    return flat.masked_fill(outside, math.prod(shape[: len(indices)]))


def _gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    rest = x.shape[len(indices) :]
    taken = x.reshape(-1, *rest).index_select(0, _flat_indices(indices, x.shape))
    return taken.reshape(indices.shape[1:] + rest)


def _scattered(x: Tensor, values: Tensor, indices: Tensor) -> Tensor:
    rest = x.shape[len(indices) :]
    flat = _flat_indices(indices, x.shape)
    return x.reshape(-1, *rest).index_copy(0, flat, values.reshape(-1, *rest)).reshape(x.shape)


def _scatter_nd(a: Attributes) -> Operator:
    shape = a.integers("shape")
    return lambda values, indices: _scattered(values.new_zeros(shape), values, indices)


def _scatter_set_nd(a: Attributes) -> Operator:
    a.ignore("shape")
    return _scattered


OPERATORS: dict[str, Builder] = {
    "Embedding": _embedding,
    "take": _take,
    "pick": _pick,
    "one_hot": _one_hot,
    "where": plain(_where),
    "gather_nd": plain(_gather_nd),
    "scatter_nd": _scatter_nd,
    "_scatter_set_nd": _scatter_set_nd,
}
