"""`mxtrain train`: the container's entrypoint."""

import argparse
import sys
import traceback
from importlib.metadata import version

from mxtrain.cluster.outcome import Outcome, clear_outcome, record_outcome
from mxtrain.cluster.signals import StopSignal
from mxtrain.job.errors import JobError
from mxtrain.job.logs import log, start_logging
from mxtrain.job.paths import Paths

_WORKER = (sys.executable, "-P", "-m", "mxtrain.cli.worker")


def run(options: argparse.Namespace) -> int:
    stop = StopSignal()
    paths = Paths.from_environment()
    start_logging("mxtrain")
    clear_outcome(paths)
    try:
        outcome = _supervise(paths, stop, options.command)
    except JobError as error:
        outcome = Outcome("failed", str(error))
    except Exception as error:  # even our own bug must leave a failure file
        outcome = Outcome("failed", f"mxtrain itself failed: {error!r}\n{traceback.format_exc()}")
    return record_outcome(outcome, paths)


def _supervise(paths: Paths, stop: StopSignal, command: list[str]) -> Outcome:
    # Imported once the signals are ours: pydantic takes a moment.
    from mxtrain.cluster.plan import Plan
    from mxtrain.cluster.supervisor import Supervisor
    from mxtrain.job.config import read_hosts, read_job
    from mxtrain.job.hyperparameters import summary

    start_logging(read_hosts(paths).current)
    job = read_job(paths)
    start_logging(job.hosts.current, job.log_file)
    release = version("mxtrain")
    log.info("mxtrain %s on host %d of %d", release, job.hosts.rank + 1, len(job.hosts.names))
    log.info("Hyperparameters: %s", summary(job.settings))
    if not command:
        for name in job.channels.unused:
            log.warning("The channel %s is not used", name)
    agreement = {"mxtrain's version": release, **job.settings.shared_by_hosts()}
    return Supervisor(Plan(command or _WORKER, job.settings, agreement), job.hosts, stop).run()
