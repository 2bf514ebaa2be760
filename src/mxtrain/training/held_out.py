"""Measures a model on held-out samples, and says how far the score can be trusted."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mxtrain.data.dataset import HeldOut
from mxtrain.data.holdout.splitters import BLOCKS
from mxtrain.data.loading.feed import Batch
from mxtrain.engines.protocol import Arrays, Engine
from mxtrain.job.communicator import Communicator, Heartbeat
from mxtrain.job.escaping import escaped
from mxtrain.job.metrics import Metrics, as_text
from mxtrain.training.evaluation import Scores
from mxtrain.training.gathering import all_gather_arrays
from mxtrain.training.intervals import Interval, score_and_interval
from mxtrain.training.plan import MainMetric, Outputs, Validation

NO_ESTIMATE = (
    "No data was held out, so there is no estimate of the score on new data. Add validation "
    "data, or set validation_split or validation_folds."
)


@dataclass(frozen=True)
class Estimate:
    """What a model can be expected to score on new data. metrics.json lists these."""

    set: str
    metric: str
    value: float | None
    """The score, or None if every sample duplicates a training sample."""
    interval: Interval | None
    samples: int
    method: str
    copies_left_out: int
    chose_model: bool
    text: str = ""


class Measurement:
    """Accumulates scores on held-out samples. All hosts make the same calls."""

    def __init__(
        self, metric: MainMetric, engine: Engine, comm: Communicator, beat: Heartbeat
    ) -> None:
        self._metric, self._engine, self._comm, self._heartbeat = metric, engine, comm, beat
        self._scores: Scores | None = None
        self._models = 0
        self._totals: Any = 0.0
        """For each block, and last for the copies: the count of samples, then their sums."""

    def add(self, validation: Validation, weights: Arrays, held_out: HeldOut) -> None:
        """Score one model on its samples."""

        def add_batch(batch: Batch, outputs: Outputs) -> None:
            values = self._metric.of_rows(batch, outputs).reshape(len(batch.real), -1)[batch.real]
            if not np.ndim(self._totals):
                self._totals = np.zeros((BLOCKS + 1, 1 + values.shape[1]))
            rows = np.column_stack([np.ones(len(values)), values])
            np.add.at(self._totals, held_out.blocks[batch.indices[batch.real]], rows)

        self._held_out, self._models = held_out, self._models + 1
        self._scores = self._scores or Scores(validation.scorers(True), self._comm, self._heartbeat)
        self._scores.add(validation, weights, self._engine, add_batch)

    def result(self, name: str, *, chose_model: bool) -> tuple[Metrics, Estimate]:
        """The metrics of all samples, and the estimate from those that are not duplicates."""
        assert self._scores
        hosts = all_gather_arrays(self._comm, {"totals": self._totals})
        totals, held_out = np.sum([host["totals"] for host in hosts], axis=0), self._held_out
        blocks = totals[:-1][totals[:-1, 0] > 0]
        value, interval = None, None
        if len(blocks):
            value, interval = score_and_interval(
                self._metric.kind,
                blocks[:, 0],
                blocks[:, 1:],
                are_periods=held_out.is_later,
                folds=self._models,
            )
        samples, copies = int(blocks[:, 0].sum()), int(totals[-1, 0])
        value = value if value is None or math.isfinite(value) else None
        estimate = Estimate(
            name, self._metric.name, value, interval, samples, held_out.method, copies, chose_model
        )
        return self._scores.metrics(), replace(estimate, text=_in_words(estimate, held_out))


def _in_words(estimate: Estimate, held_out: HeldOut) -> str:
    copies = estimate.copies_left_out
    if estimate.value is None:
        why = "all duplicate training samples" if not estimate.samples else "give no finite score"
        return f"There is no estimate for new data: the samples {estimate.method} {why}."
    interval = "too few for an interval"
    if estimate.interval:
        low, high = (as_text(each, 4) for each in estimate.interval)
        interval = f"95% interval{' for a later period' * held_out.is_later} {low} to {high}"
    sentences = [
        f"Expected {estimate.metric} on new data: {as_text(estimate.value, 4)} ({interval}), from "
        f"{estimate.samples:,} samples {estimate.method}.",
        "They were also used to select the model, so this may be slightly optimistic."
        if estimate.chose_model
        else "They were not used to select the model.",
    ]
    if copies:
        sentences.append(
            f"Another {copies:,} are left out as duplicates or near duplicates of training samples."
        )
    if held_out.may_hold_copies:
        sentences.append(
            "Most samples of a class are duplicates, so this applies only to similar samples."
        )
    return escaped(" ".join(sentences))
