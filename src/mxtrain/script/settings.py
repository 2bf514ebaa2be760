"""The hyperparameters that control how a script is run. All others belong to the script."""

import difflib
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError

from mxtrain.job.encodings import decode
from mxtrain.job.errors import UserError, excerpt
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.settings.declare import Group

# SageMaker's toolkit keeps every key that starts with sagemaker_ out of a script's arguments.
PREFIX = "sagemaker_mxtrain_"
_SUPERVISOR_SETTINGS = ("startup_timeout", "heartbeat_timeout", "stall_timeout", "max_restarts")
_KEYS = {
    "submit_directory": "sagemaker_submit_directory",
    "requirements": "sagemaker_requirements",
    "parameter_server": "sagemaker_parameter_server_enabled",
    "mpi": "sagemaker_mpi_enabled",
    "ranks_per_host": "sagemaker_mpi_num_of_processes_per_host",
    "world_size": "sagemaker_mpi_num_processes",
    "mpi_options": "sagemaker_mpi_custom_mpi_options",
    "port": "_ps_port",
    "verbose": "_ps_verbose",
    "interface": f"{PREFIX}interface",
}
MAX_RANKS_PER_HOST = 256
_G = TypeVar("_G", bound=Group)


class ScriptSettings(Group):
    submit_directory: str | None = None
    requirements: str | None = None
    parameter_server: bool = False
    mpi: bool = False
    ranks_per_host: int | None = Field(None, gt=0, le=MAX_RANKS_PER_HOST)
    world_size: int | None = Field(None, gt=0)
    mpi_options: str = ""
    port: int = Field(0, ge=0, le=65535)
    verbose: int | None = Field(None, ge=0)
    interface: Literal["auto", "script", "function"] = "auto"


def parse_script_settings(raw: Mapping[str, Any]) -> tuple[ScriptSettings, ClusterSettings]:
    cluster_keys = {name: PREFIX + name for name in _SUPERVISOR_SETTINGS}
    known = [_KEYS["interface"], *cluster_keys.values()]
    for key in raw:
        if key.startswith(PREFIX) and key not in known:
            (closest,) = difflib.get_close_matches(key[:100], known, n=1, cutoff=0)
            raise UserError(f"{excerpt(key)} is not a hyperparameter; did you mean {closest}?")
    return _parse(ScriptSettings, _KEYS, raw), _parse(ClusterSettings, cluster_keys, raw)


def _parse(group: type[_G], keys: Mapping[str, str], raw: Mapping[str, Any]) -> _G:
    values = {}
    for name, key in keys.items():
        try:
            values[name] = decode(raw.get(key), group.model_fields[name].annotation)
        except ValueError as error:
            raise UserError(f"{key} {error}.") from None
    try:
        return group(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as invalid:
        wrong = {keys[str(each["loc"][0])]: each["msg"] for each in invalid.errors()}
        mistakes = [
            f"{key}={excerpt(raw[key])}: {message.removeprefix('Input ')}."
            for key, message in wrong.items()
        ]
        raise UserError("\n".join(mistakes)) from None
