"""The supervisors of a job: how they find each other and detect a lost host.

Each follower has one connection, to the leader. Every message, the leader's own too, ends up as an
event in the receiving supervisor's queue, so one host and many run the same code.
"""

import hashlib
import json
import os
import queue
import threading
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from mxtrain.job.config import Hosts
from mxtrain.job.errors import JobError, UserError, excerpt, some_of
from mxtrain.job.logs import log
from mxtrain.supervisor import addresses
from mxtrain.supervisor.launcher import Launcher
from mxtrain.supervisor.wire import (
    Connection,
    Disconnected,
    Message,
    WrongPeer,
    accept_peers,
    connect_to_peer,
    in_background,
)

HEARTBEAT_SECONDS = 0.25
_RETRY_SECONDS = 0.1
_EXIT_SECONDS = 3.0
_REMIND_SECONDS = 10.0


class StoppedWhileWaiting(Exception):
    pass


class Peers:
    def __init__(self, hosts: Hosts, launcher: Launcher, post: Callable[[Message], object]) -> None:
        self.address = "127.0.0.1"
        self.ranks = {hosts.current: launcher.ranks}
        """How many ranks each host runs. Only the leader has the other hosts' counts."""
        self._hosts = hosts
        self._settings = launcher.settings
        self._config = {"mxtrain's version": version("mxtrain"), **launcher.shared_config}
        self._post = post
        self._connections: dict[str, Connection] = {}
        self._readers: dict[str, threading.Thread] = {}
        self._last_seen: dict[str, float] = {}
        self._next_reminder = time.monotonic() + 2
        self._deadline = time.monotonic() + self._settings.startup_timeout
        job = [os.environ.get("TRAINING_JOB_NAME", ""), hosts.all]
        self._identity = hashlib.sha256(json.dumps(job).encode()).hexdigest()

    def connect(self, stopping: Callable[[], bool]) -> None:
        """Block until connected: the leader to every follower, or a follower to the leader."""
        if len(self._hosts.all) == 1:
            return
        in_background(self._send_heartbeats)
        if self._hosts.rank == 0:
            self._accept_followers(stopping)
        else:
            self._connect_to_leader(stopping)

    def send_to_leader(self, kind: str, **details: Any) -> None:
        if self._hosts.rank == 0:
            self._post({"kind": kind, "host": self._hosts.current, **details})
        elif leader := self._connections.get(self._hosts.leader):
            leader.notify(kind, **details)

    def broadcast(self, kind: str, **details: Any) -> None:
        """Send from the leader to every host, itself included."""
        for connection in self._connections.values():
            connection.notify(kind, **details)
        self._post({"kind": kind, "host": self._hosts.current, **details})

    def wait_for_followers(self) -> None:
        """Let the followers exit first, or the outcome could be lost with the leader's network."""
        deadline = time.monotonic() + _EXIT_SECONDS
        for host in self._readers.keys() - self.silent_hosts():
            self._readers[host].join(max(0, deadline - time.monotonic()))

    def silent_hosts(self) -> list[str]:
        oldest = time.monotonic() - self._settings.heartbeat_timeout
        return [host for host, seen in self._last_seen.copy().items() if seen < oldest]

    def _accept_followers(self, stopping: Callable[[], bool]) -> None:
        followers = self._hosts.all[1:]
        while not (address := addresses.own_address(self._hosts)):
            self._wait_to_retry(f"{some_of(list(followers))} (not in DNS yet)", stopping)
        self.address = address
        accepted: queue.SimpleQueue[tuple[Connection, Message]] = queue.SimpleQueue()
        listener = addresses.listen_for_peers(address)
        accept_peers(listener, self._identity, lambda *peer: accepted.put(peer))
        configs: dict[str, Any] = {}
        while missing := [host for host in followers if host not in configs]:
            if gone := [host for host, thread in self._readers.items() if not thread.is_alive()]:
                raise JobError(f"{gone[0]} left while the job was waiting for {some_of(missing)}.")
            if accepted.empty():
                self._wait_to_retry(some_of(missing), stopping)
                continue
            connection, handshake = accepted.get()
            if handshake.get("host") in missing:
                configs[handshake["host"]] = handshake["config"]
                self.ranks[handshake["host"]] = handshake.get("ranks", 1)
                self._register(handshake["host"], connection)
            else:
                connection.close()
        for host, config in configs.items():
            self._compare_config(host, config)

    def _connect_to_leader(self, stopping: Callable[[], bool]) -> None:
        leader = self._hosts.leader
        details: Message = {"host": self._hosts.current, "config": self._config}
        details["ranks"] = self.ranks[self._hosts.current]
        while True:
            reasons = []
            address = addresses.resolve(leader)
            for port in addresses.control_ports() if address else ():
                try:
                    connection = connect_to_peer(str(address), port, self._identity, **details)
                except Disconnected as error:
                    reasons.append(error)
                    continue
                self.address = connection.socket.getsockname()[0]
                self._register(leader, connection)
                return
            if reasons and all(isinstance(each, WrongPeer) for each in reasons):
                raise addresses.ports_taken(leader)
            reason = reasons[0] if reasons else "not in DNS yet"
            self._wait_to_retry(f"{leader} ({reason})", stopping)

    def _wait_to_retry(self, whom: str, stopping: Callable[[], bool]) -> None:
        if stopping():
            raise StoppedWhileWaiting
        now = time.monotonic()
        if now > self._deadline:
            raise JobError(
                f"gave up after {self._settings.startup_timeout:g} s of waiting for {whom}. "
                "Check that it started and that the hosts can reach each other on every TCP port, "
                "or raise startup_timeout."
            )
        if now > self._next_reminder:
            log.info("Waiting for %s, for up to %.0f more seconds", whom, self._deadline - now)
            self._next_reminder = now + _REMIND_SECONDS
        time.sleep(_RETRY_SECONDS)

    def _compare_config(self, host: str, theirs: dict[str, Any]) -> None:
        ours = json.loads(json.dumps(self._config))
        differences = [
            f"{name} ({excerpt(ours.get(name))} and {excerpt(theirs.get(name))})"
            for name in sorted(ours.keys() | theirs.keys())
            if ours.get(name) != theirs.get(name)
        ]
        if differences:
            raise UserError(
                f"{self._hosts.current} and {host} disagree on {some_of(differences)}. "
                "Use the same hyperparameters on every host."
            )

    def _register(self, host: str, connection: Connection) -> None:
        self._connections[host] = connection
        self._last_seen[host] = time.monotonic()
        self._readers[host] = in_background(self._read, host, connection)

    def _read(self, host: str, connection: Connection) -> None:
        for message in connection.messages():
            self._last_seen[host] = time.monotonic()
            if message["kind"] != "heartbeat":
                self._post({**message, "host": host})
        self._post({"kind": "peer_closed", "host": host})

    def _send_heartbeats(self) -> None:
        while True:
            for connection in list(self._connections.values()):
                connection.notify("heartbeat")
            time.sleep(HEARTBEAT_SECONDS)
