"""Decodes soft assignments into clusters, and scores them against any labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import Targets
from mxtrain.job.metrics import Metrics
from mxtrain.model.card import ModelCard
from mxtrain.tasks.classes import ClassEncoder

# Matching needs a table of clusters by classes.
_MOST_CELLS = 1 << 25


def cluster_scores(labels: NDArray[Any], clusters: NDArray[Any]) -> Metrics:
    """Accuracy under the best one-to-one matching, NMI and ARI. Negative labels are ignored."""
    known = labels >= 0
    _, labels = np.unique(labels[known], return_inverse=True)
    _, clusters = np.unique(clusters[known], return_inverse=True)
    if not labels.any() or (labels.max() + 1) * (clusters.max() + 1) > _MOST_CELLS:
        return {}
    from scipy.optimize import linear_sum_assignment
    from sklearn import metrics

    table = metrics.cluster.contingency_matrix(labels, clusters)
    return {
        "accuracy": float(table[linear_sum_assignment(table, maximize=True)].sum() / len(labels)),
        "nmi": float(metrics.normalized_mutual_info_score(labels, clusters)),
        "ari": float(metrics.adjusted_rand_score(labels, clusters)),
    }


class ClusterDecoder:
    field, gives_probabilities = "cluster", True

    def __init__(self, card: ModelCard) -> None:
        self.names = range(len(card.classes))

    def decode(self, outputs: NDArray[Any]) -> tuple[list[Any], NDArray[Any]]:
        return outputs.argmax(axis=1).tolist(), outputs.max(axis=1)

    def evaluator(self, *, detailed: bool) -> "ClusterEvaluator":
        return ClusterEvaluator()


class ClusterEvaluator:
    """Scores a clustering by matching its clusters to the labels."""

    def __init__(self) -> None:
        self.target_encoder = ClassEncoder(required=False)
        self.has_labels = self.target_encoder.has_labels
        self._pairs: list[NDArray[Any]] = []

    def add(self, targets: Targets, outputs: NDArray[Any]) -> list[Any]:
        self._pairs.append(np.stack([targets["label"], outputs.argmax(axis=1)]))
        return self.target_encoder.decode(targets["label"])

    def metrics(self) -> dict[str, Any]:
        labels, clusters = np.concatenate(self._pairs, axis=1)
        scores = cluster_scores(labels, clusters)
        return {**scores, "samples": int((labels >= 0).sum())} if scores else {}

    def details(self) -> dict[str, Any]:
        """For each class, the cluster that contains most of its samples, and their fraction."""
        labels, clusters = np.concatenate(self._pairs, axis=1)
        classes = {}
        for label in np.unique(labels[labels >= 0]).tolist():
            counts = np.bincount(clusters[labels == label])
            classes[self.target_encoder.names[label]] = {
                "samples": int(counts.sum()),
                "cluster": int(counts.argmax()),
                "share": float(counts.max() / counts.sum()),
            }
        return {"classes": classes}
