"""Workarounds for running arbitrary MXNet graphs on inputs of any shape."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from mxtrain.runtime.mxnet_import import mx


def forward_pass(symbol: Any) -> Callable[[Mapping[str, Any]], list[NDArray[Any]]]:
    """A forward function on named NDArrays. It uses CachedOp: an executor fails on Faster R-CNN."""
    # Without BlockGrad, CachedOp rejects an operator that has no gradient, even for inference.
    graph = mx.sym.Group([mx.sym.BlockGrad(output) for output in symbol])
    operator, names, is_single = mx.nd.CachedOp(graph), graph.list_inputs(), len(graph) == 1

    def run(arrays: Mapping[str, Any]) -> list[NDArray[Any]]:
        with mx.autograd.pause():
            outputs = operator(*(arrays[name] for name in names))
        return [each.asnumpy() for each in ([outputs] if is_single else outputs)]

    return run


def reshape_fits(before: tuple[int, ...], after: tuple[int, ...]) -> bool:
    """Whether a Reshape keeps the size. MXNet does not check, and then reads out of bounds."""
    is_known = before and after and all(before)
    return not is_known or math.prod(before) == math.prod(after)
