"""Keeps a local job's script with its results, and explains a script's common mistakes."""

import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from mxtrain.local.layout import LocalJob

_CODE, _NAME = ".mxtrain/code", ".mxtrain/entry-point"


def keep_script(job: LocalJob, program: str | None) -> None:
    """Keep the code that made the model. As after the SDK's `deploy`, its handlers serve it."""
    root, code = job.paths.root, job.trees[job.leader].code
    (root / _NAME).unlink(missing_ok=True)
    shutil.rmtree(root / _CODE, ignore_errors=True)
    if program and program.endswith(".py") and (code / program).is_file():
        code.rename(root / _CODE)
        (root / _NAME).write_text(program)


def model_and_script(path: Path) -> tuple[Path, tuple[Path, str] | None]:
    """For a local job's folder or its `model/`: the model, and any kept code and script name."""
    real = path.resolve()
    root = real.parent if real.name == "model" and not (real / ".mxtrain").is_dir() else real
    if not (root / ".mxtrain").is_dir():
        return path, None
    name = root / _NAME
    return root / "model", (root / _CODE, name.read_text()) if name.exists() else None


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
