"""Both ends of a worker's socket to its supervisor, for heartbeats, the outcome and a stop."""

import contextlib
import faulthandler
import functools
import json
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from mxtrain.job.communicator import Communicator, Phase, SingleHost
from mxtrain.job.config import Hosts
from mxtrain.job.errors import JobError, PeerFailed, PeerLost, RestartNeeded, UserError
from mxtrain.runtime.cpus import THREADS_VARIABLE, usable_cpus
from mxtrain.settings.cluster import ClusterSettings
from mxtrain.supervisor.children import Output
from mxtrain.supervisor.communicator import Rendezvous, SocketCommunicator
from mxtrain.supervisor.launcher import AttemptContext
from mxtrain.supervisor.outcome import Outcome, describe_error
from mxtrain.supervisor.wire import Connection, Message, in_background

_LINK_VARIABLE = "MXTRAIN_LINK_FD"
_LISTENER_VARIABLE = "MXTRAIN_COMMUNICATOR_FD"
_RENDEZVOUS_VARIABLE = "MXTRAIN_RENDEZVOUS"
_RANK_VARIABLE = "MXTRAIN_RANK"
_HEARTBEAT_SECONDS = 0.25
_SHARING_SECONDS = 10


def is_supervised() -> bool:
    return _LINK_VARIABLE in os.environ


def _inherited(descriptor: str) -> socket.socket:
    try:
        return socket.socket(fileno=int(descriptor))
    except OSError:
        raise UserError(
            "mxtrain.fit cannot reach the job's supervisor. Call it from the job's main program, "
            "or start this process with subprocess.run(..., close_fds=False)."
        ) from None


class SupervisorLink:
    """The worker's end of the socket. It implements `Heartbeat`."""

    def __init__(self, hosts: Hosts) -> None:
        faulthandler.register(signal.SIGUSR1, file=2)
        self.stop_requested = False
        rendezvous = Rendezvous(**json.loads(os.environ[_RENDEZVOUS_VARIABLE]))
        rank = int(os.environ[_RANK_VARIABLE])
        self._label = rendezvous.label(rank)
        self._count = 0
        self._phase: Phase = "idle"
        self._connection = Connection(_inherited(os.environ.pop(_LINK_VARIABLE)))
        self.comm: Communicator = SingleHost(hosts.current)
        if len(rendezvous.hosts) > 1:
            descriptor = os.environ.pop(_LISTENER_VARIABLE, None)
            listener = _inherited(descriptor) if descriptor else None
            self.comm = SocketCommunicator(rank, rendezvous, listener)
        self._failure: Exception | None = None
        self._sharing: threading.Thread | None = None
        sys.excepthook = functools.partial(self._report_uncaught, sys.excepthook)
        in_background(self._listen)
        in_background(self._send_heartbeats)

    def beat(self, phase: Phase = "stepping") -> None:
        self._count += 1
        self._phase = phase
        if self._count == 1:
            self._send_heartbeat()

    def report(self, outcome: Outcome) -> None:
        self._connection.notify("outcome", outcome=asdict(outcome))

    def report_error(self, error: BaseException) -> None:
        lost = isinstance(error, PeerLost)
        message = describe_error(error, "the worker")
        outcome = Outcome.failure(self._label, message, retryable=lost, is_effect=lost)
        if isinstance(error, RestartNeeded):
            outcome = replace(outcome, restart_with=error.variables)
        self.report(outcome)

    def note_failure(self, error: Exception) -> None:
        """Record an error that the program may catch. The job ends only if it cannot continue."""
        in_training, self._failure = self._phase != "idle", error
        self.beat("idle")
        if isinstance(error, PeerFailed):
            return
        if isinstance(error, PeerLost | RestartNeeded):
            self.report_error(error)
        elif isinstance(self.comm, SocketCommunicator):
            self._sharing = threading.Thread(
                target=self._share, args=(self.comm, error, in_training)
            )
            self._sharing.start()

    def wait_for_others(self) -> None:
        """Wait until the other workers have been told of this worker's last failure."""
        if self._sharing:
            self._sharing.join()

    def _share(self, comm: SocketCommunicator, error: Exception, in_training: bool) -> None:
        # Mid-step, the others may be waiting for this worker's gradients and never get the message.
        limit = threading.Timer(_SHARING_SECONDS, self.report_error, [error])
        if in_training:
            limit.start()
        try:
            comm.share_failure(f"{self._label}: {describe_error(error, 'the worker')}")
        except JobError:
            self.report_error(error)
        limit.cancel()

    def _report_uncaught(self, stock: Any, kind: Any, error: BaseException, trace: Any) -> None:
        if self._failure and self._failure in (error, error.__cause__):
            self.report_error(self._failure)
        stock(kind, error, trace)

    def _listen(self) -> None:
        for message in self._connection.messages():
            if message["kind"] == "stop":
                self.stop_requested = True

    def _send_heartbeats(self) -> None:
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            if self._count:
                self._send_heartbeat()

    def _send_heartbeat(self) -> None:
        waiting = isinstance(self.comm, SocketCommunicator) and self.comm.waiting
        self._connection.notify("heartbeat", count=self._count, phase=self._phase, waiting=waiting)


class WorkerHandle:
    """The supervisor's end: a child process that may open a `SupervisorLink`."""

    def __init__(
        self,
        context: AttemptContext,
        rank: int,
        command: Sequence[str],
        variables: Mapping[str, str],
        name: str = "the worker",
        output: Output = "errors",
    ) -> None:
        rendezvous = context.rendezvous
        self.label = rendezvous.label(rank)
        self.heartbeat: Message = {}
        """The latest heartbeat."""
        self._is_alone = len(rendezvous.hosts) == 1
        self._reported: Outcome | None = None
        self._progressed_at = self._heartbeat_at = time.monotonic()
        ours, theirs = socket.socketpair()
        sockets = {_LINK_VARIABLE: theirs, _LISTENER_VARIABLE: None if rank else context.listener}
        descriptors = {key: each.fileno() for key, each in sockets.items() if each}
        local_ranks = rendezvous.ranks_on(context.hosts.current)
        own = {
            _RENDEZVOUS_VARIABLE: json.dumps(asdict(rendezvous)),
            _RANK_VARIABLE: rank,
            "MXTRAIN_LOCAL_RANK": local_ranks.index(rank),
            "MXTRAIN_LOCAL_SIZE": len(local_ranks),
            THREADS_VARIABLE: max(1, usable_cpus() // len(local_ranks)),
            **descriptors,
        }
        variables = {**variables, **{key: str(value) for key, value in own.items()}}
        tag = f"rank {rank}" if len(local_ranks) > 1 or output == "all" else "worker"
        self.child = context.children.start(
            name, command, variables, list(descriptors.values()), output=output, tag=tag
        )
        for each in filter(None, sockets.values()):
            each.close()
        self._connection = Connection(ours)
        self._reader: threading.Thread | None = in_background(self._read)

    def request_stop(self) -> None:
        self._connection.notify("stop")

    def reported(self) -> Outcome | None:
        """The outcome that the worker has sent. Once `child.exit_code` is set, this is final."""
        if self._reader and self.child.exit_code is not None:
            self._reader.join(0.5)  # a grandchild may keep the socket open
            self._reader = None
        return self._reported

    def find_stall(self, settings: ClusterSettings) -> Outcome | None:
        phase = self.heartbeat.get("phase", "idle")
        if phase == "idle" or not settings.stall_timeout:
            return None
        # Joining the servers, tuning kernels and the first step are slow by nature.
        setting = "startup_timeout" if phase == "starting" else "stall_timeout"
        limit = max(getattr(settings, setting), settings.stall_timeout)
        now = time.monotonic()
        if now - self._progressed_at < limit:
            return None
        self.child.process.send_signal(signal.SIGUSR1)
        time.sleep(0.3)  # for the stacks to reach the log
        frozen = now - self._heartbeat_at > limit / 2
        return Outcome.failure(
            self.label,
            f"the worker stalled: no progress for {limit:g} s. Its stack traces are in the log. "
            f"If one step can take that long, raise {setting}.",
            retryable=True,
            # A worker that still sends heartbeats may be waiting for a frozen worker's gradients.
            is_effect=not self._is_alone and not frozen,
        )

    def _read(self) -> None:
        with contextlib.closing(self._connection):
            for message in self._connection.messages():
                if message["kind"] == "outcome":
                    self._reported = Outcome(**message["outcome"])
                    continue
                self._heartbeat_at = time.monotonic()
                # Waiting for another host counts as progress: that host reports its own stall.
                if message["waiting"] or message["count"] != self.heartbeat.get("count"):
                    self._progressed_at = self._heartbeat_at
                self.heartbeat = message
