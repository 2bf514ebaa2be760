"""The speed line."""

import time
from collections.abc import Callable

from mxtrain.job.logs import log
from mxtrain.job.metrics import Sums
from mxtrain.training.stage import add_sums, means


class Speedometer:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._restart()

    def leave_out(self, seconds: float) -> None:
        self._since += seconds

    def _restart(self) -> None:
        self._since = self._clock()
        self._sums: Sums = {}

    def add(self, sums: Sums) -> None:
        add_sums(self._sums, sums)

    def report(self, epoch: int, batch: int, rate: float) -> None:
        """Log the speed of all hosts together, and the means since the last line."""
        if not self._sums:
            return
        speed = self._sums["samples"] / max(self._clock() - self._since, 1e-9)
        metrics = " ".join(f"{name}={value:.6f}" for name, value in means(self._sums).items())
        log.info(
            "Epoch[%d] Batch [%d] Speed: %.1f samples/sec lr=%.6g %s",
            *(epoch, batch, speed, rate, metrics),
        )
        self._restart()
