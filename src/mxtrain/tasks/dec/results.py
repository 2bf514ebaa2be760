"""A finished clustering's outputs: each sample's cluster, the metrics and the report."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.dataset import Dataset
from mxtrain.data.loading.feed import EvalSet
from mxtrain.engines.protocol import Arrays
from mxtrain.job.communicator import all_gather_bytes
from mxtrain.job.errors import some_of
from mxtrain.job.files import write_whole
from mxtrain.job.logs import log
from mxtrain.job.metrics import Metrics
from mxtrain.job.ranks import HostCommunicator
from mxtrain.report.pictures import Example
from mxtrain.report.spreadsheet import csv_bytes
from mxtrain.tasks.dec.assignments import Assignments, collapse
from mxtrain.tasks.dec.decoder import cluster_scores
from mxtrain.tasks.dec.embedder import Embedder, shard_offset
from mxtrain.tasks.dec.graphs import CENTRES
from mxtrain.tasks.dec.refinement import DecState, Refinement
from mxtrain.tasks.dec.report import Clustering, cluster_sections


class ClusterResults:
    def __init__(
        self,
        data: Dataset,
        classes: Sequence[str],
        alpha: float,
        embedder: Embedder,
        refinement: Refinement,
    ) -> None:
        self._data, self._classes, self._alpha = data, classes, alpha
        self._embedder, self._refinement, self._job = embedder, refinement, embedder.job
        self._drawn: Callable[[], list[str]] = list

    def finalize(self, state: DecState) -> Metrics:
        if not state.target_weights:  # a callback stopped the job before k-means
            self._refinement.on_start(state)
        final = dict(state.kmeans_scores)
        for role, eval_set in (("train", self._data.train), ("validation", self._data.validation)):
            if not eval_set.size:
                continue
            embedded = self._embedder.embed(eval_set, state.weights)
            found = Assignments(embedded.points, state.weights[CENTRES], self._alpha)
            if role == "train":
                final["empty_clusters"] = self._count_empty(found)
                self._keep_for_report(found, embedded.labels)
            self._write(
                eval_set, found, "clusters.csv" if role == "train" else f"{role}-clusters.csv"
            )
            metrics = {
                **cluster_scores(embedded.labels, found.clusters),
                "confidence": float(found.confidences.mean(dtype=np.float64)),
                "samples": len(found.clusters),
            }
            final |= {f"{role}_{name}": value for name, value in metrics.items()}
        return final

    def report_sections(self, weights: Arrays) -> list[str]:
        return self._drawn() if self._job.comm.rank == 0 else []

    def _keep_for_report(self, found: Assignments, labels: NDArray[Any]) -> None:
        eval_set = self._data.train
        self._drawn = lambda: cluster_sections(
            Clustering(found.points, found.clusters, found.confidences, len(found.sizes)),
            labels,
            self._classes,
            lambda index: Example.of(eval_set.name(index), eval_set.sample(index)),
            shown=eval_set.sizes[0],  # the leader has only its own shard
        )

    def _count_empty(self, found: Assignments) -> int:
        empty = np.flatnonzero(found.sizes == 0)
        if len(empty) == len(found.sizes) - 1:
            raise collapse("every sample is in the same cluster")
        if len(empty) and self._job.comm.rank == 0:
            log.warning(
                "These clusters are empty: %s. The data may have fewer than num_clusters groups.",
                some_of([str(cluster) for cluster in empty]),
            )
        return len(empty)

    def _write(self, eval_set: EvalSet, found: Assignments, name: str) -> None:
        """Write each sample's cluster as CSV. Only the host that has a sample knows its name."""
        comm = HostCommunicator(self._job.comm)
        count = eval_set.sizes[comm.rank] if comm.rank < len(eval_set.sizes) else 0
        own = slice(start := shard_offset(eval_set, comm), start + count)
        rows = zip(
            map(eval_set.name, range(count)),
            found.clusters[own].tolist(),
            found.confidences[own].astype(np.float64).round(6).tolist(),
            strict=True,
        )
        parts = all_gather_bytes(comm, csv_bytes(rows))
        if self._job.comm.rank == 0:
            header = csv_bytes([("sample", "cluster", "confidence")])
            write_whole(self._job.output_dir / name, b"".join([header, *parts]))
