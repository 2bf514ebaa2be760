"""A graph's forward pass in ONNX Runtime, for samples of one shape."""

import contextlib
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.model.onnx import winograd
from mxtrain.model.onnx.graph import Arrays, Graph
from mxtrain.model.onnx.session import RuntimeFailure, Session
from mxtrain.model.onnx.translation import Fault, Translation

_ORDERING = re.compile(r"argm|sort|topk|box_nms|Detection")
_LARGEST_INPUT = 1e12
"""Its square is still far from overflowing."""


class ForwardPass:
    def __init__(self, graph: Graph, most_rows: int) -> None:
        """A batch is run `most_rows` at a time. Raises a `Fault` or a `RuntimeFailure`."""
        for node in graph.nodes:
            if _ORDERING.search(node["op"]):
                raise Fault(node, "could break a tie otherwise than in MXNet")
        rows = "batch" if most_rows > 1 else 1
        model, weights = Translation(graph, winograd.converters()).model_and_weights(
            {name: (rows, *shape[1:]) for name, shape in graph.sizes.items()},
            {f"[output]{n}": (entry, None) for n, entry in enumerate(graph.outputs.values())},
        )
        self._session, self._most_rows = Session(model.SerializeToString(), weights), most_rows
        self._dtypes = {name: each.graph_dtype for name, each in graph.card.inputs.items()}

    def typed(self, batch: Arrays) -> Arrays:
        return {name: batch[name].astype(dtype, copy=False) for name, dtype in self._dtypes.items()}

    def __call__(self, batch: Arrays) -> list[NDArray[Any]]:
        rows, most = len(next(iter(batch.values()))), self._most_rows
        if rows <= most:
            return self._session.run(batch)
        parts = [
            self._session.run({name: array[at : at + most] for name, array in batch.items()})
            for at in range(0, rows, most)
        ]
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def if_ordinary(self, batch: Arrays) -> list[NDArray[Any]] | None:
        """None if the pass fails or meets NaN or infinity, which MXNet treats in its own ways."""
        if all(np.abs(array).max() < _LARGEST_INPUT for array in batch.values()):
            with contextlib.suppress(RuntimeFailure):
                outputs = self(batch)
                if all(np.isfinite(each).all() for each in outputs):
                    return outputs
        return None
