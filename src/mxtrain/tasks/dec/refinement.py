"""Targets for the spectral and refinement stages. Refinement updates them at each interval.

A checkpoint stores the weights that the targets came from, not the targets themselves. Its size is
then independent of the number of samples, and it resumes on any number of hosts.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import Batch, EvalSet
from mxtrain.engines.protocol import Arrays
from mxtrain.job.logs import log
from mxtrain.job.metrics import Metrics, MetricSums
from mxtrain.tasks.dec.assignments import Assignments, check_spread, find_centres
from mxtrain.tasks.dec.decoder import cluster_scores
from mxtrain.tasks.dec.embedder import Embedded, Embedder, shard_offset
from mxtrain.tasks.dec.graphs import CENTRES
from mxtrain.tasks.dec.settings import DecSettings
from mxtrain.tasks.dec.spectral import spectral_clusters
from mxtrain.training.plan import StepInput
from mxtrain.training.state import State


@dataclass
class DecState(State):
    target_weights: Arrays = field(default_factory=dict, metadata={"stored_as": "anchor"})
    """The encoder and centres that the current targets came from. Empty before k-means."""
    kmeans_scores: Metrics = field(default_factory=dict, metadata={"stored_as": "findings"})


class Refinement:
    _assignments: Assignments
    """Set by `on_start`."""
    _spectral: NDArray[Any]
    """Each sample's spectral cluster, set by `on_spectral_start`."""

    def __init__(
        self, settings: DecSettings, seed: int, train: EvalSet, embedder: Embedder, inputs: Embedder
    ) -> None:
        """`inputs` computes the encoder's input, which spectral clustering runs on."""
        self._inputs = inputs
        self._settings, self._seed, self._train, self._embedder = settings, seed, train, embedder
        self._comm = embedder.job.comm
        self._offset = shard_offset(train, self._comm)

    def on_spectral_start(self, state: DecState) -> None:
        """Run spectral clustering. It is deterministic, so a resumed job gets the same clusters."""
        rows = self._inputs.embed(self._train, state.weights).points
        self._spectral = self._on_leader(spectral_clusters, rows, np.int32)
        if state.position.step:
            return
        embedded = self._embed(state.weights)
        check_spread(embedded.points)
        members = self._spectral == np.arange(self._settings.num_clusters or 0)[:, None]
        means = [embedded.points[own if own.any() else ...].mean(axis=0) for own in members]
        state.weights = state.weights | {CENTRES: np.stack(means)}
        self._note(state, cluster_scores(embedded.labels, self._spectral), "spectral clustering")

    def spectral_input(self, batch: Batch, step: int) -> StepInput:
        clusters = self._spectral[self._global_indices(batch)]
        return _towards(np.eye(self._settings.num_clusters or 0)[clusters], batch)

    def _embed(self, weights: Arrays) -> Embedded:
        return self._embedder.embed(self._train, weights)

    def on_start(self, state: DecState) -> None:
        embedded = self._embed(state.target_weights or state.weights)
        if state.target_weights:
            centres = state.target_weights[CENTRES]
            self._assignments = Assignments(embedded.points, centres, self._settings.alpha)
        elif state.weights[CENTRES].any():  # the spectral stage has placed them
            self._refresh(state, embedded)
        else:
            centres = self._on_leader(find_centres, embedded.points, np.float32)
            state.weights = state.weights | {CENTRES: centres.reshape(-1, self._embedder.width)}
            self._note(state, self._refresh(state, embedded), "k-means")

    def on_epoch_end(self, state: DecState) -> Metrics:
        before = self._assignments.clusters
        scores = self._refresh(state, self._embed(state.weights))
        return {"changed": float(np.mean(before != self._assignments.clusters)), **scores}

    def has_converged(self, entry: Metrics) -> bool:
        return entry["train_changed"] < self._settings.tolerance

    def step_input(self, batch: Batch, step: int) -> StepInput:
        return _towards(self._assignments.target(self._global_indices(batch)), batch)

    def _global_indices(self, batch: Batch) -> NDArray[Any]:
        return np.where(batch.real, batch.indices + self._offset, 0)

    def _on_leader(
        self, find: Callable[..., NDArray[Any]], points: NDArray[Any], dtype: Any
    ) -> NDArray[Any]:
        """Run `find` on the leader, and return its flattened result on every host."""
        settings, content = self._settings, b""
        self._embedder.job.heartbeat.beat("starting")  # it may outlast stall_timeout
        if self._comm.rank == 0:
            found = find(points, settings.num_clusters, settings.kmeans_restarts, self._seed)
            content = found.tobytes()
        return np.frombuffer(self._comm.broadcast(content), dtype).copy()

    def _note(self, state: DecState, scores: Metrics, method: str) -> None:
        state.kmeans_scores = {f"kmeans_{name}": value for name, value in scores.items()}
        if scores and self._comm.rank == 0:
            log.info("After %s, accuracy is %.4f", method, scores["accuracy"])

    def _refresh(self, state: DecState, embedded: Embedded) -> Metrics:
        state.target_weights = {n: a for n, a in state.weights.items() if "decoder" not in n}
        alpha = self._settings.alpha
        self._assignments = Assignments(embedded.points, state.weights[CENTRES], alpha)
        return cluster_scores(embedded.labels, self._assignments.clusters)


def _towards(target: NDArray[Any], batch: Batch) -> StepInput:
    target = target * batch.real[:, None]
    inputs = {**batch.inputs, "target": (target / -batch.global_count).astype(np.float32)}
    return StepInput(inputs, functools.partial(_divergence, target, int(batch.real.sum())))


def _divergence(target: NDArray[Any], samples: int, outputs: list[NDArray[Any]]) -> MetricSums:
    ratios = np.log(np.maximum(target, 1e-300)) - outputs[0]
    return {"samples": float(samples), "loss": float((target * ratios).sum())}
