"""How a job ended, and the message, files and exit code that say so."""

import contextlib
import errno
import re
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mxtrain.job.errors import JobError
from mxtrain.job.files import cannot_write
from mxtrain.job.logs import log
from mxtrain.job.paths import Paths

# 130, the usual code for Ctrl-C, counts as success in the SageMaker SDK's local mode.
EXIT_INTERRUPTED = 143
# How long a secondary failure waits for its root cause to be reported.
CAUSE_SECONDS = 2.0
OUT_OF_MEMORY = "ran out of memory. Lower batch_size or image_shape, or use a larger instance."
_NO_MEMORY = re.compile(r"out of memory|Failed to allocate|bad_alloc|ALLOC_FAILED", re.IGNORECASE)
_LAST_FRAMES = 6
_MAX_CHARACTERS = 20_000


@dataclass(frozen=True)
class Outcome:
    status: Literal["completed", "interrupted", "failed"]
    message: str = ""
    retryable: bool = False
    """True for a crash or a stall, which a restart may fix."""
    is_effect: bool = False
    """True if another failure probably caused this one, and should be reported instead."""
    restart_with: dict[str, str] = field(default_factory=dict)
    """Environment variables that would let the job succeed after a restart."""

    @classmethod
    def failure(
        cls, host: str, message: str, *, retryable: bool = False, is_effect: bool = False
    ) -> "Outcome":
        return cls("failed", f"{host}: {message}", retryable, is_effect)


COMPLETED = Outcome("completed")
STOPPED_EARLY = Outcome(
    "interrupted", "Interrupted before training began. Run the job again to start or resume it."
)


class OutcomeArbiter:
    """Combines outcomes: the hosts' into the job's, or the ranks' into a host's."""

    def __init__(self, count: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self._count = count
        self._clock = clock
        self._effect: tuple[Outcome, float] | None = None

    def record(self, source: str, outcome: Outcome) -> None:
        self.outcomes.setdefault(source, outcome)
        if outcome.is_effect:
            self.suspect(outcome)

    def suspect(self, effect: Outcome) -> None:
        """Make this failure the outcome, unless a cause is recorded soon."""
        self._effect = self._effect or (effect, self._clock() + CAUSE_SECONDS)

    def root_cause(self) -> Outcome | None:
        """The first outcome that ends the job without waiting for the others."""
        for outcome in self.outcomes.values():
            if outcome == STOPPED_EARLY or (outcome.status == "failed" and not outcome.is_effect):
                return outcome
        return None

    def decide(self) -> Outcome | None:
        if cause := self.root_cause():
            return cause
        all_ended = len(self.outcomes) >= self._count
        if self._effect:
            effect, deadline = self._effect
            return effect if all_ended or self._clock() > deadline else None
        if not all_ended:
            return None
        return next((each for each in self.outcomes.values() if each != COMPLETED), COMPLETED)


def interrupted_at(step: int, steps: int) -> Outcome:
    return Outcome(
        "interrupted",
        f"Interrupted after step {step} of {steps}. The checkpoint and the model so far are "
        "saved. Run the job again with the same checkpoints to resume.",
    )


def describe_file_error(error: BaseException) -> str | None:
    """A one-line message for an error caused by the state of the disk, or None for other errors."""
    if not isinstance(error, OSError):
        return None
    if str(error.strerror).startswith("No usable temporary directory"):
        return "Cannot write a temporary file. Free space in /tmp, or set TMPDIR to another folder."
    path = error.filename2 or error.filename
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
        return str(cannot_write(Path(str(path or "the job's files")), error))
    if path and error.errno in (errno.EACCES, errno.ENOTDIR, errno.EEXIST):
        return f"Cannot use {path}: {error.strerror}. Check that path and the folders above it."
    return None


def describe_error(error: BaseException, who: str, *, own_code: str | None = None) -> str:
    """Describe an exception for the failure file, whose first 1024 characters SageMaker shows.

    The last frame in the folder `own_code` is shown first.
    """
    if isinstance(error, JobError):
        return str(error)
    if not own_code and (message := describe_file_error(error)):
        return message
    # MXNet puts a native trace ahead of its message.
    lines = str(error).strip().splitlines() or [""]
    summary = lines[-1] if lines[0].startswith("Traceback") else lines[0]
    what = "raised"
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        what = f"{OUT_OF_MEMORY} It raised"
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if own_code and each.filename.startswith(f"{own_code}/")]
    where = f"At {own[-1].filename}:{own[-1].lineno}: {own[-1].line}\n" if own else ""
    if own:  # drop the frames that only launched the script
        del frames[: frames.index(own[0])]
    trace = "".join(traceback.format_list(frames[-_LAST_FRAMES:]))
    rest = error if len(lines) > 1 or len(summary) > 600 else ""
    message = f"{who} {what} {type(error).__name__}: {summary[:600]}\n{where}{trace}{rest}"
    return message[:_MAX_CHARACTERS].rstrip()


def clear_outcome(paths: Paths) -> None:
    for file in (paths.failure, paths.success):
        with contextlib.suppress(OSError):
            file.unlink()


def record_outcome(outcome: Outcome, paths: Paths) -> int:
    """Log the outcome, write `success` or `failure`, and return the exit code."""
    if outcome.status == "completed":
        file, text, code = paths.success, "", 0
    elif outcome.status == "interrupted":
        file, text, code = paths.failure, outcome.message + "\n", EXIT_INTERRUPTED
        log.warning("%s", outcome.message)
    else:
        file, text, code = paths.failure, outcome.message + "\n", 1
        log.error("%s", outcome.message)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        log.warning("Cannot write %s: %s.", file, error.strerror)
    return code
