"""Which samples a host takes at each step. Everything here is a pure function of seed and step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mxtrain.data.randomness import SHUFFLE, random_stream
from mxtrain.settings.summary import steps_in_epoch


class HostBatch(NamedTuple):
    """The samples that one host takes at one step."""

    indices: NDArray[Any]
    """The sample index of each row. Real samples come before padding."""
    real_count: int
    global_count: int


class Order:
    """Orders samples into batches. `sizes` has each shard's sample count, or just the total."""

    def __init__(
        self, sizes: Sequence[int], global_batch: int, rank: int, hosts: int, seed: int | None
    ) -> None:
        self.local_batch = -(-global_batch // hosts)
        self.first_row = rank * self.local_batch
        self._sizes, self._global_batch, self._rank, self.seed = sizes, global_batch, rank, seed
        self._sharded = len(sizes) > 1
        self._size = sizes[rank] if self._sharded else sizes[0]
        self.steps = steps_in_epoch(sizes, global_batch, hosts)
        self._epoch = -1
        self._shuffled: NDArray[Any] = np.arange(0)

    def batch(self, step: int) -> HostBatch:
        epoch, within = divmod(step, self.steps)
        if self._sharded:
            # Every shard is spread over the whole epoch, so no step sees only the larger ones.
            counts = [
                self._taken(size, within + 1) - self._taken(size, within) for size in self._sizes
            ]
            first, real, total = self._taken(self._size, within), counts[self._rank], sum(counts)
        else:
            first = within * self._global_batch + self.first_row
            total = min(self._global_batch, self._size - within * self._global_batch)
            real = min(max(total - self.first_row, 0), self.local_batch)
        shuffled = self._of_epoch(epoch)
        indices = shuffled[first : first + self.local_batch].copy()
        if len(indices) < self.local_batch:
            indices = shuffled[np.arange(first, first + self.local_batch) % len(shuffled)]
        return HostBatch(indices, real, total)

    def _taken(self, size: int, steps: int) -> int:
        return -(-size * steps // self.steps)

    def _of_epoch(self, epoch: int) -> NDArray[Any]:
        if epoch != self._epoch:
            # An empty shard still fills its rows, with padding.
            self._epoch, self._shuffled = epoch, np.arange(self._size or self.local_batch)
            if self.seed is not None:
                shard = self._rank if self._sharded else 0
                random_stream(self.seed, SHUFFLE, epoch, shard).shuffle(self._shuffled)
        return self._shuffled
