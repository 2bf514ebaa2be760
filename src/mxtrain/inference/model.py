"""A loaded model: the one way in which `predict`, `evaluate`, `serve` and `load` run one."""

import functools
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.skipped import BadSample
from mxtrain.data.tables.schema import TableSchema
from mxtrain.engines.protocol import Arrays, Engine, Graph, Input, OutputFuture
from mxtrain.inference.errors import BadInput
from mxtrain.inference.inputs import InputReader, InputSet, image_input, required_shape
from mxtrain.job.errors import UserError
from mxtrain.model.card import ModelCard, output_names
from mxtrain.networks.network import last_line
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.data import DataSettings
from mxtrain.tasks.registry import TASKS
from mxtrain.tasks.task import Decoder

Shape = tuple[int, ...]

_MOST_EXECUTORS = 16


class Model:
    """A model with named inputs and outputs. `mxtrain.load` makes one."""

    def __init__(
        self,
        symbol: Any,
        weights: Arrays,
        card: ModelCard,
        engine: Engine,
        *,
        reading: DataSettings,
        batch_size: int,
        saved_batch_size: int = 1,
        gives_logits: bool = False,
    ) -> None:
        self.symbol, self.weights, self.card = symbol, weights, card
        self.reading, self.batch_size, self.gives_logits = reading, batch_size, gives_logits
        self._engine, self._saved_batch_size = engine, saved_batch_size
        self.output_names, self._schema = output_names(symbol), TableSchema.of_model(card)
        self._lock = threading.Lock()
        self._executor = functools.lru_cache(_MOST_EXECUTORS)(self._bind)
        self._output_shape = functools.lru_cache(4 * _MOST_EXECUTORS)(self._infer_output_shape)

    @property
    def input_shape(self) -> Shape | None:
        """The shape of one sample. None if the model's files do not say."""
        return self.card.input_shape or None

    @property
    def classes(self) -> tuple[str, ...] | None:
        """What each column of a prediction stands for. None if the model's files do not say."""
        return self.card.classes or None

    @property
    def targets(self) -> tuple[str, ...] | None:
        """The same for a regression."""
        return self.card.targets or None

    @property
    def table(self) -> TableSchema | None:
        """The schema by which it reads rows, unless they were the pixels of images."""
        return self._schema if len(self.card.input_shape) == 1 else None

    def input_reader(self) -> InputReader:
        return InputReader(self.card, self._schema, self.reading)

    def outputs_for(self, inputs: InputSet) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Batch by batch, the samples' positions and the first output for them."""
        for batch in inputs.batches(self.batch_size):
            (rows,), count = batch.inputs.values(), batch.global_count
            yield inputs.samples.positions[batch.indices[:count]], self.first_output(rows[:count])

    def predict(self, samples: Any) -> NDArray[Any]:
        """The model's first output, with a row for each sample.

        `samples` is an array, an encoded image, the path of any file or folder that
        `mxtrain predict` reads, or a list of any one of these. Images are scaled and cropped as in
        the training job's validation. A table's model also takes a pandas DataFrame, and rows as
        lists or as mappings from the columns' names.
        """
        with self.input_reader() as reader:
            outputs = [
                scores for each in reader.read(samples) for _, scores in self.outputs_for(each)
            ]
        if not outputs:
            raise BadInput("There are no samples to predict.")
        return np.concatenate(outputs)

    def export_onnx(self, file: str | os.PathLike[str]) -> float:
        """Write the model as ONNX. Returns how far onnxruntime's outputs are from MXNet's."""
        from mxtrain.model.onnx_export import export_onnx

        required_shape(self.card, "ONNX needs")
        return export_onnx(Path(file), self.symbol.tojson(), self.weights, self.card)

    def prepare_image(self, content: bytes, max_pixels: int | None = None) -> NDArray[Any]:
        """An encoded image as one sample. Safe to call from several threads."""
        from mxtrain.data.images.decoding import read_shape
        from mxtrain.data.images.transforms import prepare_image

        spec = image_input(self.card)
        try:
            if max_pixels and math.prod(size := read_shape(content)[1:]) > max_pixels:
                raise BadSample(f"it is {size[1]} by {size[0]}; the limit is {max_pixels:,} pixels")
            return prepare_image(content, spec)
        except BadSample as problem:
            raise BadInput(f"The image cannot be used: {problem}.") from None

    def first_output(self, batch: NDArray[Any]) -> NDArray[Any]:
        """The same as `run`, for a model with one input."""
        return self.run({self.card.first_input: batch})[self.output_names[0]]

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> Arrays:
        """Every output by name, for any number of samples that are ready for the graph."""
        arrays = {
            name: _shaped(inputs[name], each.shape) for name, each in self.card.inputs.items()
        }
        shapes, parts, start = tuple(array.shape[1:] for array in arrays.values()), [], 0
        while start < (total := len(arrays[self.card.first_input])):
            size = self._rows_for(total - start, shapes)
            count = min(size, total - start)
            rows = slice(start, start + size) if count == size else start + np.arange(size) % count
            with self._lock:
                outputs = self._executor(size, shapes)({n: a[rows] for n, a in arrays.items()})()
            parts.append([output[:count] for output in outputs])
            start += count
        whole = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        return dict(zip(self.output_names, whole, strict=True))

    @functools.cached_property
    def decoder(self) -> Decoder | None:
        """None if the model's files do not say what its outputs stand for."""
        task = TASKS.get(self.card.algorithm)
        return task.decoder(self.card) if task and task.decoder and self.card.column_names else None

    def top_k(self, scores: NDArray[Any], k: int) -> list[list[tuple[Any, float]]]:
        """For each row, the `k` likeliest classes or clusters with their scores."""
        if self.decoder and not self.decoder.gives_probabilities:
            raise BadInput("This model gives quantities, which have no top_k. Leave it out.")
        scores = scores.reshape(len(scores), -1)
        names: Sequence[Any] = self.decoder.names if self.decoder else range(scores.shape[1])
        best = np.argsort(-scores, axis=1, kind="stable")[:, :k].tolist()
        return [
            [(names[i], float(row[i])) for i in top] for row, top in zip(scores, best, strict=True)
        ]

    def output_shape(self, sample_shape: Shape) -> Shape:
        """The shape of one sample's first output."""
        shapes = (sample_shape, *(each.shape for each in list(self.card.inputs.values())[1:]))
        return self._output_shape(self._rows_for(1, shapes), shapes) or ()

    def _rows_for(self, count: int, shapes: tuple[Shape, ...]) -> int:
        """A power of two, so that few executors serve all counts and one row costs one row."""
        # A graph with a Reshape for its own batch size works at that size alone.
        if all(self._output_shape(rows, shapes) is not None for rows in (1, 2)):
            return min(1 << (count - 1).bit_length(), self.batch_size)
        if self._output_shape(self._saved_batch_size, shapes) is None:
            raise BadInput(
                f"{self.card.network} does not give a row of output for each sample of shape "
                f"{shapes[0]}. Check the shape of the input."
            )
        return self._saved_batch_size

    def _infer_output_shape(self, rows: int, shapes: tuple[Shape, ...]) -> Shape | None:
        known = {name: array.shape for name, array in self.weights.items()}
        known |= {n: (rows, *shape) for n, shape in zip(self.card.inputs, shapes, strict=True)}
        try:
            _, outputs, _ = self.symbol.infer_shape(**known)
        except mx.MXNetError:
            return None
        return tuple(outputs[0][1:]) if outputs and outputs[0][:1] == (rows,) else None

    def _bind(self, rows: int, shapes: tuple[Shape, ...]) -> Callable[[Arrays], OutputFuture]:
        inputs = {n: Input(s, "float32") for n, s in zip(self.card.inputs, shapes, strict=True)}
        graph = Graph(self.symbol.tojson(), inputs, rows)
        try:
            return self._engine.predictor(graph, self.weights)
        except mx.MXNetError as error:
            raise UserError(f"MXNet cannot run {self.card.network}: {last_line(error)}") from None


def _shaped(batch: NDArray[Any], shape: Shape) -> NDArray[Any]:
    if batch.dtype.kind not in "buif" or not batch.ndim or not batch.size:
        raise BadInput("The input must be numbers, with a row for each of one or more samples.")
    if shape and batch.shape[1:] != shape:
        is_one, size = batch.shape in (shape, (math.prod(shape),)), math.prod(shape)
        # Axes of length 1 aside, another layout would scramble the values.
        alike = [n for n in batch.shape[1:] if n > 1] in ([size], [n for n in shape if n > 1])
        if not is_one and not alike:
            raise BadInput(
                f"The input has the shape {batch.shape}, but the model takes samples of shape "
                f"{shape}, or rows of {size} numbers."
            )
        batch = batch.reshape(-1, *shape)
    if batch.dtype.kind == "f":
        with np.errstate(over="ignore"):
            batch = batch.astype(np.float32, copy=False)
        if not np.isfinite(batch).all():
            raise BadInput("The input holds NaN, infinity or too large a number.")
    return batch
