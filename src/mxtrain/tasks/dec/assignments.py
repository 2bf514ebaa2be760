"""The host-side math of clustering: k-means, soft assignments and the target distribution."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.job.errors import UserError

MOST_KMEANS_SAMPLES = 100_000
_CHUNK_VALUES = 1 << 21
# Relative to the points' magnitude, a spread this small is just float32 rounding error.
_COLLAPSED_SPREAD = 1e-4


def collapse(what: str) -> UserError:
    return UserError(
        f"The embedding has collapsed: {what}. Check that the samples differ, lower learning_rate, "
        "and start again with --fresh or a new checkpoint folder."
    )


def check_spread(points: NDArray[Any]) -> None:
    if points.std(axis=0, dtype=np.float64).max() <= _COLLAPSED_SPREAD * np.abs(points).max():
        raise collapse("every sample is at the same point")


def find_centres(points: NDArray[Any], clusters: int, restarts: int, seed: int) -> NDArray[Any]:
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    if len(points) > MOST_KMEANS_SAMPLES:
        points = np.random.default_rng(seed).choice(points, MOST_KMEANS_SAMPLES, replace=False)
    points = points.astype(np.float64)
    check_spread(points)
    # With more threads the sums round differently from run to run.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # too few distinct points show up as empty clusters
        found = KMeans(clusters, n_init=restarts, random_state=seed % 2**32).fit(points)
    return found.cluster_centers_.astype(np.float32)


class Assignments:
    """Cluster assignments. Memory grows with the samples, not with samples times clusters."""

    def __init__(self, points: NDArray[Any], centres: NDArray[Any], alpha: float) -> None:
        self.points, self._centres, self._alpha = points, centres.astype(np.float64), alpha
        self.clusters = np.empty(len(points), np.int32)
        self.confidences = np.empty(len(points), np.float32)
        self._frequencies = np.zeros(len(centres))
        rows = max(1, _CHUNK_VALUES // centres.size)
        for part in (slice(first, first + rows) for first in range(0, len(points), rows)):
            soft = self.soft(part)
            self.clusters[part], self.confidences[part] = soft.argmax(axis=1), soft.max(axis=1)
            self._frequencies += soft.sum(axis=0)

    @property
    def sizes(self) -> NDArray[Any]:
        return np.bincount(self.clusters, minlength=len(self._centres))

    def soft(self, samples: Any) -> NDArray[Any]:
        """The soft assignments, q in the paper."""
        distances = np.square(self.points[samples, None] - self._centres).sum(axis=2)
        closeness = np.log1p(distances / self._alpha) * (-(self._alpha + 1) / 2)
        kernel = np.exp(closeness - closeness.max(axis=1, keepdims=True))
        return kernel / kernel.sum(axis=1, keepdims=True)

    def target(self, samples: Any) -> NDArray[Any]:
        """The target distribution, p in the paper: q squared, divided by cluster frequency."""
        weights = np.square(self.soft(samples)) / np.maximum(self._frequencies, 1e-300)
        return weights / weights.sum(axis=1, keepdims=True)
