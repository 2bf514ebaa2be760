"""Embeds a data set across hosts, and gathers the whole result on every host."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.feed import EvalSet
from mxtrain.engines.protocol import Arrays, Engine, Graph
from mxtrain.job.communicator import Communicator, all_gather_bytes, stop_if_requested
from mxtrain.job.errors import UserError
from mxtrain.job.ranks import HostCommunicator
from mxtrain.training.context import JobContext
from mxtrain.training.evaluation import predict_batches


@dataclass(frozen=True)
class Embedded:
    """Embeddings and labels in the data set's order, with shards in host order."""

    points: NDArray[Any]
    labels: NDArray[Any]


def shard_offset(eval_set: EvalSet, comm: Communicator) -> int:
    """The global index of this host's first sample."""
    return sum(eval_set.sizes[: HostCommunicator(comm).rank]) if len(eval_set.sizes) > 1 else 0


@dataclass(frozen=True)
class Embedder:
    graph: Graph
    width: int
    engine: Engine
    job: JobContext

    def embed(self, eval_set: EvalSet, weights: Arrays) -> Embedded:
        comm, heartbeat = self.job.comm, self.job.heartbeat
        record = np.dtype([("index", "<i8"), ("label", "<i8"), ("point", "<f4", (self.width,))])
        own, offset = bytearray(), shard_offset(eval_set, comm)
        for batch, (points,) in predict_batches(
            eval_set, self.engine.predictor(self.graph, weights), heartbeat
        ):
            rows = np.empty(len(points), record)
            rows["index"], rows["label"], rows["point"] = (
                batch.indices + offset,
                batch.targets["label"],
                points,
            )
            own += rows[batch.real].tobytes()
        stop_if_requested(comm, heartbeat)
        everyones = np.frombuffer(b"".join(all_gather_bytes(comm, bytes(own))), record)
        order = np.argsort(everyones["index"])
        if not np.isfinite(everyones["point"]).all():
            raise UserError("The embedding became NaN or infinite. Lower learning_rate.")
        return Embedded(everyones["point"][order], everyones["label"][order])
