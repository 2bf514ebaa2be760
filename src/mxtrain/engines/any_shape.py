"""MXNet's forward pass for any input shape. The torch engine uses it for unsupported operators."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from mxtrain.engines.protocol import Arrays
from mxtrain.runtime.mxnet_graphs import forward_pass
from mxtrain.runtime.mxnet_import import mx


def on_mxnet(symbol: str, weights: Arrays, context: Any) -> Callable[[Any], list[NDArray[Any]]]:
    graph = mx.sym.load_json(symbol)
    forward, names = forward_pass(graph), graph.list_inputs()

    def on_device(arrays: Arrays) -> dict[str, Any]:
        # Pass the dtype by name, as MXNet knows only one of numpy's two int64 types.
        given = (name for name in names if name in arrays)
        return {n: mx.nd.array(arrays[n], context, arrays[n].dtype.name) for n in given}

    kept = on_device(weights)
    return lambda inputs: forward(kept | on_device(inputs))
