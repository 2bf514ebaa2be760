"""Runs batches of any size and shape through a graph, in bounded memory."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.engines.fast_path import FastPath, Predictor
from mxtrain.engines.protocol import Arrays, Engine, Graph, Input, Shortcut
from mxtrain.inference.errors import BadInput
from mxtrain.inference.passes import Passes, Shapes
from mxtrain.inference.signature import Signature, row_count, shapes_of
from mxtrain.job.errors import UserError
from mxtrain.model.card import ModelCard
from mxtrain.networks.network import last_line
from mxtrain.runtime.mxnet_import import mx

Output = NDArray[Any] | list[NDArray[Any]]
"""An array with a row for each sample or, if the rows differ in shape, a list of them."""


class Runner:
    """Runs the first input shape it sees on bound executors or a shortcut, which are the fastest.

    Those need their own weights and buffers, so all other shapes share one dynamic forward pass.
    """

    def __init__(
        self, engine: Engine, symbol: Any, weights: Arrays, signature: Signature, card: ModelCard
    ) -> None:
        self._engine, self._symbol, self._weights = engine, symbol.tojson(), weights
        self._signature, self._card, self._lock = signature, card, threading.Lock()
        self._bound_shapes: Shapes | None = None
        self._fast_path: FastPath | None = None
        self._executors: dict[int, Predictor] = {}
        self._any_shape: Callable[[Arrays], list[NDArray[Any]]] | None = None
        self._can_bind = signature.is_float
        self._announced = 0

    @property
    def shortcut(self) -> Shortcut | None:
        return self._fast_path.shortcut if self._fast_path else None

    def expect(self, shapes: Shapes, samples: int) -> None:
        """Announce how many samples will come, so that even the first can use a shortcut."""
        with self._lock:
            if passes := self._signature.passes(shapes):
                self._bind(shapes, passes)
                if shapes == self._bound_shapes:
                    self._announced += samples
                    self._count(samples)

    def run(self, batch: Arrays, batch_size: int) -> Sequence[Output]:
        """Each output, for a batch that the signature has checked."""
        shapes, total = shapes_of(batch), row_count(batch)
        with self._lock:
            if shapes == self._bound_shapes:
                self._count(max(0, total - self._announced))
                self._announced = max(0, self._announced - total)
                if executor := self._executors.get(total):
                    return executor(batch)()
            return self._in_passes(batch, shapes, total, batch_size)

    def _bind(self, shapes: Shapes, passes: Passes) -> None:
        is_bindable = self._can_bind and passes.outputs is not None and passes.kind != "whole"
        if self._bound_shapes or not is_bindable:
            return
        self._bound_shapes = shapes
        if passes.kind == "free":
            inputs = {
                name: replace(self._card.inputs[name], shape=each.shape, dtype=each.dtype)
                for name, each in self._inputs(shapes).items()
            }
            card = self._card.model_copy(update={"inputs": inputs})
            self._fast_path = FastPath(self._engine, self._symbol, self._weights, card)

    def _inputs(self, shapes: Shapes) -> dict[str, Input]:
        dtypes = self._signature.dtypes.items()
        return {n: Input(shape, dtype) for (n, dtype), shape in zip(dtypes, shapes, strict=True)}

    def _count(self, samples: int) -> None:
        if self._fast_path and self._fast_path.expect(samples):
            self._executors = {}

    def _in_passes(self, batch: Arrays, shapes: Shapes, total: int, limit: int) -> list[Output]:
        passes, parts = self._signature.passes_for(batch), []
        assert passes
        most = min(passes.most_rows, limit) if passes.kind == "free" else passes.most_rows
        self._bind(shapes, passes)
        is_padded = shapes == self._bound_shapes and self.shortcut is not Shortcut.ONNX_RUNTIME
        for start in range(0, total, most):
            count = rows = min(most, total - start)
            if passes.kind == "fixed":
                rows = most
            elif is_padded:  # to a power of two, so that a few executors serve all batch sizes
                rows = min(1 << (count - 1).bit_length(), most)
            which = slice(start, start + rows) if count == rows else start + np.arange(rows) % count
            outputs = self._pass({name: array[which] for name, array in batch.items()}, shapes)
            if passes.outputs is None:  # each output belongs entirely to this one sample
                outputs = [each if each.shape[:1] == (1,) else each[None] for each in outputs]
            parts.append([each[:count] for each in outputs])
        return [joined(each) for each in zip(*parts, strict=True)]

    def _pass(self, batch: Arrays, shapes: Shapes) -> list[NDArray[Any]]:
        dtypes, is_bound = self._signature.dtypes, shapes == self._bound_shapes
        if is_bound:
            # MKL-DNN fails in the executors of some graphs, such as Faster R-CNN, that Gluon
            # runs. On the torch engine, only the dynamic pass can fall back to MXNet.
            with contextlib.suppress(mx.MXNetError, UserError):
                return self._bound_pass(batch, shapes)
        try:
            self._any_shape = self._any_shape or self._engine.runner(self._symbol, self._weights)
            outputs = self._any_shape(
                {n: a.astype(dtypes[n], copy=False) for n, a in batch.items()}
            )
        except mx.MXNetError as error:
            raise BadInput(
                f"MXNet cannot run the model on this input: {last_line(error)}"
            ) from None
        if is_bound:
            self._can_bind, self._executors = False, {}
            self._bound_shapes = self._fast_path = None
        return outputs

    def _bound_pass(self, batch: Arrays, shapes: Shapes) -> list[NDArray[Any]]:
        rows = row_count(batch)
        if not (executor := self._executors.get(rows)):
            graph, path = Graph(self._symbol, self._inputs(shapes), rows), self._fast_path
            executor = (
                path.predictor(graph) if path else self._engine.predictor(graph, self._weights)
            )
        outputs = executor(batch)()
        self._executors[rows] = executor  # only once it has worked
        return outputs


def joined(parts: Sequence[Output]) -> Output:
    """Concatenates several batches of one output."""
    if len(parts) < 2:
        return parts[0] if parts else np.empty((0, 1))
    shapes = {part.shape[1:] if isinstance(part, np.ndarray) else None for part in parts}
    is_even = len(shapes) == 1 and None not in shapes
    return np.concatenate(parts) if is_even else [row for part in parts for row in part]
