"""Reads a job's data and resolves its settings, for training and for `inspect` alike."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mxtrain.data.builder import DatasetBuilder
from mxtrain.data.dataset import Dataset, TargetEncoder
from mxtrain.data.tables.schema import TableSchema
from mxtrain.engines import open_engine
from mxtrain.engines.protocol import Engine
from mxtrain.job.errors import UserError
from mxtrain.job.metrics import Metric
from mxtrain.recipes.inputs import network_input
from mxtrain.settings.config import Config, Facts
from mxtrain.settings.network import is_symbol_file
from mxtrain.settings.resolve import UserSettings, resolve, without_effect
from mxtrain.tasks.registry import TASKS
from mxtrain.tasks.selection import chosen_metric
from mxtrain.tasks.task import Planner
from mxtrain.training.context import JobContext
from mxtrain.training.old_tables import OldTable
from mxtrain.training.resume import resumed_recipe


@dataclass(frozen=True)
class PreparedJob:
    config: Config
    data: Dataset
    encoder: TargetEncoder
    selection_metric: Metric | None
    without_effect: list[str]
    """A warning for each of the user's settings that has no effect on this job."""
    planner: Planner | None
    engine: Engine | None
    """None for `inspect`, which also has no planner unless the job starts from a network."""


@contextlib.contextmanager
def prepare_job(given: UserSettings, job: JobContext, *, to_train: bool) -> Iterator[PreparedJob]:
    """Prepare a job. Without `to_train`, open no device, and load MXNet only for a network."""
    # `facts` grows in stages: the hosts, the devices and checkpoint, the network, and the data.
    facts, planner, engine = Facts(hosts=len(set(job.comm.hosts))), None, None
    if needs_planner := to_train or _starts_from_a_network(resolve(given, facts), job):
        from mxtrain.tasks.supervised.implied import with_implied

        given = with_implied(given, job)
    task, before_data = TASKS[given.algorithm], resolve(given, facts)
    selection_metric = chosen_metric(task, before_data.run, job.options.metrics)
    if to_train:
        engine = open_engine(before_data.cluster, job.comm, job.heartbeat)
        choice, resumed = engine.choice, resumed_recipe(job)
        facts = replace(facts, engine=choice.engine, gpus=len(choice.gpus), resumed=resumed)
    if needs_planner:
        planner = task.planner(resolve(given, facts), job)
        facts = planner.add_facts(facts)
    encoder = planner.target_encoder if planner else task.target_encoder(before_data)
    old_table, beat = OldTable() if facts.is_old else None, lambda: job.heartbeat.beat("starting")
    settings = resolve(given, facts).data
    with DatasetBuilder(settings, encoder, job.comm, beat, is_old=facts.is_old) as builder:
        if job.options.arrays:
            summary = builder.read_arrays(*job.options.arrays, facts.wanted)
        else:
            initial = TableSchema.of_model(facts.initial_card) if facts.initial_card else None
            retype = old_table.columns if old_table else None
            summary = builder.read_channels(job.channels, job.output_dir, initial, retype)
        config = resolve(given, replace(facts, data=summary))
        if planner and (to_train or config.sources.get("use_pretrained_model") == "user"):
            planner.find_weights(config)
        test = job.options.test or (None if job.options.arrays else job.channels.test)
        data = builder.build(config.data, network_input(config), test, config.network.is_robust)
        if old_table and data.schema:
            data = old_table.adjusted(data, config.network.is_robust)
        if config.sources.get("validation_split") == "user":
            _check_split(config, data)
        ineffective = list(without_effect(given, config))
        yield PreparedJob(config, data, encoder, selection_metric, ineffective, planner, engine)


def _starts_from_a_network(config: Config, job: JobContext) -> bool:
    has_symbol = is_symbol_file(config.network.network_name or "")
    return bool(job.channels.get("model") or config.network.use_pretrained_model or has_symbol)


def _check_split(config: Config, data: Dataset) -> None:
    if (share := config.data.validation_split) and not data.validation.size:
        raise UserError(
            f"validation_split={share} of {data.train.size} samples leaves none to validate on. "
            "Increase it, or remove it."
        )
