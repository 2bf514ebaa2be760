"""The function interface: imports a script, calls its `train`, and saves what that returns."""

import importlib.util
import inspect
import json
import logging
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from mxtrain.job.encodings import decode_for_script
from mxtrain.job.errors import UserError
from mxtrain.job.files import read_json
from mxtrain.job.logs import start_logging
from mxtrain.script.entry_point import KEYWORDS
from mxtrain.script.inside.guards import after_mxnet
from mxtrain.script.inside.saving import remember_input_shapes, save_model
from mxtrain.script.spec import ScriptSpec


def main() -> None:
    spec = ScriptSpec.of_this_job()
    job = json.loads(os.environ["SM_TRAINING_ENV"])
    start_logging(job["current_host"])
    after_mxnet(remember_input_shapes)
    script = _import(spec)
    # Module.fit logs through the root logger. If the script has configured it, this does nothing.
    logging.basicConfig(level=job["log_level"], format="%(asctime)s %(levelname)s %(message)s")
    model = _call(script, _keywords(job), spec.program)
    if model is None or (isinstance(model, int | float | str | tuple | list | dict) and not model):
        return
    if callable(getattr(script, "save", None)):
        script.save(model, job["model_dir"])
    elif spec.trains and job["current_host"] == min(job["hosts"]) and _rank() in (None, "0"):
        save_model(model, Path(job["model_dir"]))


def _rank() -> str | None:
    return os.environ.get("OMPI_COMM_WORLD_RANK")


def _import(spec: ScriptSpec) -> ModuleType:
    sys.argv = [spec.program, *spec.arguments]
    sys.path.insert(0, str(spec.file.parent.resolve()))
    name = spec.file.stem
    # Import by path, since the file may be called json.py or train.v2.py.
    name = name if name.isidentifier() and name not in sys.modules else "user_script"
    found = importlib.util.spec_from_file_location(name, spec.file.resolve())
    assert found and found.loader
    script = sys.modules[name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(script)
    return script


def _keywords(job: dict[str, Any]) -> dict[str, Any]:
    file = Path(job["input_config_dir"], "hyperparameters.json")
    hyperparameters = decode_for_script(read_json(file) if file.exists() else {})
    channels = dict(job["channel_input_dirs"])
    for name, folder in channels.items():
        below = hyperparameters.get(f"sagemaker_s3_uri_{name}")
        if below and Path(f"{folder}/{below}").is_dir():
            channels[name] = f"{folder}/{below}"
    # All hosts' output files end up in one archive, so each gets a subfolder.
    own = job["current_host"] if len(job["hosts"]) > 1 else ""
    output = Path(job["output_data_dir"], f"rank-{_rank()}" if _rank() else own)
    output.mkdir(exist_ok=True)
    return {name: job[name] for name in KEYWORDS} | {
        "hyperparameters": hyperparameters,
        "channel_input_dirs": channels,
        "output_data_dir": str(output),
    }


def _call(script: ModuleType, keywords: dict[str, Any], program: str) -> Any:
    train = getattr(script, "train", None)
    if not callable(train):
        raise UserError(
            f"{program} has no function train() to call. Define one, or set "
            "sagemaker_mxtrain_interface=script to run the file as a program."
        )
    parameters = inspect.signature(train).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        keywords = {name: value for name, value in keywords.items() if name in parameters}
    return train(**keywords)


if __name__ == "__main__":
    main()
