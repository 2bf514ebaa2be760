"""Progress bars for long passes.

A job's hosts send progress lines to `mxtrain local`, which draws the bars. Any other process
draws its own, if it has a terminal.
"""

import contextlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TextIO

PROGRESS_VARIABLE = "MXTRAIN_TICKER"
"""Set by `mxtrain local`: 1 asks for progress lines, and an empty value for no progress at all."""
TICK = re.compile(r"\x1etick (\d+) (\d+) ?(.*)\n?")
_DELAY_SECONDS = 1.0
_INTERVAL_SECONDS = 0.2


def is_terminal(stream: Any) -> bool:
    try:
        return bool(stream.isatty()) and os.environ.get("TERM") != "dumb"
    except (AttributeError, ValueError):  # a program's own logger, or a closed file
        return False


class Bars:
    """A bar on the terminal for each pass that is under way."""

    def __init__(self, stream: TextIO) -> None:
        from rich import console, progress

        self._tasks: dict[str, Any] = {}
        self.display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.completed:,} of {task.total:,}"),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            console=console.Console(file=stream, soft_wrap=True),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=is_terminal(sys.stdout),  # so that the log appears above the bars
        )

    def update(self, title: str, done: int, total: int) -> None:
        if done < total and title not in self._tasks:
            self._tasks[title] = self.display.add_task(title, total=total, completed=done)
            self.display.start()
        elif done < total:
            self.display.update(self._tasks[title], completed=done)
        elif title in self._tasks:
            self.display.remove_task(self._tasks.pop(title))
            if not self._tasks:
                self.display.stop()


_own_bars: Bars | None = None


def _draw(title: str, done: int, total: int) -> None:
    global _own_bars
    _own_bars = _own_bars or Bars(sys.stderr)
    _own_bars.update(title, done, total)


def _send(title: str, done: int, total: int) -> None:
    sys.stdout.write(f"\x1etick {done} {total} {title}\n")
    sys.stdout.flush()


def hide_progress() -> None:
    os.environ[PROGRESS_VARIABLE] = ""


@contextlib.contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the count done so far. A short pass gets no bar."""
    request = os.environ.get(PROGRESS_VARIABLE)
    shown = is_terminal(sys.stderr) if request is None else bool(request)
    show = _send if request else _draw
    start = due = time.monotonic() + _DELAY_SECONDS

    def advance(done: int) -> None:
        nonlocal due
        if shown and (now := time.monotonic()) >= due:
            due = now + _INTERVAL_SECONDS
            show(title, done, total)

    try:
        yield advance
    finally:
        if due > start:
            show(title, total, total)
