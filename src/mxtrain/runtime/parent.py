"""Ties a process's life to its parent's."""

import ctypes
import signal

_PR_SET_PDEATHSIG = 1
# Looked up now: between fork and exec, the loader's lock may belong to a thread that is gone.
_prctl = ctypes.CDLL(None).prctl


def die_with_parent(number: int = signal.SIGKILL) -> None:
    """Have the kernel send this process a signal if its parent is killed."""
    _prctl(_PR_SET_PDEATHSIG, number)
