"""Describes a job's data and settings without training or writing anything."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from mxtrain.data.description import DataDescription
from mxtrain.data.loading.feed import rows_of
from mxtrain.data.samples import spread
from mxtrain.job.channels import Channels
from mxtrain.job.communicator import NoHeartbeat, SingleHost
from mxtrain.settings.resolve import UserSettings
from mxtrain.tasks.prepare import PreparedJob, prepare_job
from mxtrain.tasks.registry import TASKS
from mxtrain.training.context import FitOptions, JobContext

_SHOWN_SAMPLES = 5
_SHOWN_FEATURES = 8
_ALWAYS_SHOWN = ("algorithm", "epochs", "optimizer")


def inspect_job(given: UserSettings, channels: Channels) -> tuple[DataDescription, dict[str, Any]]:
    """Return the data's description and, as JSON, the class balance, examples and settings."""
    with tempfile.TemporaryDirectory() as scratch:  # for any downloaded weights
        folders = (Path(scratch),) * 4
        job = JobContext(channels, SingleHost(), NoHeartbeat(), *folders, FitOptions())
        with prepare_job(given, job, to_train=False) as prepared:
            config, data, examples = prepared.config, prepared.data, _examples(prepared)
    unused_channels = (f"The channel {name} is not used." for name in channels.unused)
    for warning in (*prepared.without_effect, *unused_channels):
        data.description.warn(warning)
    hidden = (*config.sources, *TASKS[config.algorithm].refuses)
    entries = [(n, config.values()[n], "default") for n in _ALWAYS_SHOWN if n not in hidden]
    entries += config.with_sources()
    return data.description, {
        "input": {"shape": data.input.shape, "steps_per_epoch": data.steps_per_epoch},
        "balance": prepared.encoder.balance(),
        "samples": examples,
        "settings": {name: {"value": v, "source": s} for name, v, s in sorted(entries)},
        "recipe": config.choices(),
    }


def _examples(prepared: PreparedJob) -> list[dict[str, Any]]:
    """A few training samples from all over the set, each with its first features."""
    train = prepared.data.train
    indices = spread(train.size, _SHOWN_SAMPLES)
    labels = prepared.encoder.labels_of(rows_of(train.feed.targets, train.feed.positions[indices]))
    rows = [np.empty(0) if prepared.data.input.is_image else train.sample(i) for i in indices]
    return [
        {"sample": train.name(index), "label": label, "features": row[:_SHOWN_FEATURES].tolist()}
        for index, label, row in zip(indices.tolist(), labels, rows, strict=True)
    ]
