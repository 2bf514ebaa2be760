"""Classification metrics that need the whole data set, computed across any number of hosts.

Hosts exchange only the positives' scores and some counts. A class's ROC and precision-recall curves
depend only on how many negatives score between its positives, or tie with them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import Targets
from mxtrain.job.communicator import Communicator
from mxtrain.job.metrics import Metrics
from mxtrain.training.gathering import all_gather_arrays

MOST_RANKED_CLASSES, MOST_RANKED_SCORES = 10_000, 1 << 28
_COLUMNS_AT_ONCE = 64

PerClass = dict[str, NDArray[Any]]
"""For each metric, one value per class, with NaN where it is undefined."""


def decisions(scores: NDArray[Any], multi_label: bool) -> NDArray[Any]:
    """Turn scores into predicted labels: an index or, for multi-label data, a row of flags."""
    return scores > 0.5 if multi_label else scores.argmax(axis=1)


def can_rank(classes: int, samples: int) -> bool:
    """Whether all scores fit in memory, which AUC and average precision require."""
    return classes <= MOST_RANKED_CLASSES and classes * samples <= MOST_RANKED_SCORES


class ClassScorer:
    """Computes macro F1 and balanced accuracy and, with `ranks`, AUC and mean average precision."""

    def __init__(self, classes: int, multi_label: bool, *, ranks: bool) -> None:
        self._classes, self._multi_label, self._ranks = classes, multi_label, ranks
        self._counts = np.zeros((4, classes), np.int64)
        """For each class, the counts of all samples, positives, predictions and true positives."""
        self._labels: list[NDArray[Any]] = []
        self._scores: list[NDArray[Any]] = []

    def add(self, targets: Targets, scores: NDArray[Any], *_: NDArray[Any]) -> None:
        labels, chosen = targets["label"], decisions(scores, self._multi_label)
        self._counts[0] += len(labels)
        if self._multi_label:
            labels = labels > 0
            self._counts[1:] += [flags.sum(axis=0) for flags in (labels, chosen, labels & chosen)]
        else:
            indices = (labels, chosen, labels[labels == chosen])
            self._counts[1:] += [np.bincount(each, minlength=self._classes) for each in indices]
        if self._ranks and not can_rank(self._classes, self._counts[0, 0]):
            self._ranks, self._labels, self._scores = False, [], []
        if self._ranks:
            self._labels.append(labels)
            self._scores.append(scores)

    def metrics(self, comm: Communicator) -> Metrics:
        return averaged(self.by_class(comm), self._multi_label)

    def by_class(self, comm: Communicator) -> PerClass:
        hosts = all_gather_arrays(comm, {"counts": self._counts})
        total, own, predicted, right = np.sum([host["counts"] for host in hosts], axis=0)
        with np.errstate(invalid="ignore"):
            per_class = {
                "samples": own,
                "precision": right / predicted,
                "recall": right / own,
                "f1": 2 * right / (own + predicted),
            }
            if self._multi_label:
                per_class["specificity"] = 1 - (predicted - right) / (total - own)
        return per_class | (self._ranking(comm, own, total) if self._ranks else {})

    def _ranking(self, comm: Communicator, own: NDArray[Any], total: NDArray[Any]) -> PerClass:
        # With two classes, the second is the positive one, as in scikit-learn.
        is_binary = self._classes == 2 and not self._multi_label
        ranked = [each for each in np.flatnonzero(own).tolist() if each or not is_binary]
        if not ranked:
            return {}
        positives = {str(each): scores[is_own] for each, scores, is_own in self._columns(ranked)}
        hosts = all_gather_arrays(comm, positives)
        levels = {
            key: np.unique(np.concatenate([host[key] for host in hosts]), return_counts=True)
            for key in positives
        }
        negatives = {
            str(each): _count_around(levels[str(each)][0], scores[~is_own])
            for each, scores, is_own in self._columns(ranked)
        }
        hosts = all_gather_arrays(comm, negatives)
        if comm.rank:
            return {}
        auc, precision = np.full((2, self._classes), np.nan)
        for each in ranked:
            around = np.sum([host[str(each)] for host in hosts], axis=0)
            counts = levels[str(each)][1]
            # The true and false positives at each threshold.
            right, wrong = np.cumsum(counts[::-1])[::-1], np.cumsum(around[::-1])[::-1][1::2]
            if negatives_in_all := total[each] - own[each]:
                outranking = (wrong - around[1::2] / 2) / negatives_in_all  # a tie counts half
                auc[each] = 1 - np.average(outranking, weights=counts)
            precision[each] = np.average(right / (right + wrong), weights=counts)
        return {"auc": auc, "average_precision": precision}

    def _columns(self, classes: list[int]) -> Iterator[tuple[int, NDArray[Any], NDArray[Any]]]:
        """Each class, with this host's scores for it and a mask of its samples."""
        labels = np.concatenate(self._labels)
        for start in range(0, len(classes), _COLUMNS_AT_ONCE):
            block = classes[start : start + _COLUMNS_AT_ONCE]
            columns = np.concatenate([scores[:, block] for scores in self._scores]).T.copy()
            for each, scores in zip(block, columns, strict=True):
                yield each, scores, labels[:, each] if self._multi_label else labels == each


def averaged(per_class: PerClass, multi_label: bool) -> Metrics:
    """Average each metric over the classes for which it is defined."""
    balanced = per_class["recall"]
    if multi_label:
        balanced = (balanced + per_class["specificity"]) / 2
    columns = {
        "balanced_accuracy": balanced,
        "macro_f1": per_class["f1"],
        "auc": per_class.get("auc"),
        "mean_average_precision": per_class.get("average_precision"),
    }
    return {
        name: float(np.nanmean(values))
        for name, values in columns.items()
        if values is not None and not np.isnan(values).all()
    }


def _count_around(levels: NDArray[Any], scores: NDArray[Any]) -> NDArray[Any]:
    """How many scores are below the first level, equal to it, below the next, and so on."""
    above = scores[scores >= levels[0]]  # a good model leaves few
    bins = np.searchsorted(levels, above, "left") + np.searchsorted(levels, above, "right")
    counts = np.bincount(bins, minlength=2 * len(levels) + 1)
    counts[0] = len(scores) - len(above)
    return counts
