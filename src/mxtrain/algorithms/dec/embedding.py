"""Embeds a whole data set, each host its share, and gives every host all of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.algorithms.context import Context
from mxtrain.algorithms.sweeping import swept
from mxtrain.data.batches import Sweep
from mxtrain.job.errors import UserError
from mxtrain.job.team import gather_bytes
from mxtrain.training.engine import Arrays, Engine, Graph


@dataclass(frozen=True)
class Embedded:
    """In the data set's order; shards follow each other in the hosts' order."""

    points: NDArray[Any]
    labels: NDArray[Any]


def first_place(sweep: Sweep, rank: int) -> int:
    """Where this host's sample 0 is among those of all hosts."""
    return sum(sweep.sizes[:rank]) if len(sweep.sizes) > 1 else 0


@dataclass(frozen=True)
class Embedder:
    graph: Graph
    width: int
    engine: Engine
    context: Context

    def embed(self, sweep: Sweep, weights: Arrays) -> Embedded | None:
        """None if the job was asked to stop meanwhile."""
        team, pulse = self.context.team, self.context.pulse
        record = np.dtype([("place", "<i8"), ("label", "<i8"), ("point", "<f4", (self.width,))])
        own, offset = bytearray(), first_place(sweep, team.rank)
        for batch, (points,) in swept(sweep, self.engine.predictor(self.graph, weights), pulse):
            rows = np.empty(len(points), record)
            rows["place"], rows["label"], rows["point"] = (
                batch.indices + offset,
                batch.labels,
                points,
            )
            own += rows[batch.real].tobytes()
        if any(team.gather(pulse.stop_wanted)):
            return None
        everyones = np.frombuffer(b"".join(gather_bytes(team, bytes(own))), record)
        order = np.argsort(everyones["place"])
        if not np.isfinite(everyones["point"]).all():
            raise UserError("The embedding turned NaN or infinite. Lower learning_rate.")
        return Embedded(everyones["point"][order], everyones["label"][order])
