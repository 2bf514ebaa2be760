"""A worker's line to its supervisor: progress and outcome go up, the wish to stop comes down."""

import faulthandler
import json
import os
import re
import signal
import socket
import time
import traceback
from dataclasses import asdict

from mxtrain.cluster.attempt import LINK_VARIABLE, TEAM_VARIABLE
from mxtrain.cluster.children import OUT_OF_MEMORY
from mxtrain.cluster.outcome import Outcome
from mxtrain.cluster.plan import MEETING_VARIABLE, Meeting
from mxtrain.cluster.team import SocketTeam
from mxtrain.cluster.wire import Connection, in_background
from mxtrain.job.config import Hosts
from mxtrain.job.errors import JobError, PeerLost
from mxtrain.job.team import Phase, Solo, Team

_REPORT_SECONDS = 0.25
_NO_MEMORY = re.compile(r"out of memory|Failed to allocate|bad_alloc|ALLOC_FAILED", re.IGNORECASE)


def is_supervised() -> bool:
    return LINK_VARIABLE in os.environ


class Link:
    """The `Pulse` of a supervised worker."""

    def __init__(self, hosts: Hosts) -> None:
        faulthandler.register(signal.SIGUSR1, file=2)
        self.stop_wanted = False
        self._host = hosts.current
        self._count = 0
        self._phase: Phase = "idle"
        self._connection = Connection(socket.socket(fileno=int(os.environ.pop(LINK_VARIABLE))))
        self.team: Team = Solo(hosts.current)
        if len(hosts.names) > 1:
            descriptor = os.environ.pop(TEAM_VARIABLE, None)
            listener = socket.socket(fileno=int(descriptor)) if descriptor else None
            meeting = Meeting(**json.loads(os.environ[MEETING_VARIABLE]))
            self.team = SocketTeam(hosts, meeting, listener)
        in_background(self._listen)
        in_background(self._keep_reporting)

    def advance(self, phase: Phase = "stepping") -> None:
        self._count += 1
        self._phase = phase
        if self._count == 1:
            self._report_progress()

    def report(self, outcome: Outcome) -> None:
        self._connection.tell("outcome", outcome=asdict(outcome))

    def report_error(self, error: BaseException) -> None:
        if isinstance(error, JobError):
            lost = isinstance(error, PeerLost)
            self.report(Outcome.failure(self._host, str(error), retryable=lost, is_effect=lost))
            return
        # MXNet puts a native trace ahead of its message, and the failure file is short.
        lines = str(error).strip().splitlines() or [""]
        summary = lines[-1] if lines[0].startswith("Traceback") else lines[0]
        what = "raised"
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
            what = f"{OUT_OF_MEMORY} It raised"
        trace = "".join(traceback.format_tb(error.__traceback__, limit=-6))
        message = f"the worker {what} {type(error).__name__}: {summary[:600]}\n{trace}{error}"
        self.report(Outcome.failure(self._host, message[:20_000]))

    def _listen(self) -> None:
        for message in self._connection.messages():
            if message["kind"] == "stop":
                self.stop_wanted = True

    def _keep_reporting(self) -> None:
        while True:
            time.sleep(_REPORT_SECONDS)
            if self._count:
                self._report_progress()

    def _report_progress(self) -> None:
        waiting = isinstance(self.team, SocketTeam) and self.team.waiting
        self._connection.tell("progress", count=self._count, phase=self._phase, waiting=waiting)
