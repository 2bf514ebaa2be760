"""A folder through which a script's processes keep their supervisor informed.

It uses files, because a script may train in a descendant process, fork, or call os._exit, and a
socket or a reporting thread would not survive those. Every Python process of a script imports this
module, so keep its imports light.
"""

import contextlib
import functools
import json
import mmap
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path

STATUS_DIR_VARIABLE = "MXTRAIN_STATUS_DIR"
HOROVOD_SHUT_DOWN = "Horovod has been shut down"
"""Part of the error that the other ranks raise once one rank has exited."""


@dataclass(frozen=True)
class SyncCounts:
    """A rank's counts of the calls that all ranks must make equally often, and its state."""

    joins: int = 0
    """Distributed kvstores created, plus calls of `mxtrain.fit`."""
    barriers: int = 0
    steps: int = 0
    """Synchronous pushes of the most often pushed key."""
    waiting: int = 0
    """Nonzero while the rank is inside a barrier."""
    in_mpi: int = 0
    """1 once the rank has started MPI or Horovod."""
    left_mpi: int = 0
    """1 once the rank has begun shutting them down, which waits for all other ranks."""
    collectives: int = 0
    """Collective calls on mpi4py's COMM_WORLD."""
    in_collective: int = 0
    awaited: int = 0
    """The rank that this one is receiving from, plus 1; 0 if it is not receiving."""
    receives: int = 0
    exit_code: int = 0
    """The code passed to `sys.exit`, which is known before MPI lets the process exit."""


_FIELDS = [each.name for each in fields(SyncCounts)]


class StatusDir:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with (folder / "counters").open("r+b") as file:
            self._counters = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    @classmethod
    def create(cls, folder: Path, server_variables: Mapping[str, str]) -> "StatusDir":
        folder.mkdir()
        (folder / "counters").write_bytes(bytes(8 * len(_FIELDS)))
        (folder / "servers.json").write_text(json.dumps(server_variables))
        return cls(folder)

    @staticmethod
    @functools.cache
    def of_this_job() -> "StatusDir | None":
        """The current job's status folder, or None outside a script job."""
        with contextlib.suppress(KeyError, OSError):
            return StatusDir(Path(os.environ[STATUS_DIR_VARIABLE]))
        return None

    def count(self, **increments: int) -> None:
        for name, more in increments.items():
            self._counters[_FIELDS.index(name)] += more

    def set(self, **values: int) -> None:
        for name, value in values.items():
            self._counters[_FIELDS.index(name)] = value

    def counts(self) -> SyncCounts:
        return SyncCounts(*self._counters.tolist())

    def server_variables(self) -> dict[str, str]:
        """The DMLC_ variables that connect a worker to the job's parameter servers."""
        return json.loads((self.folder / "servers.json").read_text())

    def ask_for_servers(self) -> None:
        """Request this host's parameter servers, and point this process and its children there."""
        for name, value in self.server_variables().items():
            os.environ.setdefault(name, value)
        (self.folder / "servers-wanted").touch()

    def servers_wanted(self) -> bool:
        return (self.folder / "servers-wanted").exists()

    def report_error(self, message: str) -> None:
        """End the job with this error, unless another was reported first."""
        draft = self.folder / f"error-{os.getpid()}"
        with contextlib.suppress(OSError):
            draft.write_text(message, "utf-8", "backslashreplace")
            (self.folder / "error").hardlink_to(draft)

    def error(self) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return (self.folder / "error").read_text("utf-8")
        return None
