"""The loaded model behind `predict`, `evaluate`, `serve` and `load`."""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.skipped import BadSample
from mxtrain.data.tables.schema import TableSchema
from mxtrain.engines.protocol import Arrays, Engine, Shortcut
from mxtrain.inference.bare import Described
from mxtrain.inference.errors import BadInput, needs_names
from mxtrain.inference.images import required
from mxtrain.inference.input_set import InputSet
from mxtrain.inference.inputs import InputReader
from mxtrain.inference.named import Part
from mxtrain.inference.runner import Output, Runner, joined
from mxtrain.job.errors import some_of
from mxtrain.model.card import output_names
from mxtrain.networks.network import Shape
from mxtrain.settings.data import DataSettings
from mxtrain.tasks.registry import TASKS
from mxtrain.tasks.task import Decoder, Task


class Model:
    """A model with named inputs and outputs. Create one with `mxtrain.load`."""

    def __init__(
        self, found: Described, engine: Engine, *, reading: DataSettings, batch_size: int
    ) -> None:
        self.symbol, self.card, self.signature = found.symbol, found.card, found.signature
        self.weights, self._whole = found.weights, found.whole
        self.reading, self.batch_size = reading, batch_size
        self.scores, self._images = found.scores, found.images
        self.input_names, self.output_names = tuple(self.card.inputs), self.card.outputs
        self._schema = TableSchema.of_model(self.card)
        self._runner = Runner(engine, self.symbol, self.weights, self.signature, self.card)

    @property
    def input_shape(self) -> Shape | None:
        """The shape of one sample of the first input. None if the model's files do not say."""
        return self.card.input_shape if self.card.input.has_shape else None

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The class name of each output column. None if the model's files do not say."""
        return self.card.classes or None

    @property
    def targets(self) -> tuple[str, ...] | None:
        """The target name of each output column of a regression model, or None."""
        return self.card.targets or None

    @property
    def table(self) -> TableSchema | None:
        """The schema for reading table rows. None if the rows were the pixels of images."""
        return self._schema if len(self.card.input_shape) == 1 else None

    @property
    def takes_images(self) -> bool:
        return len(self.input_names) == 1 and not isinstance(self._images, str)

    @property
    def shortcut(self) -> Shortcut | None:
        """The CPU fast path in use, if any. One is chosen once there is enough work for it."""
        return self._runner.shortcut

    def expect(self, samples: int) -> None:
        """Prepare for this many samples of the model's input shape, if that shape is known."""
        if self.signature.usual:
            self._runner.expect(tuple(each.shape for each in self.card.inputs.values()), samples)

    def input_reader(self) -> InputReader:
        return InputReader(self.card, self.signature, self._images, self._schema, self.reading)

    def batches_of(self, inputs: InputSet) -> Iterator[Part]:
        passes = self.signature.passes(inputs.shapes)
        self._runner.expect(inputs.shapes, len(inputs.samples))
        is_whole = passes and passes.kind == "whole"
        return inputs.batches(len(inputs.samples) if is_whole else self.batch_size)

    def predict(self, samples: Any) -> Any:
        """The model's output with a row for each sample or, if it has several, a dict of them.

        `samples` is an array, an encoded image, the path of any file or folder that
        `mxtrain predict` reads, or a list of any one of these. Pass several inputs as a dict by
        name, or as a tuple in order. Images are resized and cropped as in the training job's
        validation. A model trained on a table also takes a pandas DataFrame, and rows as lists or
        as dicts by column name. An output whose rows differ in shape is returned as a list.
        """
        with self.input_reader() as reader:
            sets = reader.read(samples)
            outputs = self.run_all(b for each in sets for _, b in self.batches_of(each))
        if not sets:
            raise BadInput("There are no samples to predict.")
        return outputs if len(outputs) > 1 else outputs[self.output_names[0]]

    def export_onnx(self, file: str | os.PathLike[str]) -> float:
        """Write the model as ONNX. Returns how far onnxruntime's outputs are from MXNet's."""
        from mxtrain.model.onnx_export import export_onnx

        inputs, dtypes = self.card.inputs, self.signature.dtypes
        passes = self.signature.passes(tuple(each.shape for each in inputs.values()))
        unknown = [name for name, each in inputs.items() if not each.has_shape]
        if unknown and not (passes and passes.outputs):  # unless each is a scalar per sample
            raise BadInput(
                f"ONNX needs the shape of {some_of(unknown)}, which the model's files do not "
                "specify. Set image_shape or input_shape, or add a model-shapes.json."
            )
        typed = {
            name: replace(each, dtype=each.dtype if each.dtype == "uint8" else dtypes[name])
            for name, each in inputs.items()
        }
        symbol = self.symbol if self._whole is None else self._whole
        outputs = self.output_names if self._whole is None else output_names(symbol)
        card = self.card.model_copy(update={"inputs": typed, "outputs": outputs})
        return export_onnx(Path(file), symbol.tojson(), self.weights, card)

    def prepare_image(self, content: bytes, max_pixels: int | None = None) -> NDArray[Any]:
        """Decodes and resizes an image into one sample. Safe to call from several threads."""
        if len(self.input_names) > 1:
            raise needs_names(self.input_names)
        try:
            return required(self._images).prepared(content, self.signature, max_pixels)
        except BadSample as problem:
            raise BadInput(f"The image cannot be used: {problem}.") from None

    def run(self, batch: Arrays) -> dict[str, Output]:
        """Every output by name, for a batch that `signature` has shaped and typed."""
        return dict(zip(self.output_names, self._runner.run(batch, self.batch_size), strict=True))

    def run_all(self, batches: Iterable[Arrays]) -> dict[str, Output]:
        """Like `run`, for several batches that may differ in shape."""
        if len(parts := list(map(self.run, batches))) == 1:
            return parts[0]
        return {name: joined([part[name] for part in parts]) for name in self.output_names}

    @property
    def task(self) -> Task | None:
        """The task that can decode the model's output as classes, clusters or targets."""
        task = TASKS.get(self.card.algorithm)
        return task if task and task.decoder and len(self.output_names) == 1 else None

    @functools.cached_property
    def decoder(self) -> Decoder | None:
        """The output's decoder. None if the model's files do not name its classes or targets."""
        task = self.task
        return task.decoder(self.card) if task and task.decoder and self.card.column_names else None

    def probabilities(self, output: NDArray[Any]) -> NDArray[Any]:
        """Flattens class scores into rows, and applies a softmax if the model has none."""
        rows = output.reshape(len(output), -1)
        if not self.scores or rows.shape[1] == 1:
            return rows
        powers = np.exp(rows - rows.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    def top_k(self, output: Output, k: int) -> list[list[tuple[Any, float]]]:
        """The `k` likeliest classes or clusters per row. Raw scores are treated as class logits."""
        if not self.task or isinstance(output, list) or sum(n > 1 for n in output.shape[1:]) > 1:
            raise BadInput("This model does not output a row of class scores. Leave out top_k.")
        is_one_number = self.scores and output[0].size == 1
        if is_one_number or self.task.learns == "quantities":
            raise BadInput("This model predicts quantities, not classes. Leave out top_k.")
        shares = self.probabilities(output)
        names: Sequence[Any] = self.decoder.names if self.decoder else range(shares.shape[1])
        best = np.argsort(-shares, axis=1, kind="stable")[:, :k].tolist()
        return [
            [(names[i], float(row[i])) for i in top] for row, top in zip(shares, best, strict=True)
        ]
