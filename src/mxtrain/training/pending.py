"""Batches that an engine has been given and whose outputs are not yet scored."""

import collections
import time
from collections.abc import Callable

from mxtrain.engines.protocol import OutputFuture
from mxtrain.job.communicator import Heartbeat
from mxtrain.job.metrics import MetricSums
from mxtrain.training.plan import StepInput

LAG = 2
"""The number of batches whose outputs stay unread, so the device never runs out of work."""
# Very quick steps are queued in bursts: each time Python wakes, it stalls the computing threads.
_BURST_SECONDS = 0.05
_LONGEST_BURST = 8


class PendingBatches:
    """A queue of batches whose outputs are read a few steps late, so that no step waits."""

    def __init__(self, heartbeat: Heartbeat, clock: Callable[[], float] = time.monotonic) -> None:
        self._heartbeat, self._clock = heartbeat, clock
        self._queue: collections.deque[tuple[StepInput, OutputFuture]] = collections.deque()
        self._measured: list[MetricSums] = []
        self._burst = 1
        self._since = clock()

    def add(self, step_input: StepInput, pending: OutputFuture) -> None:
        self._queue.append((step_input, pending))
        if (count := len(self._queue) - LAG) >= self._burst:
            self.measure(leave=LAG)
            seconds, self._since = self._clock() - self._since, self._clock()
            fitting = int(_BURST_SECONDS * count / max(seconds, 1e-9))
            self._burst = max(1, min(fitting, 2 * self._burst, _LONGEST_BURST))

    def measure(self, leave: int = 0) -> None:
        ready = [self._queue.popleft() for _ in range(len(self._queue) - leave)]
        outputs = [pending() for _, pending in reversed(ready)]  # only the newest is waited for
        for step_input, _ in ready:
            self._measured.append(step_input.measure(outputs.pop()))
            self._heartbeat.beat()

    def take(self) -> list[MetricSums]:
        """The scores since the last call, in order."""
        scored, self._measured = self._measured, []
        return scored
