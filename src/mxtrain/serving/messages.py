"""The messages between the HTTP process and a worker, and their framing on the socket."""

import errno
import json
import os
import re
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mxtrain.serving.config import HandlerConfig

JSON = "application/json"
FRAME_START = struct.Struct("<IQ")
"""The lengths of a frame's two parts: a JSON value, and raw bodies."""
_MAX_ERROR_LENGTH = 2000
STEPS = ("input_fn", "predict_fn", "output_fn")
HANDLER_FUNCTIONS = ("pre_model_fn", "model_fn", "model_warmup_fn", "transform_fn", *STEPS)
NO_HANDLERS = 204
"""A worker's status when the script has no handlers, so the built-in handler must take over."""
_SHORTAGES = (errno.ENOMEM, errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE)
# The out-of-memory messages of Python, MXNet, ONNX Runtime, PyTorch and the dynamic linker.
_OUT_OF_RESOURCES = re.compile(
    "|".join(map(os.strerror, _SHORTAGES))
    + "|MemoryError|out of memory|bad_alloc|failed to allocate|can't allocate memory"
    "|cudaMalloc.* failed|ALLOC_FAILED|failed to map segment",
    re.IGNORECASE,
)


class Script(NamedTuple):
    folder: str
    program: str
    """A Python file, relative to the folder."""
    has_own_packages: bool = False


@dataclass(frozen=True)
class WorkerSpec:
    """A worker's first message: what to load."""

    name: str
    model: str
    script: Script | None
    gpu: int | None
    decoding_threads: int
    handler: HandlerConfig

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "WorkerSpec":
        script, handler = fields.pop("script"), HandlerConfig(**fields.pop("handler"))
        return cls(script=script and Script(*script), handler=handler, **fields)


class Request(NamedTuple):
    headers: dict[str, str]
    """Header names are in lower case."""
    body: bytes


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes

    @classmethod
    def of_json(cls, content: object, status: int = 200) -> "Reply":
        return cls(status, {"content-type": JSON}, json.dumps(content).encode() + b"\n")

    @classmethod
    def of_error(cls, status: int, message: str) -> "Reply":
        return cls.of_json({"code": status, "message": message[:_MAX_ERROR_LENGTH]}, status)


class HttpError(Exception):
    """An error to return to the client, with its HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def reply(self) -> Reply:
        return Reply.of_error(self.status, str(self))


def folder_of(model: Path) -> Path:
    """The model's folder. `model` may also be the symbol or params file of a pair."""
    return model if model.is_dir() else model.parent


def status_of_failed_load(message: str, usual: int) -> int:
    """507 if resources ran out, which makes SageMaker unload other models and try again.

    This matches on text, because errors from pip and MXNet have no usable type.
    """
    return 507 if _OUT_OF_RESOURCES.search(message) else usual


def frame(value: object, bodies: Sequence[bytes] = ()) -> bytes:
    text = json.dumps(value).encode()
    return b"".join((FRAME_START.pack(len(text), sum(map(len, bodies))), text, *bodies))


def frame_all(messages: Sequence[Request] | Sequence[Reply]) -> bytes:
    """Frames several messages: each one's fields, with the body replaced by its length."""
    fields = [(*message[:-1], len(message.body)) for message in messages]
    return frame(fields, [message.body for message in messages])


def with_bodies(fields: list[list[Any]], bodies: bytes) -> Iterable[tuple[Any, ...]]:
    """The inverse of `frame_all`."""
    start = 0
    for *others, length in fields:
        yield (*others, bodies[start : start + length])
        start += length
