"""A built-in job as one host sees it: its folders, hosts, channels and settings."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mxtrain.job.channels import Channels
from mxtrain.job.config import Hosts, read_channels, read_config, read_hosts
from mxtrain.job.errors import UserError
from mxtrain.job.paths import Paths
from mxtrain.runtime.extras import require_extras
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.settings.config import Config, Facts
from mxtrain.settings.resolve import UserSettings, resolve
from mxtrain.settings.run import RunSettings
from mxtrain.tasks.registry import SCHEMA, of_other_tasks, parse_hyperparameters, task_of


@dataclass(frozen=True)
class JobSpec:
    paths: Paths
    hosts: Hosts
    channels: Channels
    hyperparameters: UserSettings

    @functools.cached_property
    def config(self) -> Config:
        """The settings, as far as they can be resolved before the data is read."""
        return resolve(self.hyperparameters, Facts(hosts=len(self.hosts.names)))

    @property
    def summary(self) -> str:
        """The hyperparameters that were set. Only declared ones appear, so no secret can."""
        entries = (each for each in self.config.with_sources() if each[2] != "preset")
        return ", ".join(f"{name}={value}" for name, value, _ in entries) or "all defaults"

    @property
    def checkpoints(self) -> Path:
        return self.paths.root / (self.config.run.checkpoint_dir or self.paths.checkpoints)

    @property
    def log_file(self) -> Path | None:
        name = self.hosts.current.replace("/", "_")
        return self.paths.output_data / f"{name}.log" if self.config.run.log_file else None


def read_job(
    paths: Paths, overrides: Mapping[str, Any] | None = None, *, in_script: bool = False
) -> JobSpec:
    hosts = read_hosts(paths)
    given = read_config(paths, "hyperparameters")
    if "_tuning_objective_metric" in given and "log_interval" not in SCHEMA.names_of(given):
        # Setting it logs every epoch, which a tuner's early stopping needs.
        given["log_interval"] = RunSettings().log_interval
    # In a script's job, the keys that the task does not know, such as loss, are the script's own.
    theirs = [None, *of_other_tasks(task_of({**given, **(overrides or {})}))] if in_script else []
    dropped = {*SCHEMA.names_of(overrides or {}), *theirs}
    kept = {key: value for key, value in given.items() if SCHEMA.name_of(key) not in dropped}
    job = JobSpec(
        paths, hosts, read_channels(paths), parse_hyperparameters({**kept, **(overrides or {})})
    )
    check_extras(job.hyperparameters.values)
    check_kv_store(job.config.cluster, hosts)
    check_restarts(job.config.cluster, job.channels)
    return job


def check_extras(values: Mapping[str, Any]) -> None:
    """Fail if these hyperparameters, by their declared names, need a package that is missing."""
    require_extras(
        onnx="export_onnx" if values.get("export_onnx") else None,
        torch="engine=torch" if values.get("engine") == "torch" else None,
    )


def has_pipes(channels: Channels) -> bool:
    return any(each.mode == "Pipe" for each in channels.by_name.values())


def check_restarts(settings: ClusterSettings, channels: Channels) -> None:
    if settings.max_restarts and has_pipes(channels):
        raise UserError(
            "max_restarts does not work with Pipe channels, which a restart would find drained. "
            "Use File or FastFile mode, or remove max_restarts."
        )


def check_kv_store(settings: ClusterSettings, hosts: Hosts) -> None:
    if len(hosts.names) > 1 and settings.kv_store in ("local", "device"):
        raise UserError(
            f"kv_store={settings.kv_store} cannot join {len(hosts.names)} hosts: each would train "
            "a separate model. Remove kv_store, or set it to dist_sync."
        )
