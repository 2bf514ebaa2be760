"""Normalization layers."""

import torch
from torch import Tensor
from torch.nn import functional

from mxtrain.torchops.attributes import Attributes
from mxtrain.torchops.kernel import Builder, Kernel, Operator, marked


def _batch_norm(a: Attributes) -> Kernel:
    """BatchNorm. PyTorch's kernels accept 16-bit inputs and compute in float32."""
    a.must_be_off("output_mean_var")
    eps, weight_of_batch = a.number("eps", 1e-3), 1 - a.number("momentum", 0.9)
    axis, fixed = a.integer("axis", 1), a.flag("fix_gamma", True)
    learns = not a.flag("use_global_stats") and a.training

    def normalize(x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        gamma = torch.ones_like(gamma) if fixed else gamma
        x = x if axis == 1 else x.movedim(axis, 1)
        statistics = mean.detach(), variance.detach()
        y = torch.batch_norm(x, gamma, beta, *statistics, learns, weight_of_batch, eps, True)
        return y if axis == 1 else y.movedim(1, axis)

    def moving(
        x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        # PyTorch tracks the unbiased variance and MXNet the biased one. `share` is their ratio.
        share = 1 - len(mean) / x.numel()
        mean, unbiased = mean.detach().clone(), variance.detach() / (share or 1)
        y = normalize(x, gamma, beta, mean, unbiased)
        return y, mean, unbiased * share if share else variance.detach() * (1 - weight_of_batch)

    return Kernel(
        moving if learns else normalize,
        changes=(3, 4) if learns else (),
        fills_with_ones=(1,) if fixed and a.training else (),
    )


def _sync_batch_norm(a: Attributes) -> Kernel:
    a.ignore("key")
    if a.training and not a.flag("use_global_stats"):
        a.choice("ndev", ("1",), "1")
    a.ignore("ndev")
    return _batch_norm(a)


def _layer_norm(a: Attributes) -> Operator:
    a.must_be_off("output_mean_var")
    axis, eps = a.integer("axis", -1), a.number("eps", 1e-5)
    return lambda x, gamma, beta: functional.layer_norm(
        x.movedim(axis, -1), gamma.shape, gamma, beta, eps
    ).movedim(-1, axis)


def _instance_norm(a: Attributes) -> Operator:
    eps = a.number("eps", 1e-3)
    return lambda x, gamma, beta: torch.group_norm(x.contiguous(), len(gamma), gamma, beta, eps)


def _group_norm(a: Attributes) -> Operator:
    """GroupNorm. MXNet has a gamma and a beta per group, not per channel."""
    a.must_be_off("output_mean_var")
    groups, eps = a.integer("num_groups", 1), a.number("eps", 1e-5)
    return lambda x, gamma, beta: torch.group_norm(
        x.reshape(len(x), groups, -1).contiguous(), groups, gamma, beta, eps
    ).reshape(x.shape)


def _local_response_norm(a: Attributes) -> Operator:
    size, alpha = a.integer("nsize"), a.number("alpha", 1e-4)
    beta, offset = a.number("beta", 0.75), a.number("knorm", 2)
    return lambda x: functional.local_response_norm(x, size, alpha, beta, offset)


def _l2_normalization(a: Attributes) -> Operator:
    mode = a.choice("mode", ("instance", "channel", "spatial"), "instance")
    eps = a.number("eps", 1e-10)

    def normalize(x: Tensor) -> Tensor:
        axes = [1] if mode == "channel" else [*range(1 + (mode == "spatial"), x.ndim)]
        return x * torch.rsqrt(x.square().sum(axes, keepdim=True) + eps)

    return normalize


OPERATORS: dict[str, Builder] = {
    "BatchNorm": _batch_norm,
    "_contrib_SyncBatchNorm": _sync_batch_norm,
} | marked(
    {
        "LayerNorm": _layer_norm,
        "InstanceNorm": _instance_norm,
        "GroupNorm": _group_norm,
        "LRN": _local_response_norm,
        "L2Normalization": _l2_normalization,
    },
    precision="float32",
)
