"""Log lines: plain text on standard output, each with its host."""

import logging
import os
import sys
from pathlib import Path
from typing import TextIO

from mxtrain.job.escaping import without_metrics
from mxtrain.job.files import cannot_write

log = logging.getLogger("mxtrain")


class _HostFormatter(logging.Formatter):
    def __init__(self, host: str) -> None:
        super().__init__()
        self._host = host

    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno <= logging.INFO else f"{record.levelname}: "
        prefix = f"[{self.formatTime(record, '%H:%M:%S')} {self._host}] {level}"
        text = super().format(record)
        text = without_metrics(text) if level else text  # a warning may quote a user's names
        # Log services split on newlines, so every line needs the prefix.
        return "\n".join(prefix + line for line in text.splitlines())


class _StandardOutput(logging.StreamHandler[TextIO]):
    """Writes to the current `sys.stdout`, which a program may redirect between calls of `fit`."""

    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stdout
        super().emit(record)

    def format(self, record: logging.LogRecord) -> str:
        """Escape characters that the locale lacks, without reconfiguring a program's stream."""
        encoding = getattr(self.stream, "encoding", None) or "utf-8"
        return super().format(record).encode(encoding, "backslashreplace").decode(encoding)

    def handleError(self, record: logging.LogRecord) -> None:
        """Keep the job running if the log's pipe closes, as under `| head`, or its disk fills."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)
        elif isinstance(sys.exception(), BrokenPipeError):
            discard_standard_output()


def discard_standard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def start_logging(host: str, file: Path | None = None, stream: TextIO | None = None) -> None:
    handlers: list[logging.Handler] = [
        logging.StreamHandler(stream) if stream else _StandardOutput()
    ]
    if file:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            handlers.append(logging.FileHandler(file, encoding="utf-8", errors="backslashreplace"))
        except OSError as error:
            raise cannot_write(file, error) from None
    for handler in handlers:
        handler.setFormatter(_HostFormatter(host))
    for old in log.handlers:
        old.close()
    log.handlers = handlers
    log.setLevel(log.level or logging.INFO)  # a program may have chosen its own
    log.propagate = False
