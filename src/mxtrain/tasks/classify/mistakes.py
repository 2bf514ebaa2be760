"""Collects a classifier's confusion counts and worst mistakes for the report."""

import collections
import heapq
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxtrain.data.loading.feed import EvalSet
from mxtrain.report.pictures import Example
from mxtrain.tasks.classify.report import ConfusionCounts, Mistake, class_sections
from mxtrain.tasks.supervised.error_analysis import PredictedBatches

_MISTAKES = 24


def sections(classes: Sequence[str], hosts: list[dict[str, Any]]) -> list[str]:
    confusion = ConfusionCounts(
        sum(np.array(host["counts"]) for host in hosts), collections.Counter()
    )
    for truth, guess, count in itertools.chain(*(host["pairs"] for host in hosts)):
        confusion.pairs[truth, guess] += count
    worst = heapq.nlargest(
        _MISTAKES, itertools.chain(*(host["mistakes"] for host in hosts)), key=lambda row: row[0]
    )
    mistakes = [Mistake(sure, truth, guess, Example(*it)) for sure, truth, guess, it in worst]
    return class_sections(classes, confusion, mistakes)


def examine(classes: Sequence[str], samples: EvalSet, batches: PredictedBatches) -> dict[str, Any]:
    confusion = ConfusionCounts.empty(len(classes))
    worst: list[tuple[Any, ...]] = []
    for targets, scores, indices in batches:
        labels = targets["label"]
        if labels.ndim == 2:
            truth, guess = labels > 0.5, scores > 0.5
            wrongness = np.abs(labels - scores).max(axis=1)
        else:
            best, each_class = scores.argmax(axis=1), np.arange(len(classes))
            truth, guess, wrongness = (
                labels[:, None] == each_class,
                best[:, None] == each_class,
                scores.max(axis=1),
            )
            confusion.pairs.update(zip(labels.tolist(), best.tolist(), strict=True))
        confusion.add(truth, guess)
        for row in np.flatnonzero((truth != guess).any(axis=1)):
            class_lists = [np.flatnonzero(flags[row]).tolist() for flags in (truth, guess)]
            worst.append((float(wrongness[row]), *class_lists, int(indices[row])))
        worst = heapq.nlargest(_MISTAKES, worst)
    return {
        "counts": confusion.counts.tolist(),
        "pairs": [(*pair, count) for pair, count in confusion.pairs.items()],
        "mistakes": [
            (*row[:3], Example.of(samples.name(row[3]), samples.sample(row[3]))) for row in worst
        ],
    }
