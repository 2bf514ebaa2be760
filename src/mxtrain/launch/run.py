"""This host's part of a job, from the first signal handler to the exit code."""

import os
import shutil
import traceback
from collections.abc import Callable, Sequence
from importlib.metadata import version

from mxtrain.job.config import Hosts, read_hosts
from mxtrain.job.errors import JobError, UserError, some_of
from mxtrain.job.logs import log, start_logging
from mxtrain.job.paths import Paths
from mxtrain.supervisor.launcher import Launcher
from mxtrain.supervisor.outcome import Outcome, clear_outcome, describe_file_error, record_outcome
from mxtrain.supervisor.signals import StopSignal
from mxtrain.supervisor.supervisor import Supervisor


def run_job(choose_launcher: Callable[[Paths, Hosts], Launcher]) -> int:
    stop = StopSignal()
    paths = Paths.from_environment()
    start_logging("mxtrain")
    clear_outcome(paths)
    try:
        hosts = read_hosts(paths)
        start_logging(hosts.current)
        outcome = Supervisor(choose_launcher(paths, hosts), hosts, stop).run()
    except JobError as error:
        outcome = Outcome("failed", str(error))
    except Exception as error:  # even our own bug must leave a failure file
        bug = f"mxtrain itself failed: {error!r}\n{traceback.format_exc()}"
        outcome = Outcome("failed", describe_file_error(error) or bug)
    return record_outcome(outcome, paths)


def check_job_exists(command: Sequence[str]) -> None:
    """Reject `mxtrain train photos` on someone's own machine, before /opt/ml is made there."""
    root = Paths.from_environment().root
    if not os.path.lexists(root) and not (command and shutil.which(command[0])):
        raise UserError(
            f"`train` is the container's entrypoint, and there is no training channel in {root}. "
            f"With Docker, mount the data at {root}/input/data/train. To train on this machine, "
            "run: mxtrain local DATA"
        )


def log_version(hosts: Hosts) -> None:
    log.info("mxtrain %s on host %d of %d", version("mxtrain"), hosts.rank + 1, len(hosts.all))
    if hosts.others:
        part = "Only" if hosts.trains else "This host's instance group does not train; only"
        log.info("%s these hosts train: %s", part, some_of(list(hosts.names)))
