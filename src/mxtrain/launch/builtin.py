"""The launcher of the built-in worker, or of a program that calls `mxtrain.fit` in its place."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mxtrain.job.channels import Channels
from mxtrain.job.config import GROUPS_KEY
from mxtrain.job.errors import UserError
from mxtrain.job.logs import log, start_logging
from mxtrain.job.paths import Paths
from mxtrain.launch.job_spec import has_pipes, read_job
from mxtrain.launch.run import log_version
from mxtrain.runtime.engine_choice import workers_per_host
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.supervisor.children import Child
from mxtrain.supervisor.launcher import STOP_SECONDS, Attempt, AttemptContext, Launcher
from mxtrain.supervisor.link import WorkerHandle
from mxtrain.supervisor.outcome import COMPLETED, STOPPED_EARLY, Outcome, OutcomeArbiter

_WORKER = (sys.executable, "-P", "-m", "mxtrain.launch.worker")
_SERVER = (sys.executable, "-P", "-m", "mxtrain.launch.parameter_server")
# Every message between hosts gets a fresh buffer. By default glibc hands large ones back to the
# kernel at once, and faulting them in again takes a sixth of a large model's step.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


def builtin_launcher(paths: Paths, command: Sequence[str]) -> Launcher:
    job = read_job(paths)
    start_logging(job.hosts.current, job.log_file)
    log_version(job.hosts)
    log.info("Hyperparameters: %s", job.summary)
    for name in job.channels.unused if job.hosts.trains and not command else ():
        log.warning("The channel %s is not used", name)
    if not job.hosts.trains:
        _check_holds_no_shard(job.channels)
    pipes = has_pipes(job.channels)  # only one process can read each, and only once
    return WorkerLauncher(
        command or _WORKER,
        job.config.cluster,
        job.config.shared_by_hosts(),
        ranks=1 if command or pipes else workers_per_host(job.config.cluster),
        restartable=not pipes,
    )


def _check_holds_no_shard(channels: Channels) -> None:
    if sharded := [name for name, each in channels.by_name.items() if each.sharded]:
        raise UserError(
            f"This host does not train, so its shard of the channel {sharded[0]} would go "
            "unused. Give that channel to the training groups only (instance_groups of its "
            f"TrainingInput), or name every group in {GROUPS_KEY}."
        )


@dataclass
class WorkerLauncher(Launcher):
    command: Sequence[str]
    settings: ClusterSettings
    shared_config: Mapping[str, Any]
    ranks: int
    restartable: bool
    stop_notice = "every host finishes its step, then the job saves and exits"

    def launch(self, context: AttemptContext) -> Attempt:
        return _WorkerAttempt(self, context)


class _WorkerAttempt(Attempt):
    def __init__(self, launcher: WorkerLauncher, context: AttemptContext) -> None:
        self._settings = launcher.settings
        self._host = context.hosts.current
        self._stop_deadline: float | None = None
        hosts, ranks = context.rendezvous.hosts, context.rendezvous.ranks_on(self._host)
        variables = base_variables(context) | kvstore_variables(context)
        # Several ranks on a host mean the torch engine, which needs no servers.
        wanted = len(set(hosts)) == len(hosts) and self._settings.needs_parameter_servers(
            len(hosts)
        )
        self._servers = start_servers(context, variables) if wanted and ranks else []
        self._workers = [WorkerHandle(context, rank, launcher.command, variables) for rank in ranks]
        self._arbiter = OutcomeArbiter(len(ranks))

    def stop(self) -> None:
        self._stop_deadline = time.monotonic() + STOP_SECONDS
        for worker in self._workers:
            worker.request_stop()

    def poll(self) -> Outcome | None:
        for worker in self._workers:
            if worker.label not in self._arbiter.outcomes and (outcome := self._outcome(worker)):
                self._arbiter.record(worker.label, outcome)
        return self._arbiter.decide()

    def _outcome(self, worker: WorkerHandle) -> Outcome | None:
        child = worker.child
        exited, reported = child.exit_code is not None, worker.reported()
        # A worker that has failed may never exit, because MXNet waits at a barrier.
        if reported and (exited or reported.status == "failed"):
            return reported
        for server in self._servers:
            if server.exit_code:
                return Outcome.failure(self._host, server.describe_exit(), retryable=True)
        if exited and child.exit_code:
            return Outcome.failure(worker.label, child.describe_exit(), retryable=child.crashed)
        if exited:
            return COMPLETED
        if self._stop_deadline and not worker.heartbeat:
            return STOPPED_EARLY
        if self._stop_deadline and time.monotonic() > self._stop_deadline:
            return Outcome.failure(
                worker.label,
                f"the worker did not stop within {STOP_SECONDS:g} s of SIGTERM. Run the job "
                "again to resume from the last checkpoint.",
            )
        return worker.find_stall(self._settings)


def base_variables(context: AttemptContext) -> dict[str, str]:
    """The environment that every child starts from."""
    # MXNet's servers would bind to an inherited PORT, and obey stray DMLC_ variables.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name != "PORT" and not name.startswith("DMLC_")
    }
    tuning = _KEEP_FREED_MEMORY if len(context.rendezvous.hosts) > 1 else {}
    return tuning | inherited | context.rendezvous.variables | {"PYTHONUNBUFFERED": "1"}


def kvstore_variables(context: AttemptContext) -> dict[str, str]:
    """The variables that connect a worker's kvstore to the job's parameter servers."""
    return {
        "DMLC_ROLE": "worker",
        "DMLC_NUM_WORKER": str(len(context.rendezvous.hosts)),
        "DMLC_NUM_SERVER": str(len(set(context.rendezvous.hosts))),
        "DMLC_PS_ROOT_URI": context.rendezvous.leader_address,
        "DMLC_PS_ROOT_PORT": str(context.rendezvous.scheduler_port),
        # Left to itself MXNet takes the first interface, and hangs if that is the wrong one.
        "DMLC_NODE_HOST": context.address,
    }


def start_servers(
    context: AttemptContext, variables: dict[str, str], server: Sequence[str] = _SERVER
) -> list[Child]:
    """Start this host's parameter server and, on the leader, MXNet's scheduler."""
    commands = ({} if context.hosts.rank else {"scheduler": _SERVER}) | {"server": server}
    # Idle OpenMP threads spin, and would take the worker's cores.
    variables = variables | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return [
        context.children.start(f"the {role}", command, variables | {"DMLC_ROLE": role}, tag=role)
        for role, command in commands.items()
    ]
