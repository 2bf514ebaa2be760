"""Ends a process when its parent dies."""

import ctypes
import signal

_PR_SET_PDEATHSIG = 1
# Looked up at import: between fork and exec, a thread that no longer exists may hold the loader's
# lock.
_prctl = ctypes.CDLL(None).prctl


def die_with_parent(number: int = signal.SIGKILL) -> None:
    """Have the kernel send this process a signal if its parent is killed."""
    _prctl(_PR_SET_PDEATHSIG, number)
