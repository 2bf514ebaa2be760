"""One process of a script as its supervisor sees it: how it is stopped, and how it ended."""

import contextlib
import signal
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mxtrain.launch.builtin import kvstore_variables
from mxtrain.script.secrets import Secrets
from mxtrain.script.spec import ScriptSpec
from mxtrain.script.status_dir import HOROVOD_SHUT_DOWN, STATUS_DIR_VARIABLE, StatusDir, SyncCounts
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.supervisor.launcher import STOP_SECONDS, AttemptContext
from mxtrain.supervisor.link import WorkerHandle
from mxtrain.supervisor.outcome import COMPLETED, EXIT_INTERRUPTED, Outcome

# Time that a failed script gets to run its exit handlers. MXNet's handler may never return, and
# MPI's waits for the other ranks.
_EXIT_SECONDS = 3.0
_MPI_EXIT_SECONDS = 0.5
_MAX_REASON_BYTES = 20_000
_STOPPED_CODES = (0, EXIT_INTERRUPTED, -signal.SIGTERM)


class ScriptProcess:
    def __init__(
        self,
        context: AttemptContext,
        spec: ScriptSpec,
        secrets: Secrets,
        failure_file: Path,
        rank: int | None,
        command: Sequence[str],
        variables: dict[str, str],
    ) -> None:
        """With no `rank`, the process prepares the script or runs it on a non-training host."""
        self.rank = rank
        self.outcome: Outcome | None = None
        self._name = spec.program
        self._secrets, self._failure_file = secrets, failure_file
        self._is_mpi_rank = spec.mpi and rank is not None
        self.label = context.hosts.current + (f" (rank {rank})" if self._is_mpi_rank else "")
        # Python's data loaders must survive the signal, but a shell would not forward it at all.
        self._signals_group = not self._name.endswith(".py")
        self._stop_deadline: float | None = None
        self._exit_deadline: float | None = None
        # A script sees the DMLC_ variables only once it has asked for servers, as on AWS's image.
        folder = context.children.scratch / f"status-{rank}"
        self.status_dir = StatusDir.create(folder, kvstore_variables(context))
        variables = variables | {STATUS_DIR_VARIABLE: str(folder)}
        self._worker = None
        if rank is None:
            self._child = context.children.start(self._name, command, variables, output="none")
        else:
            self._worker = WorkerHandle(
                context, rank, command, variables, self._name, "all" if spec.mpi else "none"
            )
            self._child = self._worker.child

    def stop(self) -> None:
        if self._child.exit_code is not None and not self._signals_group:
            return
        self._stop_deadline = time.monotonic() + STOP_SECONDS
        if self._worker:
            self._worker.request_stop()  # reaches mxtrain.fit
        if self._signals_group:
            self._child.signal_group(signal.SIGTERM)
        else:
            self._child.process.terminate()

    def counts(self) -> SyncCounts:
        counts = self.status_dir.counts()
        # A rank that leaves MPI because it failed is about to report the real cause.
        has_failed = not self._stop_deadline and (counts.exit_code or self.status_dir.error())
        return replace(counts, left_mpi=0) if has_failed else counts

    def poll(self, settings: ClusterSettings) -> Outcome | None:
        if not self.outcome and (found := self._find_outcome(settings)):
            self.outcome = replace(found, message=self._secrets.masked(found.message))
        return self.outcome

    def _find_outcome(self, settings: ClusterSettings) -> Outcome | None:
        child, stopping = self._child, self._stop_deadline is not None
        code = child.exit_code  # read first, so that nothing it reported is missed
        reported = self._worker.reported() if self._worker else None
        stopped = reported or Outcome(
            "interrupted", f"Interrupted: {self._name} was stopped by SIGTERM."
        )
        if reported and reported.status == "failed":
            return reported
        counts = self.status_dir.counts()
        if error := self.status_dir.error() or self._announced_exit(counts.exit_code):
            grace = _MPI_EXIT_SECONDS if self._is_mpi_rank else _EXIT_SECONDS
            self._exit_deadline = self._exit_deadline or time.monotonic() + grace
            if code is None and time.monotonic() < self._exit_deadline:
                return None
            is_effect = HOROVOD_SHUT_DOWN in error
            return stopped if is_effect and stopping else self._failure(error, is_effect=is_effect)
        # A shell dies immediately on SIGTERM, while the program that it ran may still be saving.
        if code is None or (stopping and self._signals_group and child.signal_group(0)):
            if self._stop_deadline and time.monotonic() > self._stop_deadline:
                return self._failure(
                    f"{self._name} did not stop within {STOP_SECONDS:g} s of SIGTERM."
                )
            return self._worker.find_stall(settings) if self._worker else None
        # Even with code 0, since a half-trained model must not look finished. MPI may also abort
        # a rank whose peer has died of the signal.
        if (code in _STOPPED_CODES and (reported or stopping)) or (stopping and counts.in_mpi):
            return stopped
        if code == 0 and counts.in_mpi and not counts.left_mpi and self._is_mpi_rank:
            return self._failure(
                f"{self._name} exited without shutting MPI down, so the other ranks would wait for "
                "it forever. Use sys.exit instead of os._exit."
            )
        if code == 0:
            return COMPLETED
        return self._failure(self._own_reason() + child.describe_exit(), retryable=child.crashed)

    def _announced_exit(self, code: int) -> str | None:
        if not code or (code == EXIT_INTERRUPTED and (self._stop_deadline or self._has_reported())):
            return None
        return self._own_reason() + self._child.describe_exit(code)

    def _has_reported(self) -> bool:
        return bool(self._worker and self._worker.reported())

    def _own_reason(self) -> str:
        """What the script wrote to the failure file, which the job's outcome will replace."""
        with contextlib.suppress(OSError), self._failure_file.open("rb") as file:
            if reason := file.read(_MAX_REASON_BYTES).decode(errors="replace").strip():
                return reason + "\n"
        return ""

    def _failure(
        self, message: str, *, retryable: bool = False, is_effect: bool = False
    ) -> Outcome:
        return Outcome.failure(self.label, message, retryable=retryable, is_effect=is_effect)
