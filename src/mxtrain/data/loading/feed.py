"""Delivers one data set's batches in order, prefetching on threads where that helps."""

import copy
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.loading.companions import Arrays, Companions
from mxtrain.data.loading.loader import Loader
from mxtrain.data.loading.order import Order
from mxtrain.data.samples import Labels, LazySamples, Samples
from mxtrain.job.logs import log
from mxtrain.model.input import ModelInput

_BATCHES_AHEAD = 3
_MOST_ROWS_PER_TASK = 32
_CHECKED_VALUES = 1 << 22


Targets = dict[str, NDArray[Any]]
"""A task's encoding of labels: named arrays with a row for each sample."""


@dataclass(frozen=True)
class Batch:
    """One rank's share of a step. All batches have the same size, so graphs keep one shape."""

    inputs: dict[str, NDArray[Any]]
    """By name: (rows, *ModelInput.shape), C-contiguous, and owned by the receiver."""
    targets: Targets
    real: NDArray[Any]
    """(rows,) bool; False for padding, which has weight 0 but real images for BatchNorm's sake."""
    indices: NDArray[Any]
    """(rows,) int64: each row's index in its data set."""
    global_count: int
    """The number of samples in this step on all hosts, which divides the summed gradient."""


def rows_of(targets: Targets, rows: NDArray[Any]) -> Targets:
    return {name: array[rows] for name, array in targets.items()}


class DecodePool(ThreadPoolExecutor):
    """The job's decoding threads, which are started on first use."""

    def __init__(self, count: int) -> None:
        super().__init__(count, thread_name_prefix="feed")
        self.count = count

    def slices(self, rows: int) -> list[slice]:
        size = max(1, min(-(-rows // self.count), _MOST_ROWS_PER_TASK))
        return [slice(first, first + size) for first in range(0, rows, size)]


class WaitMeter:
    """Warns, once, when training spends much of its time waiting for batches."""

    WINDOW_SECONDS = 20.0
    TOLERATED_SHARE = 0.2

    def __init__(self, threads: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._threads, self._clock = threads, clock
        self._since: float | None = None
        self._waited = 0.0
        self._warned = False

    def wait(self, tasks: list[Future[None]]) -> None:
        before = self._clock()
        for task in tasks:
            task.result()
        now = self._clock()
        if self._since is None:  # nothing could be ready ahead of the first batch
            self._since = now
            return
        self._waited += now - before
        if now - self._since < self.WINDOW_SECONDS:
            return
        share = self._waited / (now - self._since)
        self._since, self._waited = now, 0.0
        if share > self.TOLERATED_SHARE and not self._warned:
            self._warned = True
            log.warning(
                "Training waits for data %.0f%% of the time (decoding threads: %d). Use an "
                "instance with more CPUs, store smaller images, or use File mode.",
                100 * share,
                self._threads,
            )


class Feed:
    """The batches of one data set, by step."""

    def __init__(
        self,
        order: Order,
        samples: Samples,
        targets: Targets,
        loader: Loader,
        workers: DecodePool,
        meter: WaitMeter | None = None,
        local_rank: int = 0,
        local_size: int = 1,
    ) -> None:
        """`loader` provides the first input. The host's ranks split each batch evenly."""
        self.order, self.samples, self.targets, self.loader = order, samples, targets, loader
        self._first_name = next(iter(samples.inputs))
        self.companions = Companions(samples, targets, loader)
        self._check: Callable[[Arrays], None] | None = None
        self._workers, self._meter = workers, meter
        self.local_batch = -(-order.local_batch // local_size)
        self._row_numbers = np.arange(self.local_batch) + local_rank * self.local_batch
        # Padding repeats the host's first rows.
        self._own_rows = self._row_numbers % order.local_batch

    @property
    def positions(self) -> NDArray[Any]:
        return self.samples.positions

    @property
    def inputs(self) -> dict[str, ModelInput]:
        return {self._first_name: self.loader.input, **self.companions.inputs}

    def check_inputs(
        self, names: Collection[str], check: Callable[[Arrays], None], *, at_once: bool
    ) -> None:
        """Run `check` on these inputs of every sample: now if `at_once`, else batch by batch."""
        if not at_once or isinstance(self.samples.content, LazySamples):
            self._check = check
            return
        rows = _CHECKED_VALUES // sum(math.prod(self.inputs[name].shape) for name in names) + 1
        others = [name for name in names if name != self._first_name]
        for first in range(0, len(self.positions), rows):
            positions = self.positions[first : first + rows]
            inputs = {name: self.samples.inputs[name][positions] for name in others}
            if self._first_name in names:
                inputs[self._first_name] = Loader(self.samples, self.loader.input).take(positions)
            check(inputs)

    def batches(
        self, start: int, stop: int, references: bool = False
    ) -> Generator[Batch, None, None]:
        """The batches of steps `start` to `stop - 1`. For `references`, see `Loader.references`."""
        started = (self._start(step, references) for step in range(start, stop))
        ahead = deque(itertools.islice(started, _BATCHES_AHEAD if self.loader.needs_threads else 0))
        try:
            while True:
                ahead.extend(itertools.islice(started, 1))
                if not ahead:
                    return
                batch, tasks = ahead[0]
                if tasks and self._meter:
                    self._meter.wait(tasks)
                for task in tasks:
                    task.result()
                ahead.popleft()
                if self._check:
                    self._check(batch.inputs)
                yield batch
        finally:
            for _, tasks in ahead:
                for task in tasks:
                    task.cancel()

    def over(self, rows: NDArray[Any]) -> "Feed":
        """The same order and targets, with `rows[i]` in place of the sample at `positions[i]`."""
        other, indices = copy.copy(self), np.arange(len(rows))
        samples = Samples.of(rows, Labels(np.empty((len(rows), 0))), str, indices)
        other.samples = samples
        other.loader = Loader(samples, ModelInput(rows.shape[1:], "float32"))
        other.targets = rows_of(self.targets, self.positions)
        other.companions = Companions(samples, other.targets, other.loader)
        other._meter = other._check = None
        return other

    def _start(self, step: int, references: bool) -> tuple[Batch, list[Future[None]]]:
        """Start loading a step's batch. Its data is complete once the returned tasks are done."""
        order, loader = self.order, self.loader
        indices, real_count, global_count = order.batch(step)
        indices = indices[self._own_rows]
        positions = self.positions[indices]
        draws = None
        if loader.augmentation:
            draws = loader.augmentation.draws(step, order.first_row, order.local_batch)
            draws = draws[self._own_rows]
        tasks, key = [], (order.seed or 0, step, order.first_row + int(self._row_numbers[0]))
        if references:
            data = loader.references(positions, draws)
        elif loader.has_in_memory(positions):
            data = loader.take(positions, draws, key)
        else:
            data = np.empty((self.local_batch, *loader.input.shape), loader.input.dtype)
            for part in self._workers.slices(self.local_batch):
                own = None if draws is None else draws[part]
                tasks.append(self._workers.submit(loader.fill, data[part], positions[part], own))
        others, targets = self.companions.take(positions, draws, key)
        inputs, real = {self._first_name: data, **others}, self._row_numbers < real_count
        return Batch(inputs, targets, real, indices, global_count), tasks


@dataclass(frozen=True)
class EvalSet:
    """A data set in its original order, preprocessed as the exported model expects."""

    feed: Feed
    sizes: Sequence[int]
    """Each host's sample count if the set is sharded, else just the total."""
    where: Callable[[int], str]

    @property
    def size(self) -> int:
        return sum(self.sizes)

    def batches(self) -> Generator[Batch, None, None]:
        """This rank's share. Over all ranks, each sample is `real` exactly once."""
        return self.feed.batches(0, self.feed.order.steps)

    def name(self, index: int) -> str:
        """The file, and the line or record, of a sample."""
        return self.where(int(self.feed.positions[index]))

    def sample(self, index: int) -> NDArray[Any]:
        return self.feed.loader.take(self.feed.positions[[index]])[0]
