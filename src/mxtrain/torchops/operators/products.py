"""Matrix products and attention."""

import torch
from torch import Tensor
from torch.nn import functional

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.kernel import Builder, Operator, marked, plain

ATTENTION = "mxtrain_attention"
"""Not an MXNet operator: `fusion` substitutes it for a matmul, a softmax and another matmul."""


def _dot(a: Attributes) -> Operator:
    left, right = 0 if a.flag("transpose_a") else -1, -1 if a.flag("transpose_b") else 0
    return lambda x, other: torch.atleast_1d(torch.tensordot(x, other, ([left], [right])))


def _batch_dot(a: Attributes) -> Operator:
    turns_x, turns_other = a.flag("transpose_a"), a.flag("transpose_b")
    return lambda x, other: (x.mT if turns_x else x) @ (other.mT if turns_other else other)


def _gemm2(a: Attributes) -> Operator:
    a.choice("axis", ("-2",), "-2")
    product, scale = _batch_dot(a), a.number("alpha", 1)
    return product if scale == 1 else lambda x, other: product(x, other) * scale


def _by_head(projections: Tensor, heads: int, parts: int) -> tuple[Tensor, ...]:
    """From (steps, rows, heads * parts * width), each part as (rows * heads, steps, width)."""
    steps, rows, _ = projections.shape
    return projections.reshape(steps, rows * heads, parts, -1).permute(2, 1, 0, 3).unbind()


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    return (queries * queries.shape[-1] ** -0.5) @ keys.mT


def _self_scores(a: Attributes) -> Operator:
    heads = a.integer("heads")
    return lambda projections: _scores(*_by_head(projections, heads, 3)[:2])


def _cross_scores(a: Attributes) -> Operator:
    heads = a.integer("heads")
    return lambda queries, pairs: _scores(
        _by_head(queries, heads, 1)[0], _by_head(pairs, heads, 2)[0]
    )


def _weighted_values(parts: int) -> Builder:
    def build(a: Attributes) -> Operator:
        heads = a.integer("heads")

        def mix(projections: Tensor, weights: Tensor) -> Tensor:
            mixed = (weights @ _by_head(projections, heads, parts)[-1]).transpose(0, 1)
            return mixed.reshape(len(mixed), projections.shape[1], -1)

        return mix

    return build


def _attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(queries, keys, values, scale=1.0)


OPERATORS = marked(
    {"dot": _dot, "batch_dot": _batch_dot, "_linalg_gemm2": _gemm2}, precision="float32"
) | marked(
    {
        "_contrib_interleaved_matmul_selfatt_qk": _self_scores,
        "_contrib_interleaved_matmul_selfatt_valatt": _weighted_values(3),
        "_contrib_interleaved_matmul_encdec_qk": _cross_scores,
        "_contrib_interleaved_matmul_encdec_valatt": _weighted_values(2),
        ATTENTION: plain(_attention),
    },
    precision="low",
)
