"""Gathers the hosts' arrays, for metrics that need all of them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from mxtrain.data.loading.feed import Targets
from mxtrain.engines.protocol import Arrays
from mxtrain.job.communicator import Communicator, all_gather_bytes
from mxtrain.job.metrics import Metrics
from mxtrain.model.input import numbered

_OUTPUT = "output"


def all_gather_arrays(comm: Communicator, arrays: Arrays) -> list[Arrays]:
    if len(comm.hosts) == 1:
        return [arrays]
    return list(map(safetensors.numpy.load, all_gather_bytes(comm, safetensors.numpy.save(arrays))))


class GatheringScorer:
    """A `Scorer` that calls each function with all hosts' targets and outputs."""

    def __init__(self, functions: Mapping[str, Callable[..., float]]) -> None:
        self._functions = functions
        self._batches: list[Arrays] = []
        self._names: tuple[str, ...] = ()

    def add(self, targets: Targets, *outputs: NDArray[Any]) -> None:
        if self._functions:
            self._names = numbered(_OUTPUT, len(outputs))
            self._batches.append(targets | dict(zip(self._names, outputs, strict=True)))

    def metrics(self, comm: Communicator) -> Metrics:
        if not self._functions:
            return {}
        targets = _joined(all_gather_arrays(comm, _joined(self._batches)))
        outputs = [targets.pop(name) for name in self._names]
        return {name: float(each(targets, *outputs)) for name, each in self._functions.items()}


def _joined(parts: list[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
