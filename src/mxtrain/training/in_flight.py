"""Batches that an engine has been given and whose outputs are not yet scored."""

import collections
import time
from collections.abc import Callable

from mxtrain.job.metrics import Sums
from mxtrain.job.team import Pulse
from mxtrain.training.engine import Pending
from mxtrain.training.stage import Work

LAG = 2
"""So many stay unread, and the device never runs out of work."""
# Very quick steps are queued in bursts: each time Python wakes, it stalls the computing threads.
_BURST_SECONDS = 0.05
_LONGEST_BURST = 8


class InFlight:
    def __init__(self, pulse: Pulse, clock: Callable[[], float] = time.monotonic) -> None:
        self._pulse, self._clock = pulse, clock
        self._queue: collections.deque[tuple[Work, Pending]] = collections.deque()
        self._scored: list[Sums] = []
        self._burst = 1
        self._since = clock()

    def add(self, work: Work, pending: Pending) -> None:
        self._queue.append((work, pending))
        if (count := len(self._queue) - LAG) >= self._burst:
            self.score(leave=LAG)
            seconds, self._since = self._clock() - self._since, self._clock()
            fitting = int(_BURST_SECONDS * count / max(seconds, 1e-9))
            self._burst = max(1, min(fitting, 2 * self._burst, _LONGEST_BURST))

    def score(self, leave: int = 0) -> None:
        ready = [self._queue.popleft() for _ in range(len(self._queue) - leave)]
        outputs = [pending() for _, pending in reversed(ready)]  # only the newest is waited for
        for work, _ in ready:
            self._scored.append(work.measure(outputs.pop()))
            self._pulse.advance()

    def take(self) -> list[Sums]:
        """The scores since the last call, in order."""
        scored, self._scored = self._scored, []
        return scored
