"""A clustering's part of the report: the embedding, and samples of each cluster."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.report.charts import colour, draw
from mxtrain.report.page import render
from mxtrain.report.pictures import Example

_MOST_DOTS, _MOST_CLUSTERS, _SAMPLES = 3000, 50, 14


class Clustering(NamedTuple):
    points: NDArray[Any]
    clusters: NDArray[Any]
    confidences: NDArray[Any]
    cluster_count: int


def cluster_sections(
    found: Clustering,
    labels: NDArray[Any],
    classes: Sequence[str],
    example: Callable[[int], Example],
    shown: int,
) -> list[str]:
    """Render the sections. `example` can load only the first `shown` samples."""
    sizes = np.bincount(found.clusters, minlength=found.cluster_count)
    clusters = []
    for cluster in np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CLUSTERS]).tolist():
        members = np.flatnonzero(found.clusters == cluster)
        commonest = _commonest_label(labels[members], classes)
        members = members[members < shown]
        members = members[np.argsort(-found.confidences[members], kind="stable")]
        picks = np.linspace(0, len(members) - 1, min(_SAMPLES, len(members))).round().astype(int)
        examples = [example(index) for index in members[picks].tolist()]
        clusters.append((cluster, commonest, examples))
    drawn = np.random.default_rng(0).permutation(len(found.points))[:_MOST_DOTS]
    plot = partial(_plot_embedding, found.points[drawn], found.clusters[drawn])
    sections = render(
        "tasks/dec/report.html",
        embedding=draw(plot, (6.5, 5.5)),
        drawn=len(drawn),
        sizes=sizes,
        clusters=clusters,
    )
    return [sections]


def _plot_embedding(points: NDArray[Any], clusters: NDArray[Any], axes: Any) -> None:
    """Plot the first two principal components, and number the clusters."""
    centred = np.pad(points - points.mean(axis=0), ((0, 0), (0, 1))).astype(np.float64)
    flat = centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T
    box = {"boxstyle": "round,pad=0.15", "color": "white", "alpha": 0.8}
    for rank, cluster in enumerate(np.unique(clusters).tolist()):
        own = flat[clusters == cluster]
        axes.plot(*own.T, ".", color=colour(cluster), alpha=0.6, markeredgewidth=0)
        if rank < _MOST_CLUSTERS:
            x, y = np.median(own, axis=0)
            axes.text(x, y, cluster, size=12, weight="bold", ha="center", va="center", bbox=box)
    axes.set_aspect("equal", "datalim")
    axes.set_axis_off()


def _commonest_label(labels: NDArray[Any], classes: Sequence[str]) -> str:
    if not len(known := labels[labels >= 0]):
        return ""
    counts = np.bincount(known)
    return f", {counts.max() / len(known):.0%} labelled {classes[int(counts.argmax())]}"
