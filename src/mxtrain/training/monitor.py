"""Logs a statistic of weights, gradients and activations. It only ever reads copies."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.engines.protocol import Arrays, Trainer
from mxtrain.job.logs import log
from mxtrain.settings.run import RunSettings

Statistic = Callable[[NDArray[Any]], Any]

_STATISTICS: dict[str, Statistic] = {
    "mean_abs": lambda array: np.abs(array).mean(),
    "max_abs": lambda array: np.abs(array).max(),
    "rms": lambda array: np.sqrt(np.square(array, dtype=np.float64).mean()),
    "mean": np.mean,
    "std": np.std,
}
# Every layer's output is in memory together, which may not fit for a whole batch.
ACTIVATION_ROWS = 16


class Monitor:
    def __init__(self, settings: RunSettings, statistic: Statistic | None = None) -> None:
        self._settings = settings
        self._statistic = statistic or _STATISTICS[settings.monitor_statistic]
        self._wanted = re.compile(settings.monitor_pattern).search

    def is_due(self, steps_done: int) -> bool:
        interval = self._settings.monitor_interval
        return interval > 0 and steps_done % interval == 0

    def report(self, steps_done: int, trainer: Trainer, inputs: Arrays) -> None:
        arrays = trainer.weights()
        arrays |= {f"{name}_grad": array for name, array in trainer.gradients().items()}
        if self._settings.monitor_activations:
            few = {name: array[:ACTIVATION_ROWS] for name, array in inputs.items()}
            arrays |= trainer.activations(few, self._wanted)
        names = [name for name in sorted(arrays) if self._wanted(name)]
        if not names:
            log.warning("monitor_pattern matches nothing; names are like %s", next(iter(arrays)))
        for name in names:
            values = np.ravel(self._statistic(arrays[name]))
            log.info("Monitor[%d] %s=%s", steps_done, name, " ".join(f"{v:.6g}" for v in values))
