"""Measures a job that trains on all its samples, by training again without some of them."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from mxtrain.data.dataset import Dataset
from mxtrain.job.logs import log
from mxtrain.job.metrics import Metrics
from mxtrain.training.held_out import Estimate, Measurement
from mxtrain.training.loop import LoopContext, train
from mxtrain.training.plan import TrainingPlan
from mxtrain.training.state import State


def cross_validate(
    data: Dataset,
    plan_for: Callable[[Dataset], TrainingPlan],
    context: LoopContext,
    measurement: Measurement,
) -> tuple[Metrics, Estimate] | None:
    """Train and score a throwaway model for each fold. Returns None with too few samples."""
    options = dataclasses.replace(context.job.options, callbacks=())
    job, count = dataclasses.replace(context.job, options=options), 0
    context = dataclasses.replace(context, job=job, save_checkpoint=_skip, record_epoch=_skip)
    job.heartbeat.beat("starting")
    for count, fold in enumerate(data.folds(), 1):
        assert fold.test
        log.info(
            "Cross-validation, fold %d: training on %d samples, then scoring %d others",
            *(count, fold.train.size, fold.test.size),
        )
        with _silenced():  # a tuner would mistake its metrics for the job's
            plan = plan_for(fold)
            train(plan, state := State(plan.initial_weights()), context)
        assert plan.test
        measurement.add(plan.test, state.weights, fold.held_out["test"]())
        job.heartbeat.beat("starting")
    return measurement.result("validation", chose_model=False) if count else None


def _skip(state: State) -> None:
    pass


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before
