"""Gives meaning to a model's outputs for a set of samples, and scores them against its labels."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import rows_of
from mxtrain.inference.inputs import InputSet
from mxtrain.inference.model import Model
from mxtrain.job.communicator import SingleHost
from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from mxtrain.tasks.registry import TASKS
from mxtrain.tasks.task import Decoder


def decoder_for(model: Model, sets: Sequence[InputSet]) -> Decoder | None:
    """None if the outputs are plain numbers. The task names those of a model that does not."""
    task = TASKS.get(model.card.algorithm)
    if model.decoder or not (task and task.decoder and task.name_outputs and sets):
        return model.decoder
    width = math.prod(shape := model.output_shape(sets[0].input.shape))
    names = sorted({name for each in sets for name in each.samples.labels.names or ()})
    is_binary = width == 1 and model.card.multi_label  # it ends in one sigmoid
    if width != max(shape, default=1) or not (named := task.name_outputs(width + is_binary, names)):
        return None
    if model.gives_logits:
        log.warning(
            "The outputs are taken for class scores; `predict --raw` writes them as they are."
        )
    return task.decoder(
        model.card.model_copy(update={**named, "multi_label": False} if is_binary else named)
    )


class ScoredBatch(NamedTuple):
    positions: NDArray[Any]
    outputs: NDArray[Any]
    """A flat row for each sample."""
    labels: list[Any]


class Scoring:
    """One pass of a model over one set."""

    def __init__(
        self, model: Model, decoder: Decoder | None, inputs: InputSet, *, detailed: bool = False
    ) -> None:
        self.inputs, self._model = inputs, model
        self.evaluator = decoder and decoder.evaluator(detailed=detailed)
        self.has_labels, self._columns = False, len(decoder.names) if decoder else 0
        if self.evaluator:
            samples, encoder = inputs.samples, self.evaluator.target_encoder
            encoder.fit(samples, None, SingleHost())
            self._targets = encoder.encode(samples, inputs.opened_by.skipped)[1]
            self.has_labels = self.evaluator.has_labels(rows_of(self._targets, samples.positions))

    def batches(self) -> Iterator[ScoredBatch]:
        for positions, outputs in self._model.outputs_for(self.inputs):
            outputs, labels = outputs.reshape(len(outputs), -1), [None] * len(outputs)
            if self.evaluator and self._model.gives_logits:
                outputs = np.exp(outputs - outputs.max(axis=1, keepdims=True))
                outputs /= outputs.sum(axis=1, keepdims=True)
            if (outputs.shape[1], self._columns) == (1, 2):
                outputs = np.hstack([1 - outputs, outputs])
            if self.evaluator and self.has_labels:
                labels = self.evaluator.add(rows_of(self._targets, positions), outputs)
            yield ScoredBatch(positions, outputs, labels)

    def metrics(self) -> dict[str, Any]:
        """The main figures of the batches so far. Empty without labels."""
        return self.evaluator.metrics() if self.evaluator and self.has_labels else {}


def evaluate(model: Model, inputs: InputSet) -> dict[str, Any]:
    """Every metric, and each class's figures."""
    scoring = Scoring(model, decoder_for(model, [inputs]), inputs, detailed=True)
    if not scoring.evaluator:
        raise UserError(
            f"The outputs of {model.card.network} are not known to be classes or targets, so "
            "there is no "
            "metric. `mxtrain predict` writes them."
        )
    for _ in scoring.batches() if scoring.has_labels else ():
        pass
    if not (metrics := scoring.metrics()):
        raise UserError(
            f"{inputs.title} has no labels that the model can be scored on. Give class folders, or "
            "a list or table with labels (see label_column). `mxtrain predict` needs none."
        )
    return {"input": inputs.title, **metrics, **scoring.evaluator.details()}
