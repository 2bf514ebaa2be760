"""A worker's line to its supervisor: progress and outcome go up, the wish to stop comes down."""

import faulthandler
import json
import os
import signal
import socket
import time
from dataclasses import asdict

from mxtrain.cluster.attempt import LINK_VARIABLE, TEAM_VARIABLE
from mxtrain.cluster.causes import describe_error
from mxtrain.cluster.outcome import Outcome
from mxtrain.cluster.plan import MEETING_VARIABLE, Meeting
from mxtrain.cluster.team import SocketTeam
from mxtrain.cluster.wire import Connection, in_background
from mxtrain.job.config import Hosts
from mxtrain.job.errors import PeerLost, UserError
from mxtrain.job.team import Phase, Solo, Team

_REPORT_SECONDS = 0.25


def is_supervised() -> bool:
    return LINK_VARIABLE in os.environ


def _inherited(descriptor: str) -> socket.socket:
    try:
        return socket.socket(fileno=int(descriptor))
    except OSError:
        raise UserError(
            "mxtrain.fit has lost its line to the supervisor. Call it in the job's own program, or "
            "start this one with subprocess.run(..., close_fds=False)."
        ) from None


class Link:
    """The `Pulse` of a supervised worker."""

    def __init__(self, hosts: Hosts) -> None:
        faulthandler.register(signal.SIGUSR1, file=2)
        self.stop_wanted = False
        self._host = hosts.current
        self._count = 0
        self._phase: Phase = "idle"
        self._connection = Connection(_inherited(os.environ.pop(LINK_VARIABLE)))
        self.team: Team = Solo(hosts.current)
        if len(hosts.names) > 1:
            descriptor = os.environ.pop(TEAM_VARIABLE, None)
            listener = _inherited(descriptor) if descriptor else None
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
        lost = isinstance(error, PeerLost)
        message = describe_error(error, "the worker")
        self.report(Outcome.failure(self._host, message, retryable=lost, is_effect=lost))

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
