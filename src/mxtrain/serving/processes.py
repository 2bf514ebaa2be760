"""The front's handles on its fork servers and their workers."""

import asyncio
import contextlib
import itertools
import json
import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mxtrain.serving.fork_server import COMMAND, EXIT_REPORT
from mxtrain.serving.messages import FRAME_START


@dataclass(frozen=True)
class WorkerEnvironment:
    """The settings fixed before the fork. Models with equal settings share a fork server."""

    python: str = sys.executable
    variables: tuple[tuple[str, str], ...] = ()
    preload: tuple[str, ...] = ()


class WorkerProcess(asyncio.Protocol):
    """Frames to and from one worker, and its exit code."""

    def __init__(self, kill: Callable[[], None]) -> None:
        self.kill = kill
        self.on_frame: Callable[[Any, bytes], None] = lambda value, bodies: None
        self.on_disconnect: Callable[[], None] = lambda: None
        self.exit_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._received = bytearray()

    def send(self, frame: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(frame)

    def disconnect(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        """Buffers a frame. A worker sends one per frame received, so two never arrive together."""
        received = self._received
        received += data
        if len(received) < FRAME_START.size:
            return
        text_length, bodies_length = FRAME_START.unpack_from(received)
        text_end = FRAME_START.size + text_length
        if len(received) >= text_end + bodies_length:
            self._received = bytearray()
            value = json.loads(received[FRAME_START.size : text_end].decode())
            self.on_frame(value, bytes(memoryview(received)[text_end:]))

    def connection_lost(self, error: Exception | None) -> None:
        self.on_disconnect()
        self.kill()


class ForkServer:
    """Starts workers. Its process starts with the first worker, and restarts if it dies."""

    def __init__(self, environment: WorkerEnvironment) -> None:
        self._environment = environment
        self._numbers = itertools.count()
        self._workers: dict[int, WorkerProcess] = {}
        self._process: subprocess.Popen[bytes] | None = None

    async def fork(self) -> WorkerProcess:
        if self._process is None:
            self._start()
        number = next(self._numbers)
        worker = WorkerProcess(kill=lambda: self._command(number))
        ours, theirs = socket.socketpair()
        with theirs:
            self._workers[number] = worker
            self._command(number, theirs.fileno())
        await asyncio.get_running_loop().create_unix_connection(lambda: worker, sock=ours)
        return worker

    def close(self) -> None:
        """Kills the fork server. The kernel then kills its workers."""
        if self._process is None:
            return
        asyncio.get_running_loop().remove_reader(self._control)
        self._control.close()
        self._process.kill()
        self._process.wait()
        self._process = None
        while self._workers:
            self._workers.popitem()[1].exit_code.set_result(-signal.SIGKILL)

    def _start(self) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [self._environment.python, "-P", "-u", "-m", "mxtrain.serving.fork_server"]
        with theirs:
            self._process = subprocess.Popen(
                [*command, str(theirs.fileno()), *self._environment.preload],
                env=os.environ | dict(self._environment.variables),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C must reach only the front, which drains
            )
        asyncio.get_running_loop().add_reader(self._control, self._read_exit_report)

    def _command(self, number: int, *descriptors: int) -> None:
        if number in self._workers:
            with contextlib.suppress(ConnectionError):  # `_read_exit_report` handles that
                socket.send_fds(self._control, [COMMAND.pack(number)], descriptors)

    def _read_exit_report(self) -> None:
        try:
            number, code = EXIT_REPORT.unpack(self._control.recv(EXIT_REPORT.size))
        except (ConnectionError, struct.error):
            self.close()
        else:
            self._workers.pop(number).exit_code.set_result(code)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    hint = ", possibly because memory ran out" if code == -signal.SIGKILL else ""
    return f"was ended by signal {-code} ({signal.strsignal(-code)}{hint})"
