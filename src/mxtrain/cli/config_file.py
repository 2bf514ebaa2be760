"""Reads the hyperparameters of `--config FILE`."""

import json
import tomllib
from pathlib import Path
from typing import Any

import yaml

from mxtrain.job.access import check_reachable
from mxtrain.job.errors import UserError, excerpt
from mxtrain.job.files import read_json

MAX_BYTES = 1 << 20


def read_config_file(file: Path) -> dict[str, str]:
    """Read the hyperparameters as strings, as SageMaker would send them."""
    check_reachable(file, "--config: ")
    if file.stat().st_size > MAX_BYTES:
        raise UserError(f"{file} is over the limit of {MAX_BYTES >> 20} MiB for --config.")
    try:
        content = _parse(file)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(f"{file} cannot be read: {reason}. Correct the file.") from None
    if not isinstance(content, dict):
        raise UserError(f"{file} must give a value for each name, such as `epochs: 5`.")
    return {name: _as_text(file, name, value) for name, value in content.items()}


def _parse(file: Path) -> Any:
    if file.suffix.lower() == ".json":
        return read_json(file)
    if file.suffix.lower() == ".toml":
        return tomllib.loads(file.read_text("utf-8-sig"))
    with file.open("rb") as stream:
        # This loader leaves values as text, so `no` and `010` mean what the setting's type says.
        return yaml.load(stream, yaml.BaseLoader) or {}


def _as_text(file: Path, name: str, value: Any) -> str:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if any(isinstance(item, dict | list) for item in items):
        raise UserError(f"{file}: {excerpt(name)} is nested. Put hyperparameters at the top level.")
    return value if isinstance(value, str) else json.dumps(value, default=str)
