"""The two helpers that scripts written for AWS's MXNet images call."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mxtrain.script.inside.saving import save_model

SYMBOL_PATH = "model-symbol.json"
PARAMS_PATH = "model-0000.params"
SHAPES_PATH = "model-shapes.json"


def scheduler_host(hosts: Sequence[str]) -> str:
    """The one host that should save."""
    return hosts[0]


def save(
    model_dir: str | os.PathLike[str],
    model: Any,
    current_host: str | None = None,
    hosts: Sequence[str] | None = None,
) -> None:
    """Write a Module or a Gluon block on the first host, and nothing on the others."""
    first = scheduler_host(hosts or json.loads(os.environ["SM_HOSTS"]))
    if first == (current_host or os.environ["SM_CURRENT_HOST"]):
        save_model(model, Path(model_dir))
