"""Reads a job from its /opt/ml tree. Each config file is optional."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mxtrain.job.channels import Channels
from mxtrain.job.errors import UserError, excerpt
from mxtrain.job.files import read_json
from mxtrain.job.hyperparameters import declared_only, overruled, parse_hyperparameters
from mxtrain.job.paths import Paths
from mxtrain.job.settings import Settings
from mxtrain.job.settings.cluster import ClusterSettings


@dataclass(frozen=True)
class Hosts:
    names: tuple[str, ...] = ("algo-1",)
    """Sorted as text, so that every host sees one order whatever its own file says."""
    current: str = "algo-1"

    @property
    def rank(self) -> int:
        return self.names.index(self.current)

    @property
    def leader(self) -> str:
        return self.names[0]


@dataclass(frozen=True)
class Job:
    paths: Paths
    hosts: Hosts
    channels: Channels
    settings: Settings

    @property
    def checkpoints(self) -> Path:
        return self.paths.root / (self.settings.checkpoint_dir or self.paths.checkpoints)

    @property
    def log_file(self) -> Path | None:
        name = self.hosts.current.replace("/", "_")
        return self.paths.output_data / f"{name}.log" if self.settings.log_file else None


def read_job(
    paths: Paths, overrides: Mapping[str, Any] | None = None, *, in_script: bool = False
) -> Job:
    hosts = read_hosts(paths)
    given = read_config(paths, "hyperparameters")
    if in_script:
        given = declared_only(given)
    settings = parse_hyperparameters(overruled(given, overrides or {}))
    check_kv_store(settings, hosts)
    channels = read_channels(paths)
    check_restarts(settings, channels)
    return Job(paths, hosts, channels, settings)


def check_restarts(settings: ClusterSettings, channels: Channels) -> None:
    if settings.max_restarts and any(each.mode == "Pipe" for each in channels.by_name.values()):
        raise UserError(
            "max_restarts does not work with Pipe channels, which a restart would find drained. "
            "Use File or FastFile mode, or remove max_restarts."
        )


def check_kv_store(settings: Settings, hosts: Hosts) -> None:
    if len(hosts.names) > 1 and settings.kv_store in ("local", "device"):
        raise UserError(
            f"kv_store={settings.kv_store} cannot join {len(hosts.names)} hosts: each would train "
            "a model of its own. Remove kv_store, or set it to dist_sync."
        )


def read_channels(paths: Paths) -> Channels:
    file = paths.config / "inputdataconfig.json"
    declared = _read_object(file)
    for name, entry in declared.items():
        if not isinstance(entry, dict):
            raise UserError(f"{file}: channel {excerpt(name)} must be an object, such as {{}}.")
    return Channels.find(paths.channels, declared)


def read_hosts(paths: Paths) -> Hosts:
    file = paths.config / "resourceconfig.json"
    config = _read_object(file)
    names = config.get("hosts") or [config.get("current_host") or Hosts.current]
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise UserError(f'{file}: "hosts" must be a list of names, not {excerpt(names)}.')
    if len(set(names)) < len(names):
        raise UserError(f'{file}: "hosts" names a host twice. List each host once.')
    current = config.get("current_host") or (names[0] if len(names) == 1 else None)
    if current not in names:
        raise UserError(
            f'{file}: "current_host" is {excerpt(current)}; set it to one of {excerpt(names)}.'
        )
    return Hosts(tuple(sorted(names)), str(current))


def read_config(paths: Paths, name: str) -> dict[str, Any]:
    """One of the files in input/config, as it is."""
    return _read_object(paths.config / f"{name}.json")


def _read_object(file: Path) -> dict[str, Any]:
    if not file.exists():
        return {}
    content = read_json(file)
    if not isinstance(content, dict):
        raise UserError(f"{file} must hold one JSON object, in braces.")
    return content
