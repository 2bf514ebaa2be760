"""Reads the files in /opt/ml/input/config. Each is optional."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mxtrain.job.channels import Channels
from mxtrain.job.encodings import decode
from mxtrain.job.errors import UserError, excerpt, some_of
from mxtrain.job.files import read_json
from mxtrain.job.paths import Paths

GROUPS_KEY = "sagemaker_distribution_instance_groups"
_GPU_INSTANCE = re.compile(r"ml\.(p|gr?)\d")


@dataclass(frozen=True)
class Hosts:
    names: tuple[str, ...] = ("algo-1",)
    """The hosts that train, sorted as text so that every host sees the same order."""
    current: str = "algo-1"
    others: tuple[str, ...] = ()
    """The hosts in instance groups that do not train."""

    @property
    def all(self) -> tuple[str, ...]:
        return self.names + self.others

    @property
    def trains(self) -> bool:
        return self.current in self.names

    @property
    def rank(self) -> int:
        return self.all.index(self.current)

    @property
    def leader(self) -> str:
        return self.names[0]


def read_channels(paths: Paths) -> Channels:
    file = paths.config / "inputdataconfig.json"
    declared = read_config(paths, file.stem)
    for name, entry in declared.items():
        if not isinstance(entry, dict):
            raise UserError(f"{file}: channel {excerpt(name)} must be an object, such as {{}}.")
    return Channels.find(paths.channels, declared)


def read_hosts(paths: Paths) -> Hosts:
    file = paths.config / "resourceconfig.json"
    config = read_config(paths, file.stem)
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
    others = set(names) - _training_hosts(paths, file, config, set(names))
    return Hosts(tuple(sorted(set(names) - others)), str(current), tuple(sorted(others)))


def _training_hosts(paths: Paths, file: Path, config: dict[str, Any], names: set[str]) -> set[str]:
    """The hosts of the groups that the job names, or else of the groups with GPUs, or else all."""
    try:
        groups = {each["instance_group_name"]: each for each in config.get("instance_groups") or ()}
        members = {str(name): names.intersection(each["hosts"]) for name, each in groups.items()}
    except (KeyError, TypeError):
        raise UserError(
            f'{file}: "instance_groups" must be a list of objects, each with an '
            '"instance_group_name" and a list of "hosts".'
        ) from None
    if len(groups) < 2:
        return names
    try:
        chosen = decode(read_config(paths, "hyperparameters").get(GROUPS_KEY), tuple[str, ...])
    except ValueError as error:
        raise UserError(f"{GROUPS_KEY} {error}.") from None
    for name in chosen or ():
        if not members.get(str(name)):
            raise UserError(
                f"{GROUPS_KEY} names {excerpt(name)}, which has no hosts. The job's instance "
                f"groups are {some_of(list(members))}."
            )
    with_gpus = [
        name for name, each in groups.items() if _GPU_INSTANCE.match(str(each.get("instance_type")))
    ]
    return {host for name in chosen or with_gpus for host in members[str(name)]} or names


def read_config(paths: Paths, name: str) -> dict[str, Any]:
    """Read one of the files in input/config."""
    file = paths.config / f"{name}.json"
    if not file.exists():
        return {}
    content = read_json(file)
    if not isinstance(content, dict):
        raise UserError(f"{file} must contain one JSON object, in braces.")
    return content
