"""Writes the training history as TensorBoard events."""

import contextlib
import sys
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mxtrain.job.errors import UserError
from mxtrain.job.files import read_json
from mxtrain.job.logs import log
from mxtrain.job.metrics import Metrics
from mxtrain.job.paths import Paths

_SUFFIX = ".mxtrain"
_NOT_CURVES = ("epoch", "step", "stage", "samples", "validation_samples")


def events_folder(paths: Paths) -> Path:
    """Return the LocalPath of the job's TensorBoardOutputConfig, or SageMaker's default."""
    file, default = paths.config / "tensorboardoutputconfig.json", paths.output / "tensorboard"
    try:
        return Path((file.exists() and read_json(file).get("LocalPath")) or default)
    except (UserError, AttributeError, TypeError):
        log.warning("%s has no LocalPath, so TensorBoard events go to %s", file, default)
        return default


class EventFile:
    """One event file with the whole history, including earlier runs, whose files may be lost."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: Any = None
        self._written = 0
        self._has_failed = False

    def update(self, history: Sequence[Metrics]) -> None:
        if self._has_failed:
            return
        try:
            self._append(history[self._written :])
            self._written = len(history)
        except Exception as error:  # never fail a job over its curves
            self._has_failed = True
            log.warning("Could not write TensorBoard events: %s", error)

    def _append(self, entries: Sequence[Metrics]) -> None:
        # SummaryWriter would write from its own thread, where a full disk hangs the job.
        with _without_torch():
            from tensorboardX.event_file_writer import EventsWriter
            from tensorboardX.proto.event_pb2 import Event

        if self._writer is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            for earlier in self._folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
                earlier.unlink()
            self._writer = EventsWriter(str(self._folder.absolute() / "events"), _SUFFIX)
            weakref.finalize(self, _close, self._writer)
        for entry in entries:
            event = Event(wall_time=time.time(), step=int(entry["step"]))
            for name, value in entry.items():
                if name not in _NOT_CURVES:
                    event.summary.value.add(tag=_tag(name), simple_value=value)
            self._writer.write_event(event)
        self._writer.flush()


@contextlib.contextmanager
def _without_torch() -> Iterator[None]:
    """tensorboardX imports PyTorch if it can, which takes seconds, for one type annotation."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("torch", None)
    try:
        yield
    finally:
        if modules["torch"] is None:
            del modules["torch"]


def _close(writer: Any) -> None:
    with contextlib.suppress(OSError):  # `update` has already warned
        writer.close()


def _tag(name: str) -> str:
    split, _, metric = name.partition("_")
    return f"{metric}/{split}" if split in ("train", "validation") else name
