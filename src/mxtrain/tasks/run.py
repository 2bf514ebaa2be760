"""Runs a task from start to end. This is the whole job of a built-in worker, and of `fit`."""

import functools
from dataclasses import replace

from mxtrain.job.errors import UserError
from mxtrain.job.files import check_writable
from mxtrain.job.logs import log
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.resolve import UserSettings
from mxtrain.tasks.prepare import PreparedJob, prepare_job
from mxtrain.tasks.registry import TASK_FILES, TASKS
from mxtrain.training.context import JobContext, Result
from mxtrain.training.session import Session

_FEWEST_ROWS_PER_GPU = 16


def run_task(given: UserSettings, job: JobContext) -> Result:
    if job.comm.rank == 0:  # fail now, not after the training
        for folder in (job.model_dir, job.checkpoint_dir, job.output_dir):
            check_writable(folder)
    with prepare_job(given, job, to_train=True) as prepared:
        config, data, engine = prepared.config, prepared.data, prepared.engine
        assert prepared.planner and engine
        if job.comm.rank == 0:
            _log_config(prepared)
        plan_for = functools.partial(prepared.planner.plan, config, engine=engine)
        plan = plan_for(data)
        plan = replace(plan, selection_metric=prepared.selection_metric or plan.selection_metric)
        metrics = TASKS[config.algorithm].metrics
        try:
            return Session(plan, plan_for, metrics, config, data, job, engine, TASK_FILES).run()
        except mx.MXNetError as error:
            if "larger than 2^31" not in str(error):
                raise
            raise UserError(
                "A weight or a batch of this network would have over 2,147,483,646 values, MXNet's "
                "limit. Use a narrower network, or a smaller image_shape or batch_size."
            ) from None


def _log_config(prepared: PreparedJob) -> None:
    config, data = prepared.config, prepared.data
    for title, text in data.description.rows():
        log.info("%s: %s", title, text)
    for warning in data.description.warnings:
        log.warning("%s", warning)
    for choice in config.choices():
        log.info("Chose %s", choice)
    for source in ("initial model", "data"):
        found = [f"{name}={value}" for name, value, by in config.with_sources() if by == source]
        if found:
            log.info("From the %s: %s", source, ", ".join(found))
    for reason in prepared.without_effect:
        log.warning("%s", reason)
    gpus, rows = config.facts.gpus, data.feed.order.local_batch
    if gpus > 1 and rows < _FEWEST_ROWS_PER_GPU * gpus:
        log.warning(
            "Each of the %d GPUs gets only %d samples of a batch, which leaves it idle and makes "
            "BatchNorm noisy. Raise batch_size to %d or more, and learning_rate with it.",
            *(gpus, -(-rows // gpus), 4 * _FEWEST_ROWS_PER_GPU * gpus),
        )
