"""The stub that Open MPI runs instead of ssh or a rank. It writes a request for the supervisor.

It runs as a plain file, without site packages, so it cannot import mxtrain.
"""

import json
import os
import signal
import sys
from pathlib import Path

FOLDER_VARIABLE = "MXTRAIN_MPI_FOLDER"


def _request(name: str, content: object) -> None:
    draft = Path(os.environ[FOLDER_VARIABLE], name)
    draft.write_text(json.dumps(content))
    draft.rename(f"{draft}.json")


def _has_daemon() -> bool:
    """Whether the daemon that started this stub is still alive.

    The daemon may die before this program starts, so watching for a new parent is not enough.
    But any process that adopts the stub is outside the daemon's session.
    """
    try:
        return os.getsid(os.getppid()) == os.getsid(0)
    except ProcessLookupError:
        return False


def main(role: str, *arguments: str) -> None:
    if role == "ssh":
        _request(f"daemon-{os.getpid()}", {"host": arguments[0], "line": " ".join(arguments[1:])})
        return
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    cpus = sorted(os.sched_getaffinity(0))
    _request(f"rank-{os.getpid()}", {"pid": os.getpid(), "variables": {**os.environ}, "cpus": cpus})
    # Open MPI treats this process's exit as the rank's. SIGUSR1 means that the rank succeeded.
    while _has_daemon() and not signal.sigtimedwait([signal.SIGUSR1], 0.2):
        pass


if __name__ == "__main__":
    main(*sys.argv[1:])
