"""Runs a model over this host's share of a data set."""

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.batches import Batch, Sweep
from mxtrain.job.team import Pulse
from mxtrain.results.report.pictures import Example, thumbnail
from mxtrain.training.engine import Arrays, Pending
from mxtrain.training.in_flight import LAG


def swept(
    sweep: Sweep, predict: Callable[[Arrays], Pending], pulse: Pulse
) -> Iterator[tuple[Batch, list[NDArray[Any]]]]:
    """Each batch with its outputs. It ends early if the job is asked to stop."""
    started: collections.deque[tuple[Batch, Pending]] = collections.deque()
    with contextlib.closing(sweep.batches()) as batches:
        for batch in batches:
            if pulse.stop_wanted:
                break
            started.append((batch, predict({"data": batch.data})))
            if len(started) > LAG:
                oldest, pending = started.popleft()
                yield oldest, pending()
                pulse.advance()
    for batch, pending in started:
        yield batch, pending()


def example(sweep: Sweep, index: int) -> Example:
    sample = sweep.take(np.array([index]))[0]
    return Example(sweep.name(index), thumbnail(sample) if sample.ndim == 3 else None)
