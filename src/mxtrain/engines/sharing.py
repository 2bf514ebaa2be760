"""Splits a host's batch among its devices."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from mxtrain.engines.protocol import Arrays
from mxtrain.job.communicator import Communicator
from mxtrain.job.ranks import local_rank, local_size
from mxtrain.model.input import DATA, LABEL

_DeviceState = TypeVar("_DeviceState")


def own_devices(devices: Sequence[_DeviceState], comm: Communicator) -> Sequence[_DeviceState]:
    """The devices that this process drives: all, or one if the host has several ranks."""
    return [devices[local_rank(comm) % len(devices)]] if local_size(comm) > 1 else devices


def rows_each(rows: int, devices: int) -> int:
    return -(-rows // devices)


def shares(inputs: Arrays, rows: int, devices: int) -> list[Arrays]:
    """An equal part of the batch for each device."""
    each = rows_each(rows, devices)
    if missing := each * devices - rows:
        inputs = {name: _padded(name, array, missing) for name, array in inputs.items()}
    return [
        {name: array[first : first + each] for name, array in inputs.items()}
        for first in range(0, each * devices, each)
    ]


def joined(by_device: Sequence[Sequence[NDArray[Any]]], rows: int) -> list[NDArray[Any]]:
    """A copy of each output for the whole batch."""
    return [np.concatenate(parts)[:rows] for parts in zip(*by_device, strict=True)]


def _padded(name: str, array: NDArray[Any], missing: int) -> NDArray[Any]:
    """Pad the last device's share with repeated samples, whose weights and targets are 0.

    The network's inputs and the labels of a custom loss are repeated rather than zeroed: zeros
    could produce infinity, which a weight of 0 does not cancel.
    """
    filler = array[np.arange(missing) % len(array)]
    return np.concatenate(
        [array, filler if name.startswith((DATA, LABEL)) else np.zeros_like(filler)]
    )
