"""A classifier's report sections: confusion matrix, per-class metrics and worst mistakes."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.job.errors import some_of
from mxtrain.report.page import render
from mxtrain.report.pictures import Example

_MOST_IN_MATRIX, _MOST_IN_TABLE = 30, 200


@dataclass(frozen=True)
class ConfusionCounts:
    counts: Any
    """Three rows with a column for each class: samples, predictions and true positives."""
    pairs: collections.Counter[tuple[int, int]]
    """The count of each pair of true and predicted class. Empty for multi-label data."""

    @classmethod
    def empty(cls, classes: int) -> "ConfusionCounts":
        return cls(np.zeros((3, classes), np.int64), collections.Counter())

    def add(self, truth: NDArray[Any], guess: NDArray[Any]) -> None:
        self.counts[:] += [flags.sum(axis=0) for flags in (truth, guess, truth & guess)]


class Mistake(NamedTuple):
    confidence: float
    truth: list[int]
    guess: list[int]
    example: Example


def class_sections(
    names: Sequence[str], confusion: ConfusionCounts, mistakes: Sequence[Mistake]
) -> list[str]:
    samples, predicted, right = confusion.counts
    worst_first = np.argsort(2 * right - samples - predicted, kind="stable").tolist()
    sections = render(
        "tasks/classify/report.html",
        names=names,
        samples=samples,
        predicted=predicted,
        right=right,
        pairs=confusion.pairs,
        in_matrix=sorted(worst_first[:_MOST_IN_MATRIX]),
        in_table=sorted(worst_first[:_MOST_IN_TABLE]),
        mistakes=mistakes,
        listed=lambda indices: some_of([names[index] for index in indices], 4) or "no class",
    )
    return [sections]
