"""The launcher for a user's script. The script needs no knowledge of the supervisor."""

import contextlib
import hashlib
import json
import math
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from mxtrain.job.config import Hosts, read_channels, read_config
from mxtrain.job.encodings import unquote
from mxtrain.job.errors import UserError, excerpt
from mxtrain.job.logs import log
from mxtrain.job.paths import Paths
from mxtrain.launch.job_spec import check_restarts, has_pipes
from mxtrain.launch.run import log_version
from mxtrain.runtime.extras import require_extras
from mxtrain.runtime.gpus import survey_gpus
from mxtrain.script import mpi
from mxtrain.script.attempt import MpiAttempt, ScriptAttempt
from mxtrain.script.secrets import Secrets
from mxtrain.script.settings import parse_script_settings
from mxtrain.script.spec import ScriptSpec
from mxtrain.supervisor.addresses import reserve_port
from mxtrain.supervisor.launcher import Attempt, AttemptContext, Launcher

_LOST_SCRIPT = (
    "This tuning trial has no script, so it is treated as a job for the built-in algorithm. SDK "
    "v3's tuner ignores SourceCode(command=...): to tune a script, pass entry_script= too. If you "
    "meant to use the built-in algorithm, set the algorithm hyperparameter to silence this message."
)


def script_launcher(paths: Paths, hosts: Hosts, script: Sequence[str] = ()) -> Launcher | None:
    """Return None if the job has no script.

    `script` is a script in the working directory, followed by its arguments.
    """
    raw = read_config(paths, "hyperparameters")
    named = os.environ.get("SAGEMAKER_PROGRAM") or unquote(str(raw.get("sagemaker_program")))
    if not script and named.lower() in ("", "none", "null"):
        return None
    log_version(hosts)
    if script and "sm_drivers" in read_channels(paths).by_name:
        log.info("SDK v3's tuner ignores command=; to tune this script, pass entry_script= too")
    return ScriptLauncher(
        paths, hosts, raw, script or [named], Path.cwd() if script else paths.code
    )


@contextlib.contextmanager
def expecting_no_script(paths: Paths) -> Iterator[None]:
    """Wrap the start of a built-in job, and warn if a tuner may have dropped the job's script."""
    keys = {key.lower() for key in read_config(paths, "hyperparameters")}
    if "_tuning_objective_metric" not in keys or "algorithm" in keys:
        yield
        return
    if channel := read_channels(paths).get("code", "sm_drivers"):
        raise UserError(f"{_LOST_SCRIPT} The {channel.name} channel suggests you meant a script.")
    try:
        yield
    except UserError as error:  # usually caused by the script's own hyperparameters
        raise UserError(f"{_LOST_SCRIPT}\n{error}") from None
    log.warning("%s", _LOST_SCRIPT)


class ScriptLauncher(Launcher):
    stop_notice = "sending SIGTERM to the script"

    def __init__(
        self, paths: Paths, hosts: Hosts, raw: Mapping[str, Any], command: Sequence[str], code: Path
    ) -> None:
        self.paths = paths
        self.options, self.settings = parse_script_settings(raw)
        channels = read_channels(paths)
        check_restarts(self.settings, channels)
        require_extras(sagemaker="A script")
        program, code_channel = _relative_program(command[0]), channels.get("code")
        self.spec = ScriptSpec(
            program=program,
            code=str(code),
            source=self.options.submit_directory
            or os.environ.get("SAGEMAKER_SUBMIT_DIRECTORY")
            or (str(code_channel.path) if code_channel else None),
            arguments=list(command[1:]),
            interface=self.options.interface,
            requirements=self.options.requirements,
            wants_servers=self.options.parameter_server,
            mpi=self.options.mpi and hosts.trains,
            trains=hosts.trains,
        )
        self.secrets = Secrets(raw, self.spec.arguments)
        self.restartable = not has_pipes(channels)
        self.ranks, self.mpi_options, self.default_variables = 1, [], {}
        if self.spec.mpi:
            mpi.check_installed()
            self.mpi_options = mpi.parse_options(self.options.mpi_options)
            self.ranks = self.options.ranks_per_host or len(survey_gpus().gpus) or 1
            # Off by default: one rank may legitimately validate for an hour while the others wait.
            if "stall_timeout" in self.settings.model_fields_set:
                seconds = math.ceil(self.settings.stall_timeout)
                self.default_variables = {
                    "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS": str(seconds),
                    "HOROVOD_STALL_CHECK_TIME_SECONDS": str(min(60, seconds or 60)),
                }
        # Compare a digest, because mismatches are logged and any hyperparameter may be a secret.
        digest = hashlib.sha256(json.dumps(raw, sort_keys=True).encode()).hexdigest()[:8]
        self.shared_config = {"the script": program, "the hyperparameters' digest": digest}

    def launch(self, context: AttemptContext) -> Attempt:
        return (MpiAttempt if self.spec.mpi else ScriptAttempt)(self, context)

    def place_ranks(self, offered: Mapping[str, int]) -> list[str]:
        hosts = super().place_ranks(offered)
        if not self.spec.mpi:
            return hosts
        wanted = self.options.world_size or len(hosts)
        if wanted > len(hosts):
            raise UserError(
                f"sagemaker_mpi_num_processes is {wanted}, but the hosts have room for "
                f"{len(hosts)} ranks. Lower it, or raise processes_per_host."
            )
        log.info("MPI: %d ranks on %d hosts", wanted, len(set(hosts[:wanted])))
        return hosts[:wanted]

    def reserve_scheduler_port(self, address: str) -> socket.socket:
        try:
            return reserve_port(address, self.options.port)
        except OSError as error:
            raise UserError(
                f"cannot listen on _ps_port={self.options.port}: {error.strerror}. Remove that "
                "hyperparameter to use any free port."
            ) from None


def _relative_program(program: str) -> str:
    path = PurePosixPath(program)
    if path.is_absolute() or ".." in path.parts or "\0" in program:
        raise UserError(
            f"The script path {excerpt(program, 200)} must be relative to the source folder and "
            "inside it, such as train.py or bin/train.sh. Correct sagemaker_program or entry_point."
        )
    return str(path)
