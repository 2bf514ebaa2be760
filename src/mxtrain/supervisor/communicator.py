"""The `Communicator` of several workers: each has a TCP connection to the first."""

import contextlib
import json
import queue
import socket
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from mxtrain.job.errors import PeerFailed, PeerLost, UserError, some_of
from mxtrain.supervisor.wire import (
    MAX_MESSAGE_BYTES,
    Connection,
    Disconnected,
    Message,
    accept_peers,
    connect_to_peer,
)

_MAX_SHARED_BYTES = 64 << 30


@dataclass(frozen=True)
class Rendezvous:
    """The addresses and ranks with which one attempt's processes connect, set by the leader."""

    attempt: int
    token: str
    leader_address: str
    scheduler_port: int
    comm_port: int
    timeout: float
    """Seconds that a worker waits for the others to join."""
    hosts: list[str]
    """The host of each rank. A host's ranks are consecutive."""
    variables: dict[str, str] = field(default_factory=dict)
    """Environment variables for every process, including any an earlier attempt requested."""

    def ranks_on(self, host: str) -> list[int]:
        return [rank for rank, name in enumerate(self.hosts) if name == host]

    def label(self, rank: int) -> str:
        """The rank's name in messages: just its host, if every host runs a single rank."""
        host = self.hosts[rank]
        return host if len(set(self.hosts)) == len(self.hosts) else f"{host} (rank {rank})"


class SocketCommunicator:
    """Collectives over TCP. Once connected they never time out: supervisors detect lost hosts."""

    def __init__(self, rank: int, rendezvous: Rendezvous, listener: socket.socket | None) -> None:
        self.rank = rank
        self.hosts = tuple(rendezvous.hosts)
        self.waiting = False
        self._connections: dict[int, Connection] = {}
        self._rendezvous = rendezvous
        self._accepted: queue.SimpleQueue[tuple[Connection, Message]] = queue.SimpleQueue()
        if listener:
            accept_peers(listener, rendezvous.token, lambda *peer: self._accepted.put(peer))

    def all_gather(self, value: Any) -> list[Any]:
        values, failures = zip(*self._gather([value, None]), strict=True)
        if any(failures):
            raise PeerFailed(next(filter(None, failures)))
        return list(values)

    def share_failure(self, message: str) -> None:
        """Send a failure instead of this worker's next collective, so that all stay in step."""
        self._gather([None, message])

    def _gather(self, value: Any) -> list[Any]:
        with self._collective():
            if self.rank:
                leader = self._connections[0]
                leader.send({"value": value})
                return leader.receive(MAX_MESSAGE_BYTES * len(self.hosts))["values"]
            followers = [self._connections[rank] for rank in range(1, len(self.hosts))]
            values = [value, *(follower.receive()["value"] for follower in followers)]
            for follower in followers:
                follower.send({"values": values})
            # Round-trip through JSON like the others, so that a tuple is a list on every host.
            return json.loads(json.dumps(values))

    def broadcast(self, content: bytes) -> bytes:
        self.all_gather(None)  # a worker may have a failure to share
        with self._collective():
            if self.rank:
                return bytes(self._connections[0].receive_bytes(_MAX_SHARED_BYTES))
            for follower in self._connections.values():
                follower.send_bytes(content)
            return content

    @contextlib.contextmanager
    def _collective(self) -> Iterator[None]:
        self.waiting = True
        try:
            self._connect()
            yield
        except Disconnected as error:
            raise PeerLost(f"the worker lost its connection to another worker ({error}).") from None
        finally:
            self.waiting = False

    def _connect(self) -> None:
        rendezvous = self._rendezvous
        while self.rank == 0 and len(self._connections) < len(self.hosts) - 1:
            try:
                connection, handshake = self._accepted.get(timeout=rendezvous.timeout)
            except queue.Empty:
                absent = set(range(1, len(self.hosts))) - self._connections.keys()
                missing = [rendezvous.label(rank) for rank in sorted(absent)]
                raise UserError(
                    f"{some_of(missing)} did not join the training within "
                    f"{rendezvous.timeout:g} s. Call mxtrain.fit on every host, or raise "
                    "startup_timeout."
                ) from None
            self._connections[handshake["rank"]] = connection
        if self.rank and not self._connections:
            self._connections[0] = connect_to_peer(
                rendezvous.leader_address,
                rendezvous.comm_port,
                rendezvous.token,
                timeout=rendezvous.timeout,
                rank=self.rank,
            )
