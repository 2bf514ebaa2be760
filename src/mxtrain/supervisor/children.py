"""Starts, watches and kills a supervisor's child processes, and describes how they exited."""

import collections
import contextlib
import io
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Literal

from mxtrain.job.errors import UserError
from mxtrain.job.logs import log
from mxtrain.runtime.parent import die_with_parent
from mxtrain.supervisor.orphans import Orphans
from mxtrain.supervisor.outcome import OUT_OF_MEMORY
from mxtrain.supervisor.wire import in_background

_MAX_LINE_LENGTH = 1 << 16
_MAX_TAIL_BYTES = 8192
# A process stuck in a driver may never die, and must not hold up the exit.
_KILL_SECONDS = 5
_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")

Output = Literal["errors", "all", "none"]
"""Which of a child's output is logged line by line. The rest is passed through untouched."""


class Children:
    """The processes of one attempt, and their temporary folder."""

    def __init__(self, on_exit: Callable[[], object]) -> None:
        self._on_exit = on_exit
        self._started: list[Child] = []
        self._orphans = Orphans()
        # A killed worker cannot remove its own unpacked archives.
        self._scratch = tempfile.TemporaryDirectory(prefix="mxtrain-", ignore_cleanup_errors=True)
        self.scratch = Path(self._scratch.name)

    def start(
        self,
        name: str,
        command: Sequence[str],
        variables: Mapping[str, str],
        descriptors: Sequence[int] = (),
        *,
        output: Output = "errors",
        tag: str = "",
    ) -> "Child":
        """Start a child. `name` appears in messages about it, and `tag` prefixes its log lines."""
        try:
            # A separate session means that Ctrl-C reaches the child only through the supervisor.
            process = subprocess.Popen(
                command,
                env={**variables, "TMPDIR": str(self.scratch)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if output == "all" else None,
                stderr=subprocess.PIPE,
                pass_fds=descriptors,
                start_new_session=True,
                preexec_fn=die_with_parent,
            )
        except OSError as error:
            raise UserError(f"cannot run {command[0]}: {error.strerror}.") from None
        self._started.append(Child(process, name, output, tag or name, self._on_exit))
        return self._started[-1]

    def kill(self) -> None:
        """Kill the children and everything that they started."""
        for child in reversed(self._started):
            child.signal_group(signal.SIGKILL)
        for child in self._started:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(_KILL_SECONDS)
        self._orphans.kill(_KILL_SECONDS)
        for child in self._started:
            child.drain(0.5)
        self._started.clear()
        self._scratch.cleanup()

    def reap_orphans(self) -> None:
        running = [child.process for child in self._started if child.process.returncode is None]
        self._orphans.reap({process.pid for process in running})


class Child:
    def __init__(
        self,
        process: subprocess.Popen[bytes],
        name: str,
        output: Output,
        tag: str,
        on_exit: Callable[[], object],
    ) -> None:
        self.process = process
        self.name = name
        self.exit_code: int | None = None
        """Set once the child has exited and its last output has been read."""
        self._tag = tag
        self._last_lines: collections.deque[str] = collections.deque(maxlen=200)
        self._oom_kills_before = _oom_kills()
        relay = self._copy if output == "none" else self._log
        streams = filter(None, (process.stdout, process.stderr))
        self._relays = [in_background(relay, stream) for stream in streams]
        in_background(self._wait, on_exit)

    def signal_group(self, number: int) -> bool:
        """Signal the child's process group. Return False if no process is left in it."""
        try:
            os.killpg(self.process.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    @property
    def crashed(self) -> bool:
        """Whether the child died of a signal, rather than exiting with an error."""
        return self.process.returncode < 0 or self._segfaulted

    @property
    def _segfaulted(self) -> bool:
        # MXNet catches SIGSEGV, prints its name, and dies in another way.
        printed = any("Segmentation fault" in line for line in list(self._last_lines))
        return printed or self.process.returncode == -signal.SIGSEGV

    def describe_exit(self, announced: int | None = None) -> str:
        """Describe the exit. `announced` is the exit code of a process that is still exiting."""
        code = announced or self.process.returncode
        output = "\n".join(self._last_lines)
        if code == -signal.SIGKILL and _oom_kills() > self._oom_kills_before:
            return f"{self.name} {OUT_OF_MEMORY}"
        if code == -signal.SIGKILL:
            return (
                f"{self.name} was killed (SIGKILL). If nobody killed it, the host ran out of "
                "memory: lower batch_size, or use a larger instance."
            )
        if self._segfaulted:
            how = "crashed with a segfault (SIGSEGV)"
        elif code < 0:
            how = f"was ended by signal {-code} ({signal.strsignal(-code)})"
        else:
            how = f"exited with code {code}"
        tail = f" Its last output:\n{output[-700:]}" if output else ""
        return f"{self.name} {how}.{tail}"

    def drain(self, seconds: float) -> None:
        """Wait briefly for the child's last output. A grandchild may keep a pipe open."""
        deadline = time.monotonic() + seconds
        for relay in self._relays:
            relay.join(max(0, deadline - time.monotonic()))

    def _log(self, stream: IO[bytes]) -> None:
        # In text mode, a progress bar's carriage return also ends a line.
        with io.TextIOWrapper(stream, "utf-8", "replace") as lines:
            while line := lines.readline(_MAX_LINE_LENGTH):
                for text in line.rstrip().splitlines():
                    if stream is self.process.stderr:
                        self._last_lines.append(text)
                    log.info("%s: %s", self._tag, text)

    def _copy(self, stream: IO[bytes]) -> None:
        """Relay raw bytes immediately, for progress bars and metric regexes that start with ^."""
        tail = b""
        with stream:
            while piece := os.read(stream.fileno(), 1 << 16):
                tail = (tail + piece)[-_MAX_TAIL_BYTES:]
                lines = map(str.rstrip, tail.decode(errors="replace").splitlines())
                self._last_lines = collections.deque(filter(None, lines))
                with contextlib.suppress(OSError):
                    while (
                        piece
                    ):  # not through sys.stderr, whose lock this thread could hold at exit
                        piece = piece[os.write(2, piece) :]

    def _wait(self, on_exit: Callable[[], object]) -> None:
        code = self.process.wait()
        self.drain(0.5)
        self.exit_code = code
        on_exit()


def _oom_kills() -> int:
    for counters in _OOM_COUNTERS:
        with contextlib.suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path(counters).read_text(), re.MULTILINE):
                return int(found[1])
    return 0
