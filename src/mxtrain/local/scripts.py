"""Keeps a local job's script with its results, and explains a script's common mistakes."""

import contextlib
import json
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from mxtrain.job.files import json_bytes, write_whole
from mxtrain.job.output_folder import file_versions
from mxtrain.local.layout import LocalJob

_CODE, _NAME, _OPEN_RUN = ".mxtrain/code", ".mxtrain/entry-point", ".mxtrain/open-run.json"

Script = tuple[Path, str]
"""A folder of code, and the script's name in it."""


@contextlib.contextmanager
def keeping_script(root: Path, program: str) -> Iterator[None]:
    """Keep the code that makes the model. As after the SDK's `deploy`, its handlers serve it."""
    _close_run(root)  # an earlier run may have been killed
    write_whole(root / _OPEN_RUN, json_bytes([program, file_versions(root / "model")]))
    yield
    _close_run(root)


def model_and_script(path: Path) -> tuple[Path, Script | None]:
    """For a local job's folder or its `model/`: the model, and the script that wrote it."""
    real = path.resolve()
    root = real.parent if real.name == "model" and not (real / ".mxtrain").is_dir() else real
    if not (root / ".mxtrain").is_dir():
        return path, None
    return root / "model", _script_of_model(root)


def _script_of_model(root: Path) -> Script | None:
    """The kept script, or that of a running or killed job that has written to the model."""
    if (root / _OPEN_RUN).exists():
        program, earlier = json.loads((root / _OPEN_RUN).read_bytes())
        if not earlier or earlier != file_versions(root / "model"):
            job = LocalJob(root, 1)
            code = job.trees[job.leader].code
            is_python = program.endswith(".py") and (code / program).is_file()
            return (code, program) if is_python else None
    return (root / _CODE, (root / _NAME).read_text()) if (root / _NAME).exists() else None


def _close_run(root: Path) -> None:
    """Move the model's script to where the next run does not remove it."""
    code, program = _script_of_model(root) or (None, "")
    if code != root / _CODE:
        (root / _NAME).unlink(missing_ok=True)
        shutil.rmtree(root / _CODE, ignore_errors=True)
        if code:
            code.rename(root / _CODE)
            (root / _NAME).write_text(program)
    (root / _OPEN_RUN).unlink(missing_ok=True)


def hint_for(failure: str, channels: Mapping[str, Path]) -> str | None:
    """The flag that a failed script seems to need."""
    code, module = channels.get("code"), re.search(r"No module named '(\w+)", failure)
    if module and code and code.is_file():
        beside, folder = code.with_name(module[1]), shlex.quote(str(code.parent))
        if beside.is_dir() or beside.with_suffix(".py").exists():
            return f"Only {code.name} was copied. To include {module[1]}, add --source-dir {folder}"
    if channel := re.search(r"KeyError: 'SM_CHANNEL_(\w+)'", failure):
        name = channel[1].lower()
        return f"The script expects a channel named {name}. Add --channel {name}=PATH"
    return None
