"""A graph's forward pass in ONNX Runtime, for samples of one shape."""

import contextlib
import itertools
import math
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.model.onnx import winograd
from mxtrain.model.onnx.graph import Arrays, Graph
from mxtrain.model.onnx.session import RuntimeFailure, Session
from mxtrain.model.onnx.translation import Fault, Translation
from mxtrain.runtime.cpus import available_threads

_ORDERING = re.compile(r"argm|sort|topk|box_nms|Detection")
_LARGEST_INPUT = 1e12
"""An input limit whose square is still far from overflowing."""
_WIDEST_RANGE = 2000
"""Winograd's algorithm spreads a value's rounding error over its tile, and so onto small values."""


class ForwardPass:
    def __init__(self, graph: Graph, most_rows: int, *, in_bulk: bool = False) -> None:
        """A batch is run `most_rows` at a time. Raises a `Fault` or a `RuntimeFailure`.

        With `in_bulk`, each thread takes its own samples, so threads never wait for each other in
        a layer. Otherwise all threads share the work, which gives a single sample lower latency.
        """
        for node in graph.nodes:
            if _ORDERING.search(node["op"]):
                raise Fault(node, "could break ties differently from MXNet")
        tiled: set[str] = set()
        rows = "batch" if most_rows > 1 else 1
        model, weights = Translation(graph, winograd.converters(tiled)).model_and_weights(
            {name: (rows, *shape[1:]) for name, shape in graph.sizes.items()},
            {f"[output]{n}": (entry, None) for n, entry in enumerate(graph.outputs.values())},
        )
        self._has_tiles = bool(tiled)
        self._session = Session(model.SerializeToString(), weights, threads=1 if in_bulk else 0)
        self._most_rows, self._lanes = most_rows, available_threads() if in_bulk else 1
        self._map = ThreadPoolExecutor(self._lanes).map if self._lanes > 1 else map
        self._dtypes = {name: each.graph_dtype for name, each in graph.card.inputs.items()}

    def typed(self, batch: Arrays) -> Arrays:
        return {name: batch[name].astype(dtype, copy=False) for name, dtype in self._dtypes.items()}

    def __call__(self, batch: Arrays) -> list[NDArray[Any]]:
        rows = len(next(iter(batch.values())))
        count = min(rows, self._lanes * math.ceil(rows / self._most_rows / self._lanes))
        if count == 1:
            return self._session.run(batch)
        ends = itertools.pairwise(rows * index // count for index in range(count + 1))
        pieces = ({name: array[start:end] for name, array in batch.items()} for start, end in ends)
        parts = self._map(self._session.run, pieces)
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def if_ordinary(self, batch: Arrays) -> list[NDArray[Any]] | None:
        """The outputs, or None on failure, NaN or infinity, which MXNet handles differently."""
        floats = (array for array in batch.values() if array.dtype.kind == "f")
        if all(map(self._is_ordinary, floats)):
            with contextlib.suppress(RuntimeFailure):
                outputs = self(batch)
                if all(np.isfinite(each).all() for each in outputs):
                    return outputs
        return None

    def _is_ordinary(self, values: NDArray[Any]) -> bool:
        sizes = np.abs(values).reshape(len(values), -1)
        largest = sizes.max(axis=1)
        if not largest.max() < _LARGEST_INPUT:  # or it is NaN
            return False
        if not self._has_tiles:
            return True
        some = (row[row > 0] for row in sizes[:, :: 1 + sizes.shape[1] // 997])
        return all(
            not len(row) or most < _WIDEST_RANGE * np.quantile(row, 0.2)
            for row, most in zip(some, largest, strict=True)
        )
