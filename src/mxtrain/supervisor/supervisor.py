"""Runs this host's processes and ends the job together with the other hosts.

Each host reports its outcome to the leader, which decides the job's: the first real failure, or
success once every host has finished. So no host exits before the model is complete, and all
failure files name the same cause.
"""

import os
import queue
import secrets
import socket
import uuid
from dataclasses import asdict

from mxtrain.job.config import Hosts
from mxtrain.job.errors import JobError
from mxtrain.job.logs import log
from mxtrain.supervisor.children import Children
from mxtrain.supervisor.communicator import Rendezvous
from mxtrain.supervisor.launcher import JOB_ID_VARIABLE, Attempt, AttemptContext, Launcher
from mxtrain.supervisor.outcome import COMPLETED, STOPPED_EARLY, Outcome, OutcomeArbiter
from mxtrain.supervisor.peers import HEARTBEAT_SECONDS, Peers, StoppedWhileWaiting
from mxtrain.supervisor.signals import StopSignal
from mxtrain.supervisor.wire import Message


class Supervisor:
    def __init__(self, launcher: Launcher, hosts: Hosts, stop: StopSignal) -> None:
        self._launcher = launcher
        self._settings = launcher.settings
        self._hosts = hosts
        self._stop = stop
        self._events: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._peers = Peers(hosts, launcher, self._events.put)
        self._children: Children | None = None
        self._attempt: Attempt | None = None
        self._number = -1
        """The number of the current attempt, from 0."""
        self._stopping = self._attempt_is_stopping = self._has_reported = False
        # The rest is used on the leader only.
        self._arbiter = OutcomeArbiter(len(hosts.all))
        self._restarts = 0
        self._variables = {JOB_ID_VARIABLE: os.environ.get("TRAINING_JOB_ARN") or str(uuid.uuid4())}
        self._comm_listener: socket.socket | None = None
        self._scheduler_port: socket.socket | None = None

    def run(self) -> Outcome:
        try:
            outcome = self._supervise()
        except StoppedWhileWaiting:
            outcome = STOPPED_EARLY
        except JobError as error:
            outcome = Outcome.failure(self._hosts.current, str(error))
        finally:
            self._end_attempt()
        if self._hosts.rank == 0:
            self._peers.broadcast("job_outcome", outcome=asdict(outcome))
            self._peers.wait_for_followers()
        else:
            self._report(outcome)
        return outcome

    def _supervise(self) -> Outcome:
        self._peers.connect(lambda: self._stop.received)
        if self._hosts.rank == 0:
            self._announce_attempt()
        while True:
            try:
                outcome = self._handle(self._events.get(timeout=HEARTBEAT_SECONDS / 2))
            except queue.Empty:
                outcome = None
            if outcome or (self._events.empty() and (outcome := self._poll())):
                return outcome

    def _handle(self, event: Message) -> Outcome | None:
        match event["kind"]:
            case "start":
                self._start_attempt(Rendezvous(**event["rendezvous"]))
            case "stop_requested":
                self._peers.broadcast("stop")
            case "stop":
                self._stopping = True
            case "attempt_message" if self._attempt and event["attempt"] == self._number:
                self._attempt.receive(event["host"], event["message"])
            case "host_outcome" if event["attempt"] == self._number:
                self._arbiter.record(event["host"], Outcome(**event["outcome"]))
            case "job_outcome":
                return Outcome(**event["outcome"])
            case "peer_closed":
                return self._arbiter.root_cause() or Outcome.failure(
                    event["host"],
                    "the supervisor was killed, or its host or container went down. "
                    "Run the job again to resume from the last checkpoint.",
                )
        return None

    def _poll(self) -> Outcome | None:
        if self._stop.received and not self._stopping:
            log.info("Asked to stop: %s", self._launcher.stop_notice)
            self._stopping = True
            self._peers.send_to_leader("stop_requested")
        if self._stopping and not self._attempt:  # the leader still waits for another host
            return STOPPED_EARLY
        if self._attempt and not self._has_reported:
            if self._stopping and not self._attempt_is_stopping:
                self._attempt_is_stopping = True
                self._attempt.stop()
            if outcome := self._attempt.poll():
                self._report(outcome)
        if silent := self._peers.silent_hosts():
            return Outcome.failure(
                silent[0],
                f"{self._hosts.current} has had no heartbeat from this host for "
                f"{self._settings.heartbeat_timeout:g} s: it is frozen, or the network is "
                "partitioned. Run the job again to resume from the last checkpoint.",
            )
        if self._children:
            self._children.reap_orphans()
        return self._decide(self._attempt) if self._attempt and self._hosts.rank == 0 else None

    def _decide(self, attempt: Attempt) -> Outcome | None:
        """The job's outcome, or None if it is still running or restarts."""
        outcome = self._arbiter.root_cause() or attempt.find_deadlock() or self._arbiter.decide()
        if outcome and (notice := self._take_restart(outcome)):
            log.warning("%s\n%s", outcome.message, notice)
            self._announce_attempt()
            return None
        return attempt.review() if outcome == COMPLETED else outcome

    def _take_restart(self, outcome: Outcome) -> str | None:
        """If this outcome calls for a restart, count it and return the line to log."""
        if self._stopping or not self._launcher.restartable:
            return None
        if new := sorted(outcome.restart_with.items() - self._variables.items()):
            self._variables.update(new)
            return f"Restarting with {', '.join(map('='.join, new))}"
        if outcome.retryable and self._restarts < self._settings.max_restarts:
            self._restarts += 1
            return f"Restart {self._restarts} of {self._settings.max_restarts}"
        return None

    def _announce_attempt(self) -> None:
        address = self._peers.address
        self._end_attempt()  # its scheduler may hold the port
        if self._scheduler_port:
            self._scheduler_port.close()
        self._scheduler_port = self._launcher.reserve_scheduler_port(address)
        comm_port, self._comm_listener = 0, None
        offered = {host: self._peers.ranks[host] for host in self._hosts.names}
        rank_hosts = self._launcher.place_ranks(offered)
        if len(rank_hosts) > 1:
            self._comm_listener = socket.create_server((address, 0), backlog=256)
            comm_port = self._comm_listener.getsockname()[1]
        self._number += 1
        self._arbiter = OutcomeArbiter(len(self._hosts.all))
        rendezvous = Rendezvous(
            attempt=self._number,
            token=secrets.token_hex(16),
            leader_address=address,
            scheduler_port=self._scheduler_port.getsockname()[1],
            comm_port=comm_port,
            timeout=self._settings.startup_timeout,
            hosts=rank_hosts,
            variables=self._variables,
        )
        self._peers.broadcast("start", rendezvous=asdict(rendezvous))

    def _start_attempt(self, rendezvous: Rendezvous) -> None:
        self._end_attempt()
        self._number = rendezvous.attempt
        self._attempt_is_stopping = self._has_reported = False
        self._children = Children(on_exit=lambda: self._events.put({"kind": "child_exited"}))
        send = self._peers.send_to_leader if self._hosts.rank else self._peers.broadcast
        context = AttemptContext(
            self._hosts,
            self._peers.address,
            rendezvous,
            self._comm_listener,
            self._children,
            lambda message: send("attempt_message", attempt=rendezvous.attempt, message=message),
        )
        self._attempt = self._launcher.launch(context)

    def _end_attempt(self) -> None:
        if self._children:
            self._children.kill()
        self._children = self._attempt = None

    def _report(self, outcome: Outcome) -> None:
        self._has_reported = True
        self._peers.send_to_leader("host_outcome", attempt=self._number, outcome=asdict(outcome))
