"""Adopts and kills the processes whose parents have died."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Collection
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


class Orphans:
    """The descendants of this process that lose their parent from now on.

    A signal to a child's process group misses processes that have left the group, such as daemons
    and Open MPI's ranks. But none of them can avoid being adopted.
    """

    def __init__(self) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # A shell that ran us by exec leaves us its children, such as the tee of our output.
        self._inherited = _children()

    def reap(self, watched: Collection[int]) -> None:
        """Reap dead orphans. `watched` are the children whose exit codes other threads wait for."""
        with contextlib.suppress(ChildProcessError, ProcessLookupError):
            while dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if dead.si_pid in watched:
                    return
                os.waitpid(dead.si_pid, 0)

    def kill(self, seconds: float) -> None:
        """Kill the orphans, and any new ones this creates, until none is left or time is up."""
        deadline = time.monotonic() + seconds
        while left := _children() - self._inherited:
            for pid in left:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, os.WNOHANG)
            if time.monotonic() > deadline:
                return
            time.sleep(0.005)


def _children() -> set[int]:
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with contextlib.suppress(OSError, ValueError):  # the process has just exited
            _state, parent, *_ = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
            if int(parent) == os.getpid():
                found.add(int(pid))
    return found
