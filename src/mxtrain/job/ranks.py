"""Shares work among the ranks of one host, when it runs a rank for each GPU."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mxtrain.job.communicator import Communicator


def local_rank(comm: Communicator) -> int:
    return comm.rank - comm.hosts.index(comm.hosts[comm.rank])


def local_size(comm: Communicator) -> int:
    return comm.hosts.count(comm.hosts[comm.rank])


def host_folder(key: str, fill: Callable[[Path], object]) -> Path | None:
    """A folder that one of this host's ranks fills for all of them; None if it has only one.

    It is in the supervisor's TMPDIR, which is removed when the ranks have ended.
    """
    if int(os.environ.get("MXTRAIN_LOCAL_SIZE", 1)) == 1:
        return None
    folder = Path(tempfile.gettempdir(), hashlib.sha256(os.fsencode(key)).hexdigest()[:16])
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            fill(draft := Path(tempfile.mkdtemp()))
            draft.rename(folder)
    return folder


class HostCommunicator:
    """A communicator of hosts, for work that all ranks of a host do identically.

    Every rank makes the calls, and the first one of each host speaks for it.
    """

    def __init__(self, comm: Communicator) -> None:
        self._comm = comm
        self.hosts = tuple(dict.fromkeys(comm.hosts))
        self.rank = self.hosts.index(comm.hosts[comm.rank])

    def all_gather(self, value: Any) -> list[Any]:
        values = self._comm.all_gather(None if local_rank(self._comm) else value)
        return [values[self._comm.hosts.index(host)] for host in self.hosts]

    def broadcast(self, content: bytes) -> bytes:
        return self._comm.broadcast(content)
