"""The input shapes and types that a model accepts, for validating and batching samples."""

import functools
import itertools
import math
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.engines.protocol import Arrays
from mxtrain.inference.errors import BadInput, TooLarge
from mxtrain.inference.passes import GraphShapes, Passes, Shapes, row_width
from mxtrain.job.errors import some_of
from mxtrain.model.input import INTEGERS, ModelInput
from mxtrain.networks.ids import IdCheck
from mxtrain.networks.network import Network, Shape
from mxtrain.runtime.memory import half_the_memory
from mxtrain.runtime.mxnet_import import mx

_BYTES_PER_VALUE = 4 * 4
"""A pass holds about four layers of float32 at a time."""
_MOST_TYPE_TRIALS = 243


class Signature:
    def __init__(
        self,
        symbol: Any,
        weights: Arrays,
        inputs: Mapping[str, ModelInput],
        saved_rows: int = 1,
        *,
        is_ordered: bool = True,
    ) -> None:
        """Without `is_ordered`, the inputs' order is unknown and they must be passed by name."""
        self.inputs, self.is_ordered, self._symbol = inputs, is_ordered, symbol
        used = {name: weights[name] for name in symbol.list_inputs() if name not in inputs}
        shapes = {name: array.shape for name, array in used.items()}
        self.passes = GraphShapes(symbol, list(inputs), shapes, saved_rows).passes
        network, names = Network.of("", symbol), {name: name for name in inputs}
        as_floats = IdCheck(network, dict.fromkeys(inputs, "float32"), names, {})
        self.dtypes, self.is_float = self._types(used, as_floats.beyond_floats)
        self._ids, self._lock = IdCheck(network, self.dtypes, names, {}), threading.Lock()

    @functools.cached_property
    def usual(self) -> Passes | None:
        """The passes for the input shapes in the model's files. None if any shape is unknown."""
        known = all(each.has_shape for each in self.inputs.values())
        return self.passes(tuple(each.shape for each in self.inputs.values())) if known else None

    @functools.cached_property
    def is_flat(self) -> bool:
        """Whether the model is known to output one row of numbers per sample, like a classifier."""
        return bool(row_width(self.usual))

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether the model takes a single float input of a fixed shape."""
        (name, first), *others = self.inputs.items()
        if others or not first.shape or self.dtypes[name] in INTEGERS or self._ids.inputs:
            return False
        doubled = (
            tuple(size * (2 if at == axis else 1) for at, size in enumerate(first.shape))
            for axis in range(len(first.shape))
        )
        return not any(self._may_differ(first, each) and self.passes((each,)) for each in doubled)

    def passes_for(self, batch: Arrays) -> Passes | None:
        passes = self.passes(shapes := shapes_of(batch))
        return (
            self.passes(shapes, row_count(batch)) if passes and passes.kind == "whole" else passes
        )

    def shaped(self, arrays: Arrays, *, is_one: bool | None = None) -> Arrays:
        """Turns a batch or one sample into a batch for the graph. `is_one` says which, if known."""
        alone = {name: array[None] for name, array in arrays.items()}
        for reading in {True: (alone, arrays), False: (arrays,), None: (arrays, alone)}[is_one]:
            batch: Any = {n: self._laid_out(reading[n], each) for n, each in self.inputs.items()}
            counts = {0 if array is None else len(array) for array in batch.values()}
            if len(counts) > 1 or 0 in counts or (is_one and counts != {1}):
                continue
            passes = self.passes_for(batch)
            # A Reshape can spread a sample of the wrong size over several rows.
            if not passes or (self.usual and self.usual.outputs and not passes.outputs):
                continue
            if reading is alone and not is_one and self._is_flattened(batch):
                continue
            if passes.largest_layer * _BYTES_PER_VALUE > half_the_memory():
                raise TooLarge(
                    f"The input of shape {self._by_name(_shapes(batch))} would take over half of "
                    "this machine's memory. Pass a smaller input."
                )
            return batch
        raise self._misfit(arrays)

    def typed(self, batch: Arrays) -> Arrays:
        """Converts the batch to the graph's types, rejecting values that would be misread."""
        typed = {name: self._typed(name, batch[name]) for name in self.inputs}
        with self._lock:  # the check may run MXNet, and a server decodes in several threads
            if problem := self._ids.problem(batch):
                raise BadInput(f"The {problem}")
        return typed

    def _is_flattened(self, batch: Arrays) -> bool:
        """Whether rows of the wrong width fit as one sample only by being flattened."""
        shapes = shapes_of(batch)
        flat = tuple((math.prod(shape),) if shape else () for shape in shapes)
        is_unknown = not all(each.has_shape for each in self.inputs.values())
        return is_unknown and flat != shapes and bool(self.passes(flat))

    def _misfit(self, arrays: Arrays) -> BadInput:
        usual = self._by_name({n: each.shape for n, each in self.inputs.items() if each.has_shape})
        if (
            len({array.shape[:1] if array.size else None for array in arrays.values()} | {None})
            != 2
        ):
            cause = "every input needs a row for each sample, along its first axis."
        elif usual:
            cause = f"the model takes samples of shape {usual}."
        else:
            cause = (
                "the model does not take that. Check it against the training data, with the "
                "samples along the first axis. A model with a fixed batch size needs its "
                "model-shapes.json."
            )
        return BadInput(f"The input has the shape {self._by_name(_shapes(arrays))}, but {cause}")

    def _by_name(self, shapes: Mapping[str, Shape]) -> str:
        named = len(self.inputs) > 1
        return some_of([f"{shape} for {n}" if named else str(shape) for n, shape in shapes.items()])

    def _laid_out(self, batch: NDArray[Any], spec: ModelInput) -> NDArray[Any] | None:
        shape, found = spec.shape, batch.shape[1:]
        if not batch.ndim or not batch.size:
            return None
        if found == shape or not spec.has_shape:
            return batch
        # Axes of length 1 aside, another layout would scramble the values.
        long, size = [n for n in found if n > 1], math.prod(shape)
        if long in ([size], [n for n in shape if n > 1]):
            return batch.reshape(-1, *shape)
        if spec.dtype == "uint8" and spec.is_image and not self.is_flat:  # as `fit` took them
            if len(found) == 2 and shape[0] == 1:
                batch = batch[:, None]
            elif len(found) == 3 and found[0] != shape[0] == found[2]:
                batch = batch.transpose(0, 3, 1, 2)
        return batch if self._may_differ(spec, batch.shape[1:]) else None

    def _may_differ(self, spec: ModelInput, shape: Shape) -> bool:
        """Whether samples may have this shape instead of the model's own.

        A classifier is accurate only at its own image size, and a dense layer would silently
        accept the wrong layout.
        """
        is_misread = spec.is_image or math.prod(shape) == math.prod(spec.shape)
        return len(shape) == len(spec.shape) and not (is_misread and self.is_flat)

    def _typed(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        who, dtype = f"The input {name}" if len(self.inputs) > 1 else "The input", self.dtypes[name]
        if array.dtype.kind not in "buif":
            raise BadInput(f"{who} must be numbers.")
        with np.errstate(over="ignore", invalid="ignore"):
            typed = array if array.dtype == np.uint8 else array.astype(dtype, copy=False)
        if dtype in INTEGERS and typed is not array and not np.array_equal(typed, array):
            raise BadInput(f"{who} must be whole numbers that fit {dtype}.")
        if typed.dtype.kind == "f" and not np.isfinite(typed).all():
            raise BadInput(f"{who} contains NaN, infinity or too large a number.")
        is_pixels = self.inputs[name].dtype == "uint8" and array.dtype.kind == "f"
        if is_pixels and not self.is_flat and array.max() <= 1 and (array % 1).any():
            raise BadInput(f"{who} must be pixels from 0 to 255, as the training data was.")
        return typed

    def _types(self, used: Arrays, large_ids: set[str]) -> tuple[dict[str, str], bool]:
        """The first input types that the graph accepts, and whether all else is float32."""
        options, weights = [], {name: array.dtype for name, array in used.items()}
        for name, each in self.inputs.items():
            unknown = ("int64", "float32") if name in large_ids else ("float32", *INTEGERS)
            options.append((each.dtype,) if each.dtype in INTEGERS else unknown)
        trials = itertools.islice(itertools.product(*options), _MOST_TYPE_TRIALS)
        for types in (dict(zip(self.inputs, each, strict=True)) for each in trials):
            try:
                outputs = self._symbol.infer_type_partial(**weights, **types)[1]
            except mx.MXNetError:
                continue
            return types, all(each == np.float32 for each in (*outputs, *weights.values()))
        return {name: each.graph_dtype for name, each in self.inputs.items()}, False


def shapes_of(batch: Arrays) -> Shapes:
    return tuple([array.shape[1:] for array in batch.values()])


def row_count(batch: Arrays) -> int:
    return len(next(iter(batch.values())))


def _shapes(arrays: Arrays) -> dict[str, Shape]:
    return {name: array.shape for name, array in arrays.items()}
