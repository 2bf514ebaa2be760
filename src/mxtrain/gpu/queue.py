"""Defers per-weight work, so that a few kernels can do it for all of a network's weights.

MXNet's front end sums, updates and copies one weight at a time. Anything else that reads or writes
an array must call `flush` first.
"""

import enum
import os
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from torch import Tensor

from mxtrain.gpu.handles import memory_of


class Phase(enum.IntEnum):
    """The phases of a weight's update, in order."""

    SUM, UPDATE, COPY = range(3)


Runner = Callable[[Any, list[Any]], None]
"""Runs a group of queued items, given their common key and the items."""

_groups: dict[tuple[Phase, Runner, Hashable], list[Any]] = {}
_touched: dict[int, Phase] = {}
"""For each block of memory, the last phase that uses it."""
_lock = threading.RLock()
os.register_at_fork(after_in_child=_groups.clear)


def add(phase: Phase, runner: Runner, common: Hashable, item: Any, uses: Iterable[Tensor]) -> None:
    blocks = [memory_of(tensor) for tensor in uses]
    with _lock:
        if any(_touched.get(block, -1) >= phase for block in blocks):
            flush()
        _touched.update(dict.fromkeys(blocks, phase))
        _groups.setdefault((phase, runner, common), []).append(item)


def flush() -> None:
    if not _groups:
        return
    with _lock:
        try:
            for (_, runner, common), items in sorted(_groups.items(), key=lambda each: each[0][0]):
                runner(common, items)
        finally:  # clear last, so that other threads wait for the work too
            _groups.clear()
            _touched.clear()


def flush_for(tensors: Iterable[Tensor]) -> None:
    """Flush if queued work uses any of these tensors."""
    if any(memory_of(tensor) in _touched for tensor in tensors):
        flush()
