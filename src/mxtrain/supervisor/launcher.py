"""The contract between the supervisor and whatever decides which processes a host runs."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mxtrain.job.config import Hosts
from mxtrain.supervisor.addresses import reserve_port
from mxtrain.supervisor.children import Children
from mxtrain.supervisor.communicator import Rendezvous
from mxtrain.supervisor.outcome import COMPLETED, Outcome
from mxtrain.supervisor.wire import Message

if TYPE_CHECKING:  # pydantic is slow to import, and signals are not handled yet
    from mxtrain.settings.cluster import ClusterSettings

# SageMaker kills the container 120 s after SIGTERM.
STOP_SECONDS = 100.0
JOB_ID_VARIABLE = "MXTRAIN_JOB_ID"
"""The job's id, which survives restarts and, on SageMaker, spot interruptions."""


@dataclass(frozen=True)
class AttemptContext:
    """What the supervisor gives one attempt on one host."""

    hosts: Hosts
    address: str
    """This host's address on the job's network."""
    rendezvous: Rendezvous
    listener: socket.socket | None
    """On the leader, the socket at `rendezvous.comm_port`."""
    children: Children
    send: Callable[[Message], None]
    """Sends to `Attempt.receive`: from a follower to the leader, from the leader to all hosts."""


class Attempt(ABC):
    """One run of a host's processes. The supervisor kills what is left of them afterwards."""

    @abstractmethod
    def poll(self) -> Outcome | None:
        """How this host's part ended, or None while it runs. Called several times a second."""

    @abstractmethod
    def stop(self) -> None:
        """Ask the processes to save their work and exit. Called once."""

    def receive(self, host: str, message: Message) -> None:  # noqa: B027 (it is optional)
        """Handle a message from the attempt on `host`."""

    def find_deadlock(self) -> Outcome | None:
        """On the leader: the job's outcome, if the remaining processes are deadlocked."""
        return None

    def review(self) -> Outcome:
        """On the leader: the job's outcome, now that every host has completed its part."""
        return COMPLETED


class Launcher(ABC):
    """Starts a host's processes: once, and again for each restart."""

    settings: "ClusterSettings"
    shared_config: Mapping[str, Any]
    """Named JSON values that must be equal on every host."""
    stop_notice: str
    """The log's description of what happens on a stop request."""
    ranks: int
    """How many of the job's ranks this host runs."""
    restartable: bool = True
    """False if the input cannot be read again by a second attempt."""

    def place_ranks(self, offered: Mapping[str, int]) -> list[str]:
        """On the leader: the host of each rank, from every host's `ranks`."""
        return [host for host, count in offered.items() for _ in range(count)]

    @abstractmethod
    def launch(self, context: AttemptContext) -> Attempt: ...

    def reserve_scheduler_port(self, address: str) -> socket.socket:
        return reserve_port(address)
