"""Runs one more pass over the validation data, for a task's sections of the report."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from mxtrain.data.loading.feed import EvalSet, Targets, rows_of
from mxtrain.engines.protocol import Arrays, Engine
from mxtrain.job.communicator import all_gather_large
from mxtrain.job.logs import log
from mxtrain.report.page import paragraph
from mxtrain.training.context import JobContext
from mxtrain.training.evaluation import predict_batches
from mxtrain.training.plan import Validation

PredictedBatches = Iterator[tuple[Targets, NDArray[Any], NDArray[Any]]]
"""For each batch, its samples' targets, their predictions, and their indices in the set."""


@dataclass(frozen=True)
class ErrorAnalysis:
    subject: str
    """What the sections show."""
    of_host: Callable[[EvalSet, PredictedBatches], dict[str, Any]]
    """One host's findings, as JSON."""
    sections: Callable[[list[dict[str, Any]]], list[str]]
    """HTML from the findings of all hosts."""

    def run(
        self, validation: Validation | None, job: JobContext, engine: Engine, weights: Arrays
    ) -> list[str]:
        if not validation:
            return [
                paragraph(f"For {self.subject}, provide validation data or set validation_split.")
            ]
        try:
            predict = engine.predictor(validation.graph, weights)
            batches = (
                (rows_of(batch.targets, batch.real), output[batch.real], batch.indices[batch.real])
                for batch, (output, *_) in predict_batches(
                    validation.samples, predict, job.heartbeat
                )
            )
            own = self.of_host(validation.samples, batches)
        except Exception as error:  # the other hosts wait for this one's answer
            log.warning("Could not compute the report's %s: %r", self.subject, error)
            own = {}
        hosts = all_gather_large(job.comm, {} if job.heartbeat.stop_requested else own)
        return self.sections(hosts) if all(hosts) and not job.comm.rank else []
