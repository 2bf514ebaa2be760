"""How a worker keeps in step with the other workers and in touch with its supervisor."""

import base64
import contextlib
import json
from collections.abc import Iterator
from typing import Any, Literal, Protocol

from mxtrain.job.errors import UserError

_PIECE_BYTES = 1 << 20

Phase = Literal["starting", "stepping", "idle"]
"""How soon more progress is due: within startup_timeout, within stall_timeout, or never."""


class Communicator(Protocol):
    """The job's workers, one per host. Every worker must make the same calls in the same order."""

    @property
    def rank(self) -> int:
        """This host's index in the sorted host list. Rank 0 leads and writes."""

    @property
    def hosts(self) -> tuple[str, ...]: ...

    def all_gather(self, value: Any) -> list[Any]:
        """Every host's JSON value, by rank, on every host."""

    def broadcast(self, content: bytes) -> bytes:
        """Send the leader's bytes to every host."""


class SingleHost:
    """The communicator of a job with one host."""

    rank = 0

    def __init__(self, host: str = "algo-1") -> None:
        self.hosts = (host,)

    def all_gather(self, value: Any) -> list[Any]:
        return [value]

    def broadcast(self, content: bytes) -> bytes:
        return content


def all_gather_bytes(comm: Communicator, content: bytes) -> list[bytes]:
    """Every host's bytes, on every host, in pieces that fit a message."""
    if len(comm.hosts) == 1:
        return [content]
    wholes = [bytearray() for _ in comm.hosts]
    for start in range(0, max(comm.all_gather(len(content))), _PIECE_BYTES):
        piece = base64.b64encode(content[start : start + _PIECE_BYTES]).decode()
        for whole, theirs in zip(wholes, comm.all_gather(piece), strict=True):
            whole += base64.b64decode(theirs)
    return list(map(bytes, wholes))


def all_gather_large(comm: Communicator, value: Any) -> list[Any]:
    """The same as `all_gather`, for a JSON value that may not fit one message."""
    return list(map(json.loads, all_gather_bytes(comm, json.dumps(value).encode())))


class _Guarded:
    """A communicator in which a host may answer any exchange with its error."""

    def __init__(self, comm: Communicator) -> None:
        self._comm, self.rank, self.hosts = comm, comm.rank, comm.hosts
        self.has_failed = False

    def all_gather(self, value: Any, error: str | None = None) -> list[Any]:
        values, errors = zip(*self._comm.all_gather([value, error]), strict=True)
        if any(errors):
            self.has_failed = True
            raise UserError(next(filter(None, errors)))
        return list(values)

    def broadcast(self, content: bytes) -> bytes:
        self.all_gather(None)
        return self._comm.broadcast(content)


@contextlib.contextmanager
def failing_together(comm: Communicator) -> Iterator[Communicator]:
    """Raise one host's `UserError` on all hosts, so that they stay in step and can continue."""
    guarded, error = _Guarded(comm), None
    try:
        yield guarded
    except UserError as raised:
        if guarded.has_failed:
            raise
        error = str(raised)
    guarded.all_gather(None, error)


class Heartbeat(Protocol):
    """A worker's link to its supervisor."""

    stop_requested: bool

    def beat(self, phase: Phase = "stepping") -> None:
        """Report progress, and which phase comes next."""


class Interrupted(Exception):
    """The job was asked to stop. All hosts raise this at the same point."""


def stop_if_requested(comm: Communicator, heartbeat: Heartbeat) -> None:
    """Raise `Interrupted` if any host was asked to stop. All hosts call this together."""
    if any(comm.all_gather(heartbeat.stop_requested)):
        raise Interrupted


class NoHeartbeat:
    """The heartbeat of a run with no supervisor."""

    stop_requested = False

    def beat(self, phase: Phase = "stepping") -> None:
        pass
