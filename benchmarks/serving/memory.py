"""The memory of a server and everything that it started."""

import contextlib
import os

import psutil


def family(pid):
    """A process, its descendants and its session, since AWS's launcher disowns its JVM."""
    process = psutil.Process(pid)
    members = {process, *process.children(recursive=True)}
    for other in psutil.process_iter():
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(other.pid) == pid:
                members.add(other)
    return members


def pss_mib(processes):
    """The proportional set size, which counts a shared page once."""
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / (1 << 20)
