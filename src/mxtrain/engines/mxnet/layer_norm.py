"""Trains LayerNorm as dense layers on a CPU, where MXNet's own backward pass is not vectorised."""

from typing import Any

import numpy as np

from mxtrain.engines.mxnet.rewriting import Node, rewritten
from mxtrain.engines.protocol import Arrays
from mxtrain.runtime.mxnet_import import mx

_INPUTS = ("data", "gamma", "beta")
_LEAST_WIDTH = 64  # below this, launching the extra operators can cost more than they save


def with_dense_layer_norms(symbol: Any, weights: Arrays) -> Any:
    """Rewrite each LayerNorm as dense layers. The result is the same up to rounding."""
    return rewritten(symbol, _INPUTS, lambda node, nodes: _replacement(node, nodes, weights))


def _replacement(node: Node, nodes: list[Node], weights: Arrays) -> Any:
    options = node.get("attrs", {})
    if (
        node["op"] != "LayerNorm"
        or options.get("axis", "-1") != "-1"
        or options.get("output_mean_var", "0").lower() not in ("0", "false")
    ):
        return None
    gamma = weights.get(nodes[node["inputs"][1][0]]["name"])
    if gamma is None or gamma.dtype != np.float32 or gamma.size < _LEAST_WIDTH:
        return None
    return _layer_norm(gamma.size, float(options.get("eps", 1e-5)))


def _layer_norm(width: int, eps: float) -> Any:
    data, gamma, beta = map(mx.sym.var, _INPUTS)
    options = {"flatten": False, "no_bias": True}

    def mean(rows: Any) -> Any:
        shares = mx.sym.full((1, width), 1 / width)
        return mx.sym.FullyConnected(rows, shares, num_hidden=1, **options)

    def outer(column: Any, row: Any) -> Any:
        return mx.sym.FullyConnected(column, row.reshape((width, 1)), num_hidden=width, **options)

    centered = data - outer(mean(data), mx.sym.ones(width))
    scale = mx.sym.rsqrt(mean(centered.square()) + eps)
    return centered * outer(scale, gamma) + outer(mx.sym.ones_like(scale), beta)
