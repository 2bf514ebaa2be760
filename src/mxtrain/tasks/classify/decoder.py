"""Decodes a classifier's probabilities into classes, and scores them against labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import Targets
from mxtrain.data.samples import ABSENT, Labels, Samples
from mxtrain.data.skipped import SkippedSamples
from mxtrain.job.communicator import Communicator, SingleHost
from mxtrain.job.logs import log
from mxtrain.job.metrics import MetricSums, add_sums, means
from mxtrain.model.card import ModelCard
from mxtrain.tasks.classes import ClassEncoder
from mxtrain.tasks.classify.metrics import ClassScorer, averaged, decisions

_TINY = 1e-30
_EVALUATED_TOP_K = 5


def metric_sums(labels: NDArray[Any], scores: NDArray[Any], top_k: int) -> MetricSums:
    """Sum a batch's metrics. Training, validation and `evaluate` all use this."""
    sums = {"samples": float(len(labels))}
    if labels.ndim == 2:
        yes = labels > 0.5
        sums["accuracy"] = np.count_nonzero((scores > 0.5) == yes) / scores.shape[1]
        of_truth = np.where(yes, scores, 1 - scores)
    else:
        sums["accuracy"] = float(np.count_nonzero(scores.argmax(axis=1) == labels))
        of_truth = scores[np.arange(len(labels)), labels]
        if top_k > 1:  # a tie counts against the label, or a dead network would score 1
            ranks = np.count_nonzero(scores >= of_truth[:, None], axis=1)
            sums[f"top_k_accuracy_{top_k}"] = float((ranks <= top_k).sum())
    sums["loss"] = -float(np.log(np.maximum(of_truth, _TINY)).sum(dtype=np.float64))
    return sums


class ClassDecoder:
    field, gives_probabilities = "prediction", True

    def __init__(self, card: ModelCard) -> None:
        self.names, self._classes = card.classes, ClassEncoder(card.multi_label, names=card.classes)

    def decode(self, outputs: NDArray[Any]) -> tuple[list[Any], NDArray[Any]]:
        classes = self._classes
        predictions = classes.decode(decisions(outputs, classes.multi_label))
        if classes.multi_label:  # use the confidence of the least certain class
            return predictions, np.maximum(outputs, 1 - outputs).min(axis=1)
        return predictions, outputs.max(axis=1)

    def evaluator(self, *, detailed: bool) -> "ClassEvaluator":
        classes = _KnownClasses(self._classes.multi_label, required=False, names=self.names)
        return ClassEvaluator(classes, ranks=detailed)


def guessed_classes(width: int, label_names: Sequence[str]) -> dict[str, Any]:
    if width < 2:
        return {}
    if len(label_names) != width:
        return {"classes": tuple(map(str, range(width)))}
    log.warning(
        "The model has no class names, so the data's are used, sorted as im2rec sorts them."
    )
    return {"classes": tuple(label_names)}


class _KnownClasses(ClassEncoder):
    """Encodes labels with the model's classes, whichever classes the data contains."""

    def fit(self, train: Samples, label_format: str | None, shards: Communicator) -> None:
        pass

    def encode(self, samples: Samples, skipped: SkippedSamples) -> tuple[Samples, Targets]:
        labels = samples.labels
        if labels.names and set(labels.names).isdisjoint(self.names):
            # Folders such as "new" or "monday" are not classes.
            samples = replace(samples, labels=Labels(np.full_like(labels.values, ABSENT)))
        return super().encode(samples, skipped)


class ClassEvaluator:
    def __init__(self, classes: ClassEncoder, *, ranks: bool) -> None:
        self.target_encoder, self.has_labels = classes, classes.has_labels
        self._sums: MetricSums = {}
        self._scorer = ClassScorer(len(classes.names), classes.multi_label, ranks=ranks)

    def add(self, targets: Targets, outputs: NDArray[Any]) -> list[Any]:
        labels, classes = targets["label"], self.target_encoder
        if (known := (labels >= 0).reshape(len(labels), -1).all(axis=1)).any():
            top_k = _EVALUATED_TOP_K * (len(classes.names) > _EVALUATED_TOP_K)
            add_sums(self._sums, metric_sums(labels[known], outputs[known], top_k))
            self._scorer.add({"label": labels[known]}, outputs[known])
        return classes.decode(labels)

    def metrics(self) -> dict[str, Any]:
        found = means(self._sums)
        return (
            {"accuracy": found["accuracy"], "samples": int(self._sums["samples"])} if found else {}
        )

    def details(self) -> dict[str, Any]:
        classes, columns = self.target_encoder, self._scorer.by_class(SingleHost())
        return {
            **means(self._sums),
            **averaged(columns, classes.multi_label),
            "classes": {
                name: {key: None if np.isnan(c[i]) else c[i].item() for key, c in columns.items()}
                for i, name in enumerate(classes.names)
            },
        }
