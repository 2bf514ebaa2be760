"""Decodes a regression's outputs, and scores them against labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import Targets, rows_of
from mxtrain.job.communicator import SingleHost
from mxtrain.model.card import ModelCard
from mxtrain.tasks.regress.metrics import QuantityScorer
from mxtrain.tasks.regress.targets import QuantityEncoder, numbered_names


class QuantityDecoder:
    field, gives_probabilities = "prediction", False

    def __init__(self, card: ModelCard) -> None:
        self.names = card.column_names

    def decode(self, outputs: NDArray[Any]) -> tuple[list[Any], None]:
        # Going through a string avoids the spurious digits of a float32 widened to float64.
        return _values(outputs.astype(str).astype(float), self.names), None

    def evaluator(self, *, detailed: bool) -> "QuantityEvaluator":
        return QuantityEvaluator(self.names)


class QuantityEvaluator:
    def __init__(self, names: tuple[str, ...]) -> None:
        self.target_encoder = QuantityEncoder(required=False, width=len(names))
        self._names, self._scorer, self._samples = names, QuantityScorer(), 0

    def has_labels(self, targets: Targets) -> bool:
        return bool(np.isfinite(targets["label"]).any())

    def add(self, targets: Targets, outputs: NDArray[Any]) -> list[Any]:
        known = np.isfinite(targets["label"][:, 0])
        self._scorer.add(rows_of(targets, known), outputs[known])
        self._samples += int(known.sum())
        return _values(targets["label"], self._names)

    def metrics(self) -> dict[str, Any]:
        return {**self._scorer.metrics(SingleHost()), "samples": self._samples}

    def details(self) -> dict[str, Any]:
        per_target = self._scorer.by_target(SingleHost())
        return {
            "targets": {
                name: {key: float(values[index]) for key, values in per_target.items()}
                for index, name in enumerate(self._names)
            }
        }


def numbered_targets(width: int, label_names: Sequence[str]) -> dict[str, Any]:
    return {"targets": numbered_names(width)}


def _values(rows: NDArray[Any], names: tuple[str, ...]) -> list[Any]:
    """A number for each row or, for several targets, the numbers by name. JSON has no NaN."""
    cells = np.where(np.isfinite(rows), rows, None).tolist()  # type: ignore[call-overload]
    return [dict(zip(names, row, strict=True)) if len(row) > 1 else row[0] for row in cells]
