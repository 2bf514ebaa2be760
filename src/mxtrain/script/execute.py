"""Replaces this process with the script that `prepare` has set up. Each MPI rank runs this."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from mxtrain.job.errors import UserError
from mxtrain.runtime.cpus import usable_cpus
from mxtrain.runtime.driver import use_placeholder_without_driver
from mxtrain.script.inside.guards import WORKER_VARIABLE
from mxtrain.script.requirements import ScriptVenv
from mxtrain.script.spec import ScriptSpec
from mxtrain.script.status_dir import StatusDir

AFFINITY_VARIABLE = "MXTRAIN_AFFINITY"
"""The CPUs to which mpirun has bound the rank."""


def save_command(
    status_dir: StatusDir, command: list[str], variables: dict[str, str], *, wants_servers: bool
) -> None:
    _command_file(status_dir).write_text(json.dumps([command, variables, wants_servers]))


def execute(status_dir: StatusDir) -> NoReturn:
    command, own, wants_servers = json.loads(_command_file(status_dir).read_text())
    spec, script_venv = ScriptSpec.of_this_job(), ScriptVenv(status_dir.folder)
    if cpus := os.environ.pop(AFFINITY_VARIABLE, None):
        os.sched_setaffinity(0, json.loads(cpus))
    if wants_servers:
        status_dir.ask_for_servers()
    use_placeholder_without_driver()
    variables = {
        "OMP_NUM_THREADS": str(usable_cpus()),
        **os.environ,
        **own,
        **script_venv.variables(),
        "PYTHONPATH": os.pathsep.join(filter(None, [spec.code, os.environ.get("PYTHONPATH")])),
        WORKER_VARIABLE: str(os.getpid()),
    }
    os.chdir(spec.code)
    # Python ignores these signals, and a shell script would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except OSError as error:
        raise UserError(
            f"Cannot run {command[0]}: {error.strerror}. Check the script's #! line."
        ) from None
    except ValueError as error:
        raise UserError(
            f"Cannot pass a hyperparameter as an environment variable ({error}). Remove any = from "
            "its name and any null byte from its value."
        ) from None


def _command_file(status_dir: StatusDir) -> Path:
    return status_dir.folder.with_name("command.json")


if __name__ == "__main__":
    own_status = StatusDir.of_this_job()
    assert own_status
    try:
        execute(own_status)
    except UserError as failure:
        own_status.report_error(str(failure))
        sys.exit(1)
