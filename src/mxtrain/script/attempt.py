"""One run of a script on this host: a single process, or MPI ranks."""

import contextlib
import json
import sys
import time
from dataclasses import asdict
from typing import Protocol

from mxtrain.job.logs import log
from mxtrain.job.paths import Paths
from mxtrain.launch.builtin import base_variables, kvstore_variables, start_servers
from mxtrain.script import model_files
from mxtrain.script.deadlock import DeadlockDetector, RankStatus
from mxtrain.script.mpi import OpenMpi
from mxtrain.script.process import ScriptProcess
from mxtrain.script.secrets import Secrets
from mxtrain.script.settings import ScriptSettings
from mxtrain.script.spec import SPEC_VARIABLE, ScriptSpec
from mxtrain.script.status_dir import STATUS_DIR_VARIABLE, SyncCounts
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.supervisor.children import Child
from mxtrain.supervisor.launcher import Attempt, AttemptContext
from mxtrain.supervisor.outcome import COMPLETED, STOPPED_EARLY, Outcome, OutcomeArbiter
from mxtrain.supervisor.wire import Message

_PREPARE = (sys.executable, "-P", "-m", "mxtrain.script.prepare")
_EXECUTE = (sys.executable, "-P", "-m", "mxtrain.script.execute")
_SERVER = (sys.executable, "-P", "-m", "mxtrain.script.inside.server")


class ScriptJob(Protocol):
    """The state shared by all attempts of a script job."""

    paths: Paths
    spec: ScriptSpec
    secrets: Secrets
    options: ScriptSettings
    settings: ClusterSettings
    mpi_options: list[str]
    default_variables: dict[str, str]


class ScriptAttempt(Attempt):
    """An attempt that runs the script once on each host."""

    _NOT_JOINED = (
        "The script never joined a distributed kvstore, so its {} hosts did not share gradients. "
        "Use kvstore='dist_sync', or train on one host."
    )

    def __init__(self, job: ScriptJob, context: AttemptContext) -> None:
        self._job = job
        self._context = context
        self._ranks = context.rendezvous.ranks_on(context.hosts.current)
        self._variables = job.default_variables | base_variables(context)
        self._variables[SPEC_VARIABLE] = json.dumps(asdict(job.spec))
        if job.options.verbose is not None:
            self._variables["PS_VERBOSE"] = str(job.options.verbose)
        self._processes: list[ScriptProcess] = []
        self._servers: list[Child] = []
        self._sent: dict[int, RankStatus] = {}
        self._arbiter = OutcomeArbiter(max(1, len(self._ranks)))
        self._deadlocks = DeadlockDetector(job.settings.heartbeat_timeout)
        self._has_model = False
        self._model_files: dict[str, dict[str, str]] = {}
        self._started_at = time.time() - 0.1  # file timestamps come from a coarser clock
        self._begin()

    def _begin(self) -> None:
        rank = self._ranks[0] if self._ranks else None
        self._processes.append(self._start(rank, _PREPARE, self._variables))

    def _start(
        self, rank: int | None, command: tuple[str, ...], variables: dict[str, str]
    ) -> ScriptProcess:
        job = self._job
        return ScriptProcess(
            self._context, job.spec, job.secrets, job.paths.failure, rank, command, variables
        )

    def stop(self) -> None:
        for process in self._processes:
            process.stop()

    def poll(self) -> Outcome | None:
        for process in self._processes:
            if not self._servers and process.status_dir.servers_wanted():
                variables = self._variables | kvstore_variables(self._context)
                variables[STATUS_DIR_VARIABLE] = str(process.status_dir.folder)
                self._servers = start_servers(self._context, variables, _SERVER)
            if not process.outcome and (outcome := process.poll(self._job.settings)):
                self._on_ended(process, outcome)
            self._send_status(process)  # after an outcome, the counts are final
        for server in self._servers:
            if server.exit_code and not self._arbiter.root_cause():
                host = self._context.hosts.current
                return Outcome.failure(host, server.describe_exit(), retryable=server.crashed)
        outcome = self._arbiter.decide()
        if outcome == COMPLETED and len(self._context.hosts.all) > 1:
            files = model_files.digests(self._job.paths.model, self._started_at)
            self._context.send({"kind": "model_files", "files": files})
        return outcome

    def _on_ended(self, process: ScriptProcess, outcome: Outcome) -> None:
        self._arbiter.record(process.label, outcome)
        with contextlib.suppress(OSError):
            if any(self._job.paths.model.iterdir()):
                self._context.send({"kind": "has_model"})

    def _send_status(self, process: ScriptProcess) -> None:
        if process.rank is not None:
            status = RankStatus(process.rank, process.label, process.counts(), process.outcome)
            if status != self._sent.get(process.rank):
                self._sent[process.rank] = status
                self._context.send({"kind": "status", **asdict(status)})

    def receive(self, host: str, message: Message) -> None:
        if message["kind"] == "has_model":
            self._has_model = True
        elif message["kind"] == "model_files":
            self._model_files[host] = message["files"]
        elif message["kind"] == "status":
            outcome = message["outcome"] and Outcome(**message["outcome"])
            counts = SyncCounts(**message["counts"])
            self._deadlocks.record(RankStatus(message["rank"], message["label"], counts, outcome))

    def find_deadlock(self) -> Outcome | None:
        return self._deadlocks.find_in_kvstore()

    def review(self) -> Outcome:
        counts = [each.counts for each in self._deadlocks.ranks.values()]
        clash = model_files.clash(self._model_files)
        if len(counts) > 1 and not any(map(self._has_joined, counts)):
            not_joined = self._NOT_JOINED.format(len(counts))
            if clash:
                return Outcome(
                    "failed", f"{clash} {not_joined} Or use a different file name on each host."
                )
            log.warning("%s", not_joined)
        elif clash:  # copies of one model, which may differ in BatchNorm statistics, for example
            log.warning("%s Save on the first host only.", clash)
        if not self._has_model:
            log.warning("The script saved no model. Save it in the folder given by SM_MODEL_DIR.")
        return COMPLETED

    def _has_joined(self, counts: SyncCounts) -> bool:
        return bool(counts.joins)


class MpiAttempt(ScriptAttempt):
    """An attempt that prepares the script once on each host, then runs it once for each rank."""

    _NOT_JOINED = (
        "The script never initialized Horovod or mpi4py, so its {} ranks did not communicate over "
        "MPI. Call hvd.init(), or remove sagemaker_mpi_enabled."
    )

    def _begin(self) -> None:
        self._stopping = False
        if self._ranks:
            self._preparation = self._start(None, _PREPARE, self._variables)
            self._mpi = OpenMpi(self._context, self._variables, self._job.mpi_options)
            self._requested: dict[int, dict[str, str]] = {}
            self._deadline = time.monotonic() + self._job.settings.startup_timeout

    def stop(self) -> None:
        self._stopping = True
        super().stop()

    def poll(self) -> Outcome | None:
        if not self._ranks:  # sagemaker_mpi_num_processes left no ranks for this host
            return COMPLETED
        if not self._processes and (outcome := self._start_ranks()):
            return outcome
        # After SIGTERM, Open MPI treats the first rank that exits as a failure.
        if not self._stopping and (failure := self._mpi.failure()):
            if not failure.is_effect:
                return failure
            self._arbiter.suspect(failure)
        return super().poll()

    def _start_ranks(self) -> Outcome | None:
        """Start the ranks once the script and Open MPI are ready. Return an outcome on failure."""
        if self._stopping:
            return STOPPED_EARLY
        for request in self._mpi.daemon_requests():
            self._context.send({"kind": "start_daemon", **request})
        self._requested.update(self._mpi.new_ranks())
        prepared = self._preparation.poll(self._job.settings)
        if prepared and prepared != COMPLETED:
            return prepared
        if len(self._requested) < len(self._ranks):
            if time.monotonic() > self._deadline:
                return Outcome.failure(
                    self._context.hosts.current,
                    "Open MPI did not start the ranks in time. Check that the hosts can reach each "
                    "other on every TCP port, or raise sagemaker_mxtrain_startup_timeout.",
                )
        elif prepared:
            ranks = sorted(self._requested.items())
            self._processes = [self._start(rank, _EXECUTE, variables) for rank, variables in ranks]
        return None

    def _on_ended(self, process: ScriptProcess, outcome: Outcome) -> None:
        super()._on_ended(process, outcome)
        if outcome == COMPLETED and process.rank is not None:
            self._mpi.release(process.rank)

    def receive(self, host: str, message: Message) -> None:
        super().receive(host, message)
        is_ours = message.get("host") == self._context.hosts.current
        if message["kind"] == "start_daemon" and is_ours and self._context.hosts.rank:
            self._mpi.start_daemon(message["line"])

    def find_deadlock(self) -> Outcome | None:
        stuck, ranks = self._deadlocks.find_in_mpi(), self._deadlocks.ranks.values()
        if stuck and not self._stopping:
            return next(iter(stuck.values()))
        # After SIGTERM, the job waits for every rank that can still save its work.
        if stuck and all(each.has_left or each.rank in stuck for each in ranks):
            program = self._job.spec.program
            return Outcome("interrupted", f"Interrupted: {program} was stopped by SIGTERM.")
        stall = None if self._stopping else self._deadlocks.find_horovod_stall()
        return stall or super().find_deadlock()

    def _has_joined(self, counts: SyncCounts) -> bool:
        return bool(counts.joins or counts.in_mpi)
