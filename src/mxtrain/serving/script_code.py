"""Finds a model's script, and fetches and installs what it needs.

Fetching and installing run in a separate process, so that they can be stopped immediately and
leave nothing in the front's memory: python -m mxtrain.serving.script_code SPEC SCRATCH.
"""

import asyncio
import contextlib
import dataclasses
import json
import os
import re
import signal
import sys
from pathlib import Path

from mxtrain.job.errors import JobError, UserError, excerpt, some_of
from mxtrain.job.logs import log, start_logging
from mxtrain.runtime.parent import die_with_parent
from mxtrain.script.old_packages import may_call_pip
from mxtrain.script.requirements import ScriptVenv, install_for
from mxtrain.script.spec import ScriptSpec
from mxtrain.serving.config import ServerConfig
from mxtrain.serving.messages import HANDLER_FUNCTIONS, Script, folder_of
from mxtrain.serving.model_files import (
    Scratch,
    is_weights,
    list_model_files,
    only_archive,
    unpacked,
)

_DEFAULT_PROGRAM = "inference.py"
_HANDLER = re.compile(rf"\b({'|'.join(HANDLER_FUNCTIONS)})\b".encode())


def has_handlers(script: Path) -> bool:
    """Whether a script mentions a handler function. It is not imported to find out."""
    return bool(_HANDLER.search(script.read_bytes()))


async def find_script(
    model: Path, config: ServerConfig, scratch: Scratch
) -> tuple[Path, Script | None]:
    """The model's folder and its script. MODEL/code, the only place AWS looks, comes first."""
    program = (config.program or _DEFAULT_PROGRAM).removesuffix(".py") + ".py"
    # In local mode the SDK passes the script's path on the user's machine.
    names = (program, Path(program).name, program[:-3].replace(".", "/") + ".py")
    source = config.submit_directory or ""
    code = folder_of(model) / "code"
    for folder in [code, *([Path(source)] if Path(source).is_absolute() else [])]:
        for name in names:
            if not Path(name).is_absolute() and (folder / name).is_file():
                return model, Script(str(folder), name)
    if config.program and (source.startswith("s3://") or Path(source).is_file()):
        await _run_in_subprocess(_spec(program, scratch() / "code", source), scratch())
        return model, Script(str(scratch() / "code"), program)
    files = await asyncio.to_thread(list_model_files, model)
    if found := _packed_by_hand(model, files, Path(program).name, is_named=bool(config.program)):
        return found
    if archive := only_archive(files):
        return await find_script(await unpacked(archive, scratch), config, scratch)
    if config.program is None:
        return model, None
    held = sorted(entry.name for entry in code.glob("[!_]*"))
    raise UserError(
        f"SAGEMAKER_PROGRAM is {excerpt(config.program, 200)}, but {code} contains "
        f"{some_of(held) or 'nothing'}. Pack the script as code/{Path(program).name} in "
        "model.tar.gz, or unset the variable to serve the model without it."
    )


def _packed_by_hand(
    model: Path, files: list[Path], name: str, *, is_named: bool
) -> tuple[Path, Script] | None:
    """Finds a script packed outside code/. Serving without it would give wrong predictions."""
    weights = {file.parent for file in files if is_weights(file)}
    near = {folder_of(model), *weights}
    scripts = [
        file
        for file in files
        if file.suffix == ".py"
        and (file.name == name or file.parent in near or file.parent.name == "code")
        and (is_named or has_handlers(file))
    ]
    found = [file for file in scripts if file.name == name]
    if len(found) == 1:
        code = found[0].parent
        others = [file.parent for file in files if not file.is_relative_to(code)]
        if code.name == "code" and any(each.is_relative_to(code.parent) for each in others):
            folder = code.parent  # a model's folder that was packed whole
        else:
            folder = Path(os.path.commonpath([*weights] or [code, *others]))
        return folder if model.is_dir() else model, Script(str(code), name)
    shown = some_of([str(file.relative_to(folder_of(model))) for file in found or scripts])
    if found:
        raise UserError(
            f"The model has several scripts: {shown}. Pack the right one as code/{name}."
        )
    if scripts and not is_named:  # which script runs is the user's choice, as on AWS
        log.warning("The handlers in %s are not used. Set SAGEMAKER_PROGRAM to use them.", shown)
    return None


async def install_requirements(code: Path, scratch: Scratch) -> ScriptVenv | None:
    """Creates a virtual environment if the script may install packages. Others share mxtrain's."""
    if not ((code / "requirements.txt").is_file() or await asyncio.to_thread(may_call_pip, code)):
        return None
    await _run_in_subprocess(_spec("", code, None), scratch())
    return _venv_in(scratch())


def _spec(program: str, code: Path, source: str | None) -> ScriptSpec:
    return ScriptSpec(program, str(code), source, [], "", None, wants_servers=False)


def _venv_in(scratch: Path) -> ScriptVenv:
    return ScriptVenv(scratch / "python")


async def _run_in_subprocess(spec: ScriptSpec, scratch: Path) -> None:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__, json.dumps(dataclasses.asdict(spec)), scratch),
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        _, stderr = await process.communicate()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise UserError(stderr.decode(errors="replace").strip())


def main() -> None:
    from mxtrain.script.source import fetch_code  # it imports boto3

    die_with_parent()
    start_logging("serve")
    spec, scratch = ScriptSpec(**json.loads(sys.argv[1])), Path(sys.argv[2])
    os.environ["SAGEMAKER_BASE_DIR"] = str(scratch)  # AWS's toolkit makes folders there
    try:
        if spec.source:
            Path(spec.code).mkdir()
            fetch_code(spec)
        else:
            _venv_in(scratch).create()
            install_for(spec, _venv_in(scratch), requirements=True, package=False)
    except (JobError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
