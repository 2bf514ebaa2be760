"""Decodes a model's outputs for a set of samples, and scores them against the labels."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import rows_of
from mxtrain.data.samples import ABSENT, Labels
from mxtrain.data.skipped import SkippedSamples
from mxtrain.inference.comparison import Comparison
from mxtrain.inference.errors import BadInput
from mxtrain.inference.input_set import InputSet
from mxtrain.inference.model import Model
from mxtrain.inference.named_files import label_names
from mxtrain.inference.passes import row_width
from mxtrain.inference.runner import Output
from mxtrain.job.communicator import SingleHost
from mxtrain.job.errors import UserError, some_of
from mxtrain.job.progress import progress
from mxtrain.tasks.task import Decoder


def decoder_for(model: Model, sets: Sequence[InputSet], *, asked: bool = False) -> Decoder | None:
    """The decoder for the model's output, or None if the output is plain numbers.

    If the model does not name its columns, the task does. An output with no final activation is
    read as class scores only if that is `asked` for, or if the data's labels are classes.
    """
    task = model.task
    if model.decoder or not (task and task.decoder and task.name_outputs and sets):
        return model.decoder
    width = row_width(model.signature.passes(sets[0].shapes))
    names = sorted({name for each in sets for name in each.samples.labels.names or ()})
    has_classes = len(names) == width or any(_are_class_numbers(e.samples.labels) for e in sets)
    if not width or not (model.scores in (None, "logits") or asked or has_classes):
        return None
    is_binary = width == 1 and model.card.multi_label  # it ends in one sigmoid
    if not (named := task.name_outputs(width + is_binary, names)):
        return None
    return task.decoder(
        model.card.model_copy(update={**named, "multi_label": False} if is_binary else named)
    )


def _are_class_numbers(labels: Labels) -> bool:
    known = labels.values[labels.values != ABSENT]
    is_column = labels.names is None and labels.values.shape[1] == 1
    return bool(is_column and known.size and not (known % 1).any())


class ScoredBatch(NamedTuple):
    positions: NDArray[Any]
    outputs: dict[str, Output]
    """Outputs by name. With a decoder, there is one output, with a flat row for each sample."""
    labels: list[Any]


class Scoring:
    """One pass of a model over one set."""

    def __init__(
        self,
        model: Model,
        decoder: Decoder | None,
        inputs: InputSet,
        skipped: SkippedSamples,
        *,
        detailed: bool = False,
    ) -> None:
        self.inputs, self._model = inputs, model
        self.evaluator = decoder and decoder.evaluator(detailed=detailed)
        self.has_labels, self._columns = False, len(decoder.names) if decoder else 0
        if self.evaluator:
            samples, encoder = inputs.samples, self.evaluator.target_encoder
            encoder.fit(samples, None, SingleHost())
            self._targets = encoder.encode(samples, skipped)[1]
            self.has_labels = self.evaluator.has_labels(rows_of(self._targets, samples.positions))

    def batches(self) -> Iterator[ScoredBatch]:
        with progress("Predicting", len(self.inputs.samples)) as advance:
            done = 0
            for batch in self._scored_batches():
                yield batch
                advance(done := done + len(batch.positions))

    def _scored_batches(self) -> Iterator[ScoredBatch]:
        for positions, batch in self._model.batches_of(self.inputs):
            outputs, labels = self._model.run(batch), [None] * len(positions)
            if self.evaluator:
                ((name, output),) = outputs.items()
                rows = self._model.probabilities(np.asarray(output))
                if (rows.shape[1], self._columns) == (1, 2):
                    rows = np.hstack([1 - rows, rows])
                if self.has_labels:
                    labels = self.evaluator.add(rows_of(self._targets, positions), rows)
                outputs = {name: rows}
            yield ScoredBatch(positions, outputs, labels)

    def metrics(self) -> dict[str, Any]:
        """The main metrics of the batches so far. Empty without labels."""
        return self.evaluator.metrics() if self.evaluator and self.has_labels else {}


def evaluate(model: Model, inputs: InputSet, skipped: SkippedSamples) -> dict[str, Any]:
    """Every metric, overall and for each class or output."""
    scoring = Scoring(model, decoder_for(model, [inputs]), inputs, skipped, detailed=True)
    if not scoring.evaluator:
        return {"input": inputs.title, "outputs": _compared(model, scoring)}
    for _ in scoring.batches() if scoring.has_labels else ():
        pass
    if not (metrics := scoring.metrics()):
        raise UserError(
            f"{inputs.title} has no labels that the model can be scored on. Pass class folders, or "
            "a list or table with labels (see label_column). For unlabelled data, use "
            "`mxtrain predict`."
        )
    return {"input": inputs.title, **metrics, **scoring.evaluator.details()}


def _compared(model: Model, scoring: Scoring) -> dict[str, Any]:
    inputs, comparisons = scoring.inputs, {name: Comparison() for name in scoring.inputs.labels}
    if not comparisons:
        wanted = [label_names(model.card, index)[0] for index in range(len(model.output_names))]
        raise UserError(
            f"{inputs.title} has no labels that the model can be scored on. Pass an NPZ, JSON or "
            f"JSON Lines file with the inputs and with labels named {some_of(wanted)}."
            + " For class scores, set num_classes."
            * bool(model.scores)
        )
    for positions, outputs, _ in scoring.batches():
        for name, comparison in comparisons.items():
            for position, output in zip(positions.tolist(), outputs[name], strict=True):
                try:
                    if (label := inputs.labels[name][position]) is not None:
                        comparison.add(output, label)
                except BadInput as problem:
                    raise UserError(
                        f"{inputs.samples.where(position)}, {name}: {problem}"
                    ) from None
    return {name: comparison.metrics() for name, comparison in comparisons.items()}
