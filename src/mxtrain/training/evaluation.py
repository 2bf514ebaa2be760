"""Runs a model over a data set: for validation, and for whatever else needs its outputs."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

from mxtrain.data.loading.feed import Batch, EvalSet, rows_of
from mxtrain.engines.protocol import Arrays, Engine, OutputFuture
from mxtrain.job.communicator import Communicator, Heartbeat, stop_if_requested
from mxtrain.job.metrics import Metrics, MetricSums, add_sums, means
from mxtrain.job.progress import progress
from mxtrain.training.pending import LAG
from mxtrain.training.plan import Outputs, Scorer, Validation


def predict_batches(
    samples: EvalSet,
    predict: Callable[[Arrays], OutputFuture],
    heartbeat: Heartbeat,
    inputs: Callable[[Batch], Arrays] | None = None,
) -> Iterator[tuple[Batch, Outputs]]:
    """This host's batches with their outputs. It ends early if the job is asked to stop."""
    started: collections.deque[tuple[Batch, OutputFuture]] = collections.deque()
    bar = progress("Evaluation batches", samples.feed.order.steps)
    with contextlib.closing(samples.batches()) as batches, bar as advance:
        for done, batch in enumerate(batches):
            if heartbeat.stop_requested:
                break
            advance(done)
            started.append((batch, predict(inputs(batch) if inputs else batch.inputs)))
            if len(started) > LAG:
                oldest, pending = started.popleft()
                yield oldest, pending()
                heartbeat.beat()
    for batch, pending in started:
        yield batch, pending()


class Scores:
    """Adds up a model's metrics over one validation set, or those of several models over theirs."""

    def __init__(self, scorers: Sequence[Scorer], comm: Communicator, heartbeat: Heartbeat) -> None:
        self._scorers, self._comm, self._heartbeat = scorers, comm, heartbeat
        self._sums = MetricSums()

    def add(
        self,
        validation: Validation,
        weights: Arrays,
        engine: Engine,
        on_batch: Callable[[Batch, Outputs], None] = lambda batch, outputs: None,
    ) -> None:
        predict = engine.predictor(validation.scoring_graph or validation.graph, weights)
        for batch, outputs in predict_batches(
            validation.samples, predict, self._heartbeat, validation.inputs
        ):
            add_sums(self._sums, validation.measure(batch, outputs))
            on_batch(batch, outputs)
            for scorer in self._scorers:
                own = (each[batch.real] for each in outputs[: validation.outputs])
                scorer.add(rows_of(batch.targets, batch.real), *own)
        stop_if_requested(self._comm, self._heartbeat)

    def metrics(self) -> Metrics:
        """The metrics over all hosts' samples, and their count as `samples`."""
        comm, total = self._comm, MetricSums()
        whole = {
            name: value for each in self._scorers for name, value in each.metrics(comm).items()
        }
        for sums, _ in (hosts := comm.all_gather([self._sums, whole])):
            add_sums(total, sums)
        return {**means(total), **hosts[0][1], "samples": int(total.get("samples", 0))}


def validate(
    validation: Validation,
    weights: Arrays,
    engine: Engine,
    comm: Communicator,
    heartbeat: Heartbeat,
) -> Metrics:
    """Compute an epoch's validation metrics."""
    scores = Scores(validation.scorers(False), comm, heartbeat)
    scores.add(validation, weights, engine)
    return scores.metrics()


def try_one_batch(validation: Validation, weights: Arrays, engine: Engine) -> None:
    """Check that a validation batch, in float32, fits in memory beside training."""
    with contextlib.closing(validation.samples.batches()) as batches:
        for batch in itertools.islice(batches, 1):
            engine.predictor(validation.graph, weights)(batch.inputs)()
