"""Brings the hosts' arrays together, for metrics that need all of them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from mxtrain.data.loading.feed import Targets
from mxtrain.engines.protocol import Arrays
from mxtrain.job.communicator import Communicator, all_gather_bytes
from mxtrain.job.metrics import Metrics

_OUTPUT = "the first output"


def all_gather_arrays(comm: Communicator, arrays: Arrays) -> list[Arrays]:
    if len(comm.hosts) == 1:
        return [arrays]
    return list(map(safetensors.numpy.load, all_gather_bytes(comm, safetensors.numpy.save(arrays))))


class GatheringScorer:
    """A `Scorer` that calls each function with all hosts' targets and outputs."""

    def __init__(self, functions: Mapping[str, Callable[[Targets, NDArray[Any]], float]]) -> None:
        self._functions = functions
        self._batches: list[Arrays] = []

    def add(self, targets: Targets, output: NDArray[Any]) -> None:
        if self._functions:
            self._batches.append(targets | {_OUTPUT: output})

    def metrics(self, comm: Communicator) -> Metrics:
        if not self._functions:
            return {}
        targets = _joined(all_gather_arrays(comm, _joined(self._batches)))
        output = targets.pop(_OUTPUT)
        return {name: float(each(targets, output)) for name, each in self._functions.items()}


def _joined(parts: list[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
