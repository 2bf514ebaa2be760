"""A worker: it loads one model, and then answers each batch of requests from the front."""

import contextlib
import ctypes
import dataclasses
import io
import json
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from mxtrain.gpu.startup import enable_gpus
from mxtrain.job.errors import JobError
from mxtrain.job.logs import log, start_logging
from mxtrain.script.inside import old_names
from mxtrain.script.old_packages import old_packages_for
from mxtrain.serving.handlers.failures import describe_exception
from mxtrain.serving.messages import (
    FRAME_START,
    NO_HANDLERS,
    HttpError,
    Reply,
    Request,
    WorkerSpec,
    folder_of,
    frame,
    frame_all,
    status_of_failed_load,
    with_bodies,
)

_OOM_SCORE = Path("/proc/self/oom_score_adj")


class Handler(Protocol):
    can_batch: bool
    summary: str
    largest_body: int | None

    def handle(self, requests: Sequence[Request]) -> list[Reply]:
        """One reply for each request. Raises only if this process can no longer predict."""


def work(channel: socket.socket) -> None:
    """Serves requests until the front process exits."""
    start_logging("serve")
    channel.setblocking(True)
    incoming = io.BufferedReader(channel.makefile("rb", buffering=0), 1 << 17)
    first = _read_frame(incoming)
    if first is None:
        return
    try:
        with _first_to_be_killed():
            handler = _open_handler(WorkerSpec.from_json(first[0]))
    except (Exception, SystemExit) as error:
        channel.sendall(frame(_describe_failure(error)))
        incoming.read()  # the front must read the error before it sees this process exit
        return
    ctypes.CDLL(None).malloc_trim(0)  # glibc would keep the buffers that loading has freed
    facts = {name: getattr(handler, name) for name in ("can_batch", "summary", "largest_body")}
    channel.sendall(frame({"pid": os.getpid(), **facts}))
    while received := _read_frame(incoming):
        requests = [Request(*fields) for fields in with_bodies(*received)]
        channel.sendall(frame_all(handler.handle(requests)))


def _open_handler(spec: WorkerSpec) -> Handler:
    # Imported here, so that a broken installation is reported like any other load failure.
    if spec.script:
        old_names.install()
        from mxtrain.serving.handlers import script

        if spec.gpu is not None:
            enable_gpus()
        old_packages = not spec.script.has_own_packages and old_packages_for(
            Path(spec.script.folder)
        )
        if old_packages:  # a script's own environment already has them on its path
            sys.path.insert(0, str(old_packages))
        folder = str(folder_of(Path(spec.model)))
        if functions := script.import_handlers(spec.script, folder):
            return script.ScriptHandler(functions, dataclasses.replace(spec, model=folder))
        # The built-in handler needs our own versions of the packages.
        if (spec.script.has_own_packages or old_packages) and not script.has_custom_operators():
            raise HttpError(NO_HANDLERS, f"{spec.script.program} defines no handler functions.")
    from mxtrain.serving.handlers.built_in import BuiltInHandler

    return BuiltInHandler.load(spec)


@contextlib.contextmanager
def _first_to_be_killed() -> Iterator[None]:
    """If memory runs out, makes the kernel kill the loading model rather than one in use."""
    usual = None
    with contextlib.suppress(OSError):
        usual = _OOM_SCORE.read_text()
        _OOM_SCORE.write_text("1000")
    yield
    if usual:
        with contextlib.suppress(OSError):
            _OOM_SCORE.write_text(usual)


def _describe_failure(error: BaseException) -> dict[str, Any]:
    if isinstance(error, HttpError):
        return {"status": error.status, "error": str(error)}
    if isinstance(error, MemoryError):
        return {"status": 507, "error": "There is not enough memory to load the model."}
    status, message = 400, str(error)
    if not isinstance(error, JobError):
        log.error("The model failed to load.", exc_info=error)
        status, message = 500, f"The model failed to load: {describe_exception(error)}"
    return {"status": status_of_failed_load(message, status), "error": message}


def _read_frame(incoming: BinaryIO) -> tuple[Any, bytes] | None:
    start = incoming.read(FRAME_START.size)
    if not start:
        return None
    text_length, bodies_length = FRAME_START.unpack(start)
    return json.loads(incoming.read(text_length).decode()), incoming.read(bodies_length)
